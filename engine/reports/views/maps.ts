import type { Snapshot } from "../../db/store.ts";
import type { Engine } from "../../expiry/engine.ts";
import type { MapNode, Uncovered } from "../../expiry/reporting.ts";
import { uncoveredIn } from "../../expiry/sources.ts";
import { liveMap } from "../../rules/mapPolicies.ts";
import { currentVersion } from "../../rules/rules.ts";

export interface MapView {
  namespace: string;
  store: string;
  /** Null where the namespace has tables in this store, and no map. */
  name: string | null;
  roots: MapNode[];
  impersonal: string[];
  uncovered: Uncovered[];
}

export async function mapViews(engine: Engine, snapshots: readonly Snapshot[]): Promise<MapView[]> {
  const views: MapView[] = [];
  for (const snapshot of snapshots) {
    const { rules, store } = snapshot;
    const map = liveMap(rules);
    const knowsPeople =
      map ||
      rules.policies
        .values()
        .some((policy) => !policy.deleted && currentVersion(policy)?.spec.table?.subjects.accounts.length);
    if (!knowsPeople) continue;
    const roots = await Array.fromAsync(
      Object.values(engine.sources),
      ({ guest }) => (map && guest?.drawMap(snapshot)) ?? [],
    );
    views.push({
      namespace: rules.namespace,
      store: store.name,
      name: map?.name ?? null,
      roots: roots.flat(),
      impersonal: Object.entries(map?.spec.tables ?? {}).flatMap(([table, { personal }]) => (personal ? [] : table)),
      uncovered: await uncoveredIn(engine, [snapshot]),
    });
  }
  return views;
}
