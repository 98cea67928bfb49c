import { type Sql, sqlState } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import { readingsOf } from "../../../rules/sqlName.ts";
import type { RowSelection } from "../../../rules/tablePolicy.ts";
import type { TablePlan } from "../plan/plan.ts";
import { requireSchemas } from "./grants.ts";
import { type Column, type Relation, tryEquality } from "./relations.sql.ts";
import { Unusable } from "./unusable.ts";

const NO_SUCH_OPERATOR = "42883";

export function findColumn(table: Relation, written: string): Column | undefined {
  const names = [written, ...readingsOf(written.trim())];
  return names.flatMap((name) => table.columns.filter((column) => column.name === name))[0];
}

export function requireColumn(table: Relation, written: string, field: string): Column {
  const column = findColumn(table, written);
  if (column) return column;
  throw new Unusable(
    "NoSuchColumn",
    `${field} names ${written}, which is not a column of ${table.sql}. It has: ${table.columns.map(({ name }) => name).join(", ")}.`,
  );
}

export async function whereOf(
  tx: Sql,
  table: Relation,
  { where }: RowSelection,
  role: string,
): Promise<TablePlan["where"]> {
  const tests: TablePlan["where"] = [];
  for (const { column: name, operator, values = [] } of where) {
    const column = requireColumn(table, name, "where");
    if (values.length > 0) {
      requireSchemas(column.closedSchema ? [column.closedSchema] : [], column.sql, role);
      await requireValues(tx, column, operator, values);
    }
    tests.push({ column, operator, values });
  }
  return tests;
}

async function requireValues(tx: Sql, column: Column, operator: string, values: readonly string[]): Promise<void> {
  const failureOf = (these: readonly string[]): Promise<string | undefined> =>
    withSavepoint(tx, () => tryEquality(tx, column, these)).then(
      () => undefined,
      (error) => (/^(22|23|42)/.test(sqlState(error) ?? "") ? sqlState(error) : Promise.reject(error)),
    );
  const failure = column.isArray ? NO_SUCH_OPERATOR : await failureOf(values);
  if (failure === undefined) return;
  for (const value of failure === NO_SUCH_OPERATOR ? [] : values) {
    if (await failureOf([value]))
      throw new Unusable(
        "InvalidValue",
        `where has the value ${JSON.stringify(value)}, and ${column.sql} is of type ${column.type}.`,
      );
  }
  throw new Unusable(
    "InvalidValue",
    `${operator} cannot test ${column.sql}, whose type has no plain equality. Use IsNull or IsNotNull, or another column.`,
  );
}
