import type { Store } from "../db/store.ts";
import { SECOND } from "../rules/duration.ts";
import { askThrottleQuery, bookRest, type Load, readLoad, recentSignal, type Signal } from "./pace.sql.ts";

/** The share of one connection's time that backlogs get beside one active session, and when anything falls behind. */
const [BESIDE_ONE, LEAST_SHARE] = [0.3, 0.05];
/** From this share on, batches do not rest. */
const FULL_SHARE = 2;
const DOUBLES_EVERY = 3 * SECOND;
/** No signal slows a store's backlogs below this many records a second, since late deletion breaks a promise too. */
export const SLOWEST_RATE = 5000;
const [SAMPLE_EVERY, FIRST_LOOKS] = [50, 20];
/** The weight of a sample in the average of active sessions. One session, seen once, stays under the threshold. */
const [WEIGHT, BUSY] = [0.2, 0.21];
const SLOW_COMMIT = 250;
const MOST_WAL_BEHIND = 256 * 1024 * 1024;

export interface PaceState {
  share: number;
  /** The average number of other sessions that are active. */
  sessions: number;
  signal?: Signal | undefined;
}

export const FULL_PACE: PaceState = { share: FULL_SHARE, sessions: 0 };

/** The pace after a look at the store, `elapsed` after the last. It falls at once, and recovers gradually. */
export function nextPace(
  last: PaceState,
  load: Load & { commit: number },
  elapsed: number,
  maxReplicaLag: number,
): PaceState {
  const sessions = last.sessions * (1 - WEIGHT) * 2 ** (-elapsed / DOUBLES_EVERY) + load.active * WEIGHT;
  const strained: [Signal, boolean][] = [
    ["LockWaits", load.waiting > 0],
    ["ReplicaLag", load.replicaLag > maxReplicaLag / 4],
    ["WalArchive", load.archiveLag > MOST_WAL_BEHIND],
    ["ReplicationSlot", load.slotLag > MOST_WAL_BEHIND],
    ["SlowCommits", load.commit > SLOW_COMMIT],
  ];
  const recovered = Math.min(FULL_SHARE, last.share * 2 ** (elapsed / DOUBLES_EVERY));
  const [strain] = strained.find(([, isSo]) => isSo) ?? [];
  // While a strain lasts, each look halves the share again.
  if (strain) return { sessions, share: Math.max(LEAST_SHARE, Math.min(BESIDE_ONE, last.share / 2)), signal: strain };
  const allowed =
    load.active > 0 && sessions > BUSY ? Math.max(LEAST_SHARE, BESIDE_ONE / Math.max(1, sessions)) : Infinity;
  if (allowed <= recovered) return { sessions, share: allowed, signal: "Sessions" };
  return { sessions, share: recovered, signal: recovered < FULL_SHARE ? last.signal : undefined };
}

/** What `status` says of a store's pace. */
export interface PaceReport {
  signal: Signal | undefined;
  /** The signals that are left out, each with why. */
  leftOut: string[];
  /** Why the store's `throttleQuery` fails. */
  throttleFailure?: string | undefined;
}

const paces = new WeakMap<Store, Pace>();

/** How fast one store's backlogs may go. Each process watches the store for itself, and all share the time that they get. */
export class Pace {
  readonly #store: Store;
  #state = FULL_PACE;
  #sampledAt = -Infinity;
  #throttle: { askedAt: number; answer: ReturnType<typeof askThrottleQuery> } | undefined;

  private constructor(store: Store) {
    this.#store = store;
  }

  static of(store: Store): Pace {
    const pace = paces.get(store) ?? new Pace(store);
    paces.set(store, pace);
    return pace;
  }

  get isSlowed(): boolean {
    return this.#state.signal !== undefined && performance.now() - this.#sampledAt < 5 * DOUBLES_EVERY;
  }

  /** After a batch that left more to do: how long its scan should rest. */
  async restAfter(batch: { took: number; commit: number; records: number }): Promise<number> {
    const { took, commit, records } = batch;
    const elapsed = performance.now() - this.#sampledAt;
    if (elapsed >= SAMPLE_EVERY) {
      this.#sampledAt = performance.now();
      // One look can miss an application whose transactions are short, so a backlog begins with several.
      for (let look = 0; look < (elapsed > DOUBLES_EVERY ? FIRST_LOOKS : 1); look++) {
        const load = { ...(await readLoad(this.#store)), commit: look === 0 ? commit : 0 };
        this.#state = nextPace(this.#state, load, look === 0 ? elapsed : 0, this.#store.settings.maxReplicaLag);
      }
    }
    const { share, signal } = this.#state;
    if (!signal) return 0;
    const turn = Math.min(took / share, (records / SLOWEST_RATE) * SECOND);
    return bookRest(this.#store.database, signal, took, turn - took);
  }

  /** Whether the store's `throttleQuery` says to wait. One that fails does not. */
  async isThrottled(): Promise<boolean> {
    return (await this.#askThrottle()) === true;
  }

  async report(): Promise<PaceReport> {
    const [signal, throttle] = [await recentSignal(this.#store.database), await this.#askThrottle()];
    const { hidesReplicas } = await readLoad(this.#store);
    const leftOut = [
      hidesReplicas ? "replica lag, since the role is not in pg_read_all_stats" : [],
      typeof throttle === "object" ? `throttleQuery, which fails: ${throttle.failure}` : [],
    ];
    return {
      signal,
      leftOut: leftOut.flat(),
      throttleFailure: typeof throttle === "object" ? throttle.failure : undefined,
    };
  }

  async #askThrottle(): ReturnType<typeof askThrottleQuery> {
    if (this.#store.settings.throttleQuery === undefined) return false;
    if (!this.#throttle || performance.now() - this.#throttle.askedAt > SECOND)
      this.#throttle = { askedAt: performance.now(), answer: askThrottleQuery(this.#store) };
    return this.#throttle.answer;
  }
}
