import type { Objection } from "../expiry/reporting.ts";
import { type CleanupSummary, cleanupName } from "../expiry/tombstones.sql.ts";
import type { StopReason } from "../rules/rules.ts";
import type { PolicyReport } from "./status.ts";

const STOPS: Record<StopReason, Objection> = {
  unconfirmed: {
    reason: "RulesUnconfirmed",
    message:
      "Its store has restarted, or been restored or handed over, and destroys nothing until the operator or `lapse run` confirms its rules.",
  },
  paused: { reason: "Paused", message: "A pause is on, so nothing is destroyed. Run `lapse resume`." },
  unreadableHold: {
    reason: "UnreadableHold",
    message:
      "A hold or a minimum in its namespace cannot be read or placed, so nothing is destroyed there. That rule's status says why.",
  },
};

const SUSPENDED: Objection = {
  reason: "Suspended",
  message: "Nothing is destroyed while the policy is suspended. Remove `suspend` from its manifest.",
};

export const TRIPPED: Objection = {
  reason: "BreakerTripped",
  message:
    "The policy stopped at guard.maxPerHour. Find out why so much is due, and then run `lapse resume --policy NAME`.",
};

/** Why a policy in force is not getting its work done, with the way out. `owed` are its own tombstones. */
export function obstacleTo(
  { policy, stoppedBy, trouble }: PolicyReport,
  owed: readonly CleanupSummary[],
): Objection | undefined {
  if (stoppedBy) return STOPS[stoppedBy];
  if (policy.fault !== null) return { reason: "Unreadable", message: policy.fault };
  if (policy.suspended) return SUSPENDED;
  if (policy.tripped) return { ...TRIPPED, message: TRIPPED.message.replace("NAME", policy.name) };
  const failing = owed.find(({ lastCause }) => lastCause !== null);
  if (trouble || !failing) return trouble;
  return {
    reason: "PurgeFailing",
    message: `Removing copies from ${cleanupName(failing.kind)} fails (${failing.lastCause}). Lapse keeps trying. Mend the target, and run \`lapse purge retry\`.`,
  };
}
