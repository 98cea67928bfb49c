import { Option } from "commander";

/** A Pod cannot tell who ran `kubectl exec`, so the name is the caller's own word. The cluster's audit log has the proof. */
export function actorOption(): Option {
  return new Option("--by <name>", "who is doing this, for the audit log").default(
    process.env.USER || "unnamed",
    "$USER",
  );
}
