import * as fc from "fast-check";
import { expect, test } from "vitest";
import { ServerClock } from "../../client/serverClock.ts";
import { HOUR } from "../../engine/rules/duration.ts";

function synced() {
  const time = { server: 1e12, wall: 5e11, monotonic: 0 };
  const clock = new ServerClock({ wall: () => time.wall, monotonic: () => time.monotonic });
  const pass = (milliseconds: number, awake = true) => {
    time.server += milliseconds;
    time.wall += milliseconds;
    if (awake) time.monotonic += milliseconds;
  };
  const ask = (there = 1, back = 0) => {
    const heard = clock.measure();
    pass(there);
    const serverTime = time.server;
    pass(back);
    return heard(serverTime);
  };
  ask(0);
  return { time, clock, pass, ask };
}

test("through any run of sleeps, slow answers and clock changes, a trusted clock is never behind the server", () => {
  const span = fc.integer({ min: 1001, max: 1000 * HOUR });
  const step = fc.tuple(fc.constantFrom("run", "sleep", "forward", "back", "ask", "oldFrame"), span);
  fc.assert(
    fc.property(fc.array(step, { maxLength: 40 }), (steps) => {
      const { time, clock, pass, ask } = synced();
      for (const [kind, size] of steps) {
        if (kind === "run" || kind === "sleep") pass(size, kind === "run");
        else if (kind === "ask") ask(1 + (size % 700), size % 900);
        else if (kind === "oldFrame") clock.hear(time.server - size);
        else time.wall += kind === "forward" ? size : -size;
        if (clock.trusted) expect(clock.now()).toBeGreaterThanOrEqual(time.server);
      }
      ask();
      expect(clock.trusted).toBe(true);
      expect(clock.now() - time.server).toBeLessThanOrEqual(1);
    }),
    { numRuns: 500 },
  );
});

test("setting the clock back ends trust until the server is heard", () => {
  const { time, clock, ask } = synced();
  time.wall -= HOUR;
  expect([clock.trusted, clock.now(), clock.takeJump()]).toEqual([false, time.server, true]);
  ask();
  expect(clock.trusted).toBe(true);
});

test("a replayed answer neither turns the clock back nor restores trust", () => {
  const { time, clock, pass } = synced();
  const old = time.server;
  pass(HOUR);
  time.wall -= 2 * HOUR;
  expect(clock.measure()(old)).toBe(false);
  expect([clock.trusted, clock.now()]).toEqual([false, time.server]);
});

test("one slow answer does not shorten every countdown", () => {
  const { time, clock, ask } = synced();
  ask(8000, 10);
  expect(clock.now()).toBe(time.server);
});
