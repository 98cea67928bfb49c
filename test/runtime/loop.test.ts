import { expect, onTestFinished, test, vi } from "vitest";
import { openPostgres } from "../../engine/db/postgres.sql.ts";
import { createLog } from "../../engine/runtime/log.ts";
import { runLoop, Wakeup } from "../../engine/runtime/loop.ts";
import { Metrics } from "../../engine/runtime/metrics.ts";
import { LostConnection } from "../../engine/runtime/outage.ts";
import { freePort } from "../support/processes.ts";

test("a loop stays within its duty however often it is rung", async () => {
  const engine = { log: createLog("silent"), metrics: new Metrics() };
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const [wakeup, stopping] = [new Wakeup(), new AbortController()];
  let rounds = 0;
  const runOnce = () => new Promise((resolve) => setTimeout(resolve, 100)).then(() => void rounds++);
  const running = runLoop({ name: "counting", every: 5000, duty: 0.05, wakeup, runOnce }, engine, stopping.signal);
  for (let step = 0; step < 190; step++) {
    wakeup.notify();
    await vi.advanceTimersByTimeAsync(50);
  }
  stopping.abort();
  await vi.advanceTimersByTimeAsync(100);
  await running;
  expect(rounds).toBe(5);
});

/** How many rounds begin in a minute, if each fails with this error after ten seconds. */
async function roundsThatFail(error: unknown) {
  const engine = { log: createLog("silent"), metrics: new Metrics() };
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const stopping = new AbortController();
  const runOnce = vi.fn(() => new Promise((_, reject) => setTimeout(reject, 10_000, error)));
  const running = runLoop({ name: "counting", every: 5000, duty: 0.05, runOnce }, engine, stopping.signal);
  await vi.advanceTimersByTimeAsync(60_000);
  stopping.abort();
  await vi.advanceTimersByTimeAsync(10_000);
  await running;
  return runOnce.mock.calls.length;
}

test("a round that the server worked on counts against the duty, though it failed", async () => {
  expect(await roundsThatFail(Object.assign(new Error("statement timeout"), { code: "57014" }))).toBe(1);
});

test("a round that waited out an outage does not, so the loop is back soon after the server", async () => {
  const database = openPostgres({ url: `postgres://nobody@127.0.0.1:${await freePort()}/none`, poolSize: 2 });
  onTestFinished(database.close);
  const unreachable = await database.query("SELECT").catch((error) => error);
  for (const error of [new LostConnection(), new Error("Query read timeout"), unreachable])
    expect(await roundsThatFail(error), String(error)).toBe(6);
});
