import type { Sql } from "../../../../db/database.ts";
import { describeRelation, type Relation, resolveTables } from "../../catalog/relations.sql.ts";
import type { Content, CopiedTable } from "./format.ts";
import { type CopiedColumn, existingTypes, tableExists } from "./putBack.sql.ts";
import { readSession } from "./rows.sql.ts";

/** Where a copy's rows go back to. */
export interface Target {
  table: Relation;
  columns: CopiedColumn[];
  stamps: string[];
}

/** Each of a copy's tables as it now is, or why the copy no longer fits it. */
export async function targetsOf(tx: Sql, { session, tables }: Content): Promise<(Target | string)[]> {
  const hasSameOids = session?.oidEpoch === (await readSession(tx)).oidEpoch;
  return Array.fromAsync(tables, (table) => targetOf(tx, table, hasSameOids));
}

async function targetOf(tx: Sql, copied: CopiedTable, hasSameOids: boolean): Promise<Target | string> {
  const { name, columns: names, stamps, catalog } = copied;
  const known = hasSameOids && catalog && (await tableExists(tx, catalog.oid)) ? catalog : undefined;
  // A table that has taken the name is the one that the application now uses.
  const [oid = known?.oid] = await resolveTables(tx, [name]);
  if (oid === undefined) return `There is no table ${name} any more.`;
  const table = await describeRelation(tx, oid);
  const numbers = oid === known?.oid ? known.numbers : [];
  const types = await existingTypes(tx, catalog?.types ?? []);
  const columns: CopiedColumn[] = [];
  for (const [index, copiedName] of names.entries()) {
    // A renamed column keeps its number. One that was replaced by a new one keeps its name.
    const column =
      table.columns.find(({ number }) => number === numbers[index]) ??
      table.columns.find((each) => each.name === copiedName && !numbers.includes(each.number));
    if (!column) return `${table.sql} has no column ${copiedName} any more. Add it back for the restore.`;
    const type = catalog?.types[index] ?? "";
    columns.push({ ...column, copiedName, copiedType: types.has(type) ? type : undefined });
  }
  return { table, columns, stamps };
}
