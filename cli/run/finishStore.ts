import type { Store } from "../../engine/db/store.ts";
import type { ErasureReport, PolicyOutcome } from "../../engine/erasures/report.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { Reaper } from "../../engine/expiry/reaper.ts";
import { dueKinds } from "../../engine/expiry/tombstones.sql.ts";
import { NO_POLICY } from "../../engine/expiry/work.ts";
import type { PolicyProgress } from "../../engine/reports/progress.ts";
import { SECOND } from "../../engine/rules/duration.ts";
import { delay, Wakeup } from "../../engine/runtime/loop.ts";
import { hasSourceWork } from "../../engine/sweep/anyWork.sql.ts";
import { keepUp, tendPlaces } from "../../engine/sweep/upkeep.ts";
import { runWorker } from "../../workers/worker.ts";
import { sweepIfDue } from "./sweeps.ts";

/** With nothing destroyed for this long, what is left is locked by the application, or fails every time. */
const STALLED_AFTER = 60 * SECOND;
/** A pass through a table with no index may go a long way without finding anything. */
const SCAN_STALLED_AFTER = 3600 * SECOND;
/** Long enough for blocked rows to be tried again: another policy may just have deleted what referred to them. */
const RETRY_WAIT = 7 * SECOND;

export interface StoreRun {
  engine: Engine;
  store: Store;
  /** Aborts when time is up, or when this instance may no longer destroy in the store. */
  signal: AbortSignal;
  openErasures(): Promise<ErasureReport[]>;
  look(): Promise<PolicyProgress[]>;
  /** Milliseconds between looks while there is work. */
  lookEvery: number;
}

/** Destroys what is due in one store. False if it was cut short with work left. */
export async function finishStore(run: StoreRun): Promise<boolean> {
  const { engine, store, signal, look } = run;
  const catchUp = async (): Promise<void> => {
    while (
      !signal.aborted &&
      ((await judgeCopies(run)) || (await tendPlaces(engine, store, { isLast: true, signal })))
    );
    while (!signal.aborted && (await keepUp(engine, store, "catchUp")));
  };
  await reap(run);
  // Undo copies that have ended meanwhile leave keys to shred and files to purge.
  await catchUp();
  const isOwing = ({ finished, obstacle, due }: PolicyProgress): boolean => !finished && !obstacle && due === 0;
  if (!signal.aborted && (await dueKinds(store.database)).length > 0 && (await look()).some(isOwing)) await reap(run);
  await sweepIfDue(engine, store, signal);
  await run.openErasures();
  await look();
  await catchUp();
  return !signal.aborted || !(await hasSourceWork(engine, store.database));
}

/** A turn at what no policy's progress shows: undo copies, held copies, and reviews of a namespace. False if there was none. */
async function judgeCopies({ engine, store, signal }: StoreRun): Promise<boolean> {
  const reaper = new Reaper(engine, store);
  const found = (await reaper.detect()).filter(
    ({ source, place, policyId }) => policyId === NO_POLICY || place !== source,
  );
  for (const work of found) if (!signal.aborted) await reaper.run({ ...work, budget: SECOND });
  // Another instance may have what is left.
  if (found.length > 0) await delay(50, signal);
  return found.length > 0;
}

async function reap({ engine, store, signal, openErasures, look, lookEvery }: StoreRun): Promise<void> {
  if (signal.aborted) return;
  const done = new AbortController();
  await new Reaper(engine, store).wake();
  const becameIdle = new Wakeup();
  let isIdle = false;
  const working = runWorker(engine, [store], AbortSignal.any([signal, done.signal]), (is) => {
    if (is && !isIdle) becameIdle.notify();
    isIdle = is;
  });
  let last = { gone: 0, at: performance.now() };
  try {
    for (let cost = 0; ; ) {
      // Counting a backlog takes time from destroying it, so while the worker is busy it is done seldom.
      await becameIdle.wait(Math.max(isIdle ? 200 : lookEvery, 10 * cost), signal);
      const startedAt = performance.now();
      const policies = await look();
      const total = policies.reduce((sum, { destroyed, archived }) => sum + destroyed + archived, 0);
      if (total > last.gone) last = { gone: total, at: performance.now() };
      const isBusy = policies.some(({ finished, obstacle }) => !finished && !obstacle);
      const mayUnblock = policies.some(
        ({ blocked, destroyed, archived }) => blocked > 0 && last.gone > destroyed + archived,
      );
      const open = await openErasures();
      const isErasing = open.some(isUnderWay) || (open.length > 0 && (await hasRowsToRetry(engine, store)));
      const stalledAfter = policies.some(({ isScanning, obstacle }) => isScanning && !obstacle)
        ? SCAN_STALLED_AFTER
        : STALLED_AFTER;
      const patience = isBusy || isErasing ? stalledAfter : mayUnblock ? RETRY_WAIT : 0;
      if (signal.aborted || performance.now() - last.at >= patience) return;
      cost = performance.now() - startedAt;
    }
  } finally {
    done.abort();
    await working;
  }
}

function isUnderWay({ places }: ErasureReport): boolean {
  const blocked = (place: PolicyOutcome): number =>
    Object.values(place.blockedBy).reduce((sum, records) => sum + records, 0);
  return places.some((place) => place.awaitsPurge || place.remaining > blocked(place));
}

/** After a release, an erasure's rows count as kept until they have been tried again. */
async function hasRowsToRetry(engine: Engine, store: Store): Promise<boolean> {
  const found = await new Reaper(engine, store).detect();
  const retries = found.filter(
    ({ scan, policyId }) => scan === "erasure" || (scan === "review" && policyId === NO_POLICY),
  );
  for (const namespace of new Set(retries.map((work) => work.namespace)))
    if (!(await store.snapshot(namespace)).rules.stoppedBy) return true;
  return false;
}
