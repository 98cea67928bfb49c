import { one, type Sql } from "../../../../db/database.ts";
import type { Vacuum } from "../../../../expiry/reporting.ts";
import type { Relation } from "../../catalog/relations.sql.ts";

/** A backlog of this many rows is worth a vacuum. Autovacuum sees to fewer. */
const LARGE_BACKLOG = 100_000;
const IS_OWED = `(is_erased OR rows >= ${LARGE_BACKLOG})`;
/** It waits until batches have paused, unless erasures have kept coming for an hour. */
const IS_QUIET = "(noted_at < now() - interval '3 seconds' OR is_erased AND attempt_at < now() - interval '1 hour')";

export const HAS_VACUUM = `EXISTS (SELECT FROM lapse.dead_rows) OR EXISTS (SELECT FROM lapse.vacuums WHERE ${IS_OWED} AND attempt_at <= now())`;

export interface OwedVacuum {
  policyId: number;
  table: string;
  rows: number;
  xid: string;
  removableAt: number | null;
}

const THIS_ONE = "policy_id = $1 AND table_name = $2";

export async function noteDeadRows(
  tx: Sql,
  policyId: number,
  tables: readonly string[],
  rows: number,
  isErased: boolean,
): Promise<void> {
  await tx.query("INSERT INTO lapse.dead_rows (policy_id, tables, rows, is_erased) VALUES ($1, $2, $3, $4)", [
    policyId,
    tables,
    rows,
    isErased,
  ]);
}

/** Adds up the batches' notes, and leases a table that is owed a vacuum. */
export async function leaseVacuum(sql: Sql, isLast: boolean): Promise<OwedVacuum | undefined> {
  await sql.query(`WITH noted AS (DELETE FROM lapse.dead_rows RETURNING *)
    INSERT INTO lapse.vacuums AS old (policy_id, table_name, rows, is_erased, xid, noted_at)
    SELECT policy_id, table_name, sum(rows), bool_or(is_erased), max(xid), now() FROM noted, unnest(tables) table_name GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (policy_id, table_name) DO UPDATE SET rows = old.rows + excluded.rows, is_erased = old.is_erased OR excluded.is_erased,
      xid = greatest(excluded.xid, CASE WHEN old.rows > 0 THEN old.xid END), noted_at = now(), removable_at = NULL`);
  const text = `UPDATE lapse.vacuums SET attempt_at = now() + interval '30 seconds' WHERE (policy_id, table_name) = (
      SELECT policy_id, table_name FROM lapse.vacuums WHERE ${IS_OWED} AND attempt_at <= now() AND ($1 OR ${IS_QUIET})
       ORDER BY attempt_at LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING policy_id AS "policyId", table_name AS table, rows::float8, xid::text, lapse.ms(removable_at) AS "removableAt"`;
  return (await sql.query<OwedVacuum>(text, [isLast]))[0];
}

/** What may still need the rows that a transaction deleted. A vacuum would leave them. */
export async function findHolder(sql: Sql, { xid }: OwedVacuum): Promise<string | undefined> {
  // After a restore from a dump, the transaction may be one that this server has not reached.
  const text = `SELECT holder FROM (
      SELECT CASE WHEN datid IS NULL THEN 'a standby, through hot_standby_feedback' ELSE 'the open transaction of process ' || pid END AS holder,
             greatest(age(backend_xid), CASE WHEN datid IS NULL OR datname = current_database() THEN age(backend_xmin) END) AS age
        FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND usesysid IS NOT NULL AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
      UNION ALL SELECT 'the replication slot ' || slot_name, age(xmin) FROM pg_replication_slots
      UNION ALL SELECT 'a prepared transaction', age(transaction) FROM pg_prepared_xacts) holders
    WHERE $1::int8 < pg_snapshot_xmax(pg_current_snapshot())::text::int8 AND age >= age(($1::int8 % 4294967296)::text::xid) ORDER BY age DESC LIMIT 1`;
  return (await sql.query<{ holder: string }>(text, [xid]))[0]?.holder;
}

