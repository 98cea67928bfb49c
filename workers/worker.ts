import { randomUUID } from "node:crypto";
import type { Store } from "../engine/db/store.ts";
import type { Targets } from "../engine/expiry/cleanup.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import { addWorkSample, type WorkDone } from "../engine/expiry/forecast.ts";
import { placesOf } from "../engine/expiry/sources.ts";
import { type Loop, runLoop } from "../engine/runtime/loop.ts";
import { keepUp } from "../engine/sweep/upkeep.ts";
import { Activity } from "./activity.ts";
import { runCleanups, withTargets } from "./cleanups.ts";
import { notePushes, sendPushes } from "./push.ts";
import { runReaping } from "./reaping.ts";

/** Works on these stores until `signal` aborts. Each has loops of its own, so one that is down delays no other. */
export async function runWorker(
  engine: Engine,
  stores: readonly Store[],
  signal: AbortSignal,
  onIdle?: (isIdle: boolean) => void,
): Promise<void> {
  const id = randomUUID();
  await withTargets(engine.settings, (targets) =>
    Promise.all(stores.map((store) => workOn(engine, store, targets, id, signal, onIdle))),
  );
}

async function workOn(
  engine: Engine,
  store: Store,
  targets: Targets,
  workerId: string,
  signal: AbortSignal,
  onIdle?: (isIdle: boolean) => void,
): Promise<void> {
  const done: WorkDone = { records: 0, busyMilliseconds: 0, refusedBatches: 0 };
  const reportWork = async (): Promise<void> => {
    await store.requireSchema();
    const sample = { ...done };
    Object.assign(done, { records: 0, busyMilliseconds: 0, refusedBatches: 0 });
    await addWorkSample(store.database, workerId, sample);
  };
  const activity = new Activity(engine, store);
  const loops: Loop[] = [
    { name: "report", every: 2000, runOnce: reportWork },
    activity.gated({ name: "seal", every: 1000, runOnce: () => keepUp(engine, store, "catchUp") }),
    ...activity.loops(),
    { name: "trim", every: 10_000, runOnce: () => keepUp(engine, store, "trim") },
  ];
  for (const { tend, name } of placesOf(engine).map(({ place }) => place)) {
    const runOnce = (): Promise<unknown> =>
      store.requireSchema().then(() => tend?.(engine, store, { isLast: false, signal }));
    if (tend) loops.push(activity.gated({ name: `${name}-upkeep`, every: 500, runOnce }));
  }
  const { push } = engine.settings;
  if (push) loops.push({ name: "push-tail", every: 1000, runOnce: () => notePushes(engine, store) });
  if (push && store.name === "default")
    loops.push({ name: "push", every: 1000, runOnce: () => sendPushes(engine, push.webhook, signal) });
  await Promise.all([
    runReaping(engine, store, activity, done, signal, onIdle),
    runCleanups(engine, store, activity, targets, signal),
    ...loops.map((loop) => runLoop(loop, engine, signal)),
  ]);
}
