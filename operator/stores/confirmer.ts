import { beginConfirmation } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import { policyHeads } from "../../engine/policies/policies.sql.ts";
import { confirmRules } from "../../engine/policies/stops.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import type { Kind } from "../../engine/rules/resource.ts";
import { Wakeup } from "../../engine/runtime/loop.ts";
import type { Cluster } from "../runtime/cluster.ts";
import type { Context } from "../runtime/context.ts";
import { ownerOfCopy } from "./ruleBackups.ts";
import { compareHolds } from "../kinds/hold/backup.ts";
import { KEEPING_KINDS } from "../runtime/placing/writtenRule.ts";
import { keyOf, splitKey } from "../runtime/statusBoard.ts";
import type { WorkQueue } from "../runtime/workQueue.ts";

/** How long the namespaces that are ready wait for the others, so that a store is usually confirmed in one write. */
const PATIENCE = 1000;

type KeysByNamespace = Map<string, string[]>;

function byNamespace(keys: readonly string[]): KeysByNamespace {
  return Map.groupBy(new Set(keys), (key) => splitKey(key).namespace);
}

/** Gives one store every rule, and confirms it namespace by namespace: one namespace's trouble stops only that namespace. */
export class Confirmer {
  /** The namespaces that the last round could not finish. Undefined until a round has ended, and again after an outage. */
  unfinished: ReadonlySet<string> | undefined;
  readonly #context: Context;
  readonly #store: Store;
  readonly #queues: Record<Kind, WorkQueue>;
  readonly #list: Cluster["list"];
  /** The holds that the store is not known to have, and those that it has. */
  #holds: Promise<{ doubtful: KeysByNamespace; enforced: string[] }> | undefined;

  constructor(context: Context, store: Store, queues: Record<Kind, WorkQueue>, list: Cluster["list"]) {
    this.#context = context;
    this.#store = store;
    this.#queues = queues;
    this.#list = list;
  }

  /** Gives the store any of the namespace's holds and minimums that it lacks. False if it did not take them all. */
  async giveHolds(namespace: string, enforced: ReadonlySet<string> = new Set()): Promise<boolean> {
    const { doubtful } = await this.#comparison();
    const unplaced = byNamespace(this.#context.unplaced.keys().filter((key) => !enforced.has(key)));
    const owners = [doubtful, unplaced].flatMap((keys) => keys.get(namespace) ?? []).map(ownerOfCopy);
    for (const kind of KEEPING_KINDS) {
      const keys = new Set(owners.flatMap((owner) => (owner.kind === kind ? owner.key : [])));
      if (!(await this.#reconcile(kind, [...keys]))) return false;
    }
    doubtful.delete(namespace);
    return true;
  }

  /** One round, against a fresh list and the operator's copies. `putPausesBack` runs if the store may have lost or missed writes. */
  async confirm(putPausesBack: (isConfirmed: boolean) => Promise<void>): Promise<void> {
    const { cluster, engine, health, leading, unplaced } = this.#context;
    const store = this.#store;
    const state = await beginConfirmation(store.database);
    if (!state.confirmed || !this.unfinished) await putPausesBack(state.confirmed);
    const retrying = state.confirmed ? this.unfinished?.union(new Set(state.waitingNamespaces)) : undefined;
    this.#holds = undefined;
    const { doubtful, enforced } = await this.#comparison();
    const policies = byNamespace([
      ...(await cluster.list("RetentionPolicy")).map(({ metadata }) => keyOf(metadata)),
      ...(await policyHeads(store.database)).filter(({ deleted }) => !deleted).map(keyOf),
    ]);
    const pending = new Set(
      retrying ??
        [...doubtful.keys(), ...byNamespace(unplaced.keys()).keys(), ...policies.keys()].filter((each) =>
          health.storesOf(each).includes(store),
        ),
    );
    let running = pending.size;
    const done = new Wakeup();
    // At the start of a term every hold is unplaced, and one at a time a thousand would take long.
    const justCompared = new Set(enforced);
    const give = async (namespace: string): Promise<void> => {
      const hasHolds = await this.giveHolds(namespace, justCompared).catch(() => false);
      if (hasHolds && (await this.#reconcile("RetentionPolicy", policies.get(namespace)))) pending.delete(namespace);
      if (--running === 0) done.notify();
    };
    for (const namespace of [...pending]) void give(namespace);

    let written = retrying && state.waitingNamespaces.toSorted().join();
    for (let isLast = false; !isLast; ) {
      if (running > 0) await done.wait(PATIENCE, leading);
      leading.throwIfAborted();
      isLast = running === 0;
      // A namespace that was confirmed in this incarnation has lost nothing, and is not stopped for being slow.
      const unconfirmed = [...pending].filter((each) => !state.confirmed || state.waitingNamespaces.includes(each));
      const waiting = [...new Set([...unconfirmed, ...unplaced.namespacesIn(store, "waiting")])].sort();
      if (waiting.join() === written) continue;
      if (!(await confirmRules(engine, store, state.incarnation, engine.keyring().id, waiting)))
        throw new Refusal(
          "unavailable",
          `Store ${store.name} was not confirmed: it restarted again, or uses another keyring.`,
        );
      engine.log.info({ store: store.name, waiting }, "rules confirmed");
      written = waiting.join();
    }
    this.unfinished = pending;
    // Their status may still speak of this store's absence.
    if (retrying) return;
    for (const key of enforced) this.#queues.LegalHold.add(key);
    // A restore brings back what was erased.
    const copied = [...(await cluster.ruleBackups.list()).keys()]
      .map(ownerOfCopy)
      .filter(({ kind }) => kind === "ErasureRequest");
    const listed = (await cluster.list("ErasureRequest")).map(({ metadata }) => keyOf(metadata));
    for (const key of [...copied.map((copy) => copy.key), ...listed]) this.#queues.ErasureRequest.add(key);
  }

  #comparison(): Promise<{ doubtful: KeysByNamespace; enforced: string[] }> {
    const { cluster, health } = this.#context;
    // A flag with a uid is for a rule that only another copy of `lapse run` has seen, and that copy lifts it.
    const flagged = (): string[] =>
      health.stateOf(this.#store)?.unreadableHolds.filter((key) => !key.includes("@")) ?? [];
    this.#holds ??= compareHolds({ list: this.#list, ruleBackups: cluster.ruleBackups }, this.#store).then(
      ({ doubtful, enforced }) => ({
        doubtful: byNamespace([...doubtful, ...flagged()]),
        enforced,
      }),
      (error) => {
        this.#holds = undefined;
        throw error;
      },
    );
    return this.#holds;
  }

  async #reconcile(kind: Kind, keys: readonly string[] = []): Promise<boolean> {
    const outcomes = await Promise.all(keys.map((key) => this.#queues[kind].addFirst(key)));
    return outcomes.every((outcome) => outcome && !outcome.failedStores.has(this.#store.name));
  }
}
