import pg from "pg";
import { one, type Sql, sqlState } from "../../../../db/database.ts";
import { checkDeferred, withSavepoint } from "../../../../db/transactions.sql.ts";
import type { ActionInWords } from "../../../../expiry/reporting.ts";
import type { Destruction } from "../../../../expiry/work.ts";
import { namesInWords } from "../../../../rules/sqlName.ts";
import { dependentTables } from "../../../../rules/tablePolicy.ts";
import { DoomedRows, type Effects, groupTaken, type Taken } from "../../cascade/doomedRows.ts";
import { type Relation, resolveTables, rowsOf } from "../../catalog/relations.sql.ts";
import { findColumn, type Use } from "../../catalog/requirements.ts";
import { type TablePlan, tablesIn } from "../../plan/plan.ts";
import type { Row } from "../../scan/row.ts";
import { isAt, type RowKey, relationOf } from "../../sql/locations.sql.ts";
import { Parameters } from "../../sql/parameters.ts";
import type { Action } from "../action.ts";
import { applyByHalves, RowsMissed, UnseenChange } from "../halving.ts";

const CHANGED_BY_TRIGGER = "27000";

export const deleteAction: Action = {
  isAskedBy: ({ clear }) => clear === undefined,
  write: "delete",
  check: ({ graph, role }) => graph.deletingKeys(role),
  grants(plan, spec, table): Use {
    const undoes = spec.undoFor !== undefined;
    const deletes = !plan.cascade.some((listed) => listed.table === table && listed.keepsRows);
    const changing = plan.keys.filter(({ from, effect }) => from === table && effect === "change");
    const changed = changing.flatMap(({ columns }) => columns);
    return {
      deletes,
      inserts: deletes && undoes,
      // Postgres itself changes a referring column. Only a restore has Lapse write it.
      updates: table.columns.filter(({ name }) => undoes && changed.includes(name)),
      lockColumn: findColumn(table, (table === plan.table ? spec.clock?.column : changed[0]) ?? ""),
    };
  },
  async apply({ tx }, plan, doomed): Promise<Destruction<Row>> {
    if (plan.keys.length > 0 || tablesIn(plan).some((table) => table.hasDeleteTriggers))
      return applyByHalves(tx, doomed, (effects) => deleteExactly(tx, plan, effects));
    // With no foreign key and no trigger, nothing can refuse the delete or add rows to it.
    const { taken } = new DoomedRows(doomed).effects();
    if ((await deleteRows(tx, [{ table: plan.table, rows: taken }])) !== taken.length) throw new RowsMissed();
    return { gone: doomed };
  },
  describe(spec): ActionInWords {
    const dependents = dependentTables(spec);
    const details: string[] = [];
    if (dependents.length > 0)
      details.push(`Rows of ${namesInWords(dependents)} that refer to it go with it, or lose the reference.`);
    if (spec.setNull.length > 0)
      details.push(`Rows of ${namesInWords(spec.setNull)} stay, and lose their reference to it.`);
    return { fate: "is deleted", details };
  },
};

/** Deletes what the trace found, and returns how many rows went. It throws if any more, or any fewer, were touched. */
export async function deleteExactly(
  tx: Sql,
  plan: TablePlan,
  { taken, changed }: Effects,
  remove = deleteRows,
): Promise<number> {
  const tables = tablesIn(plan);
  const relations = tables.flatMap(({ family }) => family);
  const hasUserTriggers = tables.some((table) => table.hasUserTriggers);
  const deletions = byTable(tables, taken);

  const attempt = async (these: readonly Deletion[]): Promise<number> => {
    const before = await countKeyWrites(tx, relations);
    const asked = these.reduce((sum, { rows }) => sum + rows.length, 0);
    if ((await remove(tx, these)) !== asked) throw new RowsMissed();
    await checkDeferred(tx);
    if (before.length === 0) return asked;
    const [mayDelete, mayChange, explicit] = [tally(taken), tally(changed), tally(these.flatMap(({ rows }) => rows))];
    let byPostgres = 0;
    for (const after of await countKeyWrites(tx, relations)) {
      const { deleted: wasDeleted = 0, updated = 0 } = before.find(({ relation }) => relation === after.relation) ?? {};
      const [deletes, updates] = [after.deleted - wasDeleted, after.updated - updated];
      const [seen, changes] = [mayDelete.get(after.relation) ?? 0, mayChange.get(after.relation) ?? 0];
      // A change that moves a row to another partition counts as a delete. A user's trigger may update what it likes.
      if (deletes > seen + (after.isPartition ? changes : 0)) throw new UnseenChange();
      if (!hasUserTriggers && deletes + updates > seen + changes) throw new UnseenChange();
      byPostgres += Math.max(0, Math.min(deletes, seen) - (explicit.get(after.relation) ?? 0));
    }
    return asked + byPostgres;
  };

  if (!hasUserTriggers || deletions.length === 1) return attempt(deletions);
  return withSavepoint(tx, () => attempt(deletions)).catch((error) => {
    if (sqlState(error) !== CHANGED_BY_TRIGGER) throw error;
    return leavingToTriggers(tx, deletions, attempt);
  });
}

