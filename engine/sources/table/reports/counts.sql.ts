import { one, PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { Bucket } from "../../../expiry/forecast.ts";
import { DAY } from "../../../rules/duration.ts";
import type { Minimum } from "../../../rules/minimum.ts";
import { FAR_BUCKET, NEAR_BUCKET, SAMPLED_PAGES } from "../../schedule/counts.sql.ts";
import { bytesOf, type Relation } from "../catalog/relations.sql.ts";
import { inspectMinimum } from "../plan/minimums.ts";
import type { MinimumOn, TablePlan } from "../plan/plan.ts";
import { clockBetween, clockFrom, clockInstant, clockIsEarly, clockIsNoTime, positionAt } from "../sql/clock.sql.ts";
import { EXPRESSION_FAILED, guardedSelection, orGuarded } from "../sql/failures.sql.ts";
import { hasSubject, inIndex, isRetained, passes, type ValueLists } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";

/** Each count stops here, so that a first run on a vast table does not read all of it just to report. */
const COUNT_LIMIT = 1_000_000;

export interface OverdueGroup {
  held: boolean;
  /** A minimum keeps them. */
  retained: boolean;
  /** They lie behind the high-water mark. */
  passed: boolean;
  cause: string | null;
  rows: number;
  oldestClock: number;
  firstBlockedAt: number | null;
}

export interface Counting {
  policyId: number;
  highWaterMark: number;
  now: number;
  cutoff: number;
  zoneOffset: number;
  held: ValueLists;
}

/** The table as `t`, or a sample of its pages with the weight of each row in it. */
function sampleOf(table: Relation, isGuarded: boolean): { from: string; weight: number } {
  // Guarded expressions cost far more for each row.
  const pages = isGuarded ? SAMPLED_PAGES / 10 : SAMPLED_PAGES;
  const percent = Math.min(100, (100 * pages * 8192) / Math.max(1, bytesOf(table)));
  return { from: `${table.sql} t ${percent < 100 ? `TABLESAMPLE SYSTEM (${percent})` : ""}`, weight: 100 / percent };
}

/** What counts read: the whole table where an index bounds the work, and otherwise a sample. */
function countedRows(plan: TablePlan): { from: string; weight: number } {
  return plan.index.absent ? sampleOf(plan.table, Boolean(plan.failure)) : { from: `${plan.table.sql} t`, weight: 1 };
}

/** Rows past their deadline, by what keeps them. Behind the high-water mark and ahead of it are counted apart. */
export function countOverdue(tx: Sql, plan: TablePlan, counting: Counting): Promise<OverdueGroup[]> {
  const { policyId, highWaterMark, now, cutoff, zoneOffset, held } = counting;
  const parameters = new Parameters();
  const end = positionAt(plan, cutoff, zoneOffset);
  const { from: rows, weight } = countedRows(plan);
  const facts = `${hasSubject(plan, held, parameters)} IS TRUE AS held, ${isRetained(plan, now, parameters)} AS retained`;
  const test = passes(plan, parameters);
  const part = (from: number, to: number, passed: boolean): string =>
    `(SELECT t.tableoid AS relation, t.ctid AS place, ${facts}, ${passed} AS passed, ${clockInstant(plan)} AS clock FROM ${rows}
       WHERE ${clockBetween(plan, from, to)} AND ${test} ${plan.index.absent ? "" : `ORDER BY ${plan.clock.sql} LIMIT ${COUNT_LIMIT}`})`;
  const parts = plan.index.absent
    ? [part(0, end, true)]
    : [part(0, Math.min(highWaterMark, end), true), part(highWaterMark, end, false)];
  return tx.query(
    `SELECT held, retained, passed, b.cause, round(count(*) * ${weight})::float8 AS rows, min(clock) AS "oldestClock", lapse.ms(min(b.first_at)) AS "firstBlockedAt"
       FROM (${parts.join(" UNION ALL ")}) overdue
       LEFT JOIN lapse.blocked_rows b ON b.policy_id = ${policyId} AND b.relation = overdue.relation AND b.place = overdue.place
      WHERE clock <= ${cutoff} GROUP BY 1, 2, 3, 4`,
    parameters.values,
  );
}

/** Rows on which an expression failed, and which have not changed since. */
export function countFailed(tx: Sql, table: Relation, policyId: number): Promise<{ cause: string; rows: number }[]> {
  return tx.query(
    `SELECT cause, count(*)::int AS rows FROM lapse.blocked_rows b WHERE policy_id = $1 AND cause LIKE '${EXPRESSION_FAILED}%'
        AND EXISTS (SELECT FROM ${table.sql} t WHERE t.ctid = b.place AND t.tableoid = b.relation OFFSET 0) GROUP BY 1`,
    [policyId],
  );
}

/** Rows whose clock is taken for unset, and the earliest clock among the others. */
export function surveyClocks(tx: Sql, plan: TablePlan): Promise<{ unset: number; earliest: number | null }> {
  const parameters = new Parameters();
  const { from, weight } = countedRows(plan);
  const [isNoTime, sample] = [clockIsNoTime(plan), sampleOf(plan.table, Boolean(plan.failure))];
  const timeless = isNoTime
    ? `(SELECT round(count(*) * ${sample.weight})::float8 FROM ${sample.from} WHERE ${isNoTime} AND NOT ${clockIsEarly(plan)} AND ${passes(plan, parameters)})`
    : 0;
  return one(
    tx,
    `SELECT (SELECT round(count(*) * ${weight})::float8 FROM (
               SELECT FROM ${from} WHERE ${clockIsEarly(plan)} AND ${passes(plan, parameters)} LIMIT ${COUNT_LIMIT}) old) + ${timeless} AS unset,
            (SELECT ${clockInstant(plan)} FROM ${from} WHERE ${clockFrom(plan, 0)} AND ${inIndex(plan, parameters)}
              ORDER BY ${plan.clock.sql} LIMIT 1) AS earliest`,
    parameters.values,
  );
}

/** Buckets by clock, from `cutoff` on: exact for `near` milliseconds, and from a sample of pages for the rest of a day. */
export function countUpcoming(tx: Sql, plan: TablePlan, counting: Counting, near: number): Promise<Bucket[]> {
  const { now, cutoff, zoneOffset } = counting;
  const parameters = new Parameters();
  const test = `${passes(plan, parameters)} AND NOT ${isRetained(plan, now + DAY, parameters)}`;
  const part = (from: number, to: number, width: number, rows: { from: string; weight: number }): string =>
    `SELECT (${from} + floor((${clockInstant(plan)} - ${from}) / ${width}) * ${width})::float8 AS at, ${width} AS width, (count(*) * ${rows.weight})::float8 AS records
       FROM ${rows.from}
      WHERE ${clockBetween(plan, positionAt(plan, from, zoneOffset), positionAt(plan, to, zoneOffset))} AND ${test} GROUP BY 1`;
  const far = part(cutoff + near, cutoff + DAY, FAR_BUCKET, sampleOf(plan.table, Boolean(plan.failure)));
  return tx.query(`${part(cutoff, cutoff + near, NEAR_BUCKET, countedRows(plan))} UNION ALL ${far}`, parameters.values);
}

export function countRetainedRows({ store, rules, now }: Snapshot, minimum: Minimum): Promise<number> {
  const count = async (tx: Sql, isGuarded: boolean): Promise<number> => {
    let rows = 0;
    for (const each of await inspectMinimum(tx, rules.namespace, minimum))
      rows += await countRetained(tx, isGuarded ? guardedSelection(each, true) : each, isGuarded, now);
    return rows;
  };
  return orGuarded((isGuarded) => store.database.transaction((tx) => count(tx, isGuarded), PATIENT_LIMITS));
}

/** The rows that a minimum keeps at `now`: exact for a small table, and from a sample of pages for a large one. */
async function countRetained(tx: Sql, minimum: MinimumOn, isGuarded: boolean, now: number): Promise<number> {
  const parameters = new Parameters();
  const { from, weight } = sampleOf(minimum.table, isGuarded);
  const test = isRetained({ table: minimum.table, minimums: [minimum] }, now, parameters);
  const text = `SELECT round(count(*) * ${weight})::float8 AS rows FROM ${from} WHERE ${test}`;
  return (await one<{ rows: number }>(tx, text, parameters.values)).rows;
}
