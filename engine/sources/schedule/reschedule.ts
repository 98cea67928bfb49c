import type { Batch } from "../../expiry/engine.ts";
import type { Judged } from "../../expiry/judge.ts";
import { type Lane, scheduleEntryOf } from "../../rules/placement.ts";
import type { Accepted, Scheduled, ScheduleTable } from "./schedule.sql.ts";

const STORED = ["lane", "dueAt", "hiddenAt", "announcedHideAt"] as const;

/** Under an unreadable policy no record is marked hidden, since the purges owed are unknown. Reads still hide it. */
function isNewlyHidden({ record, verdict }: Judged<Accepted>, now: number): boolean {
  return record.hiddenAt === null && verdict.hideAt <= now && verdict.keptBy !== "unreadablePolicy";
}

/** The records that this batch hides. */
export function newlyHidden<R extends Accepted>({ now }: Batch, judged: readonly Judged<R>[]): Judged<R>[] {
  return judged.filter((each) => isNewlyHidden(each, now));
}

/** Moves records to where their verdict puts them, or to `lane`. */
export async function reschedule<R extends Accepted>(
  { tx, policy, now }: Batch,
  table: ScheduleTable<R>,
  judged: readonly Judged<R>[],
  lane?: Lane,
): Promise<void> {
  const moved: Scheduled[] = [];
  for (const { record, verdict } of judged) {
    const hiddenAt = isNewlyHidden({ record, verdict }, now) ? verdict.hideAt : record.hiddenAt;
    const entry = { ...scheduleEntryOf(verdict, now), hiddenAt, announcedHideAt: verdict.hideAt };
    if (lane) entry.lane = lane;
    if (STORED.some((field) => entry[field] !== record[field]))
      moved.push({ ...entry, id: record.id, policyId: record.policyId });
  }
  await table.write(tx, policy.namespace, moved);
}
