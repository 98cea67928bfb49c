import { chunks } from "../rules/chunks.ts";
import type { Facts, OrphanFacts } from "../rules/facts.ts";
import { targetsSince } from "../rules/rules.ts";
import type { Batch, Place } from "./engine.ts";
import type { Judged } from "./judge.ts";
import type { PurgeItem } from "./purgeTarget.ts";
import { type Cleanup, PURGE, writeTombstone } from "./tombstones.sql.ts";

/** Few enough that one attempt can finish them. */
export const ITEMS_PER_PURGE = 500;

/** The targets to purge a record from at one stage. One that has left the settings is included, so its purge fails. */
export function targetsAt({ engine, policy }: Batch, version: number, stage: Cleanup["stage"]): string[] {
  return targetsSince(policy, version).filter(
    (name) => (engine.settings.purgeTargets[name]?.when ?? "destroy") === stage,
  );
}

export function purgesOwed<R extends { version: number }>(
  batch: Batch,
  judged: readonly Judged<R>[],
  stage: Cleanup["stage"],
  identify: (record: R) => PurgeItem,
): Cleanup<PurgeItem>[] {
  if (batch.policy.versions.every(({ spec }) => spec.purge.length === 0)) return [];
  const owed = new Map<string, Judged<R>[]>();
  for (const [version, group] of Map.groupBy(judged, ({ record }) => record.version))
    for (const target of targetsAt(batch, version, stage)) owed.set(target, [...(owed.get(target) ?? []), ...group]);
  return [...owed].flatMap(([target, records]) =>
    chunks(records, ITEMS_PER_PURGE).map((page) => ({
      kind: PURGE + target,
      stage,
      conditional: false,
      items: page.map(({ record }) => identify(record)),
      owedSince: earliest(page, stage === "hide" ? "hideAt" : "destroyAt"),
    })),
  );
}

export function earliest(judged: readonly Judged<unknown>[], field: "hideAt" | "destroyAt"): number {
  return judged.reduce((least, { verdict }) => Math.min(least, verdict[field]), Infinity);
}

/** The first step of a record's end, the same for held and unheld: tell the readers, and owe the `when: hide` purges. */
export async function hide<R extends Facts | OrphanFacts>(
  batch: Batch,
  place: Pick<Place<R>, "hide">,
  judged: Judged<R>[],
): Promise<void> {
  for (const cleanup of (await place.hide?.(batch, judged)) ?? [])
    await writeTombstone(batch.tx, batch.policy.id, cleanup, batch.now);
}
