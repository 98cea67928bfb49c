import type { Facts } from "../rules/facts.ts";
import { type Policy, type Rules, targetsSince } from "../rules/rules.ts";
import { verdict } from "../rules/verdict.ts";
import { type Debt, writeTombstone } from "../store/tombstones.ts";
import type { PurgeItem } from "./purgeTarget.ts";
import type { Batch, Judged, Source } from "./source.ts";

export const TARGET_DEBT = "target:";
const ITEMS_PER_PURGE = 500;

export function judge<R extends Facts>(records: readonly R[], policy: Policy, rules: Rules): Judged<R>[] {
  return records.map((record) => ({ record, verdict: verdict(record, policy, rules) }));
}

/** The first step of a record's end, the same for held and unheld: tell the readers, and owe the `when: hide` purges. */
export async function hide<R extends Facts>(batch: Batch, source: Source<R>, judged: Judged<R>[]): Promise<void> {
  const hidden = await source.hide(batch, judged);
  for (const debt of purgesOwed(batch, hidden, "hide", source.identify)) {
    await writeTombstone(batch.tx, batch.policy.id, debt, batch.now);
  }
}

/** Brings locked records up to date after a change, and leaves any destroying to the reaper. */
export async function refile<R extends Facts>(
  batch: Batch,
  source: Source<R>,
  records: readonly R[],
): Promise<Judged<R>[]> {
  const judged = judge(records, batch.policy, batch.rules);
  await hide(batch, source, judged);
  await source.spare(batch, judged);
  return judged;
}

/** The targets that are owed a record at one stage. One that has left the settings is still owed, and says so. */
export function targetsAt(
  { engine, policy }: Pick<Batch, "engine" | "policy">,
  version: number,
  stage: Debt["stage"],
): string[] {
  return targetsSince(policy, version).filter(
    (name) => (engine.settings.purgeTargets[name]?.when ?? "destroy") === stage,
  );
}

export function purgesOwed<R extends Facts>(
  batch: Batch,
  judged: readonly Judged<R>[],
  stage: Debt["stage"],
  identify: (record: R) => PurgeItem,
): Debt<PurgeItem>[] {
  if (batch.policy.versions.every(({ spec }) => spec.purge.length === 0)) return [];
  const owed = new Map<string, Judged<R>[]>();
  for (const [version, group] of Map.groupBy(judged, ({ record }) =>
    record.source === "table" ? Infinity : record.version,
  )) {
    for (const target of targetsAt(batch, version, stage)) owed.set(target, [...(owed.get(target) ?? []), ...group]);
  }
  const debts: Debt<PurgeItem>[] = [];
  for (const [target, records] of owed) {
    for (let from = 0; from < records.length; from += ITEMS_PER_PURGE) {
      const page = records.slice(from, from + ITEMS_PER_PURGE);
      debts.push({
        debt: TARGET_DEBT + target,
        stage,
        conditional: stage === "destroy" && batch.policy.source === "external",
        items: page.map(({ record }) => identify(record)),
        owedSince: earliest(page, stage === "hide" ? "hideAt" : "destroyAt"),
      });
    }
  }
  return debts;
}

export function earliest(judged: readonly Judged<unknown>[], field: "hideAt" | "destroyAt"): number {
  return judged.reduce((least, { verdict }) => Math.min(least, verdict[field]), Infinity);
}
