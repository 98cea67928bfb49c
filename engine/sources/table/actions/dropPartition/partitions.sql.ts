import { one, type Sql, USUAL_LIMITS } from "../../../../db/database.ts";
import type { Doomed } from "../../../../expiry/judge.ts";
import type { Relation } from "../../catalog/relations.sql.ts";
import type { Partition, TablePlan } from "../../plan/plan.ts";
import { type SubjectValues, subjectColumns } from "../../scan/rows.sql.ts";
import { clockCompared, firstPosition, hasSubject, minimumClock } from "../../sql/fragments.sql.ts";
import { Parameters } from "../../sql/parameters.ts";

/** Whether another transaction has any lock on the table. */
export async function isInUse(sql: Sql, { oid }: Relation): Promise<boolean> {
  const text = `SELECT FROM pg_locks WHERE relation = $1 AND pid IS DISTINCT FROM pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) LIMIT 1`;
  return (await sql.query(text, [oid])).length > 0;
}

/**
 * Stops writes to the partition until the batch ends. Reads, and the other partitions, go on. A write may be waiting
 * from here on, so `work` has only about as long as a batch.
 */
export async function lockedAgainstWrites<T>(tx: Sql, partition: Relation, work: () => Promise<T>): Promise<T> {
  await tx.query(`LOCK TABLE ${partition.sql} IN SHARE MODE NOWAIT; SET LOCAL statement_timeout = 750`);
  const result = await work();
  await tx.query(`SET LOCAL statement_timeout = ${USUAL_LIMITS.statement}`);
  return result;
}

export interface PartitionFacts {
  hasUnsetClock: boolean;
  /** Any one row that has a held value. */
  held: SubjectValues | null;
  /** The latest clock under each minimum. */
  minimums: (number | null)[];
}

/** All that could keep any of a partition's rows. Without holds and minimums it reads none of them. */
export function readPartitionFacts(
  tx: Sql,
  plan: TablePlan,
  partition: Relation & Partition,
  held: readonly (readonly string[])[],
): Promise<PartitionFacts> {
  const parameters = new Parameters();
  const from = `FROM ${partition.sql} t`;
  const isUnset = partition.reachesBefore1971 ? clockCompared(plan, "<", firstPosition(plan)) : "false";
  const latest = plan.minimums.map((minimum) => `(SELECT max(${minimumClock(minimum, parameters)}) ${from})`);
  const text = `SELECT EXISTS (SELECT ${from} WHERE ${isUnset}) AS "hasUnsetClock", ARRAY[${latest.join(", ")}]::float8[] AS minimums,
    (SELECT to_json(first) FROM (SELECT true${subjectColumns(plan.subjects, "t", parameters)} ${from}
      WHERE ${hasSubject(plan, held, parameters)} LIMIT 1) first) AS held`;
  return one(tx, text, parameters.values);
}

/** Whoever waits for a strong lock has every later statement wait behind it, so this fails at once instead. */
export async function dropPartition(
  tx: Sql,
  parent: Relation,
  doomed: Doomed<{ whole?: { table: Relation } }>,
): Promise<void> {
  const names = doomed.map(({ record }) => record.whole?.table.sql).join(", ");
  // The drop also locks the default partition, and the tables that the partition refers to.
  await tx.query(`LOCK TABLE ONLY ${parent.sql}, ${names} IN ACCESS EXCLUSIVE MODE NOWAIT;
    SET LOCAL lock_timeout = 1; DROP TABLE ${names}; SET LOCAL lock_timeout = 500`);
}
