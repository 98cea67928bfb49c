import pg from "pg";
import { type Sql, sqlState } from "../../../../db/database.ts";
import { checkDeferred, withSavepoint } from "../../../../db/transactions.sql.ts";
import type { Effects, Taken } from "../../cascade/doomedRows.ts";
import { groupTaken } from "../../cascade/doomedRows.ts";
import { type Relation, resolveTables } from "../../catalog/relations.sql.ts";
import { type TablePlan, tablesIn } from "../../plan/plan.ts";
import { type RowKey, relationOf } from "../../sql/locations.sql.ts";
import { RowsMissed, UnseenChange } from "../halving.ts";
import { countKeyWrites, type Deletion, deleteRows } from "./deletes.sql.ts";

const CHANGED_BY_TRIGGER = "27000";

/** Deletes what the trace found, and returns how many rows went. It throws if any more, or any fewer, were touched. */
export async function deleteExactly(tx: Sql, plan: TablePlan, { taken, changed }: Effects): Promise<number> {
  const tables = tablesIn(plan);
  const relations = tables.flatMap(({ family }) => family);
  const hasUserTriggers = tables.some((table) => table.hasUserTriggers);
  const deletions = byTable(tables, taken);

  const attempt = async (these: readonly Deletion[]): Promise<number> => {
    const before = await countKeyWrites(tx, relations);
    const asked = these.reduce((sum, { rows }) => sum + rows.length, 0);
    if ((await deleteRows(tx, these)) !== asked) throw new RowsMissed();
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

/** In the order that the tables' rows were found, which puts parents first. */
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
