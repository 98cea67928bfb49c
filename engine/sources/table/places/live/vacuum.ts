// A deleted row stays in its page until a vacuum, and its values in the table's statistics until ANALYZE.

import { randomUUID } from "node:crypto";
import { sqlState } from "../../../../db/database.ts";
import type { Store } from "../../../../db/store.ts";
import { clockOf } from "../../../../db/transactions.sql.ts";
import type { Batch, Engine, Tending } from "../../../../expiry/engine.ts";
import { readLoad } from "../../../../expiry/pace.sql.ts";
import type { Destruction } from "../../../../expiry/work.ts";
import { sumOf } from "../../../../rules/count.ts";
import { MINUTE, SECOND } from "../../../../rules/duration.ts";
import { causeOf } from "../../../../runtime/log.ts";
import { delay } from "../../../../runtime/loop.ts";
import { DUTIES } from "../../../../runtime/periods.ts";
import { describeRelation, type Relation, resolveTables } from "../../catalog/relations.sql.ts";
import { tablesEmptiedBy } from "../../plan/plan.ts";
import type { Row } from "../../scan/row.ts";
import {
  endVacuum,
  findHolder,
  forgetVacuum,
  leaseVacuum,
  noteDeadRows,
  type OwedVacuum,
  putOffVacuum,
  readVacuumState,
  watchVacuum,
} from "./vacuum.sql.ts";

/** A batch with fewer rows than this is no part of a backlog. */
const SMALLEST_NOTED = 200;
const WATCH_EVERY = 100;
const CANCELLED = "57014";

export async function noteForVacuum(
  { tx, policy, store }: Batch,
  { gone, members, wholes, dependents = 0 }: Destruction<Row>,
): Promise<void> {
  const rows = sumOf(gone, ({ record }) => members?.get(record)?.ids.length ?? 1) + dependents;
  const isErased = gone.some(({ verdict }) => verdict.erasures.length > 0);
  if (!gone[0] || wholes || !store.settings.vacuum || (!isErased && rows < SMALLEST_NOTED)) return;
  const tables = tablesEmptiedBy(gone[0].record.prepared.plan).map(({ sql }) => sql);
  await noteDeadRows(tx, policy.id, tables, rows, isErased);
}

/** Vacuums and analyses one table that an erasure or a large backlog has been through. True if one was owed. */
export async function vacuumNext(_engine: Engine, store: Store, { isLast, signal }: Tending): Promise<boolean> {
  const { database } = store;
  const owed = await leaseVacuum(database, isLast);
  if (!owed) return false;
  const [oid] = await resolveTables(database, [owed.table]);
  if (oid === undefined) return forgetVacuum(database, owed).then(() => true);
  const table = await describeRelation(database, oid);
  // Lapse's own counts have snapshots too, for a moment.
  const holder =
    (await findHolder(database, owed)) && (await delay(WATCH_EVERY, signal).then(() => findHolder(database, owed)));
  if (holder) return putOffVacuum(database, owed, holder, 5 * SECOND).then(() => true);
  const { mayVacuum, lastAt } = await readVacuumState(database, table);
  if (owed.removableAt !== null && lastAt > owed.removableAt) await endVacuum(database, owed, table, lastAt, 0);
  else if (mayVacuum && store.settings.vacuum) await vacuum(store, owed, table, signal);
  else
    await putOffVacuum(
      database,
      owed,
      `Lapse may not vacuum it. As its owner, run: VACUUM (ANALYZE, INDEX_CLEANUP ON) ${table.sql}`,
      MINUTE,
      true,
    );
  return true;
}

/** Unlike autovacuum, VACUUM does not give way to a statement that needs the table, and the application would queue behind that. So this cancels it. */
async function vacuum(store: Store, owed: OwedVacuum, table: Relation, signal: AbortSignal): Promise<void> {
  const { database } = store;
  const [tag, startedAt, ended] = [`/* ${randomUUID()} */`, await clockOf(database), new AbortController()];
  // As autovacuum does, it rests between pages, unless the store is idle.
  const settings: Record<string, string> = (await readLoad(store)).active > 0 ? { vacuum_cost_delay: "2ms" } : {};
  const running = database
    .maintain(`${tag} VACUUM (ANALYZE, INDEX_CLEANUP ON, TRUNCATE false) ${table.sql}`, settings)
    .then(
      () => undefined,
      (error) =>
        sqlState(error) === CANCELLED
          ? "its last vacuum was cut short, for another statement or a shutdown"
          : causeOf(error),
    )
    .finally(() => ended.abort());
  while (await delay(WATCH_EVERY, ended.signal).then(() => !ended.signal.aborted))
    await watchVacuum(database, owed, tag, !signal.aborted);
  const [failure, took] = [await running, (await clockOf(database)) - startedAt];
  if (failure) await putOffVacuum(database, owed, failure, signal.aborted ? 0 : Math.max(5 * SECOND, took));
  else await endVacuum(database, owed, table, startedAt, took / DUTIES.vacuum);
}
