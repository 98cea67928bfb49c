import type { Objection } from "../../../expiry/reporting.ts";

/** A table that a policy cannot be applied to as it is. The message names the fix. */
export class Unusable extends Error implements Objection {
  readonly reason: string;

  constructor(reason: string, message: string) {
    super(message);
    this.reason = reason;
  }
}

/** For `catch`: an unusable table as a value, and anything else thrown on. */
export function asUnusable(error: unknown): Unusable {
  if (error instanceof Unusable) return error;
  throw error;
}
