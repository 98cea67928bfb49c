import { approvalDigest, canonicalJson } from "../../../engine/crypto/hashes.ts";
import type { Snapshot } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import type { Proposal } from "../../../engine/expiry/reporting.ts";
import { storesConcerned } from "../../../engine/expiry/sources.ts";
import { admit, assess, proposalIn } from "../../../engine/policies/admission.ts";
import { plannedArchives } from "../../../engine/policies/derived.ts";
import { assessNewcomers, type Newcomers, schemaChanges } from "../../../engine/policies/schemas.ts";
import { type PolicyHead, policyHeads } from "../../../engine/policies/versions.sql.ts";
import { count } from "../../../engine/rules/count.ts";
import { isDerived } from "../../../engine/rules/derivedPolicies.ts";
import { agesInWords, type PolicySpec, sourceOf } from "../../../engine/rules/policy.ts";
import { isApproved, keyOf, type Resource } from "../../../engine/rules/resource.ts";
import { currentVersion, isTemplate, proposedParts, type Rules } from "../../../engine/rules/rules.ts";
import { schemasInWords } from "../../../engine/rules/sqlName.ts";
import { isInEffect } from "../../../engine/rules/status.ts";
import { type Reading, reading } from "../../../engine/runtime/metrics.ts";
import { checkSql, writesOf } from "../../../engine/sources/table/sql/expression.ts";
import type { Manifest } from "../../runtime/api.ts";
import type { Context } from "../../runtime/context.ts";
import type { Controller, KindDefinition } from "../../runtime/kind.ts";
import { awaitingApproval, howSoon, listed, type Plan, type ReadPlanned } from "../../runtime/plan.ts";
import { type PolicyStatus, policyApi } from "./api.ts";
import { archivesLoop } from "./archives.ts";
import { ImpactCounts } from "./impactCounts.ts";
import { type PolicyMemory, reconcilePolicy } from "./reconcile.ts";
import { schemasLoop } from "./schemas.ts";
import { publishMeasures } from "./survey.ts";

export const retentionPolicy: KindDefinition<PolicySpec, PolicyStatus> = {
  ...policyApi,
  summarise: ({ namespace, name, written, spec }) => ({
    summary: `${sourceOf(spec)}, ${agesInWords(spec)}`,
    digest: approvalDigest(namespace, name, written),
  }),
  lint: ({ table }) => table && checkSql(table, writesOf(table)),
  plan: planPolicy,
  planRules: rulesWithPolicy,
  start,
};

function start(context: Context): Controller<PolicySpec, PolicyStatus, PolicyHead[]> {
  const { cluster, periods, leading } = context;
  const { board, queue } = context.of(policyApi);
  const onLate = (key: string): unknown => queue.addFirst(key);
  const memory: PolicyMemory = {
    counts: new ImpactCounts(onLate, leading),
    newcomers: new ImpactCounts(onLate, leading),
    idle: new Set(),
  };
  return {
    read: policyHeads,
    reconcile: (request) => reconcilePolicy(context, memory, request),
    endsOnDeletion: true,
    // A restored store may also have policies that have been deleted since.
    keysToConfirm: async ({ database }) => [
      ...(await cluster.list(policyApi.name)).map(({ metadata }) => keyOf(metadata)),
      ...(await policyHeads(database)).filter((head) => !head.deleted && !isDerived(head)).map(keyOf),
    ],
    loops: [
      { name: "status", every: periods.status, duty: 0.2, runOnce: () => publishMeasures(context, memory) },
      schemasLoop(context),
      archivesLoop(context),
    ],
    gauges: () => board.all().flatMap(gaugesOf),
    drained: async () => void (await Promise.all([memory.counts.drained(), memory.newcomers.drained()])),
  };
}

function gaugesOf({ metadata, status }: Resource): Reading[] {
  return (status?.conditions ?? []).flatMap((condition) => {
    const labels = { tenant: metadata.namespace, policy: metadata.name, reason: condition.reason };
    if (condition.type === "Ready") return reading("lapse_policy_ready", labels, isInEffect(condition));
    return condition.type === "OnTime" ? reading("lapse_policy_on_time", labels, isInEffect(condition)) : [];
  });
}

