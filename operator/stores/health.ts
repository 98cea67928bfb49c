import { claimStore, type Governor } from "../../engine/db/governor.sql.ts";
import { type StoreState, storeState } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import { isOpenTo } from "../../engine/runtime/settings.ts";

const PROBE_PATIENCE = 5000;

function inTime<T>(answer: Promise<T>): Promise<T> {
  const late = Promise.withResolvers<never>();
  const timer = setTimeout(() => late.reject(new Error("It does not answer in time.")), PROBE_PATIENCE);
  return Promise.race([answer, late.promise]).finally(() => clearTimeout(timer));
}

export interface Attempts<T> {
  results: Map<Store, T>;
  /** The cause, by the store's name. */
  failures: Map<string, string>;
}

/** Which stores answer. Reconcilers pass over one that does not, so that it delays no other. */
export class StoreHealth {
  readonly #engine: Engine;
  readonly #states = new Map<Store, StoreState & { skew: number }>();
  readonly #down = new Map<Store, string>();
  readonly #namespaces = new Map<Store, string[]>();
  readonly #governor: Governor | undefined;
  readonly #whyNotLed: ((store: Store) => string | undefined) | undefined;

  constructor(engine: Engine, governor?: Governor, whyNotLed?: (store: Store) => string | undefined) {
    this.#whyNotLed = whyNotLed;
    this.#engine = engine;
    this.#governor = governor;
  }

  async probe(store: Store): Promise<StoreState> {
    try {
      const refusal = this.#whyNotLed?.(store);
      if (refusal) throw new Refusal("unavailable", refusal);
      await store.requireSchema();
      const state = await inTime(storeState(store.database, store.settings.ignoreReplicas));
      this.#namespaces.set(store, state.namespaces);
      if (this.#governor) await claimStore(store.database, this.#governor);
      this.#states.set(store, { ...state, skew: state.now - this.#engine.clock() });
      this.#down.delete(store);
      return state;
    } catch (error) {
      this.#states.delete(store);
      this.#down.set(store, causeOf(error));
      throw error;
    }
  }

  /** Undefined while the store is down, or has not been asked yet. */
  stateOf(store: Store): (StoreState & { skew: number }) | undefined {
    return this.#states.get(store);
  }

  causeOfOutage(store: Store): string | undefined {
    return this.#down.get(store);
  }

  isDown(store: Store): boolean {
    return this.#down.has(store);
  }

  /** The stores that are open to a namespace, or once were: such a store still destroys its records, and needs its holds. */
  storesOf(namespace: string): Store[] {
    return [...this.#engine.stores.values()].filter(
      (store) => isOpenTo(store.settings, namespace) || this.#namespaces.get(store)?.includes(namespace),
    );
  }

  /** As `storesOf`, and also the stores that have not answered yet, since any of them may have the namespace's records. */
  async storesToHold(namespace: string): Promise<Store[]> {
    const known = this.storesOf(namespace);
    const unknown = (): Store[] =>
      [...this.#engine.stores.values()].filter((store) => !known.includes(store) && !this.#namespaces.has(store));
    await Promise.allSettled(unknown().map((store) => this.isDown(store) || this.probe(store)));
    return [...this.storesOf(namespace), ...unknown()];
  }

  /** Does something in each store at once. One store's failure stops no other. */
  async inEach<T>(
    stores: Iterable<Store>,
    work: (store: Store) => Promise<T>,
    failures = new Map<string, string>(),
  ): Promise<Attempts<T>> {
    const results = new Map<Store, T>();
    const attempt = async (store: Store): Promise<void> => {
      const cause = this.#down.get(store);
      if (cause !== undefined) return void failures.set(store.name, cause);
      try {
        // Nothing is written before it is known who governs the store.
        if ((this.#governor && !this.#states.has(store)) || this.#whyNotLed?.(store)) await this.probe(store);
        results.set(store, await work(store));
      } catch (error) {
        failures.set(store.name, causeOf(error));
      }
    };
    await Promise.all([...stores].map(attempt));
    return { results, failures };
  }
}

/** What it takes to write to the stores during one term as leader. */
export interface StoreContext {
  engine: Engine;
  health: StoreHealth;
  /** Aborts when the term ends. Nothing is written after that. */
  leading: AbortSignal;
}

export function describeFailures(failures: Iterable<[string, string]>): string {
  return [...failures].map(([store, cause]) => `Store ${store}: ${cause.replace(/\.?$/, ".")}`).join(" ");
}
