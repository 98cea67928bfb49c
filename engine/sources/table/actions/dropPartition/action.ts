import { setTimeout as sleep } from "node:timers/promises";
import { LOCK_NOT_AVAILABLE, one, type Sql, sqlState, USUAL_LIMITS } from "../../../../db/database.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import type { Batch } from "../../../../expiry/engine.ts";
import { type Doomed, judge, only, recordsOf } from "../../../../expiry/judge.ts";
import type { Destruction } from "../../../../expiry/work.ts";
import { MINUTE } from "../../../../rules/duration.ts";
import type { TableSpec } from "../../../../rules/tablePolicy.ts";
import { EARLIEST_CLOCK } from "../../../../rules/verdict.ts";
import { PERIODS } from "../../../../runtime/periods.ts";
import { foreignKeysTo } from "../../catalog/foreignKeys.sql.ts";
import { EXACT_COUNT, type Relation } from "../../catalog/relations.sql.ts";
import { Unusable } from "../../catalog/requirements.ts";
import type { Partition, Selection, TablePlan } from "../../plan/plan.ts";
import type { Prepared } from "../../plan/prepared.ts";
import { selectionOf } from "../../plan/selection.ts";
import { type Row, toRow } from "../../scan/row.ts";
import { type SubjectValues, subjectColumns } from "../../scan/rows.sql.ts";
import { boundInstant, clockIsEarly, clockIsNoTime } from "../../sql/clock.sql.ts";
import { despiteFailures } from "../../sql/failures.sql.ts";
import type { ValueLists } from "../../sql/fragments.sql.ts";
import { hasSubject, minimumClock } from "../../sql/fragments.sql.ts";
import { Parameters } from "../../sql/parameters.ts";
import type { Action, Checking } from "../action.ts";
import { deleteAction } from "../delete/action.ts";

/** Errors that only put a drop off: a view depends on the partition, a grant is missing, locks run out, or the check timed out. */
const PUTS_DROP_OFF = /^(2BP01|42501|53200|57014)$/;
/** How many times to look for an unused table, how many times to try the lock, and the pause between tries. */
const [LOOKS, TRIES, PAUSE_MILLISECONDS] = [30, 10, 10];
/** The application waits while partitions are dropped, and each takes several of the server's locks. */
const [MOST_AT_ONCE, ROWS_FOR_EACH, CHECKING_MILLISECONDS] = [100, 10, 100];

export const dropPartitionAction: Action = {
  isAskedBy: ({ dropPartitions, archive }) => dropPartitions === true && archive === undefined,
  write: "delete",
  check: async (checking, spec) => ({ partitions: await partitionsOf(checking, spec) }),
  // A drop needs ownership, which `check` asks for. A partition that has to stay is emptied by deletes.
  grants: deleteAction.grants,
  lockWhole: lockDuePartitions,
  apply: dropWhole,
  describe: () => ({ details: ["A partition is dropped whole once all of it is due."] }),
};

/** The partitions that may be dropped. None while a foreign key refers to the table: Postgres would refuse. */
export async function partitionsOf(checking: Checking, spec: TableSpec): Promise<Partition[]> {
  const { tx, role } = checking;
  const selection = await selectionOf({ ...checking, writes: "rows" }, spec);
  const { table, clock } = selection;
  const byClock = `SELECT FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0]
    WHERE partrelid = $1 AND partstrat = 'r' AND partnatts = 1 AND attname = $2`;
  if ((await tx.query(byClock, [table.oid, clock.column?.name])).length === 0)
    throw new Unusable(
      "NotPartitioned",
      `dropPartitions needs ${table.sql} to be partitioned by range on ${clock.column?.sql} alone.`,
    );
  const partitions = await boundedPartitions(tx, selection);
  const owners = new Set(partitions.flatMap(({ owner }) => owner ?? []));
  if (owners.size > 0)
    throw new Unusable(
      "MissingGrant",
      `Only its owner may drop a partition of ${table.sql}. Run: GRANT ${[...owners].join(", ")} TO ${role};`,
    );
  return (await foreignKeysTo(tx, table)).length > 0 ? [] : partitions;
}

