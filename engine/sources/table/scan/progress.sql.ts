import { one, plainArray, plannedOnce, type Sql } from "../../../db/database.ts";
import { LOCKS } from "../../../db/locks.ts";
import { NO_STANDBY } from "../../../db/state.sql.ts";
import type { Store } from "../../../db/store.ts";
import { ARCHIVE_PREFIX } from "../../../rules/archivePolicies.ts";
import { MAP_PREFIX } from "../../../rules/mapPolicies.ts";
import type { TablePlan } from "../plan/plan.ts";
import type { RowLocation } from "../sql/locations.sql.ts";

export interface ScanProgress {
  highWaterMark: number | null;
  rescan: number | null;
  rescanBeganAt: number;
  rescanSpent: number;
  rescanDueAt: number;
  rescanHasTurn: boolean;
  /** When the last whole pass over the table began. */
  passedAt: number | null;
  throttledUntil: number;
  /** How many batches may run at once. */
  slices: number;
}

/** A table with a probe sleeps until the probe finds something. The sweep looks at it all the same. */
const IS_IDLE = "probe IS NOT NULL";

/** Table policies whose time to look has come, or that have rows on an erasure's list. One that has never run has no row yet. */
export const WAKING_TABLES = `SELECT p.id AS "policyId", p.namespace, work.*
       FROM lapse.policies p LEFT JOIN lapse.table_walks w ON w.policy_id = p.id
       JOIN lapse.policies whole ON whole.id = coalesce(p.template_id, p.id) LEFT JOIN (SELECT policy_id AS id, paid_until FROM lapse.table_walks) shared ON shared.id = p.template_id, LATERAL (
              SELECT 'due' AS scan, coalesce(w.slices, 1) AS slices WHERE coalesce(w.wake_at <= now() AND NOT (${IS_IDLE}), true) AND p.name NOT LIKE ALL ('{${MAP_PREFIX}%,${ARCHIVE_PREFIX}%}')
              UNION ALL (SELECT 'erasure', 1 FROM lapse.erasure_rows WHERE policy_id = p.id AND retry_at <= now() ORDER BY retry_at LIMIT 1)) work
      WHERE p.source = 'table' AND p.retired_at IS NULL AND (p.schema_name = '' OR p.template_id IS NOT NULL)
        AND NOT whole.suspended AND whole.tripped_at IS NULL AND coalesce(greatest(w.paid_until, shared.paid_until) <= now(), true)`;

const PROGRESS = `SELECT front AS "highWaterMark", back AS rescan, lapse.ms(back_began_at) AS "rescanBeganAt", back_spent_milliseconds AS "rescanSpent",
  lapse.ms(back_due_at) AS "rescanDueAt", back_has_turn AS "rescanHasTurn", lapse.ms(passed_at) AS "passedAt", lapse.ms(paid_until) AS "throttledUntil", slices
  FROM lapse.table_walks WHERE policy_id = $1`;

/** Locks the scan, unless it is cut into slices. Undefined if another batch has it. */
export async function readProgress(tx: Sql, policyId: number): Promise<ScanProgress | undefined> {
  const text = plannedOnce(
    `SELECT * FROM (${PROGRESS} AND slices = 1 FOR UPDATE SKIP LOCKED) alone UNION ALL ${PROGRESS} AND slices > 1`,
  );
  const read = (): Promise<ScanProgress[]> => tx.query(text, [policyId]);
  const [progress] = await read();
  if (progress) return progress;
  const made = await tx.query(
    "INSERT INTO lapse.table_walks (policy_id) SELECT $1 WHERE NOT EXISTS (SELECT FROM lapse.table_walks WHERE policy_id = $1) ON CONFLICT DO NOTHING RETURNING true",
    [policyId],
  );
  return made.length > 0 ? (await read())[0] : undefined;
}

export interface ScanStep extends Omit<ScanProgress, "throttledUntil"> {
  wakeAt: number;
  /** What wakes an idle table before then. */
  probe: string | undefined;
  /** If not, another batch may be at the rescan, and its fields are left as they are. */
  ownsRescan: boolean;
  /** How much of the rate limit the batch used, and how far back it may be counted from. */
  cost: number;
  throttledFrom: number;
}

