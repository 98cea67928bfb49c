import { one, type Sql } from "../db/database.ts";
import { EVERY_SCHEMA } from "../db/rules.sql.ts";
import type { Authorship } from "../rules/authorship.ts";
import type { ResourceName } from "../rules/resource.ts";
import type { Policy } from "../rules/rules.ts";

/** A policy's row and its latest version, as a writer needs them. */
export interface PolicyHead extends Pick<Policy, "id" | "namespace" | "name" | "source" | "suspended" | "deleted"> {
  isTemplate: boolean;
  stamp: string;
  version: number;
  digest: string;
}

/** Every policy, or those of one name. A name has a row for each source that it has ever governed, and one more if it has had `schemas`. */
export function policyHeads(sql: Sql, only?: ResourceName): Promise<PolicyHead[]> {
  return sql.query(
    `SELECT p.id, p.namespace, p.name, p.source, p.stamp, p.suspended, p.retired_at IS NOT NULL AS deleted,
            schema_name = '${EVERY_SCHEMA}' AS "isTemplate", coalesce(v.version, 0) AS version, v.digest
       FROM lapse.policies p
       LEFT JOIN LATERAL (
         SELECT version, digest FROM lapse.policy_versions WHERE policy_id = p.id ORDER BY version DESC LIMIT 1) v ON true
      WHERE template_id IS NULL AND ($1::text IS NULL OR (p.namespace = $1 AND p.name = $2))
      ORDER BY p.id`,
    [only?.namespace ?? null, only?.name ?? null],
  );
}

export interface NewVersion extends Pick<PolicyHead, "namespace" | "name" | "source" | "version" | "digest"> {
  written: unknown;
  authorship?: Authorship;
  /** For a template: the schemas that it was admitted and counted for. */
  schemas?: readonly string[] | undefined;
}

/** Adds a version, reviving the policy if it was deleted, and returns the policy's id. */
export async function addVersion(tx: Sql, added: NewVersion, now: number): Promise<number> {
  const { namespace, name, source, version, digest, written, authorship, schemas } = added;
  const { id } = await one<{ id: number }>(
    tx,
    `INSERT INTO lapse.policies (namespace, name, source, schema_name) VALUES ($1, $2, $3, $4)
     ON CONFLICT (namespace, name, source, schema_name) WHERE template_id IS NULL DO UPDATE SET retired_at = NULL, stamp = gen_random_uuid()
     RETURNING id`,
    [namespace, name, source, schemas ? EVERY_SCHEMA : ""],
  );
  await tx.query(
    "INSERT INTO lapse.policy_versions (policy_id, version, digest, spec, in_force_at, authorship) VALUES ($1, $2, $3, $4, lapse.at($5), $6)",
    [id, version, digest, JSON.stringify(written), now, JSON.stringify(authorship)],
  );
  return id;
}

export async function retirePolicy(tx: Sql, policyId: number, now: number): Promise<void> {
  await tx.query(
    "UPDATE lapse.policies SET retired_at = lapse.at($2), stamp = gen_random_uuid() WHERE $1 IN (id, template_id) AND retired_at IS NULL",
    [policyId, now],
  );
}
