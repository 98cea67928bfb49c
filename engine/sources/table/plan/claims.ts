import type { Sql } from "../../../db/database.ts";
import { currentVersion, type Policy, type Rules } from "../../../rules/rules.ts";
import { tablesNamedBy } from "../../../rules/tablePolicy.ts";
import { areKin, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { Unusable } from "../catalog/unusable.ts";
import { type Claim, namedByOthers, readClaims, replaceClaims } from "./claims.sql.ts";

/**
 * Records the relations that a policy's names now stand for. Those that they used to stand for stay claimed
 * while a name finds nothing, and while the namespace has a hold.
 */
export async function claimTables(tx: Sql, rules: Pick<Rules, "namespace" | "holds">, policy: Policy): Promise<void> {
  const spec = currentVersion(policy)?.spec.table;
  if (!spec) return;
  const oids = await resolveTables(tx, tablesNamedBy(spec));
  const { own = [], others = [] } = Object.groupBy(await readClaims(tx), ownedBy(rules.namespace));
  const keepsEarlier = rules.holds.holds.length > 0 || oids.includes(undefined);
  const earlier = own.filter(({ policyId }) => keepsEarlier && policyId === policy.id);
  const claims = new Map(earlier.map(({ relation, subjects }) => [relation, subjects]));
  for (const oid of oids) {
    if (oid === undefined || others.some(({ relation }) => relation === oid)) continue;
    claims.set(oid, oid === oids[0] ? spec.subjects : (claims.get(oid) ?? null));
  }
  const wanted = [...claims].map(([relation, subjects]) => ({ relation, subjects }));
  await replaceClaims(tx, policy.id, wanted);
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
  const oids = await resolveTables(sql, names);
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
