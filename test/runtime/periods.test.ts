import { expect, test } from "vitest";
import { DUTIES, PERIODS, recheckAfter } from "../../engine/runtime/periods.ts";

const periods = { ...PERIODS, recheck: 15_000, resync: 300_000 };

test.each([
  ["a quick reconcile", 20, 15_000],
  ["a costly one", 100_000 * DUTIES.recheck, 100_000],
  ["one that an outage held up", 600_000, 300_000],
])("the recheck after %s", (_, took, wait) => {
  expect(recheckAfter(periods, took)).toBe(wait);
});
