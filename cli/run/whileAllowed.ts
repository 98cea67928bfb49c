import type { Store } from "../../engine/db/store.ts";
import type { Instance } from "../../operator/folder/instance.ts";

export const POLL = 50;

/** Runs `work` with a signal that also aborts once this instance may no longer destroy in the store. */
export async function whileAllowed<T>(
  instance: Instance,
  store: Store,
  stopping: AbortSignal,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const barred = new AbortController();
  const timer = setInterval(() => instance.mayWork(store) || barred.abort(), POLL);
  try {
    return await work(AbortSignal.any([stopping, barred.signal]));
  } finally {
    clearInterval(timer);
  }
}
