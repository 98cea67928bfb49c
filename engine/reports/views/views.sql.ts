import type { Sql } from "../../db/database.ts";
import type { StoredHold } from "../../holds/holds.sql.ts";
import type { Authorship } from "../../rules/authorship.ts";

export interface StoredVersion {
  policyId: number;
  version: number;
  inForceAt: number;
  spec: unknown;
  authorship: Authorship | null;
}

/** The last few versions of every policy, newest first. A snapshot has only those that still govern. */
export function latestVersions(sql: Sql, each: number): Promise<StoredVersion[]> {
  return sql.query(
    `SELECT p.id AS "policyId", v.version, lapse.ms(v.in_force_at) AS "inForceAt", v.spec, v.authorship
       FROM lapse.policies p, LATERAL (SELECT * FROM lapse.policy_versions WHERE policy_id = p.id ORDER BY version DESC LIMIT $1) v`,
    [each],
  );
}

export interface TableSize {
  table: string;
  bytes: number;
  /** The planner's estimate. Null until the table has been analysed. */
  rows: number | null;
}

/** The catalog has no size for a table that was never analysed. Asking for it would wait for these. */
const LOCKED = "SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL";

/** The largest tables that no live policy names, or has in its cascade. */
export function largestWithoutPolicy(sql: Sql, limit: number): Promise<TableSize[]> {
  return sql.query(
    `SELECT format('%I.%I', nspname, root.relname) AS "table",
            sum(CASE WHEN c.reltuples < 0 AND c.oid NOT IN (${LOCKED}) THEN pg_table_size(c.oid)
                     ELSE (c.relpages::bigint + coalesce(toast.relpages, 0)) * current_setting('block_size')::int END)::float8 AS bytes,
            (sum(c.reltuples::float8) FILTER (WHERE c.reltuples >= 0)) AS rows
       FROM pg_class c LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
       JOIN pg_class root ON root.oid = coalesce(pg_partition_root(c.oid), c.oid) JOIN pg_namespace n ON n.oid = root.relnamespace
      WHERE c.relkind = 'r' AND nspname !~ '^(pg_.*|information_schema|lapse|lapse_keys|lapse_jobs)$'
        AND (nspname::text, root.relname::text) NOT IN (
          SELECT g.schema_name, table_name FROM lapse.governed_tables g JOIN lapse.policies p ON p.id = g.policy_id WHERE p.retired_at IS NULL)
      GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT $1`,
    [limit],
  );
}

export interface HoldSpan extends Omit<StoredHold, "id" | "uid" | "stamp" | "effectiveAt"> {
  placedAt: number;
  isEffective: boolean;
}

/** The holds in force, and those released since a time, oldest first. */
export function holdsSince(sql: Sql, since: number): Promise<HoldSpan[]> {
  return sql.query(
    `SELECT namespace, name, scope, reason, requested_by AS "requestedBy", effective_at IS NOT NULL AS "isEffective", lapse.ms(released_at) AS "releasedAt",
            lapse.ms(coalesce((SELECT min(a.at) FROM lapse.hold_history JOIN lapse.audit a ON a.id = audit_id WHERE hold_id = h.id), widened_at)) AS "placedAt"
       FROM lapse.holds h WHERE released_at IS NULL OR released_at >= lapse.at($1) ORDER BY id`,
    [since],
  );
}

export interface MinimumSpan extends Pick<HoldSpan, "namespace" | "name" | "placedAt" | "isEffective" | "releasedAt"> {
  spec: unknown;
}

/** The same for minimums. One that has been lengthened counts from then. */
export function minimumsSince(sql: Sql, since: number): Promise<MinimumSpan[]> {
  return sql.query(
    `SELECT namespace, name, spec, lapse.ms(lengthened_at) AS "placedAt", coalesce(effective_at > lengthened_at, false) AS "isEffective",
            lapse.ms(released_at) AS "releasedAt"
       FROM lapse.minimums WHERE released_at IS NULL OR released_at >= lapse.at($1) ORDER BY id`,
    [since],
  );
}