export async function writeProgress(tx: Sql, policyId: number, step: ScanStep): Promise<void> {
  const { highWaterMark, wakeAt, slices, throttledFrom, cost, passedAt, probe = null, ownsRescan } = step;
  const rescan = [step.rescan, step.rescanBeganAt, step.rescanSpent, step.rescanDueAt, passedAt];
  await tx.query(
    `UPDATE lapse.table_walks
        SET front = greatest(front, $2), back_has_turn = $3, wake_at = lapse.at($4), slices = $5, probe = $6,
            paid_until = lapse.at(greatest(lapse.ms(paid_until), $7) + $8)
            ${ownsRescan ? ", back = $9, back_began_at = lapse.at($10), back_spent_milliseconds = $11, back_due_at = lapse.at($12), passed_at = lapse.at($13)" : ""}
      WHERE policy_id = $1`,
    [
      policyId,
      highWaterMark,
      step.rescanHasTurn,
      wakeAt,
      slices,
      probe,
      throttledFrom,
      cost,
      ...(ownsRescan ? rescan : []),
    ],
  );
}

/** A template's parts share one rate limit. This is when that lets their next batch by. */
export async function readSharedThrottle(tx: Sql, templateId: number): Promise<number> {
  const text = "SELECT lapse.ms(paid_until) AS until FROM lapse.table_walks WHERE policy_id = $1";
  return (await tx.query<{ until: number }>(text, [templateId]))[0]?.until ?? -Infinity;
}

export async function addToSharedThrottle(tx: Sql, templateId: number, from: number, cost: number): Promise<void> {
  await tx.query(
    `INSERT INTO lapse.table_walks AS old (policy_id, paid_until) VALUES ($1, lapse.at($2::float8 + $3))
     ON CONFLICT (policy_id) DO UPDATE SET paid_until = lapse.at(greatest(lapse.ms(old.paid_until), $2) + $3)`,
    [templateId, from, cost],
  );
}

/** Claims a part of a scan until the transaction ends: the window that starts at a position, or the rescan. False if another batch has it. */
export async function claimPart(tx: Sql, policyId: number, part: number | "rescan"): Promise<boolean> {
  const text = "SELECT pg_try_advisory_xact_lock($1, hashfloat8($2)) AS claimed";
  const values = [LOCKS.windows + policyId, part === "rescan" ? -1 : part];
  return (await one<{ claimed: boolean }>(tx, text, values)).claimed;
}

export type ScanMarks = Pick<ScanProgress, "highWaterMark" | "passedAt" | "rescanBeganAt"> & {
  /** Set while the table is idle, and different for each time that it has become so. */
  idleSince: number | null;
};

export async function readScanMarks(sql: Sql): Promise<Map<number, ScanMarks>> {
  const rows = await sql.query<ScanMarks & { policy_id: number }>(
    `SELECT policy_id, front AS "highWaterMark", lapse.ms(passed_at) AS "passedAt", lapse.ms(back_began_at) AS "rescanBeganAt",
            CASE WHEN ${IS_IDLE} THEN lapse.ms(wake_at) END AS "idleSince"
       FROM lapse.table_walks`,
  );
  return new Map(rows.map((row) => [row.policy_id, row]));
}

/**
 * After a change of rules, rows behind the high-water mark may be free. A rescan that is under way first goes on to its end,
 * or rules that kept changing would keep it from ever getting there.
 */
export async function rescanNow(tx: Sql, namespace: string, wakesIdle: boolean): Promise<void> {
  await tx.query(
    `UPDATE lapse.table_walks SET back_due_at = '-infinity', wake_at = '-infinity', probe = NULL, rules_changed_at = clock_timestamp()
      WHERE policy_id IN (SELECT id FROM lapse.policies WHERE source = 'table' AND $1 IN (namespace, '*')) AND ($2 OR NOT ${IS_IDLE})`,
    [namespace, wakesIdle],
  );
}

/** A new version may have another table or clock, so nothing learnt under the old one is kept. */
export async function resetProgress(tx: Sql, policyId: number): Promise<void> {
  await tx.query(
    `WITH own AS (SELECT ARRAY(SELECT id FROM lapse.policies WHERE id = $1 OR template_id = $1)),
          blocked AS (DELETE FROM lapse.blocked_rows WHERE policy_id = ANY((TABLE own)::int[]))
     DELETE FROM lapse.table_walks WHERE policy_id = ANY((TABLE own)::int[])`,
    [policyId],
  );
}

