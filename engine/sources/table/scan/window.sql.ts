import { EARLIEST_CLOCK } from "../../../rules/verdict.ts";
import type { Column } from "../catalog/relations.sql.ts";
import type { SubjectColumn, TablePlan } from "../plan/plan.ts";
import { clockBetween, clockInstant } from "../sql/clock.sql.ts";
import { comparesDirectly, hasSubject, isRetained, passes, type ValueLists } from "../sql/fragments.sql.ts";
import type { Parameters } from "../sql/parameters.ts";
import { isBlocked } from "./progress.sql.ts";

/** The part of a table that one batch reads. */
export interface Window {
  from: number;
  to: number;
  /** For a table with no index on its clock: the pages to read, from the first and before the second. */
  pages?: [number, number];
  /** The latest instant that is due. */
  cutoff: number;
  now: number;
  /** For each subject column, values known to be held. */
  held: ValueLists;
  /** The policy whose blocked rows to step over, if it has any. */
  blockedFor: number | undefined;
  limit: number;
}

export function inPages({ pages }: Window): string {
  return pages ? `t.ctid >= '(${pages[0]},0)' AND t.ctid < '(${pages[1]},0)'` : "true";
}

/** Whether the row `t` is in the window, and worth asking the verdict about. */
export function isCandidate(plan: TablePlan, window: Window, parameters: Parameters): string {
  const { from, to, cutoff, now, held, blockedFor } = window;
  return [
    inPages(window),
    clockBetween(plan, from, to),
    plan.clock.timeZone === undefined ? [] : `${clockInstant(plan)} BETWEEN ${EARLIEST_CLOCK} AND ${cutoff}`,
    passes(plan, parameters),
    `${hasSubject(plan, held, parameters)} IS NOT TRUE`,
    `NOT ${isRetained(plan, now, parameters)}`,
    blockedFor === undefined ? [] : `NOT ${isBlocked(blockedFor)}`,
  ]
    .flat()
    .join(" AND ");
}

/** A batch's values as one list, which costs both ends far less than a row each. `plain` values never contain a space. */
export function listOf(expression: string, plain: boolean): string {
  return plain ? `string_agg(coalesce((${expression})::text, ''), ' ')` : `json_agg(${expression})`;
}

export type List = string | string[] | null;

export function valuesIn(list: List | undefined): string[] {
  return typeof list === "string" ? list.split(" ") : (list ?? []);
}

function printsPlainly(column: Column): boolean {
  return comparesDirectly(column) && !column.isArray;
}

export function hasPlainIds({ identity, table }: TablePlan): boolean {
  return identity.length > 0 && identity.every((each) => printsPlainly(each) && table.primaryKey.includes(each.name));
}

export function hasPlainValues({ column, via }: SubjectColumn): boolean {
  return printsPlainly(column) && !via;
}
