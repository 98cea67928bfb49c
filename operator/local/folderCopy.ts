import { OtherGovernor } from "../../engine/db/governor.sql.ts";
import { keyringFor } from "../../engine/db/installation.ts";
import { LeaderLock } from "../../engine/db/leaderLock.sql.ts";
import { storeState } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import type { Resource } from "../../engine/rules/resource.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import { runLoop } from "../../engine/runtime/loop.ts";
import { formatProblem } from "../../engine/runtime/yamlFile.ts";
import { WAITING_FOR_RULES } from "../erasureReconciler.ts";
import { type Operator, startOperator } from "../operator.ts";
import { COUNTING } from "../policyAdmission.ts";
import { isSpentRelease, mirrorHolds, placeNewHolds, uidOf } from "./folderHolds.ts";
import { mirrorMinimums, placeNewMinimums } from "./folderMinimums.ts";
import { claimForFolder } from "./handover.ts";
import { firstStore } from "./keyValueStores.ts";
import type { Applied, LocalCluster } from "./localCluster.ts";
import type { ManifestFolder } from "./manifestFolder.ts";

/** What only a person can mend, so the process ends. */
class LostKeyring extends Refusal {}

const UNDECIDED = [COUNTING, "PurgesInFlight", WAITING_FOR_RULES];

function isDecided({ metadata, status }: Resource): boolean {
  const ready = status?.conditions?.find(({ type }) => type === "Ready");
  return ready?.observedGeneration === metadata.generation && !UNDECIDED.includes(ready.reason);
}

/** One copy of `lapse run`. It follows its folder, and runs the operator for as long as it has the lock. */
export class FolderCopy {
  readonly #engine: Engine;
  readonly #folder: ManifestFolder;
  readonly #cluster: LocalCluster;
  readonly #stores: Store[];
  readonly #lock: LeaderLock;
  #term: { operator: Operator; end: AbortController } | undefined;
  #isApplied = false;
  /** Whether the rules that this copy started with have reached the stores. Until then a worker would act on older ones. */
  #hasCaughtUp = false;
  /** Undefined until the lock has been tried. */
  isLeader: boolean | undefined;

  constructor(engine: Engine, folder: ManifestFolder, cluster: LocalCluster) {
    this.#engine = engine;
    this.#folder = folder;
    this.#cluster = cluster;
    this.#stores = [...engine.stores.values()];
    this.#lock = new LeaderLock(firstStore(engine).settings);
  }

  /** Why this copy must not destroy anything now. A file that cannot be read may be a hold. */
  notReady(): string | undefined {
    if (this.#folder.problems().length > 0) return "a manifest cannot be read";
    return this.#hasCaughtUp ? undefined : (this.#term?.operator.notReady() ?? "the manifests are being applied");
  }

  /** Whether a store is away, or has not taken the rules. Counting for the guard, however long, is not that. */
  get waitsForStore(): boolean {
    return this.isLeader === undefined || this.#term?.operator.notReady() !== undefined;
  }

  /** Runs until `stopping` aborts. Rejects if the keyring is lost, or a cluster has a store. */
  async run(stopping: AbortSignal): Promise<void> {
    const failed = new AbortController();
    const signal = AbortSignal.any([stopping, failed.signal]);
    const loop = (
      name: string,
      every: number,
      step: () => Promise<void>,
      duty?: number,
      end = signal,
    ): Promise<void> => {
      const runOnce = (): Promise<void> =>
        step().catch((error) =>
          error instanceof OtherGovernor || error instanceof LostKeyring ? failed.abort(error) : Promise.reject(error),
        );
      return runLoop({ name, every, duty, runOnce }, this.#engine, end);
    };
    const started = new AbortController();
    const start = async (): Promise<void> => {
      for (const store of this.#stores) await this.#check(store);
      await this.#follow();
      started.abort();
    };
    try {
      await loop("start", 0, start, undefined, AbortSignal.any([signal, started.signal]));
      await Promise.all([
        loop("manifests", 150, () => this.#follow()),
        loop("leader", 1000, () => this.#campaign(signal)),
        ...this.#stores.map((store) => loop("governor", 1000, () => this.#check(store))),
        loop("holds", 1000, () => this.#shareHolds(), 0.1),
      ]);
    } finally {
      await this.#standDown();
      await this.#lock.close();
    }
    failed.signal.throwIfAborted();
  }

  async #check(store: Store): Promise<void> {
    await claimForFolder(store);
    const { keyringId } = await storeState(store.database);
    try {
      if (keyringId !== null) keyringFor(this.#engine, { store, keyringId });
    } catch (error) {
      const { file } = this.#engine.settings.keyring;
      const cause =
        error instanceof Refusal ? causeOf(error) : `Store ${store.name} has a keyring, and ${file} is missing.`;
      throw new LostKeyring(
        "unavailable",
        `${cause} Run Lapse from the folder that has it, or put a copy or its backup there. If it is lost for good, run \`lapse keyring abandon\`.`,
      );
    }
  }

  async #follow(): Promise<void> {
    const problems = this.#folder.read();
    for (const problem of problems ?? [])
      this.#engine.log.error(
        { problem: formatProblem(problem) },
        "this copy destroys nothing until a manifest is mended",
      );
    if (problems) this.#isApplied = false;
    if (!this.#isApplied) await this.#apply();
    if (this.#hasCaughtUp || !this.#term) return;
    const trouble = this.#term.operator.keyringTrouble();
    if (trouble) throw new LostKeyring("unavailable", trouble);
    this.#hasCaughtUp = !this.#term.operator.notReady() && this.#cluster.all().every(isDecided);
  }

  async #apply(): Promise<void> {
    const spent = new Set<Applied>();
    for (const manifest of this.#folder.manifests())
      if (await isSpentRelease(this.#stores, manifest)) spent.add(manifest);
    this.#folder.applyTo(this.#cluster, (manifest) =>
      spent.has(manifest)
        ? undefined
        : { ...manifest, uid: manifest.kind === "RetentionPolicy" ? undefined : uidOf(manifest) },
    );
    this.#isApplied = true;
  }

  async #campaign(signal: AbortSignal): Promise<void> {
    try {
      this.isLeader = await this.#lock.hold();
    } catch (error) {
      await this.#standDown();
      throw error;
    }
    if (!this.isLeader || this.#term) return;
    await this.#mirror().catch((err) => this.#engine.log.warn({ err }, "the holds of other copies could not be read"));
    // Holds may have come and gone while another copy led.
    await this.#apply();
    const end = new AbortController();
    const leading = AbortSignal.any([signal, end.signal]);
    this.#term = { operator: startOperator(this.#engine, this.#cluster, leading, { governor: "folder" }), end };
    this.#engine.log.info("this copy now applies the rules");
  }

  async #standDown(): Promise<void> {
    const term = this.#term;
    this.#term = undefined;
    this.isLeader &&= false;
    term?.end.abort();
    await term?.operator.stopped;
  }

  async #shareHolds(): Promise<void> {
    if (this.isLeader === undefined) return;
    if (!this.isLeader) {
      for (const store of this.#stores) {
        await placeNewHolds(store, this.#folder.manifests());
        await placeNewMinimums(this.#engine, store, this.#folder.manifests());
      }
      this.#hasCaughtUp = true;
    }
    await this.#mirror();
  }

  async #mirror(): Promise<void> {
    await mirrorMinimums(this.#stores, this.#cluster.holdCopies);
    await mirrorHolds(this.#stores, this.#cluster.holdCopies);
  }
}
