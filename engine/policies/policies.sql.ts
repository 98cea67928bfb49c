import { one, type Sql } from "../db/database.ts";
import type { SourceName } from "../rules/policy.ts";

/** A policy's row and its latest version, as a writer needs them. */
export interface PolicyHead {
  id: number;
  namespace: string;
  name: string;
  source: SourceName;
  stamp: string;
  suspended: boolean;
  deleted: boolean;
  version: number;
  digest: string;
}

/** Every policy, or those of one name. A name has a row for each source that it has ever governed. */
export function policyHeads(sql: Sql, only?: { namespace: string; name: string }): Promise<PolicyHead[]> {
  return sql.query(
    `SELECT p.id, p.namespace, p.name, p.source, p.stamp, p.suspended, p.retired_at IS NOT NULL AS deleted,
            coalesce(v.version, 0) AS version, v.digest
       FROM lapse.policies p
       LEFT JOIN LATERAL (
         SELECT version, digest FROM lapse.policy_versions WHERE policy_id = p.id ORDER BY version DESC LIMIT 1) v ON true
      WHERE $1::text IS NULL OR (p.namespace = $1 AND p.name = $2)
      ORDER BY p.id`,
    [only?.namespace ?? null, only?.name ?? null],
  );
}

export interface NewVersion extends Pick<PolicyHead, "namespace" | "name" | "source" | "version" | "digest"> {
  written: unknown;
}

/** Adds a version, reviving the policy if it was deleted, and returns the policy's id. */
export async function addVersion(tx: Sql, added: NewVersion, now: number): Promise<number> {
  const { namespace, name, source, version, digest, written } = added;
  const { id } = await one<{ id: number }>(
    tx,
    `INSERT INTO lapse.policies (namespace, name, source) VALUES ($1, $2, $3)
     ON CONFLICT (namespace, name, source) DO UPDATE SET retired_at = NULL, stamp = gen_random_uuid()
     RETURNING id`,
    [namespace, name, source],
  );
  await tx.query(
    "INSERT INTO lapse.policy_versions (policy_id, version, digest, spec, in_force_at) VALUES ($1, $2, $3, $4, lapse.at($5))",
    [id, version, digest, JSON.stringify(written), now],
  );
  return id;
}

export async function setSuspended(tx: Sql, policyId: number, suspended: boolean, now: number): Promise<void> {
  await tx.query(
    `UPDATE lapse.policies
        SET suspended = $2, stamp = gen_random_uuid(), resumed_at = CASE WHEN $2 THEN resumed_at ELSE lapse.at($3) END
      WHERE id = $1 AND suspended <> $2`,
    [policyId, suspended, now],
  );
}

export async function markDeleted(tx: Sql, policyId: number, now: number): Promise<void> {
  const text = "UPDATE lapse.policies SET retired_at = lapse.at($2), stamp = gen_random_uuid() WHERE id = $1";
  await tx.query(text, [policyId, now]);
}
