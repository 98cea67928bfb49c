import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import type { Instance } from "../../operator/folder/instance.ts";

export const POLL = 50;

/** Runs `work` until this instance may no longer destroy in the store. Its signal then aborts, and a batch that is under way fails. */
export async function whileAllowed<T>(
  engine: Engine,
  instance: Instance,
  store: Store,
  stopping: AbortSignal,
  work: (engine: Engine, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const barred = new AbortController();
  const timer = setInterval(() => instance.mayWork(store) || barred.abort(), POLL);
  try {
    return await work(
      { ...engine, mayDestroy: () => instance.mayWork(store) },
      AbortSignal.any([stopping, barred.signal]),
    );
  } finally {
    clearInterval(timer);
  }
}
