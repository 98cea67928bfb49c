import { TOLERATED_SKEW } from "../../engine/db/installation.ts";
import type { Store } from "../../engine/db/store.ts";
import { diagnose } from "../../engine/reports/diagnosis/diagnose.ts";
import type { Problem } from "../../engine/reports/diagnosis/problem.ts";
import { noteFiled } from "../../engine/reports/filed.ts";
import type { Loop } from "../../engine/runtime/loop.ts";
import type { Context } from "../runtime/context.ts";
import { filedOf } from "../runtime/filed.ts";

/** The diagnosis, from what the operator's loops have last seen. It reads nothing. */
export function problemsNow(context: Context): Problem[] {
  const { engine, health } = context;
  const reports = context.reports();
  return diagnose({
    now: engine.clock(),
    lagObjective: engine.settings.lagObjective,
    stores: [...engine.stores.values()].map((store) => ({
      name: store.name,
      error: health.causeOfOutage(store),
      report: reports.get(store),
      keyringTrouble: context.keyringTrouble(),
      isSkewed: (health.stateOf(store)?.skew ?? 0) > TOLERATED_SKEW,
    })),
    filed: filedOf(context.resources()),
    erasures: [...context.erasures.values()].flat(),
    badFiles: context.badFiles(),
  });
}

/** Leaves the resources' statuses in a store: when they change, and after a restart or restore. */
export function filedLoop(context: Context, store: Store): Loop {
  let told: string | undefined;
  async function runOnce(): Promise<void> {
    const filed = filedOf(context.resources());
    const text = JSON.stringify([context.health.stateOf(store)?.incarnation, filed]);
    if (!context.hasConfirmed(store) || told === text) return;
    await noteFiled(store, filed);
    told = text;
  }
  return { name: "filed", every: context.periods.filed, runOnce };
}