/**
 * A BEFORE trigger deletes or rewrites the dependents itself, and may mean some to live. So this deletes the parents,
 * and before them only those tables' rows that Postgres then finds still referring.
 */
async function leavingToTriggers(
  tx: Sql,
  [parents, ...dependents]: readonly Deletion[],
  attempt: (deletions: readonly Deletion[]) => Promise<number>,
): Promise<number> {
  const explicit = new Set<Deletion>();
  for (;;) {
    try {
      const first = dependents.filter((each) => explicit.has(each)).reverse();
      return await withSavepoint(tx, () => attempt([...first, parents as Deletion]));
    } catch (error) {
      const { schema, table } = error as { schema?: string; table?: string };
      if (!schema || !table || !["23503", "23001"].includes(sqlState(error) ?? "")) throw error;
      const [oid = 0] = await resolveTables(tx, [`${pg.escapeIdentifier(schema)}.${pg.escapeIdentifier(table)}`]);
      const referring = dependents.find((each) => !explicit.has(each) && each.table.family.includes(oid));
      if (!referring) throw error;
      explicit.add(referring);
    }
  }
}

/** Groups rows by table, in the order that they were found, which puts parents first. */
function byTable(tables: readonly Relation[], rows: Taken): Deletion[] {
  const tableOf = new Map(tables.toReversed().flatMap((table) => table.family.map((oid) => [oid, table] as const)));
  const grouped = groupTaken(rows, (row) => tableOf.get(relationOf(row)) as Relation);
  return [...grouped].map(([table, own]) => ({ table, rows: own }));
}

function tally(rows: Iterable<RowKey>): Map<number, number> {
  const counts = new Map<number, number>();
  for (const row of rows) counts.set(relationOf(row), (counts.get(relationOf(row)) ?? 0) + 1);
  return counts;
}

export interface Deletion {
  table: Relation;
  rows: Taken;
}

/**
 * Deletes doomed rows, and those that the verdict was told would go with them, in the order given. Returns how many went.
 * It is one statement, so Postgres checks keys and runs AFTER triggers only once all are gone:
 * cycles need no order, and no such trigger can move a row first.
 */
async function deleteRows(tx: Sql, deletions: readonly Deletion[]): Promise<number> {
  const parameters = new Parameters();
  const deletes = deletions.map(
    ({ table, rows }, index) =>
      `gone${index} AS (DELETE FROM ${rowsOf(table)} t WHERE ${isAt(table, "t", rows, parameters)} RETURNING true)`,
  );
  const counts = deletions.map((_, index) => `(SELECT count(*) FROM gone${index})`);
  const text = `WITH ${deletes.join(", ")} SELECT (${counts.join(" + ")})::int AS rows`;
  return (await one<{ rows: number }>(tx, text, parameters.values)).rows;
}

export interface WriteCounts {
  relation: number;
  isPartition: boolean;
  deleted: number;
  updated: number;
}

/**
 * Postgres's own running counts for this transaction, for each table that a key's action can write to when these change.
 * It asks the triggers that would do the writing, and relies on nothing that Lapse has worked out.
 */
function countKeyWrites(tx: Sql, relations: readonly number[]): Promise<WriteCounts[]> {
  return tx.query(
    `SELECT oid AS relation, relispartition AS "isPartition",
            pg_stat_get_xact_tuples_deleted(oid)::float8 AS deleted, pg_stat_get_xact_tuples_updated(oid)::float8 AS updated
       FROM pg_class WHERE oid = ANY(ARRAY(
         SELECT coalesce(relid::oid, referring) FROM (
           SELECT DISTINCT tgconstrrelid AS referring FROM pg_trigger
            WHERE tgrelid = ANY($1::oid[]) AND tgfoid::regproc::text ~ 'RI_FKey_(cascade|set)') acting
           LEFT JOIN LATERAL pg_partition_tree(referring) ON true))`,
    [relations],
  );
}
