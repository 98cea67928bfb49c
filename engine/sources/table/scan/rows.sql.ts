import { one, type Sql } from "../../../db/database.ts";
import { LOCKS } from "../../../db/locks.ts";
import { EARLIEST_CLOCK } from "../../../rules/verdict.ts";
import { type Column, type Relation, rowsOf } from "../catalog/relations.sql.ts";
import { type SubjectColumn, type TablePlan, tablesEmptiedBy, tablesIn } from "../plan/plan.ts";
import {
  clockBetween,
  clockInstant,
  clockPosition,
  comparesDirectly,
  hasSubject,
  inIndex,
  isRetained,
  minimumClocks,
  passes,
  passesWhere,
  rowIdentity,
  selectedClock,
  subjectValue,
} from "../sql/fragments.sql.ts";
import type { RowLocation } from "../sql/locations.sql.ts";
import { isAt, type RowKey, rowKeyOf } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import { isBlocked } from "./progress.sql.ts";

/** Subject columns come as `s0`, `s1` and so on. */
export type SubjectValues = Record<`s${number}`, string | string[] | null>;

export interface RawRow extends RowLocation, SubjectValues {
  id: string;
  clock: number | null;
  /** For each minimum on the table. */
  minimums?: (number | null)[];
}

export interface LockedRow extends RawRow {
  position: number;
}

export function subjectColumns(subjects: readonly SubjectColumn[], alias: string, parameters: Parameters): string {
  return subjects.map((subject, index) => `, ${subjectValue(subject, alias, parameters)} AS s${index}`).join("");
}

export function rowColumns(plan: TablePlan, parameters: Parameters, clock = clockInstant(plan)): string {
  const minimums = plan.minimums.length > 0 ? `, ${minimumClocks(plan, plan.table, parameters)} AS minimums` : "";
  return `t.tableoid AS relation, t.ctid, ${rowIdentity(plan)} AS id, ${clock} AS clock${minimums}${subjectColumns(plan.subjects, "t", parameters)}`;
}

/** Keeps the tables' columns and keys as they are until the batch ends, and gives way quickly to the application's own locks. */
export async function lockTables(tx: Sql, plan: TablePlan): Promise<void> {
  const emptied = plan.write === "delete" ? tablesEmptiedBy(plan) : [];
  // LOCK TABLE needs a right on the whole table. Planning an update takes the same lock with a right on one column.
  const locks = tablesIn(plan).map((table) =>
    emptied.includes(table)
      ? `LOCK TABLE ${table.sql} IN ROW EXCLUSIVE MODE`
      : `EXPLAIN UPDATE ${table.sql} SET ${table.columns.find(({ canUpdate }) => canUpdate)?.sql} = DEFAULT`,
  );
  await tx.query(`SET LOCAL lock_timeout = 500; ${locks.join("; ")}`);
}

/** The position that lies `rows` index entries after `from`, if there are that many before `to`. */
export async function positionAfter(
  tx: Sql,
  plan: TablePlan,
  from: number,
  to: number,
  rows: number,
): Promise<number | undefined> {
  const parameters = new Parameters();
  const text = `SELECT ${clockPosition(selectedClock(plan))} AS position FROM (${clocksBetween(plan, from, to, parameters)} ORDER BY 1 OFFSET ${rows} LIMIT 1) t`;
  return (await tx.query<{ position: number }>(text, parameters.values))[0]?.position;
}

/** For an index that gives no order: the median position among any `rows` before `to`, if there are that many. */
export async function medianOfSome(
  tx: Sql,
  plan: TablePlan,
  from: number,
  to: number,
  rows: number,
): Promise<number | undefined> {
  const parameters = new Parameters();
  const text = `SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY ${clockPosition(selectedClock(plan))}) AS position
    FROM (${clocksBetween(plan, from, to, parameters)} LIMIT ${rows + 1}) t HAVING count(*) > ${rows}`;
  return (await tx.query<{ position: number }>(text, parameters.values))[0]?.position;
}

