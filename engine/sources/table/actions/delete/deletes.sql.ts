import { one, type Sql } from "../../../../db/database.ts";
import type { Taken } from "../../cascade/doomedRows.ts";
import { type Relation, rowsOf } from "../../catalog/relations.sql.ts";
import { isAt } from "../../sql/locations.sql.ts";
import { Parameters } from "../../sql/parameters.ts";

export interface Deletion {
  table: Relation;
  rows: Taken;
}

/**
 * Deletes doomed rows, and those that the verdict was told would go with them, in the order given. Returns how many went.
 * It is one statement, so Postgres checks keys and runs AFTER triggers only once all are gone:
 * cycles need no order, and no such trigger can move a row first.
 */
export async function deleteRows(tx: Sql, deletions: readonly Deletion[]): Promise<number> {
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
export function countKeyWrites(tx: Sql, relations: readonly number[]): Promise<WriteCounts[]> {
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
