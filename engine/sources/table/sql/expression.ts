import type { FieldProblem } from "../../../rules/problems.ts";
import { readingsOf, tableReadings } from "../../../rules/sqlName.ts";
import type { RowSelection, TableSpec } from "../../../rules/tablePolicy.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import { Printer } from "./printer.ts";
import type { Setting } from "./scope.ts";
import { SelfReading } from "./selfReading.ts";
import { findAll, type Node, parseExpression, partsOf, SqlProblem } from "./tree.ts";

const READS_CLOCK = /^(now|transaction_timestamp|age)$/;

export type SqlField = "condition" | "clock.expression" | "clear";

/** What a rule does to its own table. A minimum does nothing. */
export type Writes = "rows" | readonly string[];

export function writesOf({ clear, stamp }: TableSpec): Writes {
  return clear ? [...Object.keys(clear), ...stamp].flatMap((name) => [name, ...readingsOf(name.trim())]) : "rows";
}

/** Prints one field's tree as the SQL to run. Throws `SqlProblem` for anything that a policy may not say. */
export function printField(field: SqlField, tree: Node, setting: Setting, writes: Writes, table?: Relation): string {
  const printer = new Printer(setting);
  const sql = printer.print(tree);
  const own = new SelfReading(printer, table?.primaryKey);
  if (field === "clear") requireOverKey(printer, tree, table);
  else if (writes !== "rows") {
    for (const [written, { ranges, column }] of printer.references) {
      if (ranges.some(({ role }) => role === "own") && writes.includes(column))
        throw new SqlProblem(`This reads ${column} of other rows, which the policy itself changes.`, written);
    }
  } else if (field === "condition") own.requireSafe(tree);
  else if (own.reads(tree))
    throw new SqlProblem("A clock cannot read the policy's own table: each delete could move it.", tree);
  return `(${sql})`;
}

function requireOverKey({ references }: Printer, tree: Node, table: Relation | undefined): void {
  const [subquery] = findAll(tree, "SubLink");
  if (subquery) throw new SqlProblem("It may read only the row's primary key, and no table.", subquery);
  const calls = findAll(tree, "FuncCall").filter(({ funcname }) => READS_CLOCK.test(partsOf(funcname).at(-1) ?? ""));
  const [clock] = [...calls, ...findAll(tree, "SQLValueFunction")];
  if (clock) throw new SqlProblem("It may not read the time. Name the column in stamp.", clock);
  for (const [written, { column }] of references)
    if (table && !table.primaryKey.includes(column))
      throw new SqlProblem(`It may read only the row's primary key, and ${column} is not in that.`, written);
}

/** All that can be said of a rule's SQL without a database. */
export async function checkSql(selection: RowSelection, writes: Writes): Promise<FieldProblem[]> {
  const readings = tableReadings(selection.name);
  const problems: FieldProblem[] = [];
  const fields = { condition: selection.condition, "clock.expression": selection.clock?.expression };
  for (const [field, text] of Object.entries(fields)) {
    if (text === undefined) continue;
    // A name in mixed case has two readings, and only the database knows which is right.
    const messages = await Array.fromAsync(readings, async (own) => {
      const setting: Setting = {
        row: { name: own.name, alias: "t", columns: undefined, role: "row" },
        tableOf: ({ schemaname = own.schema, relname }) => ({
          relation: undefined,
          isOwn: schemaname === own.schema && relname === own.name,
        }),
      };
      try {
        return void printField(field as SqlField, await parseExpression(text), setting, writes);
      } catch (error) {
        if (error instanceof SqlProblem) return error.in(text);
        throw error;
      }
    });
    if (messages.length > 0 && messages.every(Boolean))
      problems.push({ path: ["spec", "table", ...field.split(".")], message: `spec.table.${field}: ${messages[0]}` });
  }
  return problems;
}
