import type { Checkpoint } from "../engine/audit/seal.ts";
import type { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import type { Views } from "../engine/reports/views/shape.ts";
import { type Survey, surveyInstallation } from "../engine/reports/views/survey.ts";
import { readViews, type ViewOptions } from "../engine/reports/views/views.ts";
import { delay, runLoop, Wakeup } from "../engine/runtime/loop.ts";

const RETRY_AFTER = 2000;

export interface LatestViews {
  /** Resolves at once, after the first reading. */
  get(): Promise<Views>;
  stopped: Promise<unknown>;
}

/** Reads the stores in the background, so that no page waits for them, and no number of readers adds to their load. */
export function followViews(
  engine: Engine,
  options: ViewOptions,
  checkpointsOf: (store: Store) => Promise<Checkpoint[]>,
  signal: AbortSignal,
): LatestViews {
  const first = Promise.withResolvers<Views>();
  const surveyed = new Wakeup();
  let latest: Views | undefined;
  let survey: Survey | undefined;

  async function read(): Promise<boolean> {
    const views = await readViews(engine, options, survey);
    const { stores, attention } = views;
    // With no store to read, the last reading is better than none. Its own time says how old it is.
    latest = latest && stores.every(({ error }) => error) ? { ...latest, stores, attention } : views;
    first.resolve(latest);
    return retryIf(stores.every(({ error }) => error));
  }

  async function check(): Promise<boolean> {
    await first.promise;
    if (latest?.stores.every(({ error }) => error)) return retryIf(true);
    survey = await surveyInstallation(engine, checkpointsOf);
    surveyed.notify();
    return false;
  }

  /** Time spent waiting for a store that is down is no load on it, so it earns no rest. */
  async function retryIf(hasFailed: boolean): Promise<boolean> {
    if (hasFailed) await delay(RETRY_AFTER, signal);
    return hasFailed;
  }

  signal.addEventListener("abort", () => first.reject(signal.reason));
  first.promise.catch(() => undefined);
  return {
    get: async () => latest ?? first.promise,
    stopped: Promise.all([
      runLoop({ name: "views", every: 5000, duty: 0.2, wakeup: surveyed, runOnce: read }, engine, signal),
      runLoop({ name: "survey", every: 60_000, duty: 0.02, runOnce: check }, engine, signal),
    ]),
  };
}
