import { SAMPLE_WIDTH, type StoreLoad, type WorkSample } from "../../engine/expiry/forecast.ts";
import { MINUTE, SECOND } from "../../engine/rules/duration.ts";
import { planReplicas, type ScalingMemory } from "../../operator/scaling/plan.ts";
import { dice } from "../support/dice.ts";

export const RULES = { min: 1, max: 250, podStartup: MINUTE, scaleDownAfter: 5 * MINUTE, lagObjective: 10 * SECOND };
/** Records a second for one worker, give or take a tenth. The plan is not told. */
export const WORKER_RATE = 5000;
/** The rest are too short-lived to be in any forecast. */
const FORESEEN = 0.9;
const ROUND_SECONDS = 5;

export type Strategy = (seen: { load: StoreLoad; depth: number; replicas: number; ready: number }) => number;

export function byForecast(): Strategy {
  let memory: ScalingMemory | undefined;
  return ({ load, replicas, ready }) => {
    const stores = [{ name: "default", maxBatches: Infinity, load }];
    const plan = planReplicas(RULES, { now: load.now, replicas, ready, stores }, memory);
    memory = plan.memory;
    return plan.replicas;
  };
}

/** An HPA on the queue's depth, with its five minutes of patience and none of its limits on growth. */
export function byQueueDepth(depthPerWorker: number): Strategy {
  let wishes: number[] = [];
  return ({ depth }) => {
    wishes = [...wishes, Math.ceil(depth / depthPerWorker)].slice(-RULES.scaleDownAfter / SECOND / ROUND_SECONDS);
    return Math.min(RULES.max, Math.max(RULES.min, ...wishes));
  };
}

/** Plays `due`, a count for each second, first in first out. A Pod is paid for from its creation. */
export function simulate(due: number[], strategy: Strategy, { first = 1, databaseRate = Infinity, seed = 1 } = {}) {
  const random = dice(seed, "fleet").share;
  const readyAt: number[] = Array(first).fill(0);
  const waiting = [...due];
  const byLag: number[] = [];
  const timeline: { replicas: number; lag: number }[] = [];
  let samples: WorkSample[] = [];
  let [oldest, backlog] = [0, 0];

  for (let second = 0; second < due.length; second++) {
    const now = second * SECOND;
    const ready = readyAt.filter((at) => at <= now).length;
    if (second % ROUND_SECONDS === 0) {
      const load = { now, backlog, forecast: forecastAt(due, second), samples };
      const wanted = strategy({ load, depth: backlog + due[second], replicas: readyAt.length, ready });
      while (readyAt.length < wanted) readyAt.push(now + RULES.podStartup);
      readyAt.length = wanted;
    }

    backlog += due[second];
    const workers = Math.min(ready, readyAt.length);
    const possible = Math.round(Math.min(databaseRate, workers * WORKER_RATE * (0.9 + 0.2 * random())));
    const destroyed = Math.min(backlog, possible);
    backlog -= destroyed;
    for (let left = destroyed; oldest <= second && (left > 0 || waiting[oldest] === 0); ) {
      const taken = Math.min(left, waiting[oldest]);
      // Rounded up: a record destroyed within its own second counts as one second late.
      byLag[second - oldest + 1] = (byLag[second - oldest + 1] ?? 0) + taken;
      left -= taken;
      waiting[oldest] -= taken;
      if (waiting[oldest] === 0) oldest++;
    }

    if (now % SAMPLE_WIDTH === 0) {
      samples = [...samples.slice(-29), { at: now, workers, records: 0, busyMilliseconds: 0, refusedBatches: 0 }];
    }
    const sample = samples[samples.length - 1];
    sample.workers = Math.max(sample.workers, workers);
    sample.records += destroyed;
    sample.busyMilliseconds += (workers * SECOND * destroyed) / possible;
    timeline.push({ replicas: readyAt.length, lag: second - oldest + 2 });
  }

  let beyond = 0.01 * due.reduce((sum, records) => sum + records) - backlog;
  const p99 = byLag.findLastIndex((records = 0) => {
    beyond -= records;
    return beyond < 0;
  });
  const workerHours = timeline.reduce((sum, { replicas }) => sum + replicas, 0) / 3600;
  return { p99, worst: byLag.length - 1, workerHours, timeline };
}

function forecastAt(due: number[], second: number) {
  return Array.from({ length: 24 }, (_, index) => {
    const from = second + index * 5;
    const records = due.slice(from, from + 5).reduce((sum, count) => sum + count, 0);
    return { at: from * SECOND, width: 5 * SECOND, records: FORESEEN * records };
  });
}

/** The ways to size a fleet, on one day. Each starts with enough workers for its first second. */
export function compare(due: number[], seed: number) {
  const peak = Math.ceil(due.reduce((most, records) => Math.max(most, records)) / WORKER_RATE);
  const options = { first: Math.ceil(due[0] / WORKER_RATE) + 1, seed };
  return {
    forecast: simulate(due, byForecast(), options),
    queueDepth: simulate(due, byQueueDepth(0.8 * WORKER_RATE), options),
    eagerQueueDepth: simulate(due, byQueueDepth(0.1 * WORKER_RATE), options),
    fixed: simulate(due, () => peak, { first: peak, seed }),
  };
}
