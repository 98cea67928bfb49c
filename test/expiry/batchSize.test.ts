import { expect, test } from "vitest";
import { FIRST_BATCH, nextBatchSize } from "../../engine/expiry/reaper.ts";

test.each([
  { what: "cheap records", fixed: 5, each: 0.01, size: 4000 },
  { what: "dearer records", fixed: 0, each: 0.2, size: 1000 },
  { what: "a distant database", fixed: 400, each: 0.01, size: 1000 },
  { what: "a slow trigger on each row", fixed: 0, each: 50, size: 30 },
])("with $what, batches settle at $size, from wherever they began", ({ fixed, each, size }) => {
  for (let now of [1, FIRST_BATCH, 4000]) {
    for (let batch = 0; batch < 30; batch++) now = nextBatchSize(now, fixed + each * now, true);
    expect(now).toBe(size);
  }
});

test("a batch that finished its work does not grow", () => {
  expect(nextBatchSize(100, 1, false)).toBe(100);
});
