import { type Sql, sqlState } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { requireColumn } from "../catalog/columns.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { asDeclared, type Column, type Relation } from "../catalog/relations.sql.ts";
import { Unusable } from "../catalog/unusable.ts";
import type { Cleared } from "./plan.ts";

/** The columns that a policy sets in place of a delete. Each value is as its column would print it. */
export async function clearingOf(
  tx: Sql,
  table: Relation,
  spec: Pick<TableSpec, "clear" | "stamp">,
): Promise<{ clear: Cleared[]; stamp: Column[] }> {
  const clear: Cleared[] = [];
  for (const [name, written] of Object.entries(spec.clear ?? {})) {
    const column = requireColumn(table, name, "clear");
    clear.push({ column, value: await valueFor(tx, column, written) });
  }
  const stamp = spec.stamp.map((name) => requireColumn(table, name, "stamp"));
  const referred = clear.length > 0 ? (await foreignKeysTo(tx, table)).flatMap((key) => key.referredColumns) : [];
  const written = [...clear.map(({ column }) => column), ...stamp];
  for (const [index, column] of written.entries()) {
    const problem = [
      written.indexOf(column) < index && "it is named twice",
      column.isGenerated && "it is generated",
      table.primaryKey.includes(column.name) && "it is in the primary key",
      referred.includes(column.name) && "a foreign key refers to it",
      stamp.includes(column) &&
        (column.isArray || !/^(timestamp|date$)/.test(column.type)) &&
        "a stamp needs a timestamp or a date",
    ].find(Boolean);
    if (problem) throw new Unusable("UnusableColumn", `Lapse cannot set ${column.sql}: ${problem}.`);
  }
  return { clear, stamp };
}

async function valueFor(tx: Sql, column: Column, written: string | null): Promise<string | null> {
  const refuse = (): never => {
    const type = `${column.declaredSql}${column.isNotNull ? " NOT NULL" : ""}`;
    throw new Unusable(
      "InvalidValue",
      `clear sets ${column.sql} to ${JSON.stringify(written)}, and its type is ${type}.`,
    );
  };
  const value = await withSavepoint(tx, () => asDeclared(tx, column, written)).catch((error) =>
    /^(22|23)/.test(sqlState(error) ?? "") ? refuse() : Promise.reject(error),
  );
  // A cast cuts a text that is too long, and does not complain.
  const isCut = /char$/.test(column.type) && !column.isArray && value?.trimEnd() !== written?.trimEnd();
  return isCut || (value === null && column.isNotNull) ? refuse() : value;
}
