import { confirmRules } from "../engine/lifecycle/rules/halts.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import { APPROVE_ANNOTATION, type Kind, type Resource } from "../engine/rules/resource.ts";
import { beginConfirmation } from "../engine/store/rules/halts.ts";
import { holdNamesInForce } from "../engine/store/rules/holds.ts";
import { policyHeads } from "../engine/store/rules/policies.ts";
import type { Store } from "../engine/store/store.ts";
import type { Context } from "./context.ts";
import { compareHolds } from "./holdCopy.ts";
import { reconcileHold } from "./holdReconciler.ts";
import { reconcilePolicy } from "./policyReconciler.ts";
import { keyOf } from "./statusBoard.ts";
import { type Outcome, WorkQueue } from "./workQueue.ts";

const KINDS = ["LegalHold", "RetentionPolicy"] as const;
const CONCURRENCY = 4;

/** What a reconcile depends on. A write to status changes none of it, and so starts none. */
function fingerprint({ metadata }: Resource): string {
  return [
    metadata.uid,
    metadata.generation,
    metadata.deletionTimestamp,
    metadata.annotations?.[APPROVE_ANNOTATION],
  ].join();
}

/** Decides which resources need reconciling: on a change, after a list, and before a store is confirmed. */
export class Resources {
  readonly #context: Context;
  /** Holds have a queue of their own, so that no slow count for a policy delays one. */
  readonly #queues: Record<Kind, WorkQueue>;
  readonly #seen: Record<Kind, Map<string, string>> = { LegalHold: new Map(), RetentionPolicy: new Map() };
  /** Monotonic. Before the first list it is the start of the term, so the age still rises. */
  listedAt = performance.now();
  /** Holds in force whose resource is gone, or on its way. */
  orphanedHolds: string[] = [];

  constructor(context: Context) {
    const { engine, leading } = context;
    this.#context = context;
    this.#queues = {
      LegalHold: new WorkQueue((key) => this.#reconcileHold(key), CONCURRENCY, engine.log, leading),
      RetentionPolicy: new WorkQueue((key) => reconcilePolicy(context, key), CONCURRENCY, engine.log, leading),
    };
  }

  watch(): void {
    for (const kind of KINDS)
      this.#context.cluster.watch(kind, (resource) => this.#notice(kind, resource), this.#context.leading);
  }

  /** Lists afresh, which catches whatever a watch has missed. */
  async relist(): Promise<void> {
    const { cluster, health, engine } = this.#context;
    // One that a watch reports while the list is being read is absent from the list, and has not gone.
    const before = {
      LegalHold: [...this.#seen.LegalHold.keys()],
      RetentionPolicy: [...this.#seen.RetentionPolicy.keys()],
    };
    const listed = {
      LegalHold: await cluster.list("LegalHold"),
      RetentionPolicy: await cluster.list("RetentionPolicy"),
    };
    this.listedAt = performance.now();
    for (const kind of KINDS) {
      const present = new Set(listed[kind].map(({ metadata }) => keyOf(metadata)));
      for (const resource of listed[kind]) this.#notice(kind, resource);
      for (const key of before[kind]) {
        if (!present.has(key) && this.#seen[kind].delete(key)) this.#queues[kind].addFirst(key);
      }
    }
    const { results } = await health.inEach(engine.stores.values(), (store) => holdNamesInForce(store.database));
    const living = new Set(
      listed.LegalHold.filter(({ metadata }) => !metadata.deletionTimestamp).map(({ metadata }) => keyOf(metadata)),
    );
    const deleting = listed.LegalHold.map(({ metadata }) => keyOf(metadata)).filter((key) => !living.has(key));
    // A hold that was placed after the list was taken is no orphan.
    const orphans = [...new Set([...results.values()].flat().map(keyOf))].filter(
      (key) => deleting.includes(key) || !this.#seen.LegalHold.has(key),
    );
    for (const key of orphans.filter((orphan) => !this.orphanedHolds.includes(orphan)))
      engine.log.warn({ hold: key }, "a hold is in force, and its resource is gone");
    this.orphanedHolds = orphans;
  }

  /** Brings the store in line with a fresh list and with the operator's copies, and then confirms its rules. */
  async confirm(store: Store, putPausesBack: () => Promise<void>): Promise<void> {
    const { cluster, engine, health, leading } = this.#context;
    const { incarnation, confirmed } = await beginConfirmation(store.database);
    if (!confirmed) await putPausesBack();
    const holds = await compareHolds(cluster, store);
    const keys = {
      LegalHold: [...holds.doubtful, ...(health.stateOf(store)?.unreadableHolds ?? [])],
      RetentionPolicy: [
        ...(await cluster.list("RetentionPolicy")).map(({ metadata }) => keyOf(metadata)),
        ...(await policyHeads(store.database)).filter(({ retired }) => !retired).map(keyOf),
      ],
    };
    const outcomes = await Promise.all(
      KINDS.flatMap((kind) => [...new Set(keys[kind])].map((key) => this.#queues[kind].addFirst(key))),
    );
    leading.throwIfAborted();
    if (outcomes.some((outcome) => !outcome || outcome.failedStores.has(store.name))) {
      throw new Refusal("unavailable", `Store ${store.name} did not take every rule, so it is not confirmed yet.`);
    }
    if (!(await confirmRules(store, incarnation, engine.keyring().id))) {
      throw new Refusal(
        "unavailable",
        `Store ${store.name} was not confirmed: it restarted again, or uses another keyring.`,
      );
    }
    engine.log.info({ store: store.name }, "rules confirmed");
    // Their status may still speak of this store's absence.
    for (const key of holds.enforced) this.#queues.LegalHold.add(key);
  }

  async drained(): Promise<void> {
    await Promise.all(KINDS.map((kind) => this.#queues[kind].drained()));
  }

  async #reconcileHold(key: string): Promise<Outcome> {
    const outcome = await reconcileHold(this.#context, key);
    // A survey reads every hold, so a burst of them ends in one.
    if (!this.#queues.LegalHold.hasWaiting) this.#context.surveyBell.ring();
    return outcome;
  }

  #notice(kind: Kind, resource: Resource): void {
    const key = keyOf(resource.metadata);
    if (this.#seen[kind].get(key) === fingerprint(resource)) return;
    this.#seen[kind].set(key, fingerprint(resource));
    this.#queues[kind].addFirst(key);
  }
}
