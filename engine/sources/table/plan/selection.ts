import { type Sql, sqlState } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import { isZoneName } from "../../../rules/hours.ts";
import type { RowSelection } from "../../../rules/tablePolicy.ts";
import { remember } from "../catalog/reading.ts";
import { type Column, currentRole, type Relation } from "../catalog/relations.sql.ts";
import {
  requireColumn,
  requireOrdinary,
  requireSchemas,
  requireSelectable,
  Unusable,
} from "../catalog/requirements.ts";
import { type Compiling, compile } from "../sql/compile.ts";
import { INTEGER_TYPES } from "../sql/fragments.sql.ts";
import { type Claim, readClaims, requireOwnNamespace } from "./claims.ts";
import type { Clock, Selection, Where } from "./plan.ts";

const UNITS = { s: 1000, ms: 1, us: 0.001 };

/** For a policy with no clock: every row is as old as possible, so only the condition counts. */
const NO_CLOCK: Clock = { sql: "'1971-01-01 00:00Z'::timestamptz", type: "timestamptz", timeZone: undefined, unit: 1 };

const NO_SUCH_OPERATOR = "42883";

/** The context for checking one namespace's rule against the catalog. */
export interface Inspecting extends Pick<Compiling, "tx" | "requireReadable"> {
  role: string;
  claims: readonly Claim[];
}

export async function beginInspecting(tx: Sql, namespace: string): Promise<Inspecting> {
  const [claims, role] = [await readClaims(tx), await currentRole(tx)];
  async function requireReadable(table: Relation): Promise<void> {
    await requireOrdinary(tx, table);
    await requireOwnNamespace(tx, namespace, claims, [table]);
    requireSelectable(table, role);
  }
  return { tx, role, claims, requireReadable };
}

export async function selectionOf(inspecting: Compiling & Inspecting, spec: RowSelection): Promise<Selection> {
  const compiling = { ...inspecting, staysInSchema: spec.schemas !== undefined };
  const { tx, table, role } = compiling;
  return {
    table,
    clock: spec.clock ? await clockOf(compiling, spec.clock) : NO_CLOCK,
    where: await whereOf(tx, table, spec, role),
    condition: spec.condition === undefined ? undefined : await compile(compiling, "condition", spec.condition),
    clear: [],
  };
}

async function clockOf(compiling: Compiling, spec: NonNullable<RowSelection["clock"]>): Promise<Clock> {
  const { timeZone, unit, epoch = 0, shift = 0 } = spec;
  const packing = epoch !== 0 || shift !== 0 ? { epoch, shift } : undefined;
  const column = spec.column === undefined ? undefined : requireColumn(compiling.table, spec.column, "clock.column");
  const expression = column ? undefined : await compile(compiling, "clock.expression", spec.expression ?? "");
  const type = expression?.type ?? `${column?.type}${column?.isArray ? "[]" : ""}`;
  const [isInteger, isLocal] = [INTEGER_TYPES.includes(type), ["timestamp", "date"].includes(type)];
  const refuse = (problem: string): Unusable =>
    new Unusable("UnusableClock", `The clock ${column?.sql ?? "expression"} is of type ${type}, ${problem}`);
  if (!(isInteger || isLocal || type === "timestamptz" || type === "uuid"))
    throw refuse("and must be a timestamptz, a timestamp, a date, an integer or a uuid. Cast it in clock.expression.");
  if (isInteger !== (unit !== undefined))
    throw refuse(isInteger ? "so it needs clock.unit: s, ms or us." : "so it takes no clock.unit.");
  if (packing && !isInteger) throw refuse("so it takes no clock.epoch or clock.shift.");
  if (isLocal && timeZone === undefined)
    throw refuse("which has no zone. Set clock.timeZone to the one that the application writes in, such as UTC.");
  if (timeZone !== undefined && !isZoneName(timeZone))
    throw new Unusable(
      "UnusableClock",
      `clock.timeZone ${timeZone} is not a zone's full name. Write UTC, or one like America/New_York.`,
    );
  const sql = expression?.sql ?? `t.${column?.sql}`;
  return {
    sql,
    type,
    column,
    expression,
    timeZone: isLocal ? timeZone : undefined,
    unit: UNITS[unit ?? "ms"],
    packing,
  };
}

export async function whereOf(tx: Sql, table: Relation, { where }: RowSelection, role: string): Promise<Where> {
  const tests: Where = [];
  for (const { column: name, operator, values = [] } of where) {
    const column = requireColumn(table, name, "where");
    if (values.length > 0) {
      requireSchemas(column.closedSchema ? [column.closedSchema] : [], column.sql, role);
      await remember(tx, JSON.stringify([column.typeOid, column.isArray, values]), () =>
        requireValues(tx, column, operator, values),
      );
    }
    tests.push({ column, operator, values });
  }
  return tests;
}

async function requireValues(tx: Sql, column: Column, operator: string, values: readonly string[]): Promise<void> {
  const failureOf = (these: readonly string[]): Promise<string | undefined> =>
    withSavepoint(tx, () => tx.query(`SELECT NULL::${column.typeSql} ${column.equals} ANY($1)`, [these])).then(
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
