import { setTimeout as sleep } from "node:timers/promises";
import { LOCK_NOT_AVAILABLE, one, type Sql, sqlState, USUAL_LIMITS } from "../../../../db/database.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import type { Batch } from "../../../../expiry/engine.ts";
import { type Doomed, type Judged, only } from "../../../../expiry/judge.ts";
import type { Destruction } from "../../../../expiry/work.ts";
import { MINUTE } from "../../../../rules/duration.ts";
import type { TableSpec } from "../../../../rules/tablePolicy.ts";
import { PERIODS } from "../../../../runtime/periods.ts";
import { describeRelation, type Relation, resolveTables } from "../../catalog/relations.sql.ts";
import { findColumn } from "../../catalog/requirements.ts";
import { type Move, movedBy, type TablePlan } from "../../plan/plan.ts";
import type { Row } from "../../scan/row.ts";
import type { Action } from "../action.ts";
import { deleteAction } from "../delete/action.ts";
import { lockDuePartitions, partitionsOf } from "../dropPartition/action.ts";

/** Postgres refuses the attach, or would take too long to check the partition's rows and to index them. */
const REFUSALS = /^(0A|2[23B]|42|55|53200|57014)/;
const OVERLAP = "42P17";
/** The application waits for this long at most, while Postgres checks the partition. */
const ATTACH_MILLISECONDS = 250;
const [TRIES, PAUSE_MILLISECONDS] = [10, 10];

/** With an archive table, a partition that is due is attached to that. It is never dropped. */
export const attachPartitionAction: Action = {
  isAskedBy: ({ dropPartitions, archive }) => dropPartitions === true && archive !== undefined,
  write: "delete",
  check: async (checking, spec) => ({
    partitions: (await whyNotAttached(checking.tx, checking.table, spec)) ? [] : await partitionsOf(checking, spec),
  }),
  grants: deleteAction.grants,
  // A partition may have rows that an erasure is about to take. Each batch has one, to keep the application's wait short.
  lockWhole: async (batch, prepared, cutoff) =>
    batch.rules.erasures.erasures.length > 0 ? [] : lockDuePartitions(batch, prepared, cutoff, 1),
  apply: attachWhole,
  describe: () => ({ details: ["A partition is moved whole once all of it is due, where the archive can take it."] }),
};

/** Why none of the table's partitions can be attached to its archive, if so. */
export async function whyNotAttached(tx: Sql, table: Relation, spec: TableSpec): Promise<string | undefined> {
  const [oid] = await resolveTables(tx, [spec.archive?.table ?? ""]);
  if (oid === undefined) return "it has no archive table";
  const archive = await describeRelation(tx, oid);
  const { isAlike, isOwner, hasKeys } = await one<Record<"isAlike" | "isOwner" | "hasKeys", boolean>>(
    tx,
    `SELECT (SELECT count(*) = 2 FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0]
              WHERE partrelid IN ($1, $2) AND partstrat = 'r' AND partnatts = 1 AND attname = $4) AS "isAlike",
            (SELECT bool_and(pg_has_role(relowner, 'USAGE')) FROM pg_class WHERE oid = $2 OR oid = ANY($3::oid[])) AS "isOwner",
            EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY($3::oid[])) AS "hasKeys"`,
    [table.oid, oid, table.family, findColumn(table, spec.clock?.column ?? "")?.name ?? ""],
  );
  const shapeOf = ({ columns }: Relation): string =>
    columns
      .map(({ sql, declaredSql }) => `${sql} ${declaredSql}`)
      .sort()
      .join();
  if (!isAlike) return `it and ${archive.sql} are not both partitioned by range on the clock alone`;
  if (shapeOf(table) !== shapeOf(archive)) return `${archive.sql} does not have exactly the same columns`;
  if (!isOwner) return `Lapse's role does not own it, its partitions and ${archive.sql}`;
  return hasKeys ? "a partition would take its foreign keys into the archive" : undefined;
}

/** If the partition has to stay, its rows go one by one. */
async function attachWhole(batch: Batch, plan: TablePlan, doomed: Doomed<Row>): Promise<Destruction<Row>> {
  const { tx, now, engine, policy } = batch;
  const { record } = doomed[0] as Judged<Row>;
  const { hints } = record.prepared;
  for (let attempt = 1; attempt <= TRIES; attempt++) {
    try {
      await withSavepoint(tx, () => attach(tx, plan.archive?.moves[0] as Move, record));
      const wholes = new Map([[record, { partition: record.id, records: record.whole?.rows ?? 0 }]]);
      return { gone: only(doomed, (row) => row === record), wholes, moved: movedBy(plan) };
    } catch (error) {
      const code = sqlState(error) ?? "";
      if (!REFUSALS.test(code)) throw error;
      if (code !== LOCK_NOT_AVAILABLE) {
        hints.dropRetries.set(record.relation, now + 10 * MINUTE);
        // The archive has a partition of its own for that time, which is no fault. The error's text can quote a row.
        if (code !== OVERLAP)
          engine.log.warn({ tenant: policy.namespace, policy: policy.name, code }, "a partition was not attached");
        return { gone: only(doomed, () => false) };
      }
    }
    await sleep(PAUSE_MILLISECONDS);
  }
  hints.busyUntil = now + PERIODS.table;
  return { gone: only(doomed, () => false) };
}

/** It waits for no lock, because the application's statements would queue behind it. */
async function attach(tx: Sql, { from, to }: Move, { id: partition, relation }: Row): Promise<void> {
  await tx.query(`LOCK TABLE ONLY ${from.sql}, ${partition} IN ACCESS EXCLUSIVE MODE NOWAIT`);
  const text = "SELECT pg_get_expr(relpartbound, oid) AS bound FROM pg_class WHERE oid = $1";
  const { bound } = await one<{ bound: string }>(tx, text, [relation]);
  await tx.query(`SET LOCAL lock_timeout = 1; SET LOCAL statement_timeout = ${ATTACH_MILLISECONDS}`);
  await tx.query(`ALTER TABLE ${from.sql} DETACH PARTITION ${partition}; ALTER TABLE ${to.sql} ATTACH PARTITION ${partition} ${bound};
    SET LOCAL lock_timeout = 500; SET LOCAL statement_timeout = ${USUAL_LIMITS.statement}`);
}
