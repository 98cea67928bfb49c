import { afterAll, beforeAll, expect, inject, test } from "vitest";
import { startRace } from "./race.ts";
import { raceTable } from "./tableRace.ts";

let race: Awaited<ReturnType<typeof startRace>>;
beforeAll(async () => {
  race = await startRace(inject("postgresUrl"));
});
afterAll(() => race.lapse.stop());

test("holds placed at random instants of a storm lose nothing they cover", async () => {
  for (let midStorm = 0; midStorm < 15; ) {
    await race.storm();
    const counts = await race.tally();
    expect(counts.lost).toBe(0);
    midStorm += counts.midStorm;
  }
});

test("the same race loses held records once the fence is taken out", async () => {
  await race.lapse.sql(`CREATE OR REPLACE FUNCTION lapse.fence(tenant text, writing boolean) RETURNS lapse.standing
    LANGUAGE sql VOLATILE RETURN lapse.state_of(tenant)`);
  let lost = 0;
  for (let storms = 0; lost === 0 && storms < 30; storms++) {
    await race.storm();
    ({ lost } = await race.tally());
  }
  expect(lost).toBeGreaterThan(0);
});

test("holds lose no row of a table whose windows are deleted first, and do once the veto is taken out", async () => {
  expect((await raceTable(inject("postgresUrl"), 1)).lost).toBe(0);
  expect((await raceTable(inject("postgresUrl"), 2, "veto")).lost).toBeGreaterThan(0);
});