/** The partitions that have an upper bound, each with its owner if the role may not drop it. */
function boundedPartitions(sql: Sql, { table, clock }: Selection): Promise<(Partition & { owner: string | null })[]> {
  const bound = (index: number): string =>
    `nullif(btrim(bounds[${index}], chr(39)), 'MINVALUE')::${clock.column?.typeSql}`;
  const instant = (value: string): string => boundInstant({ clock: { ...clock, sql: value } });
  // The upper bound is exclusive. For a date, the last value is a whole day earlier.
  const last = clock.type === "date" ? `(${bound(2)} - 1)` : `(${bound(2)})`;
  return sql.query(
    `SELECT c.oid, format('%s.%I', relnamespace::regnamespace, relname) AS sql, CASE WHEN relkind = 'r' THEN reltuples::float8 ELSE (
              SELECT sum(greatest(reltuples, 0))::float8 FROM pg_partition_tree(c.oid) JOIN pg_class leaf ON leaf.oid = relid WHERE isleaf) END AS "estimatedRows",
            ${instant(last)} AS "lastClock", coalesce(${instant(`(${bound(1)})`)} < ${EARLIEST_CLOCK}, true) AS "reachesBefore1971",
            CASE WHEN NOT pg_has_role(relowner, 'USAGE') THEN relowner::regrole::text END AS owner
       FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid,
            regexp_match(pg_get_expr(relpartbound, c.oid), 'FROM [(](.*)[)] TO [(](.*)[)]') bounds
      WHERE inhparent = $1 AND bounds[2] <> 'MAXVALUE' AND NOT inhdetachpending ORDER BY 2`,
    [table.oid],
  );
}

/** Locks the oldest partitions whose rows are all due. Each is one record, which stays if any of its rows must. */
export async function lockDuePartitions(
  batch: Batch,
  prepared: Prepared,
  cutoff: number,
  limit: number,
): Promise<Row[]> {
  const { plan, hints } = prepared;
  // A held row of another table may preserve any row here, and only a row-by-row trace can tell.
  if (plan.owners.length > 0 || plan.minimums.some(({ through }) => through)) return [];
  const due = plan.partitions.filter(
    ({ oid, lastClock }) => lastClock <= cutoff && (hints.dropRetries.get(oid) ?? 0) <= batch.now,
  );
  if (due.length === 0 || hints.busyUntil > batch.now || !(await waitUntilUnused(batch, prepared))) return [];
  const [records, until]: [Row[], number] = [[], performance.now() + CHECKING_MILLISECONDS];
  const most = Math.min(hints.dropsAlone ? 1 : MOST_AT_ONCE, limit / ROWS_FOR_EACH);
  for (const partition of due) {
    if (hints.busyUntil > batch.now || records.length >= most || (records.length > 0 && performance.now() > until))
      break;
    hints.dropRetries.set(partition.oid, batch.now + 10 * MINUTE);
    const record = await asRecord(batch, prepared, partition).catch((error) =>
      putOff(batch, prepared, [partition.oid], error),
    );
    // Files and large objects go with each row, which a drop does not read.
    const needsRows = record?.whole?.rows !== 0 && (plan.files.length > 0 || plan.hasLargeObjects);
    if (record && !needsRows && judge(batch, [record]).doomed.length > 0) records.push(record);
    else await batch.tx.query("ROLLBACK TO SAVEPOINT partition");
  }
  await batch.tx.query(`SET LOCAL statement_timeout = ${USUAL_LIMITS.statement}`);
  // Not until the drop has been tried is it known whether they have to wait.
  for (const { relation } of records) hints.dropRetries.delete(relation);
  return records;
}

/**
 * Waits briefly for the table to have no other locks.
 * Locking a partition while pg_dump reads it would stall writes for nothing.
 */
async function waitUntilUnused({ tx, now }: Batch, { plan, hints }: Prepared): Promise<boolean> {
  const othersLocks = `SELECT FROM pg_locks WHERE relation = $1 AND pid IS DISTINCT FROM pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) LIMIT 1`;
  for (let look = 0; look < LOOKS; look++) {
    if ((await tx.query(othersLocks, [plan.table.oid])).length === 0) return true;
    await sleep(PAUSE_MILLISECONDS);
  }
  hints.busyUntil = now + PERIODS.table;
  return false;
}

