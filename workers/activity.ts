import type { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import { Reaper } from "../engine/expiry/reaper.ts";
import { type Loop, Wakeup } from "../engine/runtime/loop.ts";
import { PERIODS } from "../engine/runtime/periods.ts";
import { hasAnyWork } from "../engine/sweep/anyWork.sql.ts";

const ASK_EVERY = 350;
/** Work seldom comes alone. */
const STAYS_AWAKE = 2000;
/** Nothing depends for long on the one question being complete. */
const LONGEST_SLEEP = 30_000;

/** Lets a worker's loops sleep while a store has nothing for any of them. */
export class Activity {
  readonly #engine: Engine;
  readonly #store: Store;
  readonly #wakeup = new Wakeup();
  #awakeUntil = performance.now() + STAYS_AWAKE;

  constructor(engine: Engine, store: Store) {
    this.#engine = engine;
    this.#store = store;
  }

  loops(): Loop[] {
    const reaper = new Reaper(this.#engine, this.#store);
    return [
      { name: "activity", every: ASK_EVERY, runOnce: () => this.#ask() },
      { name: "wake", every: PERIODS.wake, runOnce: () => reaper.wake() },
    ];
  }

  /** The same loop, run only while there may be work. */
  gated(loop: Loop): Loop {
    let ranAt = -Infinity;
    const runOnce = async (): Promise<unknown> => {
      if (performance.now() > this.#awakeUntil && performance.now() < ranAt + LONGEST_SLEEP) return undefined;
      ranAt = performance.now();
      return loop.runOnce();
    };
    return { ...loop, wakeup: this.#wakeup, runOnce };
  }

  /** Has the gated loops run now, and not at their next tick. */
  lookNow(): void {
    this.#wakeup.notify();
  }

  async #ask(): Promise<void> {
    if (performance.now() < this.#awakeUntil - STAYS_AWAKE / 2) return;
    // If it cannot be asked, the loops themselves meet the error and report it.
    if (!(await hasAnyWork(this.#engine, this.#store.database).catch(() => true))) return;
    const wasAsleep = performance.now() > this.#awakeUntil;
    this.#awakeUntil = performance.now() + STAYS_AWAKE;
    if (wasAsleep) this.#wakeup.notify();
  }
}
