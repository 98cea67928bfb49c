import type { Store } from "./store.ts";

const PATIENCE = 3000;

/** Stores that have outlasted the patience, and have not answered since. */
const silent = new WeakSet<Store>();

/**
 * Asks each store, and returns the answers that come in time, in the stores' order. It throws only if none answers.
 * A store that hangs delays one call: later ones still ask it, and do not wait until it has answered again.
 */
export async function askStores<T>(stores: readonly Store[], ask: (store: Store) => Promise<T>): Promise<T[]> {
  const answers = new Map<Store, T>();
  const pending = new Set(stores);
  const asking = stores.map(async (store) => {
    try {
      answers.set(store, await ask(store));
      silent.delete(store);
    } finally {
      pending.delete(store);
    }
  });
  const first = Promise.any(asking);
  first.catch(() => undefined);
  const patience = Promise.withResolvers<void>();
  const timer = setTimeout(() => {
    for (const store of pending) silent.add(store);
    patience.resolve();
  }, PATIENCE);
  const awaited = asking.filter((_, index) => !silent.has(stores[index] as Store));
  await Promise.race([Promise.allSettled(awaited), patience.promise]);
  clearTimeout(timer);
  await first;
  return stores.filter((store) => answers.has(store)).map((store) => answers.get(store) as T);
}
