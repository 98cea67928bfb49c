import type { Snapshot, Store } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import type { Objection } from "../../../engine/expiry/reporting.ts";
import { admitMinimum, storesToKeep } from "../../../engine/minimums/write.ts";
import { count } from "../../../engine/rules/count.ts";
import { type MinimumSpec, minimumInWords, sourceKeptBy } from "../../../engine/rules/minimum.ts";
import type { Rules } from "../../../engine/rules/rules.ts";
import type { Manifest } from "../../runtime/api.ts";
import type { Plan } from "../../runtime/plan.ts";

function objectionIn(engine: Engine, store: Store, manifest: Manifest<MinimumSpec>): Promise<Objection | undefined> {
  const { namespace, name, spec } = manifest;
  return store.database.transaction(async (tx) => admitMinimum(engine, tx, namespace, { ...spec, name }));
}

export async function rulesWithMinimum(
  engine: Engine,
  manifest: Manifest<MinimumSpec>,
  { store, rules }: Snapshot,
): Promise<Partial<Rules>> {
  const { namespace, name, spec } = manifest;
  if (!storesToKeep(engine, namespace, spec, [store]).includes(store)) return {};
  if (spec.release) return { minimums: rules.minimums.filter((each) => each.name !== name) };
  return (await objectionIn(engine, store, manifest)) ? {} : { minimums: [...rules.minimums, { ...spec, name }] };
}

export async function planMinimum(engine: Engine, manifest: Manifest<MinimumSpec>): Promise<Plan> {
  const { namespace, name, spec } = manifest;
  const keeps = minimumInWords(spec);
  const stores = storesToKeep(engine, namespace, spec, [...engine.stores.values()]);
  const message = `The installation has no store named ${spec.table?.store} with tables for namespace ${namespace}.`;
  let objection: Objection | undefined = stores.length === 0 ? { reason: "NoStore", message } : undefined;
  let kept = 0;
  for (const store of stores) {
    objection = await objectionIn(engine, store, manifest);
    if (objection) break;
    const minimum = { ...spec, name };
    kept += await engine.sources[sourceKeptBy(spec)].countRetained(await store.snapshotIfAny(namespace), minimum);
  }
  const planned = (outcome: string, line: string): Plan => ({
    result: { keeps, kept, outcome, objection },
    lines: [line],
  });
  if (spec.release && stores.length > 0)
    return planned("release", `It keeps ${keeps}. Its release would leave ${count(kept)} records to their policies.`);
  if (objection) return planned("refused", `It would not be Active (${objection.reason}): ${objection.message}`);
  return planned("keep", `It would keep ${keeps}. That is ${count(kept)} records today.`);
}
