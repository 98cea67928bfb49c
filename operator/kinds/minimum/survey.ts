import { sourceKeptBy } from "../../../engine/rules/minimum.ts";
import type { Context } from "../../runtime/context.ts";

/** Counts what each active minimum keeps. */
export async function surveyMinimums({ engine, health, minimums, leading }: Context): Promise<void> {
  for (const resource of minimums.all().filter((each) => minimums.findingOn(each, "Active")?.status === "True")) {
    leading.throwIfAborted();
    const { namespace, name } = resource.metadata;
    const { results, failures } = await health.inEach(health.storesOf(namespace), async (store) => {
      const snapshot = await store.snapshot(namespace);
      const minimum = snapshot.rules.minimums.find((each) => each.name === name);
      return (minimum && engine.sources[sourceKeptBy(minimum)]?.countRetained(snapshot, minimum)) ?? 0;
    });
    if (failures.size === 0)
      await minimums.amend(resource, { kept: results.values().reduce((sum, kept) => sum + kept, 0) }, []);
  }
}
