import type { Store } from "../../db/store.ts";
import type { Engine } from "../../expiry/engine.ts";
import type { PurgeFailure, PurgeItem } from "../../expiry/purgeTarget.ts";
import { idsElsewhere, keysOf } from "../../rules/keyTemplate.ts";
import type { Policy } from "../../rules/rules.ts";
import { verdict } from "../../rules/verdict.ts";
import type { PurgeTargetSettings } from "../../runtime/settings.ts";
import { idsOfOthers, type OthersId } from "./externals.sql.ts";

const templatesOf = ({ s3, redis }: PurgeTargetSettings): string[] => (s3 ?? redis)?.keys ?? [];
const destinationOf = ({ s3, redis }: PurgeTargetSettings): string => [s3?.endpoint, s3?.bucket, redis?.url].join();

/** For a policy's status: the keys of a target that other namespaces can use are not this namespace's alone. */
export function sharedKeyWarnings({ settings }: Engine, names: readonly string[]): string[] {
  return names.flatMap((name) => {
    const target = settings.purgeTargets[name];
    if (target?.when !== "destroy" || target.namespaces?.length === 1) return [];
    if (templatesOf(target).every((template) => template.includes("{namespace}"))) return [];
    return `The purge target ${name} is open to other namespaces, and has a key template without {namespace}. Lapse spares keys that another namespace has registered, and no others. Add {namespace} to the template, or open the target to one namespace.`;
  });
}

/**
 * The items whose keys at the target are also those of another namespace's record that the verdict still keeps.
 * A namespace chooses its own ids, so it could otherwise have someone else's held object purged.
 */
export async function keptElsewhere(
  engine: Engine,
  { namespace }: Policy,
  name: string,
  items: readonly PurgeItem[],
): Promise<PurgeFailure | undefined> {
  const { purgeTargets } = engine.settings;
  const target = purgeTargets[name] as PurgeTargetSettings;
  const own = items.flatMap((item) =>
    keysOf(templatesOf(target), namespace, item).map((key) => ({ key, id: item.id })),
  );
  const stores = [...engine.stores.values()].filter(({ settings }) =>
    settings.sources.some((each) => each !== "table"),
  );
  const kept = new Set<string>();
  for (const [otherName, other] of Object.entries(purgeTargets)) {
    if (destinationOf(other) !== destinationOf(target) || other.namespaces?.every((open) => open === namespace))
      continue;
    const templates = templatesOf(other);
    const ids = own.flatMap(({ key }) => templates.flatMap((template) => idsElsewhere(template, key, namespace)));
    for (const store of ids.length > 0 ? stores : []) {
      for (const found of await idsOfOthers(store.database, namespace, otherName, ids))
        for (const item of await unlessDestroyable(engine, store, found))
          for (const key of keysOf(templates, found.namespace, item)) kept.add(key);
    }
  }
  const failedIds = [...new Set(own.filter(({ key }) => kept.has(key)).map(({ id }) => id))];
  if (failedIds.length === 0) return undefined;
  return { failedIds, cause: "another namespace has a live or held record with the same key" };
}

async function unlessDestroyable(engine: Engine, store: Store, found: OthersId): Promise<PurgeItem[]> {
  const { namespace, policyId, id } = found;
  const snapshot = await store.snapshot(namespace);
  const policy = snapshot.rules.policies.get(policyId);
  const source = policy && engine.sources[policy.source];
  if (!policy || !source) return [{ id }];
  const records = await source.find(engine, snapshot, policy, id);
  return records
    .filter((record) => verdict(record, policy, snapshot.rules).destroyAt > snapshot.now)
    .map(source.places[0].identify);
}
