import { causeOf, type Logger } from "./log.ts";
import type { Metrics } from "./metrics.ts";
import { isOutage } from "./outage.ts";

const LONGEST_BACKOFF = 5000;

/** A wait that can be ended early. A notification with nobody waiting ends the next wait at once. */
export class Wakeup {
  readonly #waiting = new Set<() => void>();
  #rung = false;

  notify(): void {
    this.#rung = this.#waiting.size === 0;
    for (const wake of this.#waiting) wake();
  }

  /** Ends at a notification, after `milliseconds`, or when `signal` aborts. */
  wait(milliseconds: number, signal: AbortSignal): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const wake = (): void => {
      clearTimeout(timer);
      this.#waiting.delete(wake);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, this.#rung || signal.aborted ? 0 : milliseconds);
    this.#rung = false;
    this.#waiting.add(wake);
    signal.addEventListener("abort", wake);
    return promise;
  }
}

export function delay(milliseconds: number, signal: AbortSignal): Promise<void> {
  return new Wakeup().wait(milliseconds, signal);
}

/** Aborts with `signal`, or after some time. Inside AbortSignal.any, an AbortSignal.timeout can be collected before it fires. */
export function orAfter(signal: AbortSignal, milliseconds: number): AbortSignal {
  const timeUp = new AbortController();
  setTimeout(() => timeUp.abort(), Math.min(milliseconds, 2 ** 31 - 1)).unref();
  return AbortSignal.any([signal, timeUp.signal]);
}

/** Does the work for every item in turn, also after one has failed, and then throws the first failure. */
export async function tryEach<T>(items: Iterable<T>, work: (item: T) => Promise<unknown> | undefined): Promise<void> {
  const failures: unknown[] = [];
  for (const item of items) await work(item)?.catch((error) => failures.push(error));
  if (failures.length > 0) throw failures[0];
}

export interface Loop {
  name: string;
  /** Milliseconds between rounds. */
  every: number;
  /** The largest share of the time that the loop may take: slow rounds are spaced further apart. */
  duty?: number;
  wakeup?: Wakeup;
  /** True asks for another round at once. */
  runOnce(): Promise<unknown>;
}

function restAfter({ duty }: Loop, startedAt: number): number {
  return duty ? (performance.now() - startedAt) * (1 / duty - 1) : 0;
}

/** Runs a background loop until `signal` aborts. A failed round is logged, and followed by a growing pause. */
export async function runLoop(
  loop: Loop,
  { log, metrics }: { log: Logger; metrics: Metrics },
  signal: AbortSignal,
): Promise<void> {
  const wakeup = loop.wakeup ?? new Wakeup();
  let failures = 0;
  let lastCause: string | undefined;
  while (!signal.aborted) {
    const startedAt = performance.now();
    try {
      const again = (await loop.runOnce()) === true;
      if (failures > 0) log.info({ loop: loop.name }, "working again");
      failures = 0;
      lastCause = undefined;
      const rest = restAfter(loop, startedAt);
      if (again) continue;
      // No notification cuts this short, or a stream of changes would take the loop past its duty.
      if (rest > 0) await delay(rest, signal);
      await wakeup.wait(Math.max(0, loop.every - rest), signal);
    } catch (error) {
      if (signal.aborted) return;
      metrics.count("lapse_loop_failures_total", { loop: loop.name });
      // An outage is reported once, and again only now and then.
      if (causeOf(error) !== lastCause || failures % 60 === 0)
        log.warn({ loop: loop.name, err: error }, "a round failed");
      lastCause = causeOf(error);
      const backoff = Math.min(LONGEST_BACKOFF, 100 * 2 ** failures++) * (0.5 + Math.random() / 2);
      // Time spent waiting out an outage was no load, and must not keep the loop away once the server is back.
      await delay(Math.max(backoff, isOutage(error) ? 0 : restAfter(loop, startedAt)), signal);
    }
  }
}