/** Whether the role may vacuum all of a table, and when all of it had last been vacuumed and analysed by anyone. */
export function readVacuumState(sql: Sql, { family }: Relation): Promise<{ mayVacuum: boolean; lastAt: number }> {
  const last = (step: string): string =>
    `greatest(pg_stat_get_last_${step}_time(oid), pg_stat_get_last_auto${step}_time(oid), '-infinity')`;
  return one(
    sql,
    `SELECT every(pg_has_role(relowner, 'USAGE') OR pg_has_role((SELECT datdba FROM pg_database WHERE datname = current_database()), 'USAGE')
              OR CASE WHEN current_setting('server_version_num')::int >= 170000 THEN has_table_privilege(oid, 'MAINTAIN') ELSE false END) AS "mayVacuum",
            lapse.ms(min(least(${last("vacuum")}, ${last("analyze")})) FILTER (WHERE relkind = 'r')) AS "lastAt"
       FROM pg_class WHERE oid = ANY($1::oid[])`,
    [family],
  );
}

/** Renews the lease, and cancels the statement that has this tag if `isWanted` is false, or if anyone waits for its lock. */
export async function watchVacuum(
  sql: Sql,
  { policyId, table }: OwedVacuum,
  tag: string,
  isWanted: boolean,
): Promise<void> {
  await sql.query(
    `WITH renewed AS (UPDATE lapse.vacuums SET attempt_at = now() + interval '30 seconds' WHERE ${THIS_ONE} AND attempt_at < now() + interval '20 seconds')
     SELECT pg_cancel_backend(pid) FROM pg_stat_activity own WHERE state = 'active' AND starts_with(query, $3) AND usename = session_user
        AND (NOT $4 OR wait_event_type = 'Lock' AND query_start < now() - interval '5 seconds'
             OR EXISTS (SELECT FROM pg_locks WHERE CASE WHEN NOT granted THEN own.pid = ANY(pg_blocking_pids(pid)) END))`,
    [policyId, table, tag, isWanted],
  );
}

export async function putOffVacuum(
  sql: Sql,
  { policyId, table, xid }: OwedVacuum,
  by: string,
  wait: number,
  isRemovable = false,
): Promise<void> {
  const text = `UPDATE lapse.vacuums SET held_back_by = $3, attempt_at = lapse.at(lapse.clock() + $4),
    removable_at = CASE WHEN $5 AND xid = $6 THEN coalesce(removable_at, now()) END WHERE ${THIS_ONE}`;
  await sql.query(text, [policyId, table, by, wait, isRemovable, xid]);
}

/** What batches have noted meanwhile is still owed. The free space is an estimate, from the fresh statistics. */
export async function endVacuum(
  sql: Sql,
  { policyId, table, rows }: OwedVacuum,
  { family }: Relation,
  at: number,
  rest: number,
): Promise<void> {
  await sql.query(
    `UPDATE lapse.vacuums SET rows = rows - $3, is_erased = is_erased AND rows > $3, held_back_by = NULL,
            vacuumed_at = lapse.at($5), attempt_at = lapse.at(lapse.clock() + $6), free_bytes = (
              SELECT sum(greatest(0, relpages * (current_setting('block_size')::float8 - 24) - greatest(reltuples, 0) * (4 + 8 * ceil((24 + width) / 8))))
                FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
                       SELECT coalesce(sum(avg_width * (1 - null_frac)), 0) AS width FROM pg_stats WHERE schemaname = nspname AND tablename = relname AND NOT inherited) own
               WHERE c.oid = ANY($4::oid[]) AND relkind = 'r')
      WHERE ${THIS_ONE}`,
    [policyId, table, rows, family, at, rest],
  );
}

export async function forgetVacuum(sql: Sql, { policyId, table }: OwedVacuum): Promise<void> {
  await sql.query(`DELETE FROM lapse.vacuums WHERE ${THIS_ONE}`, [policyId, table]);
}

/** The tables that Lapse has vacuumed, or is to. */
export function readVacuums(sql: Sql): Promise<Vacuum[]> {
  return sql.query(`SELECT namespace, name AS policy, table_name AS table, lapse.ms(vacuumed_at) AS "vacuumedAt", (${IS_OWED} OR is_fresh) IS TRUE AS "isOwed",
            held_back_by AS "heldBackBy", free_bytes::float8 AS "freeBytes"
       FROM lapse.vacuums FULL JOIN (SELECT DISTINCT policy_id, unnest(tables) AS table_name, true AS is_fresh FROM lapse.dead_rows WHERE is_erased) fresh
            USING (policy_id, table_name) JOIN lapse.policies ON id = policy_id
      WHERE vacuumed_at IS NOT NULL OR ${IS_OWED} OR is_fresh ORDER BY 1, 3, 2`);
}