export const HELD_DEPENDENT = "HeldDependent";
export const HELD_PARENT = "HeldParent";
/** Followed by the name of the minimum that keeps one of the rows that a delete would touch. */
export const MINIMUM = "Minimum ";

/** Whether the row `t` is blocked, and not to be tried yet. One that waits for a hold or a minimum is tried after any change of rules. */
export function isBlocked(policyId: number): string {
  const waitsForRule = `(b.cause IN ('${HELD_DEPENDENT}', '${HELD_PARENT}') OR b.cause LIKE '${MINIMUM}%')`;
  return `EXISTS (SELECT FROM lapse.blocked_rows b WHERE b.policy_id = ${policyId} AND b.relation = t.tableoid AND b.place = t.ctid AND b.retry_at > now()
    AND NOT (${waitsForRule} AND b.tried_at < (SELECT rules_changed_at FROM lapse.table_walks WHERE policy_id = ${policyId})))`;
}

export interface Blocked extends RowLocation {
  cause: string;
}

function locationLists(rows: readonly RowLocation[]): [relations: number[], ctids: string] {
  return [rows.map(({ relation }) => relation), plainArray(rows.map(({ ctid }) => ctid))];
}

/** Each failure doubles the wait for a row's next attempt, from two seconds up to ten minutes. */
export async function recordBlocked(tx: Sql, policyId: number, rows: readonly Blocked[]): Promise<void> {
  if (rows.length === 0) return;
  await tx.query(
    `INSERT INTO lapse.blocked_rows AS old (policy_id, relation, place, cause, tried_at, retry_at)
     SELECT $1, relation, place, cause, clock_timestamp(), clock_timestamp() + interval '2 seconds' FROM unnest($2::oid[], $3::tid[], $4::text[]) AS b (relation, place, cause)
     ON CONFLICT (policy_id, relation, place) DO UPDATE
       SET cause = excluded.cause, tried_at = excluded.tried_at, attempts = least(old.attempts + 1, 20),
           retry_at = clock_timestamp() + make_interval(secs => least(600, 2 ^ (old.attempts + 1)))`,
    [policyId, ...locationLists(rows), rows.map(({ cause }) => cause)],
  );
}

export async function clearBlocked(tx: Sql, policyId: number, rows: readonly RowLocation[]): Promise<void> {
  await tx.query(
    "DELETE FROM lapse.blocked_rows WHERE policy_id = $1 AND (relation, place) IN (SELECT * FROM unnest($2::oid[], $3::tid[]))",
    [policyId, ...locationLists(rows)],
  );
}

/** Forgets blocked rows that a whole pass did not meet again: they are gone, changed or held. */
export async function dropStaleBlocked(tx: Sql, policyId: number, passBeganAt: number): Promise<void> {
  await tx.query(
    `DELETE FROM lapse.blocked_rows WHERE ctid = ANY(ARRAY(
       SELECT ctid FROM lapse.blocked_rows WHERE policy_id = $1 AND retry_at < lapse.at($2) FOR UPDATE SKIP LOCKED))`,
    [policyId, passBeganAt],
  );
}

export interface Surroundings {
  /** How far the zone is ahead of UTC at the instant asked about, in milliseconds. */
  zoneOffset: number;
  /** A standby that is further behind than the store allows. */
  laggingReplica: string | null;
  hasBlocked: boolean;
}

export function readSurroundings(
  sql: Sql,
  { settings }: Store,
  policyId: number,
  { clock }: TablePlan,
  instant: number,
): Promise<Surroundings> {
  const ignored = [...settings.ignoreReplicas, NO_STANDBY];
  // A WAL archiver never replays, so its lag grows for ever, and it has no replay position.
  return one(
    sql,
    plannedOnce(`SELECT round(date_part('epoch', lapse.at($3) AT TIME ZONE $2) * 1000) - $3 AS "zoneOffset",
            (SELECT name FROM pg_stat_get_wal_senders() sender, LATERAL (SELECT application_name AS name FROM pg_stat_get_activity(sender.pid)) session
              WHERE replay_lsn IS NOT NULL AND date_part('epoch', replay_lag) * 1000 > $5 AND name <> ALL($4::text[]) LIMIT 1) AS "laggingReplica",
            EXISTS (SELECT FROM lapse.blocked_rows WHERE policy_id = $1) AS "hasBlocked"`),
    [policyId, clock.timeZone ?? "UTC", Math.max(0, instant), ignored, settings.maxReplicaLag],
  );
}
