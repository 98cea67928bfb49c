import { isDeepStrictEqual } from "node:util";
import type { Sql } from "../../../db/database.ts";
import { LOCKS } from "../../../db/locks.ts";
import type { Policy, Rules } from "../../../rules/rules.ts";
import { type TableSpec, tablesNamedBy } from "../../../rules/tablePolicy.ts";
import { readCatalog, readingCatalogOnce } from "../catalog/reading.ts";
import { areKin, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { OID_EPOCH } from "../catalog/renamed.ts";
import { Unusable } from "../catalog/requirements.ts";
import { specOf } from "./plan.ts";
import { sharedReading } from "./sharedReading.ts";

/** A table that a policy governs, or did. It follows the relation, whatever that is called now. */
export interface Claim {
  /** Null where it is a minimum that claims the table. */
  policyId: number | null;
  minimum: string | null;
  namespace: string;
  relation: number;
  /** Null for a table that was only in `cascade`. */
  subjects: TableSpec["subjects"] | null;
  /** It was noted under the relation's present oid and name. */
  isUpToDate: boolean;
}

const HAS_HOLD = "EXISTS (SELECT FROM lapse.holds WHERE namespace = p.namespace AND released_at IS NULL)";

const CLAIMS = `
  SELECT g.policy_id, p.namespace, c.oid AS relation, g.subjects, p.retired_at IS NULL OR ${HAS_HOLD} AS binding,
         g.oid_epoch = ${OID_EPOCH} AND relname = g.table_name AND (SELECT nspname FROM pg_namespace WHERE oid = relnamespace) = g.schema_name AS up_to_date
    FROM lapse.governed_tables g JOIN lapse.policies p ON p.id = g.policy_id
    JOIN pg_class c ON c.oid = CASE WHEN g.oid_epoch = ${OID_EPOCH} THEN g.relation ELSE (
      SELECT m.oid FROM pg_class m JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = g.schema_name AND relname = g.table_name) END`;

/** `plan` also runs where Lapse has never been installed. */
async function isInstalled(sql: Sql): Promise<boolean> {
  return (await resolveTables(sql, ["lapse.minimums"]))[0] !== undefined;
}

/** The claims of every minimum and live policy, and of deleted ones whose namespace has a hold. */
export async function readClaims(sql: Sql): Promise<readonly Claim[]> {
  if (!(await isInstalled(sql))) return [];
  return readCatalog(
    sql,
    `SELECT policy_id AS "policyId", namespace, relation, subjects, NULL AS minimum, up_to_date AS "isUpToDate" FROM (${CLAIMS}) claims WHERE binding
     UNION ALL SELECT NULL, namespace, relation, NULL, name, true FROM lapse.minimums JOIN pg_class c ON c.oid = relation
      WHERE released_at IS NULL AND oid_epoch = ${OID_EPOCH}`,
  );
}

/** The tables that other namespaces' policies govern, or did. */
export async function tablesOfOthers(sql: Sql, namespace: string): Promise<number[]> {
  if (!(await isInstalled(sql))) return [];
  const rows = await sql.query<{ relation: number }>(`SELECT relation FROM (${CLAIMS}) claims WHERE namespace <> $1`, [
    namespace,
  ]);
  return rows.map(({ relation }) => relation);
}

/** The tables that other namespaces' policies and minimums name, which may not have been claimed yet. */
async function namedByOthers(sql: Sql, namespace: string): Promise<readonly { namespace: string; name: string }[]> {
  if (!(await isInstalled(sql))) return [];
  return readCatalog(
    sql,
    `SELECT DISTINCT p.namespace, jsonb_array_elements_text(jsonb_path_query_array(v.spec, '$.table.cascade[*]')
              || jsonb_path_query_array(v.spec, '$.table.setNull[*]') || jsonb_path_query_array(v.spec, '$.table.children[*].table') || (v.spec #> '{table,name}')) AS name
       FROM lapse.policies p, LATERAL (SELECT spec FROM lapse.policy_versions WHERE policy_id = p.id ORDER BY version DESC LIMIT 1) v
      WHERE p.source = 'table' AND p.namespace <> $1 AND (p.retired_at IS NULL OR ${HAS_HOLD})
     UNION SELECT namespace, spec#>>'{table,name}' FROM lapse.minimums WHERE namespace <> $1 AND released_at IS NULL AND spec ? 'table'`,
    [namespace],
  );
}

/** Namespaces have a fence each, so without this two could take one table at once. */
export async function lockClaims(tx: Sql): Promise<void> {
  await tx.query(`SELECT pg_advisory_xact_lock(${LOCKS.tableClaims}, 0)`);
}

/** Makes these relations, with their subjects, a policy's claims. It writes nothing if they already are. */
async function replaceClaims(tx: Sql, policyId: number, claims: Map<number, Claim["subjects"]>): Promise<void> {
  await tx.query(
    `WITH wanted AS (
       SELECT $1::int AS policy_id, c.oid AS relation, ${OID_EPOCH} AS oid_epoch, nspname::text, relname::text, claim.subjects
         FROM jsonb_to_recordset($2) claim (relation oid, subjects jsonb)
         JOIN pg_class c ON c.oid = claim.relation JOIN pg_namespace n ON n.oid = relnamespace),
     dropped AS (DELETE FROM lapse.governed_tables WHERE policy_id = $1 AND relation NOT IN (SELECT relation FROM wanted))
     INSERT INTO lapse.governed_tables (SELECT * FROM wanted EXCEPT SELECT * FROM lapse.governed_tables WHERE policy_id = $1)
     ON CONFLICT (policy_id, relation) DO UPDATE SET (oid_epoch, schema_name, table_name, subjects)
       = (excluded.oid_epoch, excluded.schema_name, excluded.table_name, excluded.subjects)`,
    [policyId, JSON.stringify([...claims].map(([relation, subjects]) => ({ relation, subjects })))],
  );
}

/** A minimum keeps the table that it first found, for as long as that exists. */
export async function claimForMinimum(tx: Sql, namespace: string, name: string, relation: number): Promise<void> {
  await tx.query(
    `UPDATE lapse.minimums m SET relation = $3, oid_epoch = ${OID_EPOCH} WHERE namespace = $1 AND name = $2 AND released_at IS NULL
        AND NOT EXISTS (SELECT FROM pg_class WHERE oid = m.relation AND m.oid_epoch = ${OID_EPOCH})`,
    [namespace, name, relation],
  );
}

/**
 * Records the relations that a policy's names now stand for. Those that they used to stand for stay claimed
 * while a name finds nothing, and while the namespace has a hold.
 */
export async function claimTables(tx: Sql, rules: Rules, policy: Policy): Promise<void> {
  const spec = specOf(policy);
  if (!spec) return;
  // A policy that is in force mostly has its claims already, which a reading that all share can tell.
  const isInForce = rules.policies.get(policy.id) === policy;
  const shared = isInForce && readingCatalogOnce(tx, (await sharedReading(tx, rules)).answers);
  if (shared && (await wantedClaims(shared, rules, policy, spec)).areNoted) return;
  await replaceClaims(tx, policy.id, (await wantedClaims(readingCatalogOnce(tx), rules, policy, spec)).claims);
}

async function wantedClaims(
  tx: Sql,
  rules: Rules,
  policy: Policy,
  spec: TableSpec,
): Promise<{ claims: Map<number, Claim["subjects"]>; areNoted: boolean }> {
  const oids = await resolveTables(tx, tablesNamedBy(spec));
  const { own = [], others = [] } = Object.groupBy(await readClaims(tx), ownedBy(rules.namespace));
  const keepsEarlier = rules.holds.holds.length > 0 || oids.includes(undefined);
  const noted = own.filter(({ policyId }) => policyId === policy.id);
  const claims = new Map((keepsEarlier ? noted : []).map(({ relation, subjects }) => [relation, subjects]));
  for (const oid of oids) {
    if (oid === undefined || others.some(({ relation }) => relation === oid)) continue;
    claims.set(oid, oid === oids[0] ? spec.subjects : (claims.get(oid) ?? null));
  }
  const stands = ({ relation, subjects, isUpToDate }: Claim): boolean =>
    isUpToDate && isDeepStrictEqual(claims.get(relation), subjects);
  return { claims, areNoted: noted.length === claims.size && noted.every(stands) };
}

/** A hold reaches only its own namespace, so a second namespace's policy could delete what the first one holds. */
export async function requireOwnNamespace(
  sql: Sql,
  namespace: string,
  claims: readonly Claim[],
  tables: readonly Relation[],
): Promise<void> {
  const { own = [], others = [] } = Object.groupBy(claims, ownedBy(namespace));
  const named = await namedByOthers(sql, namespace);
  const names = named.map(({ name }) => name);
  const oids = names.length > 0 ? await resolveTables(sql, names) : [];
  for (const table of tables) {
    // A table that is renamed to a name in another namespace's policy does not change hands.
    const isClaimed = own.some(({ relation }) => relation === table.oid);
    const owner =
      others.find(({ relation }) => areKin(table, relation)) ??
      named.find((_, index) => !isClaimed && areKin(table, oids[index]));
    if (owner)
      throw new Unusable(
        "OtherNamespace",
        `${table.sql} belongs to namespace ${owner.namespace}. A table can be in the policies of only one namespace.`,
      );
  }
}

function ownedBy(namespace: string): (claim: Claim) => "own" | "others" {
  return (claim) => (claim.namespace === namespace ? "own" : "others");
}
