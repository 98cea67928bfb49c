import type { Sql } from "../../../db/database.ts";
import { rowsOf } from "../catalog/relations.sql.ts";
import type { FileColumn } from "../plan/plan.ts";
import { isUncleared, Parameters, passesWhere } from "../sql/fragments.sql.ts";
import { isAt, type RowKey, rowKeyOf } from "../sql/locations.sql.ts";

const FILES_LOCK = 1279348830;

export type Filed = Pick<FileColumn, "table" | "column" | "clear" | "targets">;

/** The file of each locked row that has one. The constant that clearing writes is none. */
export async function readFiles(
  tx: Sql,
  { through, column, where, rivals, clear }: FileColumn,
  rows: readonly RowKey[],
): Promise<{ key: RowKey; file: string }[]> {
  const parameters = new Parameters();
  const [isOurs, ...isTheirs] = [where, ...rivals].map((tests) => passesWhere({ where: tests, clear: [] }, parameters));
  const found = await tx.query<{ key: RowKey; file: string }>(
    `SELECT ${rowKeyOf("t")} AS key, t.${column.sql}::text AS file FROM ${rowsOf(through)} t
      WHERE ${isAt(through, "t", rows, parameters)} AND (${isOurs} OR (${isTheirs.join(" OR ") || "false"}) IS NOT TRUE)`,
    parameters.values,
  );
  const blank = clear.find((each) => each.column.name === column.name)?.value;
  return found.filter(({ file }) => file && file !== blank);
}

/** Those of the files that no row of the table has any more, and no undo copy, whose `hashes` of them are given. */
export async function unusedFiles(
  tx: Sql,
  { table, column, clear }: Filed,
  files: readonly string[],
  hashes: readonly string[],
): Promise<string[]> {
  // Two batches that each took one of a file's rows would otherwise each leave the file to the other.
  await tx.query(`SET LOCAL lock_timeout = 5000; SELECT pg_advisory_xact_lock(${FILES_LOCK}, hashoid(${table.oid}))`);
  const rows = await tx.query<{ file: string }>(
    `SELECT file FROM unnest($1::text[], $2::text[]) owed (file, hash)
      WHERE NOT EXISTS (SELECT FROM ${table.sql} t WHERE t.${column.sql} ${column.equals} owed.file::${column.typeSql} AND ${isUncleared(clear)})
        AND NOT EXISTS (SELECT FROM lapse.undo_copies WHERE files IS NOT NULL AND files @> ARRAY[hash])`,
    [files, hashes],
  );
  return rows.map(({ file }) => file);
}
