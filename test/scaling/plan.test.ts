import * as fc from "fast-check";
import { expect, test } from "vitest";
import type { StoreLoad } from "../../engine/expiry/forecast.ts";
import { MINUTE, SECOND } from "../../engine/rules/duration.ts";
import { planReplicas, type ScalingMemory } from "../../operator/scaling/plan.ts";
import { dayOfDeletes } from "./day.ts";
import { byForecast, RULES, simulate, WORKER_RATE } from "./simulation.ts";

const NOW = 10 * MINUTE;
const idle: StoreLoad = { now: NOW, backlog: 0, forecast: [], samples: [] };
const stormIn = (lead: number, records: number) => [{ at: NOW + lead, width: 5 * SECOND, records }];
const worked = (workers: number, perSecond: number, busy: number, refusedBatches = 0) => [
  {
    at: NOW - 10 * SECOND,
    workers,
    records: perSecond * 10,
    busyMilliseconds: workers * busy * 10_000,
    refusedBatches,
  },
];

function plan(
  loads: (Partial<StoreLoad> | undefined)[],
  { replicas = 1, now = 0, maxBatches = 256, memory = undefined as ScalingMemory | undefined, rules = RULES } = {},
) {
  const stores = loads.map((load, index) => ({ name: `s${index}`, maxBatches, load: load && { ...idle, ...load } }));
  return planReplicas(rules, { now, replicas, ready: replicas, stores }, memory);
}

test("a storm raises the count a Pod's start-up ahead, and not hours ahead", () => {
  const samples = worked(1, 1000, 0.5);
  const near = plan([{ forecast: stormIn(80 * SECOND, 100_000), samples }]);
  expect(near).toMatchObject({ replicas: 6, capacity: 2000 });
  expect(near.reason).toContain("need 10000 records a second, and a worker destroys 2000");
  expect(plan([{ forecast: stormIn(60 * MINUTE, 100_000), samples }]).replicas).toBe(1);
});

test("capacity is remembered through a quiet spell, whose tiny batches would understate it", () => {
  const { memory } = plan([{ samples: worked(1, 4000, 0.8) }]);
  expect(plan([{ samples: worked(1, 1, 0.01) }], { memory }).capacity).toBe(5000);
  expect(plan([{}], { memory }).capacity).toBe(5000);
  expect(plan([{ samples: worked(1, 800, 0.8) }], { memory }).capacity).toBe(1000);
});

test("a fleet shrinks only after it has been too large for scaleDownAfter, also under a new leader", () => {
  const first = plan([{}], { replicas: 8 });
  const later = plan([{}], { replicas: 8, now: 4 * MINUTE, memory: first.memory });
  const last = plan([{}], { replicas: 8, now: 5 * MINUTE + 1, memory: later.memory });
  expect([first.replicas, later.replicas, last.replicas]).toEqual([8, 8, 1]);
  expect(last.reason).toBe("no more were needed for 5 minutes");
});

test("a store that cannot be read stops the fleet shrinking, and does not stop it growing for another", () => {
  const { memory } = plan([{}, {}], { replicas: 8 });
  expect(plan([{}, undefined], { replicas: 8, now: 60 * MINUTE, memory }).replicas).toBe(8);
  expect(plan([{ forecast: stormIn(MINUTE, 100_000) }, undefined], { replicas: 8, memory }).replicas).toBe(12);
});

test("a store that turns batches away gets no more workers, and the plan names the setting", () => {
  const full = { backlog: 5_000_000, samples: worked(3, 9000, 0.9, 40) };
  const limited = plan([full, full], { replicas: 3, maxBatches: 8 });
  expect(limited.replicas).toBe(3);
  expect(limited.databaseLimit).toContain("maxBatches");
  expect(plan([full, { forecast: stormIn(MINUTE, 50_000) }], { replicas: 3, maxBatches: 8 }).replicas).toBe(6);
});

test("there are never more workers than the stores allow batches", () => {
  const capped = plan([{ forecast: stormIn(MINUTE, 10_000_000) }], { maxBatches: 8 });
  expect(capped.replicas).toBe(8);
  expect(capped.databaseLimit).toContain("at most 8 batches");
});

test("a saturated database stops the fleet growing, and a healthy one under the same backlog does not", () => {
  const due = Array.from({ length: 800 }, (_, second) => (second === 0 ? 40_000_000 : 100));
  const most = (databaseRate: number) => {
    const strategy = byForecast();
    const unforeseen: typeof strategy = (seen) => strategy({ ...seen, load: { ...seen.load, forecast: [] } });
    return Math.max(...simulate(due, unforeseen, { databaseRate }).timeline.map(({ replicas }) => replicas));
  };
  expect(most(3 * WORKER_RATE)).toBeLessThanOrEqual(20);
  expect(most(Infinity)).toBeGreaterThanOrEqual(40);
});

test("whatever the load, the count is a whole number from min to max", () => {
  const sample = fc.record({
    at: fc.nat(60).map((index) => index * 10 * SECOND),
    workers: fc.nat(50),
    records: fc.nat(),
    busyMilliseconds: fc.nat(500_000),
    refusedBatches: fc.nat(1),
  });
  const bucket = fc.record({ at: fc.nat(2 * NOW), width: fc.integer({ min: 1, max: MINUTE }), records: fc.nat() });
  const forecast = fc.array(bucket).map((buckets) => buckets.sort((first, second) => first.at - second.at));
  const load = fc.option(fc.record({ backlog: fc.nat(), samples: fc.array(sample), forecast }), { nil: undefined });
  fc.assert(
    fc.property(fc.array(load), fc.nat(40), (loads, replicas) => {
      expect([2, 3, 4, 5]).toContain(plan(loads, { replicas, rules: { ...RULES, min: 2, max: 5 } }).replicas);
    }),
  );
});

test("a day with storms stays within the objective on under half the hours of a fleet fixed at the peak", () => {
  const due = dayOfDeletes(1, 6);
  const fixedHours = (24 * due.reduce((most, records) => Math.max(most, records))) / WORKER_RATE;
  const day = simulate(due, byForecast(), { first: Math.ceil(due[0] / WORKER_RATE) + 1 });
  expect(day.worst * SECOND).toBeLessThanOrEqual(RULES.lagObjective);
  expect(day.workerHours).toBeLessThanOrEqual(fixedHours / 2);
});
