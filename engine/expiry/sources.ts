import type { Sql } from "../db/database.ts";
import type { Installation } from "../db/installation.ts";
import type { Snapshot, Store } from "../db/store.ts";
import { formatInstantOrNull } from "../rules/instant.ts";
import { type PolicySpec, SOURCES, type SourceName, sourceOf } from "../rules/policy.ts";
import { policiesOf } from "../rules/rules.ts";
import { isOpenTo } from "../runtime/settings.ts";
import type { Engine, Place } from "./engine.ts";
import type { Identities, Purpose, Uncovered, Vacuum } from "./reporting.ts";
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

/** Whom these subjects stand for, in all of these stores. */
export async function identifyAll(
  engine: Engine,
  snapshots: readonly Snapshot[],
  subjects: readonly string[],
  purpose: Purpose,
): Promise<Identities> {
  const all: Identities = { pins: new Map() };
  for (const snapshot of snapshots) {
    for (const { guest } of Object.values(engine.sources)) {
      const { pins = [], doubt } = (await guest?.identify(snapshot, subjects, purpose)) ?? {};
      for (const [subject, own] of pins) all.pins.set(subject, [...(all.pins.get(subject) ?? []), ...own]);
      all.doubt ??= doubt;
    }
  }
  return all;
}

/** The namespace's rules in every store that is open to it, or has any of its policies. */
export async function snapshotsOf({ stores }: Installation, namespace: string): Promise<Snapshot[]> {
  const all = await Promise.all([...stores.values()].map((store) => store.snapshot(namespace)));
  return all.filter(({ store, rules }) => isOpenTo(store.settings, namespace) || rules.policies.size > 0);
}

/** The tables that look personal and that nothing covers, in the stores where the namespace has any table. */
export async function uncoveredIn(engine: Engine, snapshots: readonly Snapshot[]): Promise<Uncovered[]> {
  const found: Uncovered[] = [];
  for (const snapshot of snapshots)
    for (const source of SOURCES.filter((each) => policiesOf(snapshot.rules, each).length > 0))
      found.push(...((await engine.sources[source].guest?.findUncovered(snapshot)) ?? []));
  return found;
}

export type VacuumInWords = Omit<Vacuum, "vacuumedAt"> & { store: string; vacuumedAt: string | null };

export async function vacuumsIn({ sources }: Engine, { name, database }: Store): Promise<VacuumInWords[]> {
  const found = await Array.fromAsync(Object.values(sources), ({ guest }) => guest?.readVacuums(database) ?? []);
  return found.flat().map((each) => ({ store: name, ...each, vacuumedAt: formatInstantOrNull(each.vacuumedAt) }));
}
