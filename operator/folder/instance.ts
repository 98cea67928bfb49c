import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { type Loop, runLoop } from "../../engine/runtime/loop.ts";
import { PERIODS, type Periods } from "../../engine/runtime/periods.ts";
import { formatProblem } from "../../engine/runtime/yamlFile.ts";
import { type Operator, startOperator } from "../operator.ts";
import { UnplacedRules } from "../runtime/placing/unplaced.ts";
import { describeFailures } from "../stores/health.ts";
import { FolderRules } from "./folderRules.ts";
import { FolderStore, isFatal, LostKeyring } from "./folderStore.ts";
import { storesInOrder } from "./homeFolder.ts";
import type { LocalCluster } from "./localCluster.ts";
import type { ManifestFolder } from "./manifestFolder.ts";
import { mirror } from "./mirror.ts";
import { StoreLocks } from "./storeLocks.ts";

const UNREADABLE = "a manifest cannot be read";

export interface Start {
  /** Whether no store that answers has been run from this directory. A first keyring then waits for no other store. */
  isNew: boolean;
  /** Runs before a store is first used. It throws while the store is not ready, and is then tried again. */
  setUp(store: Store): Promise<void>;
  /** It ends after one run. */
  isBrief?: boolean | undefined;
}

const AS_IT_IS: Start = { isNew: false, setUp: async () => undefined };

/** One instance of `lapse run`. It follows its folder, and runs the operator on the stores whose locks it has. */
export class Instance {
  readonly #engine: Engine;
  readonly #folder: ManifestFolder;
  readonly #cluster: LocalCluster;
  readonly #periods: Periods;
  readonly #locks: StoreLocks;
  readonly #stores: Map<Store, FolderStore>;
  readonly #rules: FolderRules;
  /** Kept from one term as leader to the next, because a restore that loses a hold also ends the term. */
  readonly #unplaced = new UnplacedRules();
  #term: { operator: Operator; end: AbortController } | undefined;
  /** The folder's revision rises each time that it is read anew. These are the latest, and the last that was applied. */
  readonly #revisions = { read: 1, applied: 0 };
  #hasBegun = false;

  constructor(engine: Engine, folder: ManifestFolder, cluster: LocalCluster, periods: Partial<Periods> = {}) {
    const stores = storesInOrder(engine);
    this.#engine = engine;
    this.#folder = folder;
    this.#cluster = cluster;
    this.#periods = { ...PERIODS, ...periods };
    this.#locks = new StoreLocks(stores);
    this.#stores = new Map(stores.map((store) => [store, new FolderStore(engine, store, this.#locks)]));
    this.#rules = new FolderRules(folder, cluster, stores);
  }

  get role(): StoreLocks["role"] {
    return this.#locks.role;
  }

  /** Whether this instance applies its policies to the store. */
  leads(store: Store): boolean {
    return this.#stores.get(store)?.isLed === true;
  }

  /** Whether another instance does. */
  follows(store: Store): boolean {
    return this.#stores.get(store)?.isTaken === true;
  }

  /** Whether this instance may destroy in the store now. */
  mayWork(store: Store): boolean {
    return this.#stores.get(store)?.hasCaughtUp === true && this.troubleIn(store) === undefined;
  }

