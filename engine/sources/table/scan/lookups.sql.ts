import { PassThrough } from "node:stream";
import { pipeline } from "node:stream/promises";
import { type Database, PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import { asTexts, countedDependents, wholeDependents } from "../cascade/related.sql.ts";
import { type Column, rowsOf } from "../catalog/relations.sql.ts";
import type { TablePlan } from "../plan/plan.ts";
import { clockBetween, clockInstant } from "../sql/clock.sql.ts";
import type { ValueLists } from "../sql/fragments.sql.ts";
import { hasSubject, hasValue, passes, passesWhere } from "../sql/fragments.sql.ts";
import { isAt, type RowKey } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import { type RawRow, rowColumns } from "./rows.sql.ts";

/**
 * Pages of one statement, so that the application's updates can neither hide a row nor repeat one. It is a declared cursor,
 * and not the protocol's own: with that, the time limit would be on the whole read, and a reader that hangs would never count as idle.
 */
export async function* pagesOf<Row>(
  database: Database,
  text: string,
  values: unknown[],
  pageSize: number,
): AsyncIterable<Row[]> {
  async function* fetchAll(tx: Sql): AsyncIterable<Row[]> {
    await tx.query("SET LOCAL idle_in_transaction_session_timeout = '10min'; SET LOCAL cursor_tuple_fraction = 1");
    await tx.query(`DECLARE scan NO SCROLL CURSOR FOR ${text}`, values);
    const fetch = (): Promise<Row[]> => tx.query(`FETCH ${pageSize} scan`);
    for (let page = await fetch(); page.length > 0; page = await fetch()) yield page;
  }
  const pages = new PassThrough({ objectMode: true, highWaterMark: 1 });
  database.transaction((tx) => pipeline(fetchAll(tx), pages), PATIENT_LIMITS).catch((error) => pages.destroy(error));
  yield* pages;
}

function governedClock(plan: TablePlan, parameters: Parameters): string {
  return `CASE WHEN ${passes(plan, parameters)} THEN ${clockInstant(plan)} END`;
}

export interface ProposedRow extends RawRow {
  /** Its clock under the version in force. */
  currentClock: number | null;
  /** What would be deleted with it: counts by relation, or the rows' keys where two parents can share one. */
  dependents: Record<string, number> | string[] | null;
}

/** The rows that a proposed plan governs before a position, with what the current one says of each. */
export function proposedRows(
  database: Database,
  proposed: TablePlan,
  current: TablePlan | undefined,
  before: number,
): AsyncIterable<ProposedRow[]> {
  const parameters = new Parameters();
  const text = `SELECT ${rowColumns(proposed, parameters)}, ${current ? governedClock(current, parameters) : "NULL::float8"} AS "currentClock", ${countedDependents(proposed)} AS dependents
    FROM ${proposed.table.sql} t WHERE ${clockBetween(proposed, 0, before)} AND ${passes(proposed, parameters)}`;
  return pagesOf(database, text, parameters.values, 5000);
}

export interface WholeRow extends RawRow {
  /** Every column as text, which keeps a bigint or a numeric exact. */
  row?: Record<string, string | null>;
  dependents?: { table: string; row: Record<string, string | null> }[];
}

export interface SubjectScan {
  /** For each subject column, the values wanted. Undefined for every row. */
  values: ValueLists | undefined;
  /** Policies that share the table, so that each row is found once: those whose rows are done, and whether more follow. */
  earlier: readonly TablePlan[];
  isLast: boolean;
  whole: boolean;
}

export function rowsWithSubjects(database: Database, plan: TablePlan, scan: SubjectScan): AsyncIterable<WholeRow[]> {
  const { values, earlier, isLast, whole } = scan;
  const parameters = new Parameters();
  const tests = [
    values ? hasSubject(plan, values, parameters) : "true",
    ...earlier.map((other) => `${passesWhere(other, parameters)} IS NOT TRUE`),
    isLast ? "true" : passesWhere(plan, parameters),
  ];
  const text = `SELECT ${rowColumns(plan, parameters, governedClock(plan, parameters))} ${whole ? `, ${asTexts("t")} AS row, ${wholeDependents(plan.preserving)} AS dependents` : ""}
    FROM ${plan.table.sql} t WHERE ${tests.join(" AND ")}`;
  return pagesOf(database, text, parameters.values, whole ? 100 : 5000);
}

/** The first rows that have this canonical value in a column, each with what blocks it. */
export function rowsWithValue(
  tx: Sql,
  plan: TablePlan,
  policyId: number,
  column: Column,
  value: string,
): Promise<(RawRow & { cause: string | null })[]> {
  const parameters = new Parameters();
  return tx.query(
    `SELECT ${rowColumns(plan, parameters, governedClock(plan, parameters))},
            (SELECT cause FROM lapse.blocked_rows b WHERE b.policy_id = ${policyId} AND b.relation = t.tableoid AND b.place = t.ctid) AS cause
       FROM ${plan.table.sql} t WHERE ${hasValue(column, [value], parameters)} LIMIT 20`,
    parameters.values,
  );
}

export function rowsAt(tx: Sql, plan: TablePlan, rows: readonly RowKey[]): Promise<RawRow[]> {
  const parameters = new Parameters();
  const text = `SELECT ${rowColumns(plan, parameters, governedClock(plan, parameters))} FROM ${rowsOf(plan.table)} t
    WHERE ${isAt(plan.table, "t", rows, parameters)}`;
  return tx.query(text, parameters.values);
}
