import type { StatusByKind } from "../../../engine/rules/resource.ts";
import type { Finding } from "../statusBoard.ts";
import type { KeepingKind } from "./writtenRule.ts";

/** What came of placing or releasing a hold or a minimum. */
export interface Result<K extends KeepingKind = never> {
  active: Omit<Finding, "type">;
  status?: StatusByKind[K];
  findings?: Finding[];
  again?: number | undefined;
  /** Its namespace must destroy nothing, in any store. */
  stops?: boolean;
  /** A step outside the stores failed, and is to be tried again. */
  isFailed?: boolean;
}

export function inactive(reason: string, message: string, again?: number): Result {
  return { active: { isMet: false, reason, message }, again };
}

export function stopped(reason: string, message: string): Result {
  return { ...inactive(reason, `${message} Until this is mended, the namespace destroys nothing.`), stops: true };
}

/** Without its copy a rule would not outlive a restore, and the copy may cover more than the resource does. */
export function copyFailed(cause: string): Result {
  const message = `Its copy outside the stores cannot be read or written: ${cause.replace(/\.?$/, ".")}`;
  return { ...stopped("CopyFailed", message), isFailed: true };
}

export function purgesInFlight(): Result {
  return inactive(
    "PurgesInFlight",
    "Nothing new is condemned. Purges that had already been sent are still ending.",
    500,
  );
}
