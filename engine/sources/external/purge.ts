import { keyringFor, vetoClockAhead } from "../../db/installation.ts";
import { condemn } from "../../expiry/condemn.ts";
import type { Batch, CheckedPurge } from "../../expiry/engine.ts";
import { type Doomed, idsOf, judge, only, recordsOf } from "../../expiry/judge.ts";
import { purgesOwed, targetsAt } from "../../expiry/purges.ts";
import type { PurgeItem } from "../../expiry/purgeTarget.ts";
import { cleanupName, type Tombstone } from "../../expiry/tombstones.sql.ts";
import type { Destruction } from "../../expiry/work.ts";
import { reschedule } from "../schedule/reschedule.ts";
import { deleteExternals, EXTERNALS, markPurged, type StoredExternal } from "./externals.sql.ts";
import { keptElsewhere } from "./sharedKeys.ts";

export function identify({ id, subjects }: StoredExternal): PurgeItem {
  const [conversationId] = subjects.conversations;
  return conversationId === undefined ? { id } : { id, conversationId };
}

/** The targets that have not purged the record yet. */
function targetsLeft(batch: Batch, record: StoredExternal): string[] {
  if (record.cancelled) return [];
  return targetsAt(batch, record.version, "destroy").filter((each) => !record.purged.includes(each));
}

/** The purge is the destruction. Until it succeeds the row stays, so that a hold can still catch it. */
export async function owePurges(batch: Batch, doomed: Doomed<StoredExternal>): Promise<Destruction<StoredExternal>> {
  const owing = only(doomed, (record) => targetsLeft(batch, record).length > 0);
  const ended = only(doomed, (record) => targetsLeft(batch, record).length === 0);
  await deleteExternals(batch.tx, batch.policy.namespace, ended);
  await reschedule(batch, EXTERNALS, owing, "purging");
  const purged = new Map(owing.map(({ record }) => [record.id, record.purged]));
  const cleanups = purgesOwed(batch, owing, "destroy", identify).flatMap((cleanup) => {
    const items = cleanup.items.filter(({ id }) => !purged.get(id)?.includes(cleanupName(cleanup.kind)));
    return items.length > 0 ? { ...cleanup, items, conditional: true } : [];
  });
  return { gone: only(ended, ({ cancelled }) => !cancelled), cleanups };
}

/** Asks the verdict again before an attempt. What it now keeps returns to the schedule. */
export async function beginPurge(batch: Batch, { kind, items: owed }: Tombstone): Promise<CheckedPurge> {
  const { engine, policy } = batch;
  const target = cleanupName(kind);
  vetoClockAhead(engine, batch);
  // No purge without the means to write its receipt.
  keyringFor(engine, batch);
  const records = await lockUnpurged(batch, target, owed);
  const purging = records.filter(({ lane }) => lane === "purging");
  const { doomed, spared } = judge(batch, purging);
  await reschedule(batch, EXTERNALS, spared);
  const items = doomed.map(({ record }) => identify(record));
  return {
    items,
    async screen(): ReturnType<CheckedPurge["screen"]> {
      const failure = await keptElsewhere(engine, policy, target, items);
      return { send: items.filter(({ id }) => !failure?.failedIds.includes(id)), failure };
    },
    finish: (later, ids) => recordPurged(later, target, doomed, ids),
  };
}

/** Records a purge, even if a hold has arrived since it was sent. An id gets its receipt once its last target is done. */
async function recordPurged(
  batch: Batch,
  target: string,
  sent: Doomed<StoredExternal>,
  ids: ReadonlySet<string>,
): Promise<number[]> {
  const { tx, policy, now } = batch;
  const locked = (await lockUnpurged(batch, target, recordsOf(sent))).filter(({ id }) => ids.has(id));
  const isLast = new Map(locked.map((each) => [each.id, targetsLeft(batch, each).every((left) => left === target)]));
  const partly = only(sent, ({ id }) => isLast.get(id) === false);
  const gone = only(sent, ({ id }) => isLast.get(id) === true);
  if (partly.length > 0) await markPurged(tx, policy.namespace, idsOf(partly), target);
  await deleteExternals(tx, policy.namespace, gone);
  await condemn(batch, { identify }, partly, target);
  await condemn(batch, { identify }, gone);
  return gone.map(({ record }) => now - record.dueAt);
}

async function lockUnpurged(batch: Batch, target: string, items: readonly PurgeItem[]): Promise<StoredExternal[]> {
  const { tx, policy } = batch;
  const ids = items.map(({ id }) => id);
  const records = await EXTERNALS.lockByIds(tx, policy.namespace, ids);
  return records.filter(
    (each) => each.policyId === policy.id && each.hiddenAt !== null && !each.purged.includes(target),
  );
}