function clocksBetween(plan: TablePlan, from: number, to: number, parameters: Parameters): string {
  return `SELECT ${plan.clock.sql} AS lapse_clock FROM ${plan.table.sql} t WHERE ${clockBetween(plan, from, to)} AND ${inIndex(plan, parameters)}`;
}

export interface Window {
  from: number;
  to: number;
  /** For a table with no index on its clock: the pages to read, from the first and before the second. */
  pages?: [number, number];
  /** The latest instant that is due. */
  cutoff: number;
  now: number;
  /** For each subject column, values known to be held. */
  held: readonly (readonly string[])[];
  /** The policy whose blocked rows to step over, if it has any. */
  blockedFor: number | undefined;
  limit: number;
}

function inPages({ pages }: Window): string {
  return pages ? `t.ctid >= '(${pages[0]},0)' AND t.ctid < '(${pages[1]},0)'` : "true";
}

/** The rows in a window on which a guarded plan's expressions fail. */
export function failingRows(tx: Sql, plan: TablePlan, window: Window): Promise<(RowLocation & { code: string })[]> {
  const parameters = new Parameters();
  const inRange = clockBetween(plan, window.from, window.to);
  return tx.query(
    `SELECT * FROM (SELECT t.tableoid AS relation, t.ctid, ${plan.failure} AS code FROM ${rowsOf(plan.table)} t
       WHERE ${inPages(window)} AND ${passesWhere(plan, parameters)} AND (${inRange}) ${window.pages ? "IS NOT FALSE" : ""} OFFSET 0) tried
      WHERE code IS NOT NULL`,
    parameters.values,
  );
}

/** Locks the first candidates in a window. A row that changes meanwhile is tested again as it now is. */
export async function lockRows(tx: Sql, plan: TablePlan, window: Window): Promise<LockedRow[]> {
  const { from, to, pages, cutoff, now, held, blockedFor, limit } = window;
  const parameters = new Parameters();
  const { table, clock, subjects, identity } = plan;
  const read = subjects.flatMap(({ column, via }) =>
    via ? table.columns.filter(({ name }) => via.columns.includes(name)) : column,
  );
  const needed = new Set([...identity, ...read].map(({ sql }) => `, t.${sql}`));
  const isLocal = clock.timeZone !== undefined;
  const lists = [
    listOf("t.ctid", true),
    listOf(
      rowIdentity(plan),
      identity.length > 0 &&
        identity.every((column) => printsPlainly(column) && table.primaryKey.includes(column.name)),
    ),
    listOf(`(${clockInstant(selectedClock(plan))})::int8`, true),
    table.family.length > 1 ? listOf("t.tableoid", true) : "NULL",
    isLocal ? listOf(`(${clockPosition(selectedClock(plan))})::int8`, true) : "NULL",
    ...subjects.map((subject) =>
      listOf(subjectValue(subject, "t", parameters), printsPlainly(subject.column) && !subject.via),
    ),
  ];
  const found = await one<Record<string, string | string[] | null>>(
    tx,
    `SELECT ${lists.map((list, index) => `${list} AS list${index}`).join(", ")} FROM (
       SELECT t.tableoid, t.ctid, ${clock.sql} AS lapse_clock${[...needed].join("")} FROM ${rowsOf(table)} t
        WHERE ${inPages(window)} AND ${clockBetween(plan, from, to)} ${isLocal ? `AND ${clockInstant(plan)} BETWEEN ${EARLIEST_CLOCK} AND ${cutoff}` : ""}
          AND ${passes(plan, parameters)} AND ${hasSubject(plan, held, parameters)} IS NOT TRUE AND NOT ${isRetained(plan, now, parameters)}
          ${blockedFor === undefined ? "" : `AND NOT ${isBlocked(blockedFor)}`}
        ${pages ? "" : `ORDER BY ${clock.sql}`} LIMIT ${limit} FOR UPDATE OF t SKIP LOCKED) t`,
    parameters.values,
  );
  const [ctids, ids, clocks, relations, positions, ...values] = Object.values(found).map((list) =>
    typeof list === "string" ? list.split(" ") : list,
  );
  const fields = subjects.map((_, index) => `s${index}` as const);
  const rows = (ctids ?? []).map((ctid, at) => {
    const instant = Number(clocks?.[at]);
    // An instant is rounded up, and a position must not lie past its row.
    const position = positions ? Number(positions[at]) : Math.floor((instant - 1) / clock.unit) - 1;
    const row: LockedRow = {
      relation: relations ? Number(relations[at]) : table.oid,
      ctid,
      id: ids?.[at] ?? "",
      clock: instant,
      position,
    };
    for (let index = 0; index < fields.length; index++)
      row[fields[index] as `s${number}`] = values[index]?.[at] ?? null;
    return row;
  });
  // A partition can be attached under the batch's lock, with keys that the batch does not know.
  const known = new Set(table.family);
  return relations ? rows.filter(({ relation }) => known.has(relation)) : rows;
}

