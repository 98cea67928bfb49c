import pg from "pg";
import { one, type Sql } from "../../../db/database.ts";
import type { Batch } from "../../../expiry/engine.ts";
import { HOUR } from "../../../rules/duration.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import { shapeStampOf } from "../catalog/stamps.sql.ts";
import type { TablePlan } from "../plan/plan.ts";
import { relationsBehind } from "../plan/prepare.ts";
import type { Prepared } from "../plan/prepared.ts";
import { clockBefore, clockBetween, clockInstant, clockPosition, selectedClock } from "../sql/clock.sql.ts";
import { inIndex } from "../sql/fragments.sql.ts";
import { Literals, Parameters } from "../sql/parameters.ts";
import { claimPart } from "./progress.sql.ts";

/** A probe that takes longer, as over dead index entries, is left to the rescan, which has a budget. */
const SLOWEST_PROBE = 50;

/** A stretch of the clock's index. */
interface Span {
  from: number;
  to: number;
}

/** The span from `from` with about `entries` index entries in it. It never splits rows that have the same clock. */
export async function windowFrom(tx: Sql, plan: TablePlan, from: number, end: number, entries: number): Promise<Span> {
  if (plan.index.ordered)
    return { from, to: Math.min(end, ((await positionAfter(tx, plan, { from, to: end }, entries)) ?? end) + 2) };
  // A sample's median finds the end quickly if the table is roughly in clock order.
  // After three rounds, halving makes sure of it.
  for (let to = end, round = 0; ; round++) {
    const median = await medianOfSome(tx, plan, { from, to }, entries);
    const nearer = Math.min((median ?? to) + 2, round < 3 ? to : Math.ceil((from + to) / 2));
    if (median === undefined || nearer >= to) return { from, to };
    to = nearer;
  }
}

/** The first window that no other batch is in, so that workers do not step over each other's locked rows. */
export async function ownWindow(
  { tx, policy }: Batch,
  { plan, hints }: Prepared,
  all: Span,
  rows: number,
): Promise<Span> {
  const left = hints.unfinished.shift();
  if (left) {
    const window = await windowFrom(tx, plan, left.from, left.to, rows);
    if (window.to < left.to) hints.unfinished.push({ from: window.to, to: left.to });
    return window;
  }
  for (;;) {
    const from = Math.max(all.from, hints.claimedTo);
    const window = await windowFrom(tx, plan, from, all.to, rows);
    // Another batch of this process has taken it meanwhile.
    if (hints.claimedTo > from) continue;
    hints.claimedTo = window.to;
    if (window.to >= all.to || (await claimPart(tx, policy.id, from))) return window;
  }
}

/** The position of the index entry `rows` entries into the span, if it has that many. */
async function positionAfter(tx: Sql, plan: TablePlan, span: Span, rows: number): Promise<number | undefined> {
  const parameters = new Parameters();
  const text = `SELECT ${clockPosition(selectedClock(plan))} AS position FROM (${clocksBetween(plan, span, parameters)} ORDER BY 1 OFFSET ${rows} LIMIT 1) t`;
  return (await tx.query<{ position: number }>(text, parameters.values))[0]?.position;
}

/** For an index that gives no order: the median position among any `rows` entries of the span, if it has that many. */
async function medianOfSome(tx: Sql, plan: TablePlan, span: Span, rows: number): Promise<number | undefined> {
  const parameters = new Parameters();
  const text = `SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY ${clockPosition(selectedClock(plan))}) AS position
    FROM (${clocksBetween(plan, span, parameters)} LIMIT ${rows + 1}) t HAVING count(*) > ${rows}`;
  return (await tx.query<{ position: number }>(text, parameters.values))[0]?.position;
}

function clocksBetween(plan: TablePlan, { from, to }: Span, parameters: Parameters): string {
  return `SELECT ${plan.clock.sql} AS lapse_clock FROM ${plan.table.sql} t WHERE ${clockBetween(plan, from, to)} AND ${inIndex(plan, parameters)}`;
}

/** The instant of the first clock between two positions. */
export async function nextClock(tx: Sql, plan: TablePlan, from: number, to: number): Promise<number | undefined> {
  const parameters = new Parameters();
  const text = `SELECT ${clockInstant(selectedClock(plan))} AS clock FROM (${clocksBetween(plan, { from, to }, parameters)} ORDER BY 1 LIMIT 1) t`;
  return (await tx.query<{ clock: number }>(text, parameters.values))[0]?.clock;
}

/** How many pages the longest of a table's parts has, and how many parts go on past `page`. */
export function extentOf(tx: Sql, { leaves }: Relation, page: number): Promise<{ pages: number; parts: number }> {
  const text = `SELECT coalesce(max(pages), 0)::float8 AS pages, count(*) FILTER (WHERE pages > $2)::int AS parts
    FROM (SELECT pg_relation_size(leaf) / current_setting('block_size')::int AS pages FROM unnest($1::oid[]) leaf) sizes`;
  return one(tx, text, [leaves.map(({ oid }) => oid), page]);
}

/** A query by which `lapse.wake_tables` notices work in an idle table. Undefined if a row is due within `ahead`. */
export async function probeFor(
  { tx, now }: Batch,
  prepared: Prepared,
  age: number,
  zoneOffset: number,
  ahead: number,
): Promise<string | undefined> {
  const { plan, stamp } = prepared;
  const { timeZone } = plan.clock;
  const isSoon = clockBefore(plan, `$1::float8 + ${ahead - age}`, zoneOffset);
  // A zone's offset changes twice a year.
  const isStale = timeZone === undefined ? "" : `$1::float8 > ${now + HOUR} OR `;
  const probe = `SELECT ${isStale}EXISTS (SELECT FROM ${plan.table.sql} t WHERE ${isSoon} AND ${inIndex(plan, new Literals())})
    OR ${shapeStampOf(relationsBehind(plan))} <> ${pg.escapeLiteral(stamp)} AS has_work`;
  const startedAt = performance.now();
  const { has_work } = await one<{ has_work: boolean }>(tx, probe, [now]);
  return has_work || performance.now() - startedAt > SLOWEST_PROBE ? undefined : probe;
}
