import { one, type Sql, sqlState } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import { isSoftDelete, type TableSpec } from "../../../rules/tablePolicy.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import type { Column, Relation } from "../catalog/relations.sql.ts";
import { requireColumn, Unusable } from "../catalog/requirements.ts";
import { compile } from "../sql/compile.ts";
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
    const expression =
      written instanceof Object ? await expressionFor(tx, table, column, written.expression) : undefined;
    clear.push({ column, expression, value: written instanceof Object ? null : await valueFor(tx, column, written) });
  }
  const stamp = spec.stamp.map((name) => requireColumn(table, name, "stamp"));
  const referred = spec.clear ? (await foreignKeysTo(tx, table)).flatMap((key) => key.referredColumns) : [];
  const written = [...clear.map(({ column }) => column), ...stamp];
  for (const [index, column] of written.entries()) {
    const isTime = !column.isArray && /^(timestamp|date$)/.test(column.type);
    const problem = [
      written.indexOf(column) < index && "it is named twice",
      column.isGenerated && "it is generated",
      table.primaryKey.includes(column.name) && "it is in the primary key",
      referred.includes(column.name) && "a foreign key refers to it",
      stamp.includes(column) && !isTime && "a stamp needs a timestamp or a date",
    ].find(Boolean);
    if (problem) throw new Unusable("UnusableColumn", `Lapse cannot set ${column.sql}: ${problem}.`);
  }
  if (!isSoftDelete(spec)) return { clear, stamp };
  return { clear: stamp.map((column) => ({ column, value: null, isStamp: true })), stamp };
}

async function valueFor(tx: Sql, column: Column, written: string | null): Promise<string | null> {
  const refuse = (): never => {
    const type = `${column.declaredSql}${column.isNotNull ? " NOT NULL" : ""}`;
    const message = `clear sets ${column.sql} to ${JSON.stringify(written)}, and its type is ${type}.`;
    throw new Unusable("InvalidValue", message);
  };
  const cast = `SELECT $1::text::${column.declaredSql}::text AS value`;
  const { value } = await withSavepoint(tx, () => one<{ value: string | null }>(tx, cast, [written])).catch((error) =>
    /^(22|23)/.test(sqlState(error) ?? "") ? refuse() : Promise.reject(error),
  );
  // A cast cuts a text that is too long, and does not complain.
  const isCut = /char$/.test(column.type) && !column.isArray && value?.trimEnd() !== written?.trimEnd();
  return isCut || (value === null && column.isNotNull) ? refuse() : value;
}

/** An expression has to give the same value each time, or its row would never be done. So it reads only the primary key. */
async function expressionFor(tx: Sql, table: Relation, column: Column, text: string): Promise<string> {
  const requireReadable = (): Promise<void> => Promise.resolve();
  const { sql, type } = await compile({ tx, table, writes: [], requireReadable }, "clear", text);
  const expression = `(${sql}::${column.declaredSql})`;
  await withSavepoint(tx, () => tx.query(`SELECT ${expression} FROM ${table.sql} t WHERE false`)).catch((error) => {
    if (!/^(22|42)/.test(sqlState(error) ?? "")) throw error;
    throw new Unusable("InvalidValue", `clear sets ${column.sql} to a ${type}, and its type is ${column.declaredSql}.`);
  });
  return expression;
}