/** A batch's values as one list, which costs both ends far less than a row each. `plain` values never contain a space. */
function listOf(expression: string, plain: boolean): string {
  return plain ? `string_agg(coalesce((${expression})::text, ''), ' ')` : `json_agg(${expression})`;
}

function printsPlainly(column: Column): boolean {
  return comparesDirectly(column) && !column.isArray;
}

/** Claims the window that starts at a position, until the transaction ends. False if another batch has it. */
export async function claimWindow(tx: Sql, policyId: number, from: number): Promise<boolean> {
  const text = "SELECT pg_try_advisory_xact_lock($1, hashfloat8($2)) AS claimed";
  return (await one<{ claimed: boolean }>(tx, text, [LOCKS.windows + policyId, from])).claimed;
}

/** The instant of the first clock between two positions. */
export async function nextClock(tx: Sql, plan: TablePlan, from: number, to: number): Promise<number | undefined> {
  const parameters = new Parameters();
  const text = `SELECT ${clockInstant(selectedClock(plan))} AS clock FROM (${clocksBetween(plan, from, to, parameters)} ORDER BY 1 LIMIT 1) t`;
  return (await tx.query<{ clock: number }>(text, parameters.values))[0]?.clock;
}

/** How many pages the longest of a table's parts has, and how many parts go on past `page`. */
export function extentOf(tx: Sql, { leaves }: Relation, page: number): Promise<{ pages: number; parts: number }> {
  const text = `SELECT coalesce(max(pages), 0)::float8 AS pages, count(*) FILTER (WHERE pages > $2)::int AS parts
    FROM (SELECT pg_relation_size(leaf) / current_setting('block_size')::int AS pages FROM unnest($1::oid[]) leaf) sizes`;
  return one(tx, text, [leaves.map(({ oid }) => oid), page]);
}

/** What the policy's expressions say of locked rows, in a snapshot that is newer than the locks. */
export function evaluateAgain(
  tx: Sql,
  plan: TablePlan,
  rows: readonly RowKey[],
): Promise<{ key: RowKey; passes: boolean; clock: number | null; failure: string | null }[]> {
  const parameters = new Parameters();
  const text = `SELECT ${rowKeyOf("t")} AS key, ${passes(plan, parameters)} IS TRUE AS passes, ${clockInstant(plan)} AS clock,
      ${plan.failure ?? "NULL"} AS failure FROM ${rowsOf(plan.table)} t WHERE ${isAt(plan.table, "t", rows, parameters)}`;
  return tx.query(text, parameters.values);
}

/** The clocks of locked rows under the minimums on their table. */
export function readMinimumClocks(
  tx: Sql,
  plan: TablePlan,
  table: Relation,
  rows: readonly RowKey[],
): Promise<{ key: RowKey; clocks: (number | null)[] }[]> {
  const parameters = new Parameters();
  const text = `SELECT ${rowKeyOf("t")} AS key, ${minimumClocks(plan, table, parameters)} AS clocks
    FROM ${rowsOf(table)} t WHERE ${isAt(table, "t", rows, parameters)}`;
  return tx.query(text, parameters.values);
}
