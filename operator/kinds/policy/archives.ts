import { followArchives } from "../../../engine/policies/derived.ts";
import type { Loop } from "../../../engine/runtime/loop.ts";
import { DUTIES } from "../../../engine/runtime/periods.ts";
import type { Context } from "../../runtime/context.ts";

/** An archive table outlives the policy that filled it, so no reconcile would notice a change to it. */
export function archivesLoop({ engine, health, periods }: Context): Loop {
  async function runOnce(): Promise<void> {
    for (const store of [...engine.stores.values()].filter((each) => !health.isDown(each))) {
      for (const snapshot of await store.snapshots())
        await followArchives(engine, snapshot).catch((err) =>
          engine.log.warn(
            { store: store.name, tenant: snapshot.rules.namespace, err },
            "archive tables were not checked",
          ),
        );
    }
  }
  return { name: "archives", every: periods.survey, duty: DUTIES.measure, runOnce };
}
