import { appendEntry } from "../audit/entries.sql.ts";
import type { Snapshot, Store } from "../db/store.ts";
import { hastenSearches } from "../erasures/searches.ts";
import type { Engine } from "../expiry/engine.ts";
import type { MapAdmission, Objection } from "../expiry/reporting.ts";
import { reconsider, storesFor } from "../expiry/sources.ts";
import { writeDerived } from "../policies/derived.ts";
import { mapWithArchives } from "../rules/archivePolicies.ts";
import { type DataMapSpec, mapInWords } from "../rules/dataMap.ts";
import { isFromMap, liveMap, policiesIn, withMap } from "../rules/mapPolicies.ts";
import { Refusal } from "../rules/refusal.ts";
import type { ResourceName } from "../rules/resource.ts";
import type { Rules } from "../rules/rules.ts";
import { retireMap, type StoredMap, storedMaps, storeMap } from "./maps.sql.ts";

export interface MapVersion extends ResourceName {
  digest: string;
  written: unknown;
  spec: DataMapSpec;
}

/** The store that a map is for. */
export function storeOfMap(engine: Engine, namespace: string, { store }: DataMapSpec): Store | undefined {
  return storesFor(engine, namespace, "table").find(({ name }) => name === store);
}

/** Whether a store can take a map, beside these rules. */
export async function admitMap(
  engine: Engine,
  snapshot: Snapshot,
  { name, spec }: Pick<MapVersion, "name" | "spec">,
): Promise<MapAdmission> {
  const other = liveMap(snapshot.rules)?.name ?? name;
  if (other !== name)
    return {
      objection: {
        reason: "OtherMap",
        message: `The DataMap ${other} is in force in this namespace and store, which can have only one.`,
      },
    };
  return (
    (await engine.sources.table.guest?.admitMap(snapshot, withMap(snapshot.rules, name, spec, snapshot.now))) ?? {}
  );
}

/** A map can only grow while a hold may rely on it. */
export function objectionTo({ objection, narrowing }: MapAdmission, { holds }: Rules): Objection | undefined {
  return objection ?? (holds.holds.some(({ scope }) => scope.accounts.length > 0) ? narrowing : undefined);
}

/**
 * Puts a map in force in one store, with the policies that it stands for, or with no `version` deletes it.
 * `seen` is the store's map from before the resource was read, and `admission` is from the same time.
 */
export function writeMap(
  engine: Engine,
  store: Store,
  { namespace, name }: ResourceName,
  seen: StoredMap | undefined,
  change?: { version: MapVersion; admission: MapAdmission },
): Promise<Objection | undefined> {
  return store.changingRules(namespace, async (tx, now) => {
    if ((await storedMaps(tx, namespace))[0]?.stamp !== seen?.stamp)
      throw new Refusal("unavailable", "Another operator changed the map at the same time.");
    const { rules } = await store.snapshotIn(tx, namespace);
    const objection = change && objectionTo(change.admission, rules);
    if (objection) return objection;

    const { version } = change ?? {};
    const wanted = version ? policiesIn(mapWithArchives(version.spec, rules)) : [];
    await writeDerived(engine, { tx, rules, now }, isFromMap, wanted);
    await (version ? storeMap(tx, version, version.digest, version.written) : retireMap(tx, namespace, now));
    const detail = version
      ? { event: "inForce", digest: version.digest, maps: mapInWords(version.spec) }
      : { event: "retired" };
    await appendEntry(tx, { at: now, namespace, kind: "map", detail: { map: name, ...detail } });
    await hastenSearches(tx, namespace);
    return void (await reconsider(engine, tx, namespace, { kind: "resume" }));
  });
}
