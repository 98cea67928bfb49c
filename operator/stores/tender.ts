import type { StoreState } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { splitKey } from "../../engine/rules/resource.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import type { Wakeup } from "../../engine/runtime/loop.ts";
import type { Context } from "../runtime/context.ts";
import type { Resources } from "../runtime/resources.ts";
import { PauseKeeper } from "./pauses.ts";

/** Probes a store, confirms it if it needs that, and notes its pauses. */
export class StoreTender {
  readonly #context: Context;
  readonly #resources: Resources;
  readonly #keyringWakeup: Wakeup;
  readonly #pauses = new PauseKeeper();
  /** Why a store's last round failed. */
  readonly #failures = new Map<Store, string>();
  readonly #unnoted = new Set<Store>();

  constructor(context: Context, resources: Resources, keyringWakeup: Wakeup) {
    this.#context = context;
    this.#resources = resources;
    this.#keyringWakeup = keyringWakeup;
  }

  async tend(store: Store): Promise<void> {
    const { health } = this.#context;
    const confirmer = this.#resources.confirmerOf(store);
    try {
      if (health.isDown(store)) confirmer.unfinished = undefined;
      let state = await health.probe(store);
      if (!state.confirmed || state.waitingNamespaces.length > 0 || confirmer.unfinished?.size !== 0) {
        if (state.keyringId === null) this.#keyringWakeup.notify();
        if (confirmer.unfinished) await this.#notePauses(store, state);
        await confirmer.confirm((isConfirmed) => this.#pauses.putBack(this.#context, store, isConfirmed));
        state = await health.probe(store);
      }
      this.#failures.delete(store);
      await this.#notePauses(store, state);
    } catch (error) {
      this.#failures.set(store, causeOf(error));
      throw error;
    }
    const left = [...(confirmer.unfinished ?? [])];
    if (left.length > 0)
      throw new Refusal("unavailable", `Store ${store.name} did not take every rule of: ${left.join(", ")}.`);
  }

  /** Why the store may destroy under rules that are out of date. A namespace that is stopped is no such trouble. */
  troubleIn(store: Store): string | undefined {
    const { health, unplaced } = this.#context;
    const { unfinished } = this.#resources.confirmerOf(store);
    const state = health.stateOf(store);
    if (!state) return health.causeOfOutage(store);
    if (!unfinished || !state.confirmed) return this.#failures.get(store);
    const stopped = new Set([
      ...state.waitingNamespaces,
      ...state.unreadableHolds.map((key) => splitKey(key).namespace),
      ...unplaced.namespacesIn(store, "waiting"),
    ]);
    const open = new Set([...unfinished.difference(stopped), ...unplaced.namespacesIn(store, "exposed")]);
    return open.size > 0 ? `It did not take every rule of: ${[...open].join(", ")}.` : undefined;
  }

  /** A pause is in force whether or not it is noted, so a failure here delays nothing else. */
  async #notePauses(store: Store, state: StoreState): Promise<void> {
    try {
      await this.#pauses.note(this.#context, store, state);
      this.#unnoted.delete(store);
    } catch (err) {
      const { metrics, log } = this.#context.engine;
      metrics.count("lapse_loop_failures_total", { loop: "confirm" });
      if (!this.#unnoted.has(store))
        log.warn({ store: store.name, err }, "pauses cannot be noted, so a restore would lose them");
      this.#unnoted.add(store);
    }
  }
}
