import { archivesIn } from "./archivePolicies.ts";
import { type Scope, SUBJECT_KINDS, type SubjectKind } from "./hold.ts";
import { isMapped } from "./mapPolicies.ts";
import { currentVersion, type Policy, type Rules } from "./rules.ts";
import { isSameTable } from "./sqlName.ts";

export interface TableReach {
  /** The table policies that have no column for any of the hold's kinds of subject, and so expire rows that it cannot reach. */
  tablesOutOfReach: string[];
  /** Those that lack one for some kinds, each with those kinds. */
  tablesPartlyReached: string[];
}

export function tableReach(snapshots: readonly { rules: Rules }[], scope: Scope): TableReach {
  const kinds = SUBJECT_KINDS.filter((kind) => scope[kind].length > 0);
  const reach: TableReach = { tablesOutOfReach: [], tablesPartlyReached: [] };
  for (const { rules } of scope.all ? [] : snapshots) {
    for (const policy of rules.policies.values()) {
      const table = currentVersion(policy)?.spec.table;
      if (!table || policy.deleted || table.isFromMap || table.archived) continue;
      const source = archivesIn(rules).find(({ spec }) => isSameTable(spec.name, table.name))?.spec;
      const hasColumn = (kind: SubjectKind): boolean => [table, source].some((spec) => spec?.subjects[kind].length);
      const lacking = kinds.filter((kind) => !hasColumn(kind) && !(kind === "accounts" && isMapped(rules, table)));
      if (lacking.length === kinds.length) reach.tablesOutOfReach.push(policy.name);
      else if (lacking.length > 0) reach.tablesPartlyReached.push(`${policy.name} (${lacking.join(", ")})`);
    }
  }
  // A template has a part of its name for each schema.
  return {
    tablesOutOfReach: [...new Set(reach.tablesOutOfReach)],
    tablesPartlyReached: [...new Set(reach.tablesPartlyReached)],
  };
}

/** Whether erasures reach a policy. A deleted policy's messages and external ids are still Lapse's to destroy. Its table is not. */
export function isOptedIn(policy: Policy): boolean {
  const governs = !policy.deleted || policy.source !== "table";
  return governs && policy.fault === null && currentVersion(policy)?.spec.erasure === true;
}

/** The policy that an erasure must reach to take this one's copies. None lists a deleted policy, so for that it is undefined: any will do. */
export function copiesReachedAs({ policies }: Rules, policyId: number): number | undefined {
  return policies.get(policyId)?.deleted ? undefined : policyId;
}
