import { expect, onTestFinished, test } from "vitest";
import { openOracle } from "./oracle/oracle.ts";

/** A history that is left out of the map, undo copies, and a hold. `make oracle-people` runs many more. */
const SEEDS = [7, 11, 31];

test("on generated schemas, an erasure leaves only what its certificate counts, and a hold's export has every row", async () => {
  const oracle = await openOracle();
  onTestFinished(oracle.close);
  expect(await oracle.disagreements(SEEDS)).toEqual([]);
  expect(oracle.tally).toEqual({ seeds: 3, withHold: 1, states: { Complete: 2, "Unmapped, then Complete": 1 } });
});
