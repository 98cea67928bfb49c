import type { Sql } from "../../../db/database.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { requireColumn } from "../catalog/columns.ts";
import { hasLargeObjects, oidColumns, unlinkingTrigger } from "../catalog/largeObjects.sql.ts";
import { type Column, describeRelation, type Relation } from "../catalog/relations.sql.ts";
import { triggersOn, unlinks } from "../catalog/triggers.sql.ts";
import { Unusable } from "../catalog/unusable.ts";
import { keyIndexesFor } from "./indexes.ts";
import type { Cleared } from "./plan.ts";

/**
 * Whether destroying in these tables drops the names of large objects, and why it must not as things are.
 * Only an object's owner may unlink it, so that is left to a trigger of theirs.
 */
export async function checkLargeObjects(
  tx: Sql,
  spec: TableSpec,
  tables: readonly Relation[],
  clear: readonly Cleared[],
): Promise<{ hasLargeObjects: boolean; obstacle?: Unusable }> {
  const named = tables.flatMap((table) =>
    (spec.clear ? clear.map(({ column }) => column) : table.columns).flatMap((column) =>
      column.type === "oid" ? { table, column } : [],
    ),
  );
  const [first] = named;
  if (!first || !(await hasLargeObjects(tx))) return { hasLargeObjects: false };
  if (spec.undoFor !== undefined) {
    const message = `undoFor cannot keep the large objects that ${first.table.sql}.${first.column.sql} may name. Remove undoFor.`;
    return { hasLargeObjects: true, obstacle: new Unusable("NoUndo", message) };
  }
  const left: typeof named = [];
  for (const each of named) {
    const triggers = await triggersOn(tx, each.table, spec.clear ? "update" : "delete");
    if (!triggers.some((trigger) => unlinks(trigger, each.column))) left.push(each);
  }
  return { hasLargeObjects: true, ...(left.length > 0 && { obstacle: await withFix(tx, left) }) };
}

async function withFix(tx: Sql, left: readonly { table: Relation; column: Column }[]): Promise<Unusable> {
  const naming = await Array.fromAsync(await oidColumns(tx), async ({ oid, name }) => {
    const table = await describeRelation(tx, oid);
    return { table, column: requireColumn(table, name, "A large object") };
  });
  const statements = [
    ...naming.flatMap(({ table, column }) => (column.isArray ? [] : keyIndexesFor(table, [column.name]))),
    ...left.flatMap(({ table, column }) => unlinkingTrigger(table, column, naming)),
  ];
  const columns = left.map(({ table, column }) => `${table.sql}.${column.sql}`).join(", ");
  return new Unusable(
    "LargeObjects",
    `${columns} may name large objects, whose content would outlive the row. As their owner, run these, one at a time: ${statements.join("\n")}`,
  );
}
