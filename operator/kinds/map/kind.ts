import type { Snapshot } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import { type StoredMap, storedMaps } from "../../../engine/maps/maps.sql.ts";
import { admitMap, objectionTo, storeOfMap } from "../../../engine/maps/write.ts";
import { type DataMapSpec, mapInWords } from "../../../engine/rules/dataMap.ts";
import { withMap } from "../../../engine/rules/mapPolicies.ts";
import { keyOf, type Resource, splitKey } from "../../../engine/rules/resource.ts";
import type { Rules } from "../../../engine/rules/rules.ts";
import { conditionIn, isInEffect } from "../../../engine/rules/status.ts";
import { type Reading, reading } from "../../../engine/runtime/metrics.ts";
import type { Manifest } from "../../runtime/api.ts";
import type { Context } from "../../runtime/context.ts";
import type { Controller, KindDefinition } from "../../runtime/kind.ts";
import { type Plan, type ReadPlanned, refused } from "../../runtime/plan.ts";
import { erasureApi } from "../erasure/api.ts";
import { policyApi } from "../policy/api.ts";
import { type MapStatus, mapApi } from "./api.ts";
import { noStore, reconcileMap } from "./reconcile.ts";

export const dataMap: KindDefinition<DataMapSpec, MapStatus> = {
  ...mapApi,
  summarise: ({ spec }) => ({ summary: mapInWords(spec) }),
  plan: planMap,
  planRules: rulesWithMap,
  start,
};

function start(context: Context): Controller<DataMapSpec, MapStatus, StoredMap | undefined> {
  const { cluster } = context;
  return {
    read: async (sql, { namespace }) => (await storedMaps(sql, namespace))[0],
    reconcile: (request) => reconcileMap(context, request),
    endsOnDeletion: true,
    // A restored store may also have a map that has been deleted since.
    keysToConfirm: async ({ database }) => [
      ...(await cluster.list(mapApi.name)).map(({ metadata }) => keyOf(metadata)),
      ...(await storedMaps(database)).filter(({ deleted }) => !deleted).map(keyOf),
    ],
    onReconciled(key, before, after): void {
      if (
        before?.observedGeneration === after?.observedGeneration &&
        conditionIn(before, "Ready")?.reason === conditionIn(after, "Ready")?.reason
      )
        return;
      // These may be waiting for it, or rely on it.
      const inNamespace = (other: string): boolean => splitKey(other).namespace === splitKey(key).namespace;
      for (const { seen, queue } of [context.of(policyApi), context.of(erasureApi)])
        for (const other of seen.keys().filter(inNamespace)) queue.add(other);
    },
    gauges: () => context.of(mapApi).board.all().flatMap(gaugesOf),
  };
}

function gaugesOf({ metadata, status }: Resource<MapStatus>): Reading[] {
  const labels = { tenant: metadata.namespace, map: metadata.name };
  return [
    reading("lapse_map_ready", labels, isInEffect(conditionIn(status, "Ready"))),
    reading("lapse_map_unmapped_tables", labels, status?.unmapped?.length ?? 0),
  ];
}

async function rulesWithMap(
  engine: Engine,
  manifest: Manifest<DataMapSpec>,
  snapshot: Snapshot,
): Promise<Partial<Rules>> {
  const { namespace, name, spec } = manifest;
  if (storeOfMap(engine, namespace, spec) !== snapshot.store) return {};
  if (objectionTo(await admitMap(engine, snapshot, manifest), snapshot.rules)) return {};
  return withMap(snapshot.rules, name, spec, snapshot.now);
}

async function planMap(engine: Engine, manifest: Manifest<DataMapSpec>, read: ReadPlanned): Promise<Plan> {
  const { namespace, spec } = manifest;
  const [planned] = await read(namespace, [storeOfMap(engine, namespace, spec) ?? []].flat());
  if (!planned) return refused(noStore(namespace, spec));
  // It is compared with the map in force, beside the other rules that are planned.
  const admission = await admitMap(
    engine,
    { ...planned, rules: { ...planned.rules, map: planned.inForce.map } },
    manifest,
  );
  const objection = objectionTo(admission, planned.inForce);
  if (objection) return refused(objection);
  const { warnings = [], uncovered = [] } = admission;
  return {
    result: { outcome: "inForce", warnings, unmapped: uncovered },
    lines: [
      `It would be put in force: ${mapInWords(spec)}.`,
      ...uncovered.map(({ table, why }) => `Unmapped: ${table} ${why}. That keeps every erasure open.`),
      ...warnings.map((warning) => `Warning: ${warning}`),
    ],
  };
}
