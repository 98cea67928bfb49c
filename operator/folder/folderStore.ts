import { OtherGovernor } from "../../engine/db/governor.sql.ts";
import { keyringFor } from "../../engine/db/installation.ts";
import { type StoreState, storeState } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { CAUSES } from "../../engine/reports/diagnosis/causes.ts";
import { noteBadFiles } from "../../engine/reports/filed.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { splitKey } from "../../engine/rules/resource.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import { formatProblem } from "../../engine/runtime/yamlFile.ts";
import { FollowerRules } from "./followerRules.ts";
import { claimForFolder } from "./handover.ts";
import type { ManifestFolder } from "./manifestFolder.ts";
import type { StoreLocks } from "./storeLocks.ts";

/** The keyring is missing or wrong. Only a person can mend that, so the process ends. */
export class LostKeyring extends Refusal {}

/** Throws unless the store answers, is a folder's, and uses this keyring or none yet. */
async function checkStore(engine: Engine, store: Store): Promise<StoreState> {
  await claimForFolder(store);
  const state = await storeState(store.database);
  // A write that fails also ends its connection, which would otherwise stay read-only once the database is mended.
  if (state.readOnlyBy)
    await store.database.query("DELETE FROM lapse.bookmarks WHERE false").catch(() => {
      throw new Refusal("unavailable", `It is read-only. ${CAUSES.ReadOnly.fix}`);
    });
  try {
    if (state.keyringId !== null) keyringFor(engine, { store, keyringId: state.keyringId });
    return state;
  } catch (error) {
    const { file } = engine.settings.keyring;
    const cause =
      error instanceof Refusal ? causeOf(error) : `Store ${store.name} has a keyring, and ${file} is missing.`;
    throw new LostKeyring(
      "unavailable",
      `${cause} Run Lapse from the folder that has it, or put the file or its backup there. If it is lost for good, run \`lapse keyring abandon\`.`,
    );
  }
}

/** The pause between rounds of placing, in milliseconds, while the folder is unchanged. */
const REST = { least: 1000, most: 5000 };

export function isFatal(error: unknown): boolean {
  return error instanceof OtherGovernor || error instanceof LostKeyring;
}

/** One store, as one instance of `lapse run` knows it. */
export class FolderStore {
  readonly store: Store;
  readonly #engine: Engine;
  readonly #locks: StoreLocks;
  readonly #follower: FollowerRules;
  #checkFailure: string | undefined;
  #placingFailure: string | undefined;
  #toldOf: string | undefined;
  #lastRound = { revision: 0, restUntil: 0 };
  /** Whether it has passed its check once. No lock is taken in it before that. */
  isKnown = false;
  /** Whether this instance's operator may write to it. */
  isLed = false;
  /** Whether it has been given this instance's rules since its last outage. Until then workers must not run on it. */
  hasCaughtUp = false;
  /** The namespaces that a hold or a minimum has stopped in it, whichever instance has seen the rule. */
  stoppedNamespaces: string[] = [];

  constructor(engine: Engine, store: Store, locks: StoreLocks) {
    this.store = store;
    this.#engine = engine;
    this.#locks = locks;
    this.#follower = new FollowerRules(engine, store);
  }

  /** Why it cannot be used, if it cannot. */
  get absence(): string | undefined {
    const lock = this.#locks.stateOf(this.store);
    return this.#checkFailure ?? (lock?.is === "down" ? lock.cause : undefined);
  }

  get answers(): boolean {
    return this.isKnown && !this.absence;
  }

  get trouble(): string | undefined {
    return this.absence ?? this.#placingFailure;
  }

  get isLocked(): boolean {
    return this.#locks.stateOf(this.store)?.is === "held";
  }

  /** Whether another instance applies its policies there. */
  get isTaken(): boolean {
    return this.#locks.stateOf(this.store)?.is === "taken";
  }

  async check(setUp: (store: Store) => Promise<void>): Promise<void> {
    try {
      if (!this.isKnown) await setUp(this.store);
      const { unreadableHolds } = await checkStore(this.#engine, this.store);
      this.stoppedNamespaces = unreadableHolds.map((key) => splitKey(key).namespace);
      this.#checkFailure = undefined;
      this.isKnown = true;
    } catch (error) {
      this.#checkFailure = causeOf(error);
      this.hasCaughtUp = false;
      throw error;
    }
  }

  /** Leaves the folder's unreadable files in the store, for `lapse status`. */
  async tellOf(folder: ManifestFolder): Promise<void> {
    const problems = folder.problems().map(formatProblem);
    if (!this.answers || this.#toldOf === problems.join()) return;
    await noteBadFiles(this.store, problems);
    this.#toldOf = problems.join();
  }

  /** Places this folder's holds and minimums in a store that another instance leads. A changed folder skips the pause. */
  async share(folder: ManifestFolder, revisionNow: () => number, signal: AbortSignal): Promise<void> {
    const [revision, startedAt] = [revisionNow(), performance.now()];
    const isResting = revision === this.#lastRound.revision && startedAt < this.#lastRound.restUntil;
    if (this.absence || (this.hasCaughtUp && isResting)) return;
    if (!this.isTaken) {
      this.#placingFailure = undefined;
      this.#lastRound = { revision, restUntil: startedAt + REST.least };
      if (this.hasCaughtUp) await this.#follower.forgetAllBut(folder.manifests());
      return;
    }
    try {
      await this.#follower.place(folder.manifests(), signal);
      this.#placingFailure = undefined;
      this.hasCaughtUp ||= revision === revisionNow() && this.isTaken;
      const rest = Math.min(REST.most, Math.max(REST.least, 9 * (performance.now() - startedAt)));
      this.#lastRound = { revision, restUntil: performance.now() + rest };
    } catch (error) {
      this.#placingFailure = `It takes neither a rule nor a stop for its namespace: ${causeOf(error)}`;
      this.hasCaughtUp = false;
      throw error;
    }
  }
}
