import type { Sql } from "../../../db/database.ts";
import { isZoneName } from "../../../rules/hours.ts";
import type { RowSelection } from "../../../rules/tablePolicy.ts";
import { requireColumn, whereOf } from "../catalog/columns.ts";
import { requireOrdinary, requireSelectable } from "../catalog/grants.ts";
import { currentRole, type Relation } from "../catalog/relations.sql.ts";
import { Unusable } from "../catalog/unusable.ts";
import { type Compiling, compile } from "../sql/compile.ts";
import { INTEGER_TYPES } from "../sql/fragments.sql.ts";
import { type Claim, readClaims } from "./claims.sql.ts";
import { requireOwnNamespace } from "./claims.ts";
import type { Clock, Selection } from "./plan.ts";

const UNITS = { s: 1000, ms: 1, us: 0.001 };

/** Under it every row is as old as a row can be, so only the condition counts. */
const NO_CLOCK: Clock = { sql: "'1971-01-01 00:00Z'::timestamptz", type: "timestamptz", timeZone: undefined, unit: 1 };

/** What checking a namespace's rule against the catalog starts from. */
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

export async function selectionOf(compiling: Compiling & Inspecting, spec: RowSelection): Promise<Selection> {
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
  const { timeZone, unit } = spec;
  const column = spec.column === undefined ? undefined : requireColumn(compiling.table, spec.column, "clock.column");
  const expression = column ? undefined : await compile(compiling, "clock.expression", spec.expression ?? "");
  const type = expression?.type ?? `${column?.type}${column?.isArray ? "[]" : ""}`;
  const [isInteger, isLocal] = [INTEGER_TYPES.includes(type), ["timestamp", "date"].includes(type)];
  const refuse = (problem: string): Unusable =>
    new Unusable("UnusableClock", `The clock ${column?.sql ?? "expression"} is of type ${type}, ${problem}`);
  if (!(isInteger || isLocal || type === "timestamptz"))
    throw refuse("and must be a timestamptz, a timestamp, a date or an integer. Cast it in clock.expression.");
  if (isInteger !== (unit !== undefined))
    throw refuse(isInteger ? "so it needs clock.unit: s, ms or us." : "so it takes no clock.unit.");
  if (isLocal && timeZone === undefined)
    throw refuse("which has no zone. Set clock.timeZone to the one that the application writes in, such as UTC.");
  if (timeZone !== undefined && !isZoneName(timeZone))
    throw new Unusable(
      "UnusableClock",
      `clock.timeZone ${timeZone} is not a zone's full name. Write UTC, or one like America/New_York.`,
    );
  const sql = expression?.sql ?? `t.${column?.sql}`;
  return { sql, type, column, expression, timeZone: isLocal ? timeZone : undefined, unit: UNITS[unit ?? "ms"] };
}
