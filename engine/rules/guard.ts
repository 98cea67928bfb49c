import { DAY, HOUR } from "./duration.ts";
import type { GuardSpec } from "./policy.ts";
import type { Verdict } from "./verdict.ts";

/** What putting a spec in force would do. All counts but `held` ignore holds and `suspend`. */
export interface Impact {
  /** Records in the source. */
  total: number;
  /** Records that the spec makes due within an hour, and the version in force does not. The guard counts these. */
  withinHour: number;
  /** Those of them that are due at once. */
  atOnce: number;
  /** Those of them that a hold covers. */
  held: number;
  /** Those of them that a minimum keeps. */
  retained: number;
  /** Those, and the records that it newly makes due within a day. */
  withinDay: number;
  /** For a table policy: `withinHour` for its table, and for each in its cascade. */
  byTable?: Record<string, number>;
}

/** The counts that a guard's limits apply to. */
export type GuardedCounts = Pick<Impact, "withinHour" | "total">;

export const NO_IMPACT: Readonly<Impact> = { total: 0, withinHour: 0, atOnce: 0, held: 0, retained: 0, withinDay: 0 };

/** Up to this many records, no share of the source is too large. */
const PERCENT_FLOOR = 100;

export function addImpacts(first: Impact, second: Impact): Impact {
  return {
    total: first.total + second.total,
    withinHour: first.withinHour + second.withinHour,
    atOnce: first.atOnce + second.atOnce,
    held: first.held + second.held,
    retained: first.retained + second.retained,
    withinDay: first.withinDay + second.withinDay,
    // A table policy is in one store.
    byTable: first.byTable ?? second.byTable,
  };
}

/** The limit that an impact breaks, if any. The strictest guard counts, so an edit cannot loosen its own guard. */
export function brokenLimit({ withinHour, total }: GuardedCounts, guards: readonly GuardSpec[]): string | undefined {
  const maxRecords = Math.min(...guards.map((guard) => guard.maxRecords));
  const maxPercent = Math.min(...guards.map((guard) => guard.maxPercent));
  if (withinHour > maxRecords) return `more than the guard's ${maxRecords} records`;
  if (withinHour > PERCENT_FLOOR && withinHour * 100 > maxPercent * total) {
    return `more than the guard's ${maxPercent}% of ${total}`;
  }
  return undefined;
}

/** How many records a source must have for these to be within the guard's share of it. Zero if any share will do, unless they are part of a sum. */
export function totalNeeded(records: number, guard: GuardSpec | undefined, isPart = false): number {
  return (isPart || records > PERCENT_FLOOR) && guard?.maxPercent ? Math.ceil((records * 100) / guard.maxPercent) : 0;
}

/** Adds `records` to the counts, as their verdict changes from `was` to `becomes`. True if the guard counts them. */
export function countChange(counts: Impact, was: Verdict, becomes: Verdict, now: number, records = 1): boolean {
  const isNewWithin = (span: number): boolean => becomes.hideAt <= now + span && was.hideAt > now + span;
  if (isNewWithin(HOUR) || isNewWithin(DAY)) counts.withinDay += records;
  if (!isNewWithin(HOUR)) return false;
  counts.withinHour += records;
  if (becomes.hideAt <= now) counts.atOnce += records;
  if (becomes.keptBy === "hold") counts.held += records;
  else if (becomes.minimum) counts.retained += records;
  return true;
}
