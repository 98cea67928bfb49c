import type { Sql } from "../../../../db/database.ts";
import type { Relation } from "../../catalog/relations.sql.ts";
import type { FoundTable } from "../../catalog/renamed.ts";
import { findAgain, readOidEpoch } from "../../catalog/renamed.ts";
import type { Content, CopiedTable } from "./format.ts";
import { type CopiedColumn, existingTypes } from "./putBack.sql.ts";

/** Where a copy's rows go back to. */
export interface Target {
  table: Relation;
  columns: CopiedColumn[];
  stamps: string[];
}

/** Each of a copy's tables as it now is. After a rename there may be two: the one with its name, and the one that it was. */
export async function tablesNow(tx: Sql, { session, tables }: Content): Promise<FoundTable[][]> {
  const hasSameOids = session?.oidEpoch === (await readOidEpoch(tx));
  return Array.fromAsync(tables, ({ name, columns, catalog }) =>
    findAgain(tx, name, columns, hasSameOids ? catalog : undefined),
  );
}

/** Where each of a copy's tables goes back to, or why the copy no longer fits it. */
export async function targetsOf(tx: Sql, content: Content): Promise<(Target | string)[]> {
  const found = await tablesNow(tx, content);
  // A table that has taken the name is the one that the application now uses.
  return Array.fromAsync(content.tables, (table, index) => targetOf(tx, table, found[index]?.[0]));
}

async function targetOf(
  tx: Sql,
  { name, columns: names, stamps, catalog }: CopiedTable,
  found: FoundTable | undefined,
): Promise<Target | string> {
  if (!found) return `There is no table ${name} any more.`;
  const types = await existingTypes(tx, catalog?.types ?? []);
  const columns: CopiedColumn[] = [];
  for (const [index, copiedName] of names.entries()) {
    const [column, type = ""] = [found.columns[index], catalog?.types[index]];
    if (!column) return `${found.table.sql} has no column ${copiedName} any more. Add it back for the restore.`;
    columns.push({ ...column, copiedName, copiedType: types.has(type) ? type : undefined });
  }
  return { table: found.table, columns, stamps };
}
