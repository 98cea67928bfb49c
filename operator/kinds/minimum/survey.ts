import { sourceKeptBy } from "../../../engine/rules/minimum.ts";
import type { Context } from "../../runtime/context.ts";
import { minimumApi } from "./api.ts";

/** Counts what each active minimum keeps. */
export async function surveyMinimums(context: Context): Promise<void> {
  const { engine, health, leading } = context;
  const { board } = context.of(minimumApi);
  for (const resource of board.allThatAre("Active")) {
    leading.throwIfAborted();
    const { namespace, name } = resource.metadata;
    const { results, failures } = await health.inEach(health.storesOf(namespace), async (store) => {
      const snapshot = await store.snapshot(namespace);
      const minimum = snapshot.rules.minimums.find((each) => each.name === name);
      return (minimum && engine.sources[sourceKeptBy(minimum)].countRetained(snapshot, minimum)) ?? 0;
    });
    if (failures.size === 0)
      await board.amend(resource, { kept: results.values().reduce((sum, kept) => sum + kept, 0) }, []);
  }
}
