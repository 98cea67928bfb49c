import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import type { Manifest } from "./api.ts";
import { KINDS, kindNamed } from "./kinds.ts";
import type { Plan, PlannedSnapshot, ReadPlanned } from "./plan.ts";

/** What applying these manifests together would do, by the same counts that the guard and `dryRun` use. It changes nothing. */
export function plan(
  engine: Engine,
  manifests: readonly Manifest[],
  read = plannedRules(engine, manifests),
): Promise<(Plan & { manifest: Manifest })[]> {
  return Array.fromAsync(manifests, async (manifest) => ({
    manifest,
    ...(await kindNamed(manifest.kind).plan(engine, manifest, read)),
  }));
}

/** Reads each store at most once for a namespace, and only when asked: one that is down fails no plan that it has no part in. */
export function plannedRules(engine: Engine, manifests: readonly Manifest[]): ReadPlanned {
  const known = new Map<string, PlannedSnapshot>();
  async function planIn(namespace: string, store: Store): Promise<PlannedSnapshot> {
    const snapshot = await store.snapshotIfAny(namespace);
    const planned = { ...snapshot, inForce: snapshot.rules };
    const own = KINDS.flatMap(({ name }) =>
      manifests.filter((each) => each.kind === name && each.namespace === namespace),
    );
    for (const manifest of own)
      planned.rules = { ...planned.rules, ...(await kindNamed(manifest.kind).planRules?.(engine, manifest, planned)) };
    known.set(`${store.name}/${namespace}`, planned);
    return planned;
  }
  return (namespace, stores) =>
    Promise.all([...stores].map((store) => known.get(`${store.name}/${namespace}`) ?? planIn(namespace, store)));
}
