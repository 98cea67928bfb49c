import { expect, test } from "vitest";
import { runRound } from "./round.ts";

test("through a killed and a frozen worker, a failover and a key database's crash, every promise is kept", async () => {
  const plan = [
    ["kill-worker", "kill-api"],
    ["freeze-worker"],
    ["fail-over", "crash-keys"],
    ["double-jobs", "skew-clocks"],
  ];
  const { breaches, destroyed, keptByHolds, met } = await runRound({
    seed: 1,
    setup: "run",
    withoutLedger: true,
    plan,
  });
  expect(Object.entries(breaches).filter(([, found]) => found.length > 0)).toEqual([]);
  expect(Object.keys(destroyed).sort()).toEqual(["external", "messages", "table"]);
  expect(keptByHolds).toBeGreaterThan(0);
  expect(met["showings on devices"]).toBeGreaterThan(0);
}, 240_000);
