import { afterAll, beforeAll, expect, inject, test } from "vitest";
import { type Rig, startRig } from "./rig.ts";
import { playSeeds } from "./seeds.ts";

let rig: Rig;
beforeAll(async () => {
  rig = await startRig(inject("postgresUrl"));
});
afterAll(() => rig?.stop());

test("random sequences of rule changes, interruptions and restores break no promise", async () => {
  const { met, failures } = await playSeeds(rig, 1, 12);
  expect(failures).toEqual([]);
  expect(Object.keys(met)).toEqual(expect.arrayContaining(["kept past its age: hold", "kept past its age: minimum"]));
});

test.each([
  ["a restore of a row that a minimum keeps through its dependents", 345],
  ["an erasure that reaches a deleted policy's copies", 440],
  ["a sweep that meets a row both due and erased", 577],
])("%s breaks no promise", async (_, seed) => {
  expect((await playSeeds(rig, seed, 1)).failures).toEqual([]);
});
