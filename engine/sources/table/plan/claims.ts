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
  return (await resolveTables(sql, ["lapse.minimum_tables"]))[0] !== undefined;
}

/** The claims of every minimum and live policy, and of deleted ones whose namespace has a hold. */
export async function readClaims(sql: Sql): Promise<readonly Claim[]> {
  if (!(await isInstalled(sql))) return [];
  return readCatalog(
    sql,
    `SELECT policy_id AS "policyId", namespace, relation, subjects, NULL AS minimum, up_to_date AS "isUpToDate" FROM (${CLAIMS}) claims WHERE binding
     UNION ALL SELECT NULL, namespace, relation, NULL, name, true FROM lapse.minimums JOIN pg_class c ON c.oid = relation
      WHERE released_at IS NULL AND oid_epoch = ${OID_EPOCH}
     UNION ALL SELECT NULL, namespace, c.oid, NULL, name, true FROM lapse.minimums m JOIN lapse.minimum_tables kept ON minimum_id = m.id
       JOIN pg_class c ON c.oid = kept.relation WHERE released_at IS NULL AND kept.oid_epoch = ${OID_EPOCH}`,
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
      WHERE p.source = 'table' AND p.schema_name = '' AND p.namespace <> $1 AND (p.retired_at IS NULL OR ${HAS_HOLD})
     UNION SELECT namespace, spec#>>'{table,name}' FROM lapse.minimums WHERE namespace <> $1 AND released_at IS NULL AND spec ? 'table' AND NOT spec->'table' ? 'schemas'`,
    [namespace],
  );
}

/** Namespaces have a fence each, so without this two could take one table at once. */
export async function lockClaims(tx: Sql): Promise<void> {
  await tx.query(`SELECT pg_advisory_xact_lock(${LOCKS.tableClaims}, 0)`);
}

/** The relations that a policy should claim, each with its subjects. */
interface Wanted {
  policyId: number;
  claims: Map<number, Claim["subjects"]>;
}

/** Makes these the policies' claims. */
async function replaceClaims(tx: Sql, wanted: readonly Wanted[]): Promise<void> {
  const rows = wanted.flatMap(({ policyId, claims }) =>
    [...claims].map(([relation, subjects]) => ({ policy_id: policyId, relation, subjects })),
  );
  await tx.query(
    `WITH wanted AS (
       SELECT policy_id, c.oid AS relation, ${OID_EPOCH} AS oid_epoch, nspname::text, relname::text, claim.subjects
         FROM jsonb_to_recordset($2) claim (policy_id int, relation oid, subjects jsonb)
         JOIN pg_class c ON c.oid = claim.relation JOIN pg_namespace n ON n.oid = relnamespace),
     dropped AS (DELETE FROM lapse.governed_tables WHERE policy_id = ANY($1::int[]) AND (policy_id, relation) NOT IN (SELECT policy_id, relation FROM wanted))
     INSERT INTO lapse.governed_tables (SELECT * FROM wanted EXCEPT SELECT * FROM lapse.governed_tables WHERE policy_id = ANY($1::int[]))
     ON CONFLICT (policy_id, relation) DO UPDATE SET (oid_epoch, schema_name, table_name, subjects)
       = (excluded.oid_epoch, excluded.schema_name, excluded.table_name, excluded.subjects)`,
    [wanted.map(({ policyId }) => policyId), JSON.stringify(rows)],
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

/** One with `schemas` keeps every table that it has found. */
export async function claimAllForMinimum(
  tx: Sql,
  namespace: string,
  name: string,
  relations: readonly number[],
): Promise<void> {
  await tx.query(
    `INSERT INTO lapse.minimum_tables SELECT id, unnest($3::oid[]), ${OID_EPOCH} FROM lapse.minimums
      WHERE namespace = $1 AND name = $2 AND released_at IS NULL ON CONFLICT DO NOTHING`,
    [namespace, name, relations],
  );
}

/**
 * Records the relations that the policies' names now stand for. Those that they used to stand for stay claimed
 * while a name finds nothing, and while the namespace has a hold.
 */
export async function claimTables(tx: Sql, rules: Rules, policies: readonly Policy[]): Promise<void> {
  if (policies.length === 0) return;
  // Policies that are in force mostly have their claims already, which a reading that all share can tell.
  const areInForce = policies.every((policy) => rules.policies.get(policy.id) === policy);
  const shared = areInForce && readingCatalogOnce(tx, (await sharedReading(tx, rules)).answers);
  if (shared && (await unnotedClaims(shared, rules, policies)).length === 0) return;
  await replaceClaims(tx, await unnotedClaims(readingCatalogOnce(tx), rules, policies));
}

async function unnotedClaims(tx: Sql, rules: Rules, policies: readonly Policy[]): Promise<Wanted[]> {
  const { own = [], others = [] } = Object.groupBy(await readClaims(tx), ownedBy(rules.namespace));
  const [notedBy, taken] = [
    Map.groupBy(own, ({ policyId }) => policyId),
    new Set(others.map(({ relation }) => relation)),
  ];
  await resolveTables(tx, policies.flatMap((policy) => specOf(policy) ?? []).flatMap(tablesNamedBy));
  const unnoted: Wanted[] = [];
  for (const policy of policies) {
    const [spec, noted] = [specOf(policy), notedBy.get(policy.id) ?? []];
    if (!spec) continue;
    const oids = await resolveTables(tx, tablesNamedBy(spec));
    const keepsEarlier = rules.holds.holds.length > 0 || oids.includes(undefined);
    const claims = new Map((keepsEarlier ? noted : []).map(({ relation, subjects }) => [relation, subjects]));
    for (const oid of oids)
      if (oid !== undefined && !taken.has(oid))
        claims.set(oid, oid === oids[0] ? spec.subjects : (claims.get(oid) ?? null));
    const stands = ({ relation, subjects, isUpToDate }: Claim): boolean =>
      isUpToDate && isDeepStrictEqual(claims.get(relation), subjects);
    // A deleted policy's claims are not read, so one that comes back may have some that are no longer wanted.
    const isBack = rules.policies.get(policy.id)?.deleted === true;
    if (isBack || noted.length !== claims.size || !noted.every(stands)) unnoted.push({ policyId: policy.id, claims });
  }
  return unnoted;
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
