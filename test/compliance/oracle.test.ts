import { expect, onTestFinished, test } from "vitest";
import { openOracle } from "./oracle/oracle.ts";

/** A history that is left out of the map, undo copies, a hold, and a near match in a file. `make oracle-people` runs many more. */
const SEEDS = [7, 11, 31, 370];

test("on generated schemas, an erasure leaves only what its certificate counts, and a hold's export has every row", async () => {
  const oracle = await openOracle();
  onTestFinished(oracle.close);
  expect(await oracle.disagreements(SEEDS)).toEqual([]);
  expect(oracle.tally).toEqual({
    seeds: 4,
    withHold: 1,
    withFiles: 2,
    states: { Complete: 2, NearMatches: 1, "Unmapped, then Complete": 1 },
  });
});
