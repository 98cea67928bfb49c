import type { Checkpoint } from "../engine/audit/seal.ts";
import type { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import type { Views } from "../engine/reports/views/shape.ts";
import { type Survey, surveyInstallation } from "../engine/reports/views/survey.ts";
import { readViews, type ViewOptions } from "../engine/reports/views/views.ts";
import { runLoop, Wakeup } from "../engine/runtime/loop.ts";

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

  async function read(): Promise<void> {
    latest = await readViews(engine, options, survey);
    first.resolve(latest);
  }

  async function check(): Promise<void> {
    await first.promise;
    survey = await surveyInstallation(engine, checkpointsOf);
    surveyed.notify();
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
