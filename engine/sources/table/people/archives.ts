// Rows go on being moved while an erasure is open, so its search looks in the archives for those that it has not listed.

import { one, type Sql } from "../../../db/database.ts";
import type { Search } from "../../../expiry/reporting.ts";
import { archivesIn } from "../../../rules/archivePolicies.ts";
import { isDerived } from "../../../rules/derivedPolicies.ts";
import type { Erasure } from "../../../rules/erasure.ts";
import { isFromMap } from "../../../rules/mapPolicies.ts";
import { isOptedIn } from "../../../rules/reach.ts";
import { type Policy, policiesOf, type Rules } from "../../../rules/rules.ts";
import { areKin, resolveTables } from "../catalog/relations.sql.ts";
import { owningOf } from "../map/owning.ts";
import type { MapPlan } from "../map/read.ts";
import { specOf, type TablePlan, tablesEmptiedBy } from "../plan/plan.ts";
import { prepare } from "../plan/prepare.ts";
import { isUnlisted } from "../scan/erasureList.sql.ts";
import { despiteFailures } from "../sql/failures.sql.ts";
import { isUncleared, passes } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";

/** Whether it is the policy of an archive table, as the table's own or as the map's. */
export function isOfArchive({ map }: Rules, policy: Policy): boolean {
  const spec = specOf(policy);
  return (isFromMap(policy) ? map?.spec.tables[spec?.name ?? ""]?.archiveOf : spec?.archived) !== undefined;
}

interface Searched {
  /** The plans of the policies that the erasure reaches, other than the map's. */
  plans: readonly TablePlan[];
  map: MapPlan | undefined;
  /** The erasure's accounts, with those that the search has found in the map. */
  accounts: readonly string[];
}

export async function searchArchives(
  tx: Sql,
  rules: Rules,
  erasure: Erasure,
  { plans, map, accounts }: Searched,
): Promise<Search["unmapped"]> {
  if (archivesIn(rules).length === 0 || !rules.erasures.erasures.some(({ id }) => id === erasure.id)) return [];
  const reached = erasure.policyIds.flatMap((id) => rules.policies.get(id) ?? []);
  const followed = new Set(
    reached.map((policy) => (isDerived(policy) ? specOf(policy)?.archived?.policy : policy.name)),
  );
  const found: Search["unmapped"] = [];
  const erased = [...plans.flatMap(tablesEmptiedBy), ...(map?.tables.map(({ table }) => table) ?? [])];
  for (const policy of policiesOf(rules, "table").filter((each) => isOptedIn(each) && isOfArchive(rules, each))) {
    if (!(isFromMap(policy) ? map : followed.has(specOf(policy)?.archived?.policy))) continue;
    const { plan } = await prepare(tx, policy, rules, false);
    const rows = await countUnlisted(tx, plan, policy, isFromMap(policy) ? { ...erasure, accounts } : erasure);
    if (rows > 0) found.push({ table: plan.table.sql, rows, policyId: policy.id, isArchive: true });
    erased.push(...tablesEmptiedBy(plan));
  }
  const isErased = (oid: number | undefined): boolean => erased.some((table) => areKin(table, oid));
  const names = archivesIn(rules).flatMap(({ spec }) => [spec.name, spec.archived.of]);
  const oids = await resolveTables(tx, names);
  for (const [at, { spec }] of archivesIn(rules).entries()) {
    const [oid, source] = oids.slice(2 * at);
    // The source's rows went with rows of another table, and nothing says whose the archived ones are.
    const isLeftOut = oid !== undefined && isErased(source) && !isErased(oid) && !map?.impersonal.includes(oid);
    if (isLeftOut && (await tx.query(`SELECT FROM ${spec.name} LIMIT 1`)).length > 0)
      found.push({ table: spec.name, rows: null });
  }
  return found;
}

async function countUnlisted(tx: Sql, plan: TablePlan, policy: Policy, { id, accounts }: Erasure): Promise<number> {
  const { isEmpty, isTaken } = await owningOf(tx, plan, accounts);
  if (isEmpty) return 0;
  return despiteFailures(tx, plan, async (safe) => {
    const parameters = new Parameters();
    const text = `SELECT count(*)::int AS rows FROM ${plan.table.sql} t
      WHERE ${isTaken(parameters)} AND ${passes(safe, parameters)} AND ${isUncleared(plan.clear)} AND ${isUnlisted(plan, id, policy.id)}`;
    return (await one<{ rows: number }>(tx, text, parameters.values)).rows;
  });
}
