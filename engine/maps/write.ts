import { appendEntry } from "../audit/entries.sql.ts";
import { sha256 } from "../crypto/hashes.ts";
import type { Sql } from "../db/database.ts";
import type { Snapshot, Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import type { MapAdmission, Objection } from "../expiry/reporting.ts";
import { reconsider, storesFor } from "../expiry/sources.ts";
import { addVersion, policyHeads, retirePolicy } from "../policies/write.ts";
import { type DataMapSpec, mapInWords } from "../rules/dataMap.ts";
import { isFromMap, liveMap, policiesIn, withMap } from "../rules/mapPolicies.ts";
import { Refusal } from "../rules/refusal.ts";
import type { ResourceName } from "../rules/resource.ts";
import { blankPolicy, currentVersion, type Rules, withVersion } from "../rules/rules.ts";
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
    await writePolicies(engine, tx, rules, version ? policiesIn(version.spec) : [], now);
    await (version ? storeMap(tx, version, version.digest, version.written) : retireMap(tx, namespace, now));
    const detail = version
      ? { event: "inForce", digest: version.digest, maps: mapInWords(version.spec) }
      : { event: "retired" };
    await appendEntry(tx, { at: now, namespace, kind: "map", detail: { map: name, ...detail } });
    return void (await reconsider(engine, tx, namespace, { kind: "resume" }));
  });
}

async function writePolicies(
  engine: Engine,
  tx: Sql,
  rules: Rules,
  wanted: ReturnType<typeof policiesIn>,
  now: number,
): Promise<void> {
  const { namespace } = rules;
  const heads = (await policyHeads(tx)).filter((head) => head.namespace === namespace && isFromMap(head));
  for (const { id } of heads.filter(({ name, deleted }) => !deleted && !wanted.some((each) => each.name === name)))
    await retirePolicy(tx, id, now);
  for (const { name, written, spec } of wanted) {
    const [head, digest] = [heads.find((each) => each.name === name), sha256(written)];
    if (head?.digest === digest && !head.deleted) continue;
    const current = rules.policies.get(head?.id ?? 0) ?? blankPolicy(namespace, name, "table");
    const policyId = await addVersion(
      tx,
      { namespace, name, source: "table", version: (head?.version ?? 0) + 1, digest, written },
      now,
    );
    await engine.sources.table.guest?.claim(tx, rules, [{ ...withVersion(current, spec, now), id: policyId }]);
    if (head)
      await reconsider(engine, tx, namespace, {
        kind: "version",
        policyId,
        before: currentVersion(current)?.spec,
        after: spec,
      });
  }
}
