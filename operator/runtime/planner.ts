import type { Snapshot, Store } from "../../engine/db/store.ts";
import { type Engine, storesConcerned } from "../../engine/expiry/engine.ts";
import { admitMinimum, storesToKeep } from "../../engine/minimums/write.ts";
import { admit, proposalIn } from "../../engine/policies/admission.ts";
import { HoldIndex } from "../../engine/rules/coverage.ts";
import { scopeOf } from "../../engine/rules/hold.ts";
import type { Rules } from "../../engine/rules/rules.ts";
import type { Manifest } from "./manifest.ts";

/** A namespace in one store, with the rules that are planned for it. */
export interface PlannedSnapshot extends Snapshot {
  inForce: Rules;
}

/** A namespace's rules in these stores, as they would be once the manifests were applied. */
export type ReadPlanned = (namespace: string, stores: Iterable<Store>) => Promise<PlannedSnapshot[]>;

/** Reads each store at most once for a namespace, and only when asked: one that is down fails no plan that it has no part in. */
export function plannedRules(engine: Engine, manifests: readonly Manifest[]): ReadPlanned {
  const known = new Map<string, PlannedSnapshot>();
  async function planIn(namespace: string, store: Store): Promise<PlannedSnapshot> {
    const snapshot = await store.snapshotIfAny(namespace);
    const planned = { ...snapshot, inForce: snapshot.rules };
    for (const manifest of manifests.filter((each) => each.namespace === namespace))
      planned.rules = { ...planned.rules, ...(await changeBy(engine, planned, manifest)) };
    known.set(`${store.name}/${namespace}`, planned);
    return planned;
  }
  return (namespace, stores) =>
    Promise.all([...stores].map((store) => known.get(`${store.name}/${namespace}`) ?? planIn(namespace, store)));
}

/** Nothing, if it would be refused or is a dry run. */
async function changeBy(engine: Engine, snapshot: Snapshot, manifest: Manifest): Promise<Partial<Rules>> {
  const { store, rules } = snapshot;
  const { kind, namespace, name, spec } = manifest;
  const others = <Rule extends { name: string }>(all: readonly Rule[]): Rule[] =>
    all.filter((each) => each.name !== name);
  if (kind === "LegalHold") {
    const { holds } = rules.holds;
    return {
      holds: new HoldIndex(spec.release ? others(holds) : [...holds, { name, scope: scopeOf(spec), releasedAt: null }]),
    };
  }
  if (kind === "RetentionMinimum" && storesToKeep(engine, namespace, spec, [store]).includes(store)) {
    if (spec.release) return { minimums: others(rules.minimums) };
    const minimum = { ...spec, name };
    const objection = await store.database.transaction(async (tx) => admitMinimum(engine, tx, namespace, minimum));
    return objection ? {} : { minimums: [...rules.minimums, minimum] };
  }
  if (kind !== "RetentionPolicy" || spec.dryRun || !storesConcerned(engine, namespace, spec).includes(store)) return {};
  const proposal = proposalIn(snapshot, manifest, spec);
  // Only a table has records before its policy exists.
  if (!spec.table && proposal.current.versions.length === 0) return {};
  if ((await admit(engine, manifest, spec, [proposal])).objection) return {};
  // No stored policy has an id below zero.
  const id = proposal.proposed.id || -1 - rules.policies.size;
  return { policies: new Map(rules.policies).set(id, { ...proposal.proposed, id }) };
}
