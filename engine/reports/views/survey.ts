import type { Checkpoint } from "../../audit/seal.ts";
import { type Verification, verifyAudit } from "../../audit/verify.ts";
import type { Snapshot, Store } from "../../db/store.ts";
import type { Engine } from "../../expiry/engine.ts";
import { surveyHolds } from "../../holds/survey.ts";
import { formatInstant } from "../../rules/instant.ts";
import { sourceKeptBy } from "../../rules/minimum.ts";
import { causeOf } from "../../runtime/log.ts";

export type ChainView = { checkedAt: string } & (Verification | { store: string; error: string });

/** What takes a pass through every receipt, or every held record. The console does it seldom, and apart from its pages. */
export interface Survey {
  chains: ChainView[];
  /** What each hold covers, by namespace/name. A hold that could not be counted is left out. */
  held: Map<string, number>;
  /** The same for minimums. */
  retained: Map<string, number>;
}

export async function surveyInstallation(
  engine: Engine,
  checkpointsOf: (store: Store) => Promise<Checkpoint[]>,
): Promise<Survey> {
  const chains: ChainView[] = [];
  for (const store of engine.stores.values()) {
    const result = await checkpointsOf(store)
      .then((checkpoints) => verifyAudit(engine, store, checkpoints))
      .catch((error) => ({ store: store.name, error: causeOf(error) }));
    chains.push({ ...result, checkedAt: formatInstant(engine.clock()) });
  }
  const [held, retained] = [new Map<string, number>(), new Map<string, number>()];
  // With a store away every count would be too low, so there is none.
  const all = await Promise.all([...engine.stores.values()].map((store) => store.snapshots())).catch(() => []);
  for (const [namespace, snapshots] of Map.groupBy<string, Snapshot>(all.flat(), ({ rules }) => rules.namespace)) {
    const { preserved } = (await surveyHolds(engine, snapshots).catch(() => undefined)) ?? {};
    for (const { name } of preserved ? snapshots.flatMap(({ rules }) => rules.holds.holds) : [])
      held.set(`${namespace}/${name}`, preserved?.get(name) ?? 0);
    for (const [name, records] of await countRetained(engine, snapshots).catch(() => []))
      retained.set(`${namespace}/${name}`, records);
  }
  return { chains, held, retained };
}

async function countRetained(engine: Engine, snapshots: readonly Snapshot[]): Promise<Map<string, number>> {
  const counts = new Map<string, number>();
  for (const snapshot of snapshots) {
    for (const minimum of snapshot.rules.minimums) {
      const records = await engine.sources[sourceKeptBy(minimum)].countRetained(snapshot, minimum);
      counts.set(minimum.name, (counts.get(minimum.name) ?? 0) + records);
    }
  }
  return counts;
}
