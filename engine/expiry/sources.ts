import type { Sql } from "../db/database.ts";
import type { Installation } from "../db/installation.ts";
import type { Store } from "../db/store.ts";
import { type PolicySpec, SOURCES, type SourceName, sourceOf } from "../rules/policy.ts";
import { isOpenTo } from "../runtime/settings.ts";
import type { Engine, Place } from "./engine.ts";
import type { RuleChange } from "./work.ts";

/** Who is calling, as their token says. */
export interface Caller {
  namespace: string;
  account: string;
  /** A backend, rather than a person's device. */
  service: boolean;
}

export function storesFor({ stores }: Installation, namespace: string, source: SourceName): Store[] {
  return [...stores.values()].filter(
    ({ settings }) => settings.sources.includes(source) && isOpenTo(settings, namespace),
  );
}

/** The stores in which a policy has to be in force. */
export function storesConcerned(engine: Engine, namespace: string, spec: PolicySpec): Store[] {
  return engine.sources[sourceOf(spec)].chooseStores(storesFor(engine, namespace, sourceOf(spec)), spec);
}

/** Every place of every source. */
export function placesOf({ sources }: Engine): { source: SourceName; place: Place; hasCopies: boolean }[] {
  return SOURCES.flatMap((source) =>
    sources[source].places.map((place, index) => ({ source, place, hasCopies: index > 0 })),
  );
}

/** After a change of rules, in its transaction. */
export async function reconsider(engine: Engine, tx: Sql, namespace: string, change: RuleChange): Promise<void> {
  for (const { place } of placesOf(engine)) await place.reconsider(tx, namespace, change);
}