/** It leaves a savepoint, to unlock a partition that has to stay. */
async function asRecord({ tx }: Batch, prepared: Prepared, partition: Partition): Promise<Row> {
  // This stops writes to the partition until the batch ends. Reads, and the other partitions, go on.
  // A write may now be waiting, so the query below gets only about as long as a batch.
  await tx.query(
    `SAVEPOINT partition; LOCK TABLE ${partition.sql} IN SHARE MODE NOWAIT; SET LOCAL statement_timeout = 750`,
  );
  const { hasUnsetClock, held, minimums, counted } = await despiteFailures(tx, prepared.plan, (plan) =>
    readPartitionFacts(tx, plan, partition, prepared.heldMatcher.values()),
  );
  const rows = counted < EXACT_COUNT ? counted : Math.max(counted, partition.estimatedRows);
  const clock = hasUnsetClock ? null : partition.lastClock;
  const raw = { ...held, relation: partition.oid, ctid: "", id: partition.sql, clock, minimums };
  return { ...toRow(raw, prepared), whole: { rows } };
}

/** If the drop has to wait, the partitions' rows go one by one meanwhile. */
async function dropWhole(batch: Batch, plan: TablePlan, doomed: Doomed<Row>): Promise<Destruction<Row>> {
  const records = recordsOf(doomed);
  const { prepared } = records[0] as Row;
  for (let attempt = 1; ; attempt++) {
    try {
      await withSavepoint(batch.tx, () => dropPartitions(batch.tx, plan.table, doomed));
      const wholes = new Map(records.map((row) => [row, { partition: row.id, records: row.whole?.rows ?? 0 }]));
      return { gone: doomed, wholes };
    } catch (error) {
      if (sqlState(error) !== LOCK_NOT_AVAILABLE || attempt === TRIES) {
        putOff(
          batch,
          prepared,
          records.map(({ relation }) => relation),
          error,
        );
        return { gone: only(doomed, () => false) };
      }
    }
    await sleep(PAUSE_MILLISECONDS);
  }
}

function putOff(
  { engine, now, policy }: Batch,
  { hints }: Prepared,
  oids: readonly number[],
  error: unknown,
): undefined {
  const code = sqlState(error) ?? "";
  if (code === LOCK_NOT_AVAILABLE) {
    for (const oid of oids) hints.dropRetries.delete(oid);
    hints.busyUntil = now + PERIODS.table;
  } else if (!PUTS_DROP_OFF.test(code)) throw error;
  // The next batch finds out which of them it was.
  else if (oids.length > 1) hints.dropsAlone = true;
  else {
    for (const oid of oids) hints.dropRetries.set(oid, now + 10 * MINUTE);
    engine.log.warn({ tenant: policy.namespace, policy: policy.name, err: error }, "a partition was not dropped");
  }
}

export interface PartitionFacts {
  hasUnsetClock: boolean;
  counted: number;
  /** Any one row that has a held value. */
  held: SubjectValues | null;
  /** The latest clock under each minimum. */
  minimums: (number | null)[];
}

/** Finds anything that could keep one of a partition's rows. Without holds and minimums, it only counts them. */
function readPartitionFacts(tx: Sql, plan: TablePlan, partition: Partition, held: ValueLists): Promise<PartitionFacts> {
  const parameters = new Parameters();
  const from = `FROM ${partition.sql} t`;
  const isUnset = `${partition.reachesBefore1971 ? clockIsEarly(plan) : "false"} OR ${clockIsNoTime(plan) ?? "false"}`;
  const latest = plan.minimums.map((minimum) => `(SELECT max(${minimumClock(minimum, parameters)}) ${from})`);
  const text = `SELECT EXISTS (SELECT ${from} WHERE ${isUnset}) AS "hasUnsetClock", ARRAY[${latest.join(", ")}]::float8[] AS minimums,
    (SELECT count(*)::int FROM (SELECT ${from} LIMIT ${EXACT_COUNT}) counted) AS counted,
    (SELECT to_json(first) FROM (SELECT true${subjectColumns(plan.subjects, "t", parameters)} ${from}
      WHERE ${hasSubject(plan, held, parameters)} LIMIT 1) first) AS held`;
  return one(tx, text, parameters.values);
}

/** Uses NOWAIT, because the application's statements would queue behind a waiting exclusive lock. */
async function dropPartitions(tx: Sql, parent: Relation, doomed: Doomed<Row>): Promise<void> {
  const names = doomed.map(({ record }) => record.id).join(", ");
  // The drop also locks the default partition, and the tables that the partition refers to.
  await tx.query(`LOCK TABLE ONLY ${parent.sql}, ${names} IN ACCESS EXCLUSIVE MODE NOWAIT;
    SET LOCAL lock_timeout = 1; DROP TABLE ${names}; SET LOCAL lock_timeout = 500`);
}
