import { setTimeout as sleep } from "node:timers/promises";
import { LOCK_NOT_AVAILABLE, sqlState } from "../../../../db/database.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import { type Doomed, judge, only, recordsOf } from "../../../../expiry/judge.ts";
import type { Batch, Destruction } from "../../../../expiry/source.ts";
import { MINUTE } from "../../../../rules/duration.ts";
import { describeRelation } from "../../catalog/relations.sql.ts";
import type { Partition } from "../../plan/plan.ts";
import { type Prepared, type Row, toRow } from "../../plan/prepared.ts";
import { countRows } from "../../reports/counts.sql.ts";
import { IDLE } from "../../scan/progress.ts";
import { despiteFailures } from "../../sql/failures.sql.ts";
import { dropPartition, isInUse, lockedAgainstWrites, readPartitionFacts } from "./partitions.sql.ts";

/** A view that depends on the partition, a grant, or too many rows to check in time. */
const IN_THE_WAY = /^(2BP01|42501|57014)$/;
/** Lapse looks this often for a moment when nobody uses the table, and then tries this often to lock it. */
const [LOOKS, TRIES, PAUSE_MILLISECONDS] = [30, 10, 10];

/** Gives up the lock on a partition that has to stay. */
class Kept extends Error {}

/** The oldest partition that is due whole, as one record that has all the reasons that any of its rows has to stay. */
export async function lockDuePartition(batch: Batch, prepared: Prepared, cutoff: number): Promise<Row | undefined> {
  const { plan, dropRetries } = prepared;
  // A held row of another table may keep any of these, which only a look at each can tell.
  if (plan.owners.length > 0) return undefined;
  for (const due of plan.partitions) {
    if (due.lastClock > cutoff || (dropRetries.get(due.oid) ?? 0) > batch.now) continue;
    if (prepared.busyUntil > batch.now || !(await isEverFree(batch, prepared))) return undefined;
    dropRetries.set(due.oid, batch.now + 10 * MINUTE);
    const lock = async (): Promise<Row> => {
      const record = await asRecord(batch, prepared, due);
      // Files and large objects go with each row, which a drop does not read.
      const needsRows = record.partition?.rows !== 0 && (plan.files.length > 0 || plan.hasLargeObjects);
      if (needsRows || judge(batch, [record]).doomed.length === 0) throw new Kept();
      return record;
    };
    try {
      return await withSavepoint(batch.tx, lock);
    } catch (error) {
      if (!(error instanceof Kept)) putOff(batch, prepared, due.oid, error);
    }
  }
  return undefined;
}

/** So that a long reader, such as pg_dump, costs the application nothing: the partition is not even locked against writes. */
async function isEverFree({ tx, now }: Batch, prepared: Prepared): Promise<boolean> {
  for (let look = 0; look < LOOKS; look++) {
    if (!(await isInUse(tx, prepared.plan.table))) return true;
    await sleep(PAUSE_MILLISECONDS);
  }
  prepared.busyUntil = now + IDLE;
  return false;
}

async function asRecord({ tx }: Batch, prepared: Prepared, partition: Partition): Promise<Row> {
  const table = await describeRelation(tx, partition.oid);
  const { hasUnsetClock, held, minimums, rows } = await lockedAgainstWrites(tx, table, async () => ({
    ...(await despiteFailures(tx, prepared.plan, (plan) =>
      readPartitionFacts(tx, plan, { ...table, ...partition }, prepared.heldMatcher.values()),
    )),
    rows: await countRows(tx, table),
  }));
  const raw = {
    ...held,
    relation: table.oid,
    ctid: "",
    id: table.sql,
    clock: hasUnsetClock ? null : partition.lastClock,
    minimums,
  };
  return { ...toRow(raw, prepared.matcher, prepared), partition: { table, rows } };
}

/** If the drop has to wait, the partition's rows go one by one meanwhile. */
export async function dropWhole(batch: Batch, doomed: Doomed<Row>): Promise<Destruction<Row>> {
  const { partition, prepared, relation } = recordsOf(doomed)[0] as Row;
  for (let attempt = 1; ; attempt++) {
    try {
      await withSavepoint(batch.tx, () => dropPartition(batch.tx, prepared.plan.table, doomed));
      return { gone: doomed, whole: { partition: partition?.table.sql ?? "", records: partition?.rows ?? 0 } };
    } catch (error) {
      if (sqlState(error) !== LOCK_NOT_AVAILABLE || attempt === TRIES) {
        putOff(batch, prepared, relation, error);
        return { gone: only(doomed, () => false) };
      }
    }
    await sleep(PAUSE_MILLISECONDS);
  }
}

function putOff({ engine, now, policy }: Batch, prepared: Row["prepared"], oid: number, error: unknown): void {
  const code = sqlState(error) ?? "";
  if (code === LOCK_NOT_AVAILABLE) {
    prepared.dropRetries?.delete(oid);
    prepared.busyUntil = now + IDLE;
  } else if (IN_THE_WAY.test(code))
    engine.log.warn({ tenant: policy.namespace, policy: policy.name, err: error }, "a partition was not dropped");
  else throw error;
}
