// When a policy's folder in a target was last compared with the store's list of files.

import type { Sql } from "../../../../db/database.ts";
import { type ArchiveTrouble, type Left, WAITING } from "../../../../expiry/reporting.ts";

export interface Check {
  /** For a policy with `schemas`, the template's. */
  policyId: number;
  namespace: string;
  archive: string;
  incarnation: string;
  lastCheckedAt: number;
  attempts: number;
}

const IS_STALE = "incarnation IS DISTINCT FROM (SELECT lapse.incarnation())";
/** Until its namespace is confirmed, the store may lack the policies that files belong to. */
const IS_DUE = `CASE WHEN attempt_at <= now() AND (${IS_STALE} OR checked_at < now() - interval '1 day')
  THEN (SELECT (lapse.state_of(namespace)).confirmed FROM lapse.policies WHERE id = policy_id) END`;
const THIS_ONE = "policy_id = $1 AND target = $2";

export const HAS_CHECK = `EXISTS (SELECT FROM lapse.archive_checks WHERE ${IS_DUE})`;

export async function addCheck(tx: Sql, policyId: number, target: string): Promise<void> {
  const text = "INSERT INTO lapse.archive_checks (policy_id, target) VALUES ($1, $2) ON CONFLICT DO NOTHING";
  await tx.query(text, [policyId, target]);
}

export async function leaseCheck(sql: Sql, lease: number): Promise<Check | undefined> {
  const text = `UPDATE lapse.archive_checks SET attempt_at = lapse.at(lapse.clock() + $1), attempts = attempts + 1
    WHERE (policy_id, target) = (SELECT policy_id, target FROM lapse.archive_checks WHERE ${IS_DUE} ORDER BY attempt_at LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING policy_id AS "policyId", (SELECT namespace FROM lapse.policies WHERE id = policy_id), target AS archive,
              lapse.incarnation(), lapse.ms(checked_at) AS "lastCheckedAt", attempts`;
  return (await sql.query<Check>(text, [lease]))[0];
}

export async function endCheck(sql: Sql, { policyId, archive, incarnation }: Check): Promise<void> {
  const text = `UPDATE lapse.archive_checks SET incarnation = $3, checked_at = now(), attempt_at = now(), attempts = 0, failure = NULL, failing_since = NULL
    WHERE ${THIS_ONE}`;
  await sql.query(text, [policyId, archive, incarnation]);
}

export async function putOffCheck(sql: Sql, check: Check, retryIn: number, failure: string | null): Promise<void> {
  const text = `UPDATE lapse.archive_checks SET attempt_at = lapse.at(lapse.clock() + $3), failure = $4,
    failing_since = CASE WHEN $4::text IS NOT NULL THEN coalesce(failing_since, now()) END WHERE ${THIS_ONE}`;
  await sql.query(text, [check.policyId, check.archive, retryIn, failure]);
}

/** A folder that has not been checked since the store came up may have anyone's rows, so it counts as one record of each open erasure. */
export function countLeftUnchecked(sql: Sql, namespace: string): Promise<Left[]> {
  return sql.query(
    `SELECT e.id AS "erasureId", (SELECT coalesce(min(part.id), p.id) FROM lapse.policies part WHERE template_id = p.id) AS "policyId",
            CASE WHEN failure IS NULL THEN '${WAITING}' ELSE 'ArchiveFailing' END AS cause, 1 AS records
       FROM lapse.archive_checks JOIN lapse.policies p ON p.id = policy_id JOIN lapse.erasures e USING (namespace)
      WHERE namespace = $1 AND e.accounts IS NOT NULL AND ${IS_STALE}`,
    [namespace],
  );
}

export function readFailingChecks(sql: Sql): Promise<ArchiveTrouble[]> {
  return sql.query(`SELECT policy_id AS "policyId", target, failure, lapse.ms(failing_since) AS since
    FROM lapse.archive_checks WHERE failure IS NOT NULL`);
}
