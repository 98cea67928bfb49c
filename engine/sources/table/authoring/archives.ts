import pg from "pg";
import type { Sql } from "../../../db/database.ts";
import { tableReadings } from "../../../rules/sqlName.ts";
import { columnFixes } from "../actions/archive/columns.ts";
import { ARCHIVE_USE, archiveStatements } from "../actions/archive/ddl.ts";
import { describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { grantsOf } from "../catalog/requirements.ts";
import { keyIndexesFor } from "../plan/indexes.ts";
import type { MetKey } from "./fromSql/surroundings.ts";

/** A policy's `archive`, as it would be written. */
export interface DraftArchive {
  table: string;
  dependents?: Record<string, string>;
}

/** A name for a table's archive, in this schema. */
export function archiveName(table: string, schema: string): string {
  const quoted = (name: string): string => (/^[a-z_][a-z0-9_]*$/.test(name) ? name : pg.escapeIdentifier(name));
  return `${quoted(schema)}.${quoted(`${table}_archive`)}`;
}

export function schemaOf(archive: string): string {
  return tableReadings(archive)[0]?.schema ?? "public";
}

interface Archiving {
  table: Relation;
  /** The keys that a delete from it meets. */
  keys: readonly MetKey[];
  accounts: readonly string[];
  role: string;
}

/** The archive with one for every dependent, and the statements that make them or make them fit. */
export async function completeArchive(
  sql: Sql,
  { table, keys, accounts, role }: Archiving,
  written: DraftArchive,
): Promise<{ archive: DraftArchive; statements: string[] }> {
  const deleting = keys.filter(({ policyEffect, from }) => policyEffect === "delete" && from.oid !== table.oid);
  const given = Object.entries(written.dependents ?? {});
  const oids = await resolveTables(
    sql,
    given.map(([name]) => name),
  );
  const dependents: Record<string, string> = {};
  const byAccount = accounts.map((name) => [name]);
  const statements = await statementsFor(sql, table, written.table, byAccount, role);
  for (const [oid, own] of Map.groupBy(deleting, ({ from }) => from.oid)) {
    const { from } = own[0] as MetKey;
    const name = given[oids.indexOf(oid)]?.[1] ?? archiveName(from.name, schemaOf(written.table));
    const lookUps = own.map(({ columns }) => columns);
    dependents[from.sql] = name;
    statements.push(...(await statementsFor(sql, from, name, lookUps, role)));
  }
  return { archive: { table: written.table, ...(deleting.length > 0 && { dependents }) }, statements };
}

async function statementsFor(
  sql: Sql,
  { oid: sourceOid }: Relation,
  name: string,
  lookUps: readonly (readonly string[])[],
  role: string,
): Promise<string[]> {
  // Types are spelt by the search path, so both tables are described under one.
  const [source, [oid]] = [await describeRelation(sql, sourceOid), await resolveTables(sql, [name])];
  if (oid === undefined) return archiveStatements(source, name, lookUps, role);
  const archive = await describeRelation(sql, oid);
  const fixes = columnFixes(source, archive);
  const indexes = fixes.length > 0 ? [] : lookUps.flatMap((columns) => keyIndexesFor(archive, columns));
  return [...fixes, ...indexes, ...grantsOf(archive, ARCHIVE_USE, role)];
}
