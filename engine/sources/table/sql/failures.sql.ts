// A user's expression can fail on one row, and Postgres then fails the statement. So each statement is tried as it is,
// and after such a failure again with its expressions run a row at a time, where a failure gives NULL.
import pg from "pg";
import { type Sql, sqlState } from "../../../db/database.ts";
import { Unusable } from "../catalog/requirements.ts";
import { expressionsOf, type Selection, type TablePlan } from "../plan/plan.ts";
import type { Expression } from "./compile.ts";

export const EXPRESSION_FAILED = "ExpressionFailed";

const FAILURES: Record<string, string> = {
  "21000": "more than one row",
  "22003": "out of range",
  "22007": "bad cast",
  "22008": "out of range",
  "22012": "division by zero",
  "22P02": "bad cast",
};

export function causeOfFailure(code: string): string {
  return `${EXPRESSION_FAILED} (${FAILURES[code] ?? `SQLSTATE ${code}`})`;
}

function isRowFailure(error: unknown): boolean {
  return /^(21|22|54|0A)/.test(sqlState(error) ?? "");
}

function evaluated({ sql }: Expression): string {
  return `(lapse.evaluate(${pg.escapeLiteral(`SELECT ${sql}::text FROM (SELECT ($1).*) t`)}, t.*))`;
}

function guardedExpression(expression: Expression): Expression {
  return { ...expression, sql: `(${evaluated(expression)}.value::pg_catalog.${expression.type})` };
}

export function guardedSelection<S extends Selection>(selection: S, guardsClock: boolean): S {
  const { clock, condition } = selection;
  const sql = clock.expression && guardsClock ? guardedExpression(clock.expression).sql : clock.sql;
  return { ...selection, clock: { ...clock, sql }, condition: condition && guardedExpression(condition) };
}

/** The plan whose expressions cannot fail. A clock that an index serves is left as it is, so that the index still does. */
export function guarded(plan: TablePlan, guardsClock = Boolean(plan.index.absent)): TablePlan {
  const { clock, condition } = plan;
  const own = guardedSelection(plan, guardsClock);
  const ofClock = clock.expression && guardsClock ? `${evaluated(clock.expression)}.failure` : "NULL::text";
  const failure = `CASE WHEN ${own.condition?.sql ?? "true"} THEN ${ofClock} ELSE ${condition ? `${evaluated(condition)}.failure` : "NULL"} END`;
  return { ...own, minimums: plan.minimums.map((minimum) => guardedSelection(minimum, true)), failure };
}

/** Runs `work`, and again with `guarded` if an expression fails. What it throws never quotes a row. */
export async function orGuarded<T>(work: (isGuarded: boolean) => Promise<T>): Promise<T> {
  try {
    return await work(false);
  } catch (first) {
    if (!isRowFailure(first)) throw first;
    return work(true).catch((second) => {
      // Where Lapse has never been installed, there is no lapse.evaluate.
      if (!isRowFailure(second) && sqlState(second) !== "3F000") throw second;
      const cause = causeOfFailure(sqlState(first) ?? "");
      throw new Unusable(
        EXPRESSION_FAILED,
        `The policy's SQL fails on some row, so the rows cannot be counted: ${cause}.`,
      );
    });
  }
}

/** The same within a transaction. */
export async function despiteFailures<T>(
  tx: Sql,
  plan: TablePlan,
  work: (plan: TablePlan) => Promise<T>,
  guardsClock?: boolean,
): Promise<T> {
  if ([plan, ...plan.minimums].flatMap(expressionsOf).length === 0) return work(plan);
  // It is not released: deleting rows that another subtransaction has locked would cost a multixact each.
  await tx.query("SAVEPOINT expression");
  return orGuarded(async (isGuarded) => {
    if (isGuarded) await tx.query("ROLLBACK TO SAVEPOINT expression");
    return work(isGuarded ? guarded(plan, guardsClock) : plan);
  });
}
