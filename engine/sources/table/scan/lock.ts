import { one, type Sql } from "../../../db/database.ts";
import type { Batch } from "../../../expiry/engine.ts";
import { traceRows } from "../cascade/trace.ts";
import { rowsOf } from "../catalog/relations.sql.ts";
import { expressionsOf, partsOfKey, type TablePlan } from "../plan/plan.ts";
import type { Prepared } from "../plan/prepared.ts";
import { clockBetween, clockInstant, clockPosition, positionAt, selectedClock } from "../sql/clock.sql.ts";
import { causeOfFailure, despiteFailures } from "../sql/failures.sql.ts";
import { passes, passesWhere, rowIdentity, subjectValue } from "../sql/fragments.sql.ts";
import { isAt, type RowKey, type RowLocation, rowKey, rowKeyOf } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import { recordBlocked } from "./progress.sql.ts";
import { type Row, toRow } from "./row.ts";
import type { RawRow } from "./rows.sql.ts";
import {
  hasPlainIds,
  hasPlainValues,
  inPages,
  isCandidate,
  type List,
  listOf,
  valuesIn,
  type Window,
} from "./window.sql.ts";

export interface Locked {
  records: Row[];
  /** The position of the last of them, if the window may have more. */
  stoppedAt: number | undefined;
  /** On the monotonic clock: when the window had been read. */
  lockedAt: number;
  /** Set if the rows have been deleted, and not only locked. It undoes that, and locks them. */
  veto?(): Promise<Locked>;
}

/** Locks the due rows in a window, and gathers all that the verdict needs to know of them. */
export async function lockWindow(batch: Batch, prepared: Prepared, window: Window): Promise<Locked> {
  const { tx, policy } = batch;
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
export function rememberHeld({ heldMatcher, hints }: Prepared, rows: readonly Row[]): void {
  for (const { raw, accounts, conversations, records } of rows)
    if (accounts.length + conversations.length + records.length > 0) heldMatcher.collect(raw, hints.metHeld);
}

export interface LockedRow extends RawRow {
  position: number;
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
  const { pages, limit } = window;
  const parameters = new Parameters();
  const { table, clock, subjects, identity } = plan;
  const read = subjects.flatMap(({ column, via }) =>
    via ? table.columns.filter(({ name }) => via.columns.includes(name)) : partsOfKey(column),
  );
  const needed = new Set([...identity, ...read].map(({ sql }) => `, t.${sql}`));
  const isLocal = clock.timeZone !== undefined;
  const lists = [
    listOf("t.ctid", true),
    listOf(rowIdentity(plan), hasPlainIds(plan)),
    listOf(`(${clockInstant(selectedClock(plan))})::int8`, true),
    table.family.length > 1 ? listOf("t.tableoid", true) : "NULL",
    isLocal ? listOf(`(${clockPosition(selectedClock(plan))})::int8`, true) : "NULL",
    ...subjects.map((subject) => listOf(subjectValue(subject, "t", parameters), hasPlainValues(subject))),
  ];
  const found = await one<Record<string, List>>(
    tx,
    `SELECT ${lists.map((list, index) => `${list} AS list${index}`).join(", ")} FROM (
       SELECT t.tableoid, t.ctid, ${clock.sql} AS lapse_clock${[...needed].join("")} FROM ${rowsOf(table)} t
        WHERE ${isCandidate(plan, window, parameters)}
        ${pages ? "" : `ORDER BY ${clock.sql}`} LIMIT ${limit} FOR UPDATE OF t SKIP LOCKED) t`,
    parameters.values,
  );
  const [ctids, ids, clocks, relations, positions, ...values] = Object.values(found).map(valuesIn);
  const fields = subjects.map((_, index) => `s${index}` as const);
  const rows = (ctids ?? []).map((ctid, at) => {
    const instant = Number(clocks?.[at]);
    // An instant is rounded up, and a position must not lie past its row.
    const position = isLocal ? Number(positions?.[at]) : positionAt(plan, instant - 1, 0) - 2;
    const relation = table.family.length > 1 ? Number(relations?.[at]) : table.oid;
    const row: LockedRow = { relation, ctid, id: ids?.[at] ?? "", clock: instant, position };
    for (let index = 0; index < fields.length; index++)
      row[fields[index] as `s${number}`] = values[index]?.[at] ?? null;
    return row;
  });
  // A partition can be attached under the batch's lock, with keys that the batch does not know.
  const known = new Set(table.family);
  return rows.filter(({ relation }) => known.has(relation));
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
