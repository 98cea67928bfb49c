import { one, type Sql } from "../../../db/database.ts";
import type { Batch } from "../../../expiry/engine.ts";
import { EARLIEST_CLOCK } from "../../../rules/verdict.ts";
import { traceRows } from "../cascade/trace.ts";
import { type Column, rowsOf } from "../catalog/relations.sql.ts";
import { expressionsOf, partsOfKey, type TablePlan } from "../plan/plan.ts";
import type { Prepared } from "../plan/prepared.ts";
import { causeOfFailure, despiteFailures } from "../sql/failures.sql.ts";
import {
  clockBetween,
  clockInstant,
  clockPosition,
  comparesDirectly,
  hasSubject,
  isRetained,
  passes,
  passesWhere,
  rowIdentity,
  selectedClock,
  subjectValue,
  type ValueLists,
} from "../sql/fragments.sql.ts";
import { isAt, type RowKey, type RowLocation, rowKey, rowKeyOf } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import { isBlocked, recordBlocked } from "./progress.sql.ts";
import { type Row, toRow } from "./row.ts";
import type { RawRow } from "./rows.sql.ts";

export interface Locked {
  records: Row[];
  /** The position of the last of them, if the window may have more. */
  stoppedAt: number | undefined;
  /** On the monotonic clock: when the window had been read. */
  lockedAt: number;
}

/** Locks the due rows in a window, and gathers all that the verdict needs to know of them. */
export async function lockWindow(batch: Batch, prepared: Prepared, bounds: Omit<Window, "held">): Promise<Locked> {
  const { tx, policy } = batch;
  const window = { ...bounds, held: prepared.hints.metHeld.map((values) => [...values]) };
  const locked = await despiteFailures(tx, prepared.plan, async (plan) => {
    const failing = plan.failure ? await failingRows(tx, plan, window) : [];
    const blocked = failing.map((row) => ({ ...row, cause: causeOfFailure(row.code) }));
    await recordBlocked(tx, policy.id, blocked);
    return lockRows(tx, plan, window);
  });
  const lockedAt = performance.now();
  const rows = locked.map((row) => toRow(row, prepared));
  const traced = await traceRows(batch, prepared, rows);
  // Postgres rechecks a row when it locks it, but runs subqueries on the snapshot from before the lock.
  // So those are run again.
  const readsOthers = expressionsOf(prepared.plan).some(({ reads }) => reads.length > 0);
  const records = readsOthers ? await evaluateLocked(batch, prepared, traced) : traced;
  rememberHeld(prepared, records);
  const stoppedShort = records.length === window.limit || records.length < locked.length;
  const stoppedAt = stoppedShort ? (locked[records.length - 1]?.position ?? -Infinity) : undefined;
  return { records, lockedAt, stoppedAt };
}

/** The rows with their clocks as they now are. Those that pass `where` and `condition` also get the fields of `ifPassing`. */
export async function evaluateLocked(
  { tx }: Batch,
  { plan }: Prepared,
  rows: readonly Row[],
  ifPassing?: (row: Row) => Partial<Row>,
): Promise<Row[]> {
  if (rows.length === 0) return [];
  const found = await despiteFailures(tx, plan, (safe) => evaluateAgain(tx, safe, rows.map(rowKey)), true);
  const byKey = new Map(found.map((each) => [each.key, each]));
  return rows.map((row) => {
    const { passes, clock = null, failure } = byKey.get(rowKey(row)) ?? {};
    return passes
      ? { ...row, ...ifPassing?.(row), clockAt: clock }
      : { ...row, clockAt: null, failure: failure ? causeOfFailure(failure) : undefined };
  });
}

/** Remembers the held values that these rows have, so that later batches filter such rows out in SQL. */
function rememberHeld({ heldMatcher, hints }: Prepared, rows: readonly Row[]): void {
  for (const { raw, accounts, conversations, records } of rows)
    if (accounts.length + conversations.length + records.length > 0) heldMatcher.collect(raw, hints.metHeld);
}

export interface LockedRow extends RawRow {
  position: number;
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
  held: ValueLists;
  /** The policy whose blocked rows to step over, if it has any. */
  blockedFor: number | undefined;
  limit: number;
}

function inPages({ pages }: Window): string {
  return pages ? `t.ctid >= '(${pages[0]},0)' AND t.ctid < '(${pages[1]},0)'` : "true";
}

/** The rows in a window on which a guarded plan's expressions fail. */
function failingRows(tx: Sql, plan: TablePlan, window: Window): Promise<(RowLocation & { code: string })[]> {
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
async function lockRows(tx: Sql, plan: TablePlan, window: Window): Promise<LockedRow[]> {
  const { from, to, pages, cutoff, now, held, blockedFor, limit } = window;
  const parameters = new Parameters();
  const { table, clock, subjects, identity } = plan;
  const read = subjects.flatMap(({ column, via }) =>
    via ? table.columns.filter(({ name }) => via.columns.includes(name)) : partsOfKey(column),
  );
  const needed = new Set([...identity, ...read].map(({ sql }) => `, t.${sql}`));
  const isLocal = clock.timeZone !== undefined;
  const isPlainKey = (column: Column): boolean => printsPlainly(column) && table.primaryKey.includes(column.name);
  const lists = [
    listOf("t.ctid", true),
    listOf(rowIdentity(plan), identity.length > 0 && identity.every(isPlainKey)),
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
    const relation = relations ? Number(relations[at]) : table.oid;
    const row: LockedRow = { relation, ctid, id: ids?.[at] ?? "", clock: instant, position };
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

/** What the policy's expressions say of locked rows, in a snapshot that is newer than the locks. */
function evaluateAgain(
  tx: Sql,
  plan: TablePlan,
  rows: readonly RowKey[],
): Promise<{ key: RowKey; passes: boolean; clock: number | null; failure: string | null }[]> {
  const parameters = new Parameters();
  const text = `SELECT ${rowKeyOf("t")} AS key, ${passes(plan, parameters)} IS TRUE AS passes, ${clockInstant(plan)} AS clock,
      ${plan.failure ?? "NULL"} AS failure FROM ${rowsOf(plan.table)} t WHERE ${isAt(plan.table, "t", rows, parameters)}`;
  return tx.query(text, parameters.values);
}
