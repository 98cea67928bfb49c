import { causeOf } from "../../../engine/runtime/log.ts";
import { type Finding, unmet } from "../conditions.ts";

/** What came of placing or releasing a hold or a minimum. */
export interface Placement<Status = never> {
  active: Finding;
  status?: Status;
  findings?: Finding[];
  again?: number | undefined;
  /** Its namespace must destroy nothing, in any store. */
  stops?: boolean;
  /** A step outside the stores failed, and is to be tried again. */
  isFailed?: boolean;
}

export function inactive(reason: string, message: string, again?: number): Placement {
  return { active: unmet("Active", reason, message), again };
}

export function stopped(reason: string, message: string): Placement {
  return { ...inactive(reason, `${message} Until this is mended, the namespace destroys nothing.`), stops: true };
}

/** Without its backup a rule would not outlive a restore, and the backup may cover more than the resource does. */
export function backupFailed(error: unknown): Placement {
  const message = `Its backup outside the stores cannot be read or written: ${causeOf(error).replace(/\.?$/, ".")}`;
  return { ...stopped("CopyFailed", message), isFailed: true };
}

export function backupUnreadable(reason: string): Placement {
  const message =
    "Its backup cannot be read, so the namespace destroys nothing. Create it again under another name, and release this one.";
  return { ...inactive(reason, message), stops: true };
}

/** It has no resource and no backup, and no store has it in force. */
export const GONE = inactive("Gone", "", Infinity);

export const PURGES_IN_FLIGHT = inactive(
  "PurgesInFlight",
  "Nothing new is condemned. Purges that had already been sent are still ending.",
  500,
);