/** No change, if it would be refused or is a dry run. */
async function rulesWithPolicy(
  engine: Engine,
  manifest: Manifest<PolicySpec>,
  snapshot: Snapshot,
): Promise<Partial<Rules>> {
  const { namespace, spec } = manifest;
  const { store, rules } = snapshot;
  if (spec.dryRun || !storesConcerned(engine, namespace, spec).includes(store)) return {};
  const proposal = proposalIn(snapshot, manifest, spec);
  // Only a table has records before its policy exists.
  if (!spec.table && proposal.current.versions.length === 0) return {};
  const { objection, schemas } = await admit(engine, manifest, spec, [proposal]);
  if (objection) return {};
  const policies = new Map(rules.policies);
  for (const policy of isTemplate(spec)
    ? proposedParts(proposal, schemas ?? []).map(({ proposed }) => proposed)
    : [proposal.proposed]) {
    // No stored policy has an id below zero.
    const id = policy.id || -1 - policies.size;
    policies.set(id, { ...policy, id });
  }
  const planned = await plannedArchives(engine, { ...snapshot, rules: { ...rules, policies } });
  return { policies: planned.policies, ...(planned.map !== rules.map && { map: planned.map }) };
}

/** For a template that is in force as it is, the guard counts each new schema alone. */
async function newcomersOf(engine: Engine, proposal: Proposal, spec: PolicySpec): Promise<Newcomers | undefined> {
  const { current } = proposal;
  if (!isTemplate(spec) || current.deleted || canonicalJson(currentVersion(current)?.spec) !== canonicalJson(spec))
    return undefined;
  return assessNewcomers(engine, proposal, current, (await schemaChanges(engine, proposal, current)).added);
}

async function planPolicy(engine: Engine, manifest: Manifest<PolicySpec>, read: ReadPlanned): Promise<Plan> {
  const { namespace, name, spec, written, annotations } = manifest;
  const ages = agesInWords(spec);
  // It is compared with the policies in force, as the guard would compare it.
  const proposals = (await read(namespace, storesConcerned(engine, namespace, spec))).map((each) =>
    proposalIn({ ...each, rules: { ...each.rules, policies: each.inForce.policies } }, manifest, spec),
  );
  const { objection, warnings = [], schemas } = await admit(engine, manifest, spec, proposals);
  const newcomers = proposals[0] && (await newcomersOf(engine, proposals[0], spec));
  const digest = newcomers?.waiting?.digest ?? approvalDigest(namespace, name, written);
  if (objection)
    return {
      result: { ages, digest, outcome: "refused", objection },
      lines: [`Ages: ${ages}.`, `It would be refused (${objection.reason}): ${objection.message}`],
    };
  const matching =
    spec.table?.schemas &&
    proposals[0] &&
    (await engine.sources.table.guest?.schemasOf(proposals[0].store.database, spec.table));
  const unfit = [...(matching?.keys() ?? [])].filter(
    (schema) => newcomers?.unfit.has(schema) || (schemas && !schemas.includes(schema)),
  );
  if (unfit.length > 0) warnings.push(`It does not fit ${schemasInWords(unfit)}, and would leave out their rows.`);
  const { impact, broken } = await assess(engine, spec, proposals);
  const guard = newcomers ? newcomers.waiting?.broken : broken;
  const { held, retained = 0, byTable = {} } = impact;
  const tables = Object.entries(byTable).map(([table, rows]) => `${count(rows)} in ${table}`);
  const { archive } = spec.table ?? {};
  const planned = (outcome: string, ending: string): Plan => ({
    result: { ages, digest, ...impact, warnings, guard, outcome },
    lines: [
      `Ages: ${ages}.`,
      `Records that it makes due, and the version in force does not: ${howSoon(impact)}.`,
      ...listed("Within an hour, by table", tables),
      ...(archive ? [`They would be moved to the archive ${archive.table ?? archive.target}, and not destroyed.`] : []),
      `Holds would save ${count(held)} of those due within an hour.`,
      ...(retained > 0 ? [`Minimums would keep ${count(retained)} more.`] : []),
      ...(guard ? [`That is ${guard}.`] : []),
      ...warnings.map((warning) => `Warning: ${warning}`),
      ending,
      `Digest: ${digest}`,
    ],
  });
  if (spec.dryRun) return planned("dryRun", "It is a dry run, and would not be put in force.");
  if (guard && !isApproved(annotations, digest)) return planned("awaitingApproval", awaitingApproval(digest));
  return planned("inForce", guard ? "It is approved, and would be put in force." : "It would be put in force.");
}