  /** What has gone wrong for a store. Work that is still under way, such as counting for the guard, is no trouble. */
  troubleIn(store: Store): string | undefined {
    // A file that cannot be read may be a hold.
    if (this.#folder.problems().length > 0) return UNREADABLE;
    const own = this.#stores.get(store);
    return own?.trouble ?? (own?.isLed ? this.#term?.operator.troubleIn(store) : undefined);
  }

  /** Why this instance is not doing all that its folder says. It names no hold. */
  notReady(): string | undefined {
    if (this.#folder.problems().length > 0) return UNREADABLE;
    const stores = [...this.#stores.values()];
    const troubles = stores.flatMap(({ store }): [string, string][] => {
      const trouble = this.troubleIn(store);
      return trouble ? [[store.name, trouble]] : [];
    });
    const namespaces = new Set([
      ...stores.flatMap(({ stoppedNamespaces }) => stoppedNamespaces),
      ...(this.#term ? this.#rules.troubledNamespaces() : []),
    ]);
    const unplaced =
      namespaces.size > 0 && `A hold or a minimum is not in place in: ${[...namespaces].sort().join(", ")}.`;
    const reasons = [describeFailures(troubles), unplaced].filter(Boolean).join(" ");
    return reasons || (stores.every(({ hasCaughtUp }) => hasCaughtUp) ? undefined : "the manifests are being applied");
  }

  /** Brings every resource's status up to date, without waiting for the loops. */
  async refresh(): Promise<void> {
    await this.#term?.operator
      .refresh()
      .catch((err) => this.#engine.log.warn({ err }, "a status was not brought up to date"));
  }

  /** Runs until `stopping` aborts. Rejects if the keyring is lost, or a cluster has a store. */
  async run(stopping: AbortSignal, { setUp, ...start } = AS_IT_IS): Promise<void> {
    const failed = new AbortController();
    const signal = AbortSignal.any([stopping, failed.signal]);
    const orEnd = (step: Promise<unknown>): Promise<unknown> =>
      step.catch((error) => (isFatal(error) ? failed.abort(error) : Promise.reject(error)));
    const stores = [...this.#stores.values()];
    const share = (store: FolderStore): Promise<void> => store.share(this.#folder, () => this.#revisions.read, signal);
    const loops: Loop[] = [
      { name: "manifests", every: this.#periods.folder, runOnce: () => this.#follow() },
      { name: "leader", every: this.#periods.instance, runOnce: () => this.#campaign(signal, start) },
      { name: "holds", every: this.#periods.instance, duty: 0.1, runOnce: () => this.#mirror() },
      ...stores.flatMap((store) => [
        { name: "governor", every: this.#periods.instance, runOnce: () => store.check(setUp) },
        { name: "holds", every: this.#periods.folder, runOnce: () => share(store) },
        { name: "filed", every: this.#periods.filed, runOnce: () => store.tellOf(this.#folder) },
      ]),
    ];
    try {
      await Promise.allSettled(stores.map((store) => orEnd(store.check(setUp))));
      await Promise.all(
        loops.map((loop) => runLoop({ ...loop, runOnce: () => orEnd(loop.runOnce()) }, this.#engine, signal)),
      );
    } finally {
      await this.#standDown();
      await this.#locks.close();
    }
    failed.signal.throwIfAborted();
  }

  async #follow(): Promise<void> {
    const problems = this.#folder.read();
    for (const problem of problems?.map(formatProblem) ?? [])
      this.#engine.log.error({ problem }, "this instance destroys nothing until a manifest is mended");
    if (problems) this.#revisions.read++;
    const stores = [...this.#stores.values()];
    for (const own of stores) if (this.troubleIn(own.store)) own.hasCaughtUp = false;
    if (this.#revisions.applied < this.#revisions.read || (this.#rules.hasWaitingRelease && this.#allAnswer()))
      await this.#apply();

    const operator = this.#term?.operator;
    const behind = stores.filter(({ isLed, hasCaughtUp }) => isLed && !hasCaughtUp);
    if (!operator || behind.length === 0) return;
    const trouble = operator.keyringTrouble();
    if (trouble && !this.#hasBegun) throw new LostKeyring("unavailable", trouble);
    if (!this.#rules.areDecided(operator)) return;
    for (const own of behind) own.hasCaughtUp = operator.hasConfirmed(own.store) && !this.troubleIn(own.store);
    this.#hasBegun ||= behind.some(({ hasCaughtUp }) => hasCaughtUp);
  }

  #allAnswer(): boolean {
    return this.#stores.values().every(({ answers }) => answers);
  }

  async #apply(): Promise<void> {
    const { read } = this.#revisions;
    await this.#rules.apply(this.#allAnswer());
    this.#revisions.applied = read;
  }

  async #campaign(signal: AbortSignal, start: Omit<Start, "setUp">): Promise<void> {
    const stores = [...this.#stores.values()];
    await this.#locks.campaign(new Set(stores.filter(({ isKnown }) => isKnown).map(({ store }) => store)));
    for (const own of stores) own.isLed &&= own.isLocked;
    if (this.role !== "leader") return this.#standDown();
    const gained = stores.filter(({ isLocked, isLed }) => isLocked && !isLed);
    if (gained.length === 0) return;
    await this.#mirror().catch((err) =>
      this.#engine.log.warn({ err }, "the holds of other instances could not be read"),
    );
    // Holds may have come and gone while another instance led.
    await this.#apply();
    for (const own of gained) own.isLed = true;
    if (this.#term) return;
    const end = new AbortController();
    const operator = startOperator(this.#engine, this.#cluster, AbortSignal.any([signal, end.signal]), {
      governor: "folder",
      periods: this.#periods,
      unplaced: this.#unplaced,
      ...start,
      badFiles: () => this.#folder.problems().map(formatProblem),
      whyNotLed: (store) => {
        const own = this.#stores.get(store);
        if (own?.isLed && own.isLocked) return undefined;
        return own?.absence ?? "This instance of `lapse run` does not have its lock.";
      },
    });
    this.#term = { operator, end };
    this.#engine.log.info("this instance now applies the rules");
  }

  async #standDown(): Promise<void> {
    const term = this.#term;
    this.#term = undefined;
    term?.end.abort();
    await term?.operator.stopped;
  }

  #mirror(): Promise<void> {
    const answering = [...this.#stores.values()].filter(({ answers }) => answers);
    const storesOf = (own: FolderStore[]): Store[] => own.map(({ store }) => store);
    return mirror(this.#cluster, storesOf(answering), storesOf(answering.filter(({ isTaken }) => isTaken)));
  }
}
