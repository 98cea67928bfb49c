import type { Sql } from "../../../../db/database.ts";
import type { Snapshot, Store } from "../../../../db/store.ts";
import type { Protection } from "../../../../expiry/reporting.ts";
import { subjectsNamedBy } from "../../../../rules/coverage.ts";
import { SUBJECT_KINDS } from "../../../../rules/hold.ts";
import { Refusal } from "../../../../rules/refusal.ts";
import { type Policy, policiesOf } from "../../../../rules/rules.ts";
import type { TableSpec } from "../../../../rules/tablePolicy.ts";
import { areKin, describeRelation, type Relation, resolveTables } from "../../catalog/relations.sql.ts";
import { Unusable } from "../../catalog/unusable.ts";
import { specOf } from "../../plan/admit.ts";
import { readClaims } from "../../plan/claims.sql.ts";
import { inspect } from "../../plan/inspect.ts";
import { mergeKeys, type Owner, type TablePlan, tablesEmptiedBy } from "../../plan/plan.ts";
import { prepareToRead } from "../../plan/prepare.ts";
import { subjectName } from "../../plan/subjectColumns.ts";
import { SubjectMatcher } from "../../plan/subjects.ts";
import {
  countTriggers,
  type Held,
  latestWidening,
  letOwnerInstall,
  qualifyNames,
  triggerStatements,
  writeCopying,
} from "./statements.sql.ts";

/** The statements that protect a table which some policy governs, and the role to run them as. */
export async function protectionFor(
  { database }: Store,
  name: string,
): Promise<{ owner: string; statements: string[] } | undefined> {
  const [oid] = await resolveTables(database, [name]);
  if (oid === undefined) return undefined;
  const table = await describeRelation(database, oid);
  const claim = (await readClaims(database)).find(
    ({ relation, policyId }) => policyId !== null && areKin(table, relation),
  );
  if (!claim)
    throw new Refusal(
      "invalid",
      `No policy names ${table.sql}, so no hold can reach its rows. Apply one first, with its subjects.`,
    );
  return { owner: await letOwnerInstall(database, table), statements: triggerStatements(table, claim.namespace) };
}

/** A table as every policy that names it sees it. */
function reachOf(
  plans: readonly TablePlan[],
  { oid }: Relation,
): Owner & { identity: TablePlan["identity"]; owners: Owner[] } {
  const naming = plans.filter((plan) => tablesEmptiedBy(plan).some((each) => each.oid === oid));
  const views = naming.flatMap((plan) => [plan, ...plan.cascade].filter(({ table }) => table.oid === oid));
  const { table } = views[0] as Owner;
  return {
    table,
    subjects: [...new Map(views.flatMap(({ subjects }) => subjects).map((each) => [subjectName(each), each])).values()],
    preserving: mergeKeys(naming.flatMap(({ preserving }) => preserving)),
    identity:
      naming.find((plan) => plan.table.oid === oid)?.identity ??
      table.columns.filter(({ name }) => table.primaryKey.includes(name)),
    owners: naming.filter(
      ({ subjects, preserving }) => subjects.length > 0 && preserving.some(({ from }) => from.oid === oid),
    ),
  };
}

export async function renewProtection(store: Store, namespace: string): Promise<Protection[]> {
  // Read before the rules, so that a hold which arrives in between is not taken for one that the filter knows.
  const holdsThrough = await latestWidening(store.database, namespace);
  const snapshot = await store.snapshot(namespace);
  const usable = new Map<Policy, TablePlan>();
  const protections: Protection[] = [];
  for (const policy of policiesOf(snapshot.rules, "table")) {
    const prepared = await prepareToRead(snapshot, policy);
    if (!(prepared instanceof Unusable)) usable.set(policy, prepared.plan);
    else if (!policy.deleted)
      protections.push({ table: specOf(policy)?.name ?? policy.name, kinds: [...SUBJECT_KINDS], hasTriggers: false });
  }
  const plans = [...usable.values()];
  const copied: Relation[] = [];
  for (const table of new Map(plans.flatMap(tablesEmptiedBy).map((each) => [each.oid, each])).values()) {
    const { found, needed } = await countTriggers(store.database, table, namespace);
    const { subjects, owners } = reachOf(plans, table);
    const kinds = [subjects, ...owners.map((owner) => owner.subjects)].flat().map(({ kind }) => kind);
    protections.push({ table: table.sql, kinds, hasTriggers: found === needed });
    if (found > 0) copied.push(table);
  }
  if (copied.length > 0)
    await store.database.transaction((tx) => writeAll(tx, snapshot, [...usable.keys()], copied, holdsThrough));
  return protections;
}

async function writeAll(
  tx: Sql,
  { rules }: Snapshot,
  policies: readonly Policy[],
  tables: readonly Relation[],
  holdsThrough: string,
): Promise<void> {
  await qualifyNames(tx);
  const plans = await Array.fromAsync(
    policies,
    async (policy) => (await inspect(tx, policy.name, specOf(policy) as TableSpec, rules)).plan,
  );
  const named = subjectsNamedBy(rules.holds.holds);
  const held = async <T extends Owner>(owner: T): Promise<Held<T>> => {
    const matcher = await SubjectMatcher.of(tx, owner.subjects, named);
    return { ...owner, subjects: matcher.columns, values: matcher.values() };
  };
  const holdsAll = rules.holds.holds.some(({ scope }) => scope.all);
  for (const table of tables) {
    const reach = reachOf(plans, table);
    await writeCopying(
      tx,
      rules.namespace,
      { ...(await held(reach)), owners: await Array.fromAsync(reach.owners, held) },
      holdsAll,
      holdsThrough,
    );
  }
}
