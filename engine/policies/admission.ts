import type { Snapshot, Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import type { Admission, Proposal } from "../expiry/reporting.ts";
import { storesConcerned } from "../expiry/sources.ts";
import { addImpacts, brokenLimit, type Impact, NO_IMPACT } from "../rules/guard.ts";
import { coversPolicy, overruledBy } from "../rules/minimum.ts";
import { type PolicySpec, sourceOf } from "../rules/policy.ts";
import type { ResourceName } from "../rules/resource.ts";
import { blankPolicy, currentVersion, isSamePolicy, isTemplate, policiesOf, withVersion } from "../rules/rules.ts";
import { isOpenTo } from "../runtime/settings.ts";

export async function propose(store: Store, id: ResourceName, spec: PolicySpec): Promise<Proposal> {
  return proposalIn(await store.snapshotIfAny(id.namespace), id, spec);
}

export function proposalIn(snapshot: Snapshot, { namespace, name }: ResourceName, spec: PolicySpec): Proposal {
  const source = sourceOf(spec);
  const alike = isTemplate(spec) ? [...snapshot.rules.templates.values()] : policiesOf(snapshot.rules, source);
  const current = alike.find((policy) => isSamePolicy(policy, { name })) ?? blankPolicy(namespace, name, source);
  return { ...snapshot, current, proposed: withVersion(current, spec, snapshot.now) };
}

/** Whether the installation, and each of these stores, can take the spec. */
export async function admit(
  engine: Engine,
  { namespace }: ResourceName,
  spec: PolicySpec,
  proposals: readonly Proposal[],
): Promise<Admission> {
  const source = engine.sources[sourceOf(spec)];
  if (!source || storesConcerned(engine, namespace, spec).length === 0) {
    const wanted = spec.table ? `store named ${spec.table.store}` : "store";
    const message = `The installation has no ${wanted} that takes the ${sourceOf(spec)} source for namespace ${namespace}.`;
    return { objection: { reason: "NoStore", message } };
  }
  const open = Object.keys(engine.settings.purgeTargets).filter((target) =>
    isOpenTo(engine.settings.purgeTargets[target] ?? {}, namespace),
  );
  const unknown = spec.purge.find((target) => !open.includes(target));
  if (unknown !== undefined) {
    const message = `No purge target named ${unknown} is open to namespace ${namespace}. Open to it: ${open.join(", ") || "none"}.`;
    return { objection: { reason: "UnknownPurgeTarget", message } };
  }
  const warnings = new Set<string>();
  let schemas: string[] | undefined;
  for (const proposal of proposals) {
    const admission = await source.admit(engine, proposal);
    if (admission.objection) return admission;
    // A table policy is in one store.
    schemas = admission.schemas;
    const overruling = proposal.rules.minimums.filter((minimum) => coversPolicy(minimum, proposal.proposed));
    for (const warning of [...overruling.map(overruledBy), ...(admission.warnings ?? [])]) warnings.add(warning);
  }
  return { warnings: [...warnings], schemas };
}

export interface Assessment {
  impact: Impact;
  /** The guard's limit that it breaks. */
  broken: string | undefined;
  /** For a template: the schemas that were counted. */
  schemas?: readonly string[] | undefined;
}

/** What the spec would do in these stores. `plan` and `dryRun` report just this. */
export async function assess(engine: Engine, spec: PolicySpec, proposals: readonly Proposal[]): Promise<Assessment> {
  const impacts = await Promise.all(proposals.map((proposal) => engine.sources[sourceOf(spec)].impact(proposal)));
  const impact = impacts.reduce(addImpacts, NO_IMPACT);
  // A deleted policy's guard counts too, or deleting and re-creating it would get round the guard.
  const guards = [spec.guard, ...proposals.flatMap(({ current }) => currentVersion(current)?.spec.guard ?? [])];
  return { impact, broken: brokenLimit(impact, guards), schemas: proposals[0]?.schemas };
}
