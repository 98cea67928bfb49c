import { LeaderLock } from "../../engine/db/leaderLock.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import { causeOf } from "../../engine/runtime/log.ts";

export type LockState = { is: "held" | "taken" } | { is: "down"; cause: string };

/**
 * Elects the instance of `lapse run` that applies its policies. Each store has a lock, and only its holder writes there.
 * The instance that has the lock of the first store that answers leads, and the others let go of theirs.
 */
export class StoreLocks {
  readonly #locks: Map<Store, LeaderLock>;
  readonly #states = new Map<Store, LockState>();
  /** Undefined while no store answers. */
  role: "leader" | "follower" | undefined;

  constructor(stores: readonly Store[]) {
    this.#locks = new Map(stores.map((store) => [store, new LeaderLock(store.settings)]));
  }

  /** "taken" if another instance has the store, or leads. Undefined if it has not been asked. */
  stateOf(store: Store): LockState | undefined {
    return this.#states.get(store);
  }

  /** Tries to take each store's lock, and keeps alive those that it has. Call it every second. */
  async campaign(stores: ReadonlySet<Store>): Promise<void> {
    const attempt = async ([store, lock]: [Store, LeaderLock]): Promise<[Store, LockState]> => {
      const state = await lock.hold().then(
        (isHeld): LockState => ({ is: isHeld ? "held" : "taken" }),
        (error): LockState => ({ is: "down", cause: causeOf(error) }),
      );
      // A loss counts at once, however long the other stores take to answer.
      if (state.is === "down") this.#states.set(store, state);
      return [store, state];
    };
    const found = await Promise.all([...this.#locks].filter(([store]) => stores.has(store)).map(attempt));
    const first = found.find(([, { is }]) => is !== "down")?.[1].is;
    this.role = first && (first === "held" ? "leader" : "follower");
    for (const [store, state] of found) {
      const yields = state.is === "held" && this.role === "follower";
      this.#states.set(store, yields ? { is: "taken" } : state);
      if (yields) this.#locks.get(store)?.release();
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#locks.values()].map((lock) => lock.close()));
  }
}
