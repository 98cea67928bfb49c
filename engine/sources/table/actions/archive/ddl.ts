import pg from "pg";
import { tableReadings } from "../../../../rules/sqlName.ts";
import type { Relation } from "../../catalog/relations.sql.ts";
import { grantsOf, requireColumn } from "../../catalog/requirements.ts";

/** Lapse inserts into an archive, and deletes from it for an erasure. */
export const ARCHIVE_USE = { inserts: true, deletes: true, updates: [] };

/**
 * The statements that make an archive for a table. `lookUps` are the columns by which rows are found there.
 * It has no foreign key and no other unique index, since a row that is archived would break either in time.
 */
export function archiveStatements(
  source: Relation,
  written: string,
  lookUps: readonly (readonly string[])[],
  role: string,
): string[] {
  const list = (names: readonly string[]): string =>
    names.map((column) => requireColumn(source, column, "An index").sql).join(", ");
  const { schema = source.schema, name = written } = tableReadings(written)[0] ?? {};
  const schemaSql = schema === source.schema ? source.schemaSql : pg.escapeIdentifier(schema);
  const archive = { schemaSql, sql: `${schemaSql}.${pg.escapeIdentifier(name)}` };
  const { primaryKey } = source;
  const indexes = new Set(lookUps.filter(([first]) => first !== primaryKey[0]).map(list));
  return [
    ...(archive.schemaSql === source.schemaSql ? [] : [`CREATE SCHEMA IF NOT EXISTS ${archive.schemaSql};`]),
    `CREATE TABLE ${archive.sql} (LIKE ${source.sql}${primaryKey.length > 0 ? `, PRIMARY KEY (${list(primaryKey)})` : ""});`,
    ...[...indexes].map((columns) => `CREATE INDEX ON ${archive.sql} (${columns});`),
    ...grantsOf({ ...source, ...archive }, ARCHIVE_USE, role),
  ];
}
