import type { Store } from "../../engine/db/store.ts";
import { holdNamesInForce } from "../../engine/holds/holds.sql.ts";
import type { Assessment } from "../../engine/policies/admission.ts";
import { APPROVE_ANNOTATION, KINDS, type Kind, type Resource } from "../../engine/rules/resource.ts";
import { Confirmer } from "../stores/confirmer.ts";
import type { Context } from "./context.ts";
import { reconcileErasure } from "../kinds/erasure/reconcile.ts";
import { reconcileHold } from "../kinds/hold/reconcile.ts";
import { isActive } from "../kinds/hold/survey.ts";
import { ImpactCounts } from "../kinds/policy/impactCounts.ts";
import { reconcileMinimum } from "../kinds/minimum/reconcile.ts";
import { isKeeping, KEEPING_KINDS } from "./placing/writtenRule.ts";
import { type PolicyContext, reconcilePolicy } from "../kinds/policy/reconcile.ts";
import { loggable } from "./secrecy.ts";
import { keyOf, splitKey } from "./statusBoard.ts";
import { type Outcome, WorkQueue } from "./workQueue.ts";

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

function byKind<T>(make: (kind: Kind) => T): Record<Kind, T> {
  return Object.fromEntries(KINDS.map((kind) => [kind, make(kind)])) as Record<Kind, T>;
}

/** Decides which resources need reconciling: on a change, and after a list. */
export class Resources {
  readonly #context: Context;
  /** Holds have a queue of their own, so that no policy delays one. */
  readonly #queues: Record<Kind, WorkQueue>;
  readonly #counts: ImpactCounts<Assessment>;
  readonly #confirmers = new Map<Store, Confirmer>();
  readonly #seen: Record<Kind, Map<string, string>> = byKind(() => new Map());
  /** Monotonic. Before the first list it is the start of the term, so the age still rises. */
  listedAt = performance.now();
  /** Holds in force whose resource is gone, or on its way. */
  orphanedHolds: { namespace: string; uid: string }[] = [];

  constructor(context: Context) {
    const { engine, leading } = context;
    this.#context = context;
    this.#counts = new ImpactCounts((key) => this.#queues.RetentionPolicy.addFirst(key), leading);
    // The operator's loops go on writing to the context, so it is extended and not copied.
    const forPolicies: PolicyContext = Object.assign(context, {
      counts: this.#counts,
      giveHolds: async (store: Store, namespace: string) => {
        // Each kind has a watch of its own, so a policy can be heard of before the hold that was applied with it.
        await Promise.all(KEEPING_KINDS.map((kind) => this.#list(kind, namespace)));
        return this.confirmerOf(store).giveHolds(namespace);
      },
    });
    const queue = (kind: Kind, reconcile: (key: string) => Promise<Outcome>): WorkQueue =>
      new WorkQueue(reconcile, CONCURRENCY, leading, (key, error) =>
        engine.log.warn(loggable(kind, key, error), "reconciling failed"),
      );
    this.#queues = {
      LegalHold: queue("LegalHold", (key) => this.#reconcileHold(key)),
      RetentionPolicy: queue("RetentionPolicy", (key) => reconcilePolicy(forPolicies, key)),
      RetentionMinimum: queue("RetentionMinimum", (key) =>
        reconcileMinimum(context, key, () => this.#recheckPolicies(key)),
      ),
      ErasureRequest: queue("ErasureRequest", (key) => reconcileErasure(context, key)),
    };
    for (const store of engine.stores.values())
      this.#confirmers.set(store, new Confirmer(context, store, this.#queues, (kind) => this.#list(kind)));
  }

  confirmerOf(store: Store): Confirmer {
    return this.#confirmers.get(store) as Confirmer;
  }

  watch(): void {
    for (const kind of KINDS)
      this.#context.cluster.watch(kind, (resource) => this.#notice(kind, resource), this.#context.leading);
  }

  /** Lists afresh, which catches whatever a watch has missed. */
  async relist(): Promise<void> {
    const { health, engine } = this.#context;
    // One that a watch reports while the list is being read is absent from the list, and has not gone.
    const before = byKind((kind) => [...this.#seen[kind].keys()]);
    const listed = byKind((): Resource[] => []);
    for (const kind of KINDS) listed[kind] = await this.#list(kind);
    this.listedAt = performance.now();
    for (const kind of KINDS) {
      const present = new Set(listed[kind].map(({ metadata }) => keyOf(metadata)));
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
    const inForce = new Map([...results.values()].flat().map((hold) => [keyOf(hold), hold]));
    const orphans = [...inForce].flatMap(([key, { namespace, uid }]) =>
      deleting.includes(key) || !this.#seen.LegalHold.has(key) ? { namespace, uid } : [],
    );
    for (const { namespace, uid } of orphans)
      if (!this.orphanedHolds.some((known) => known.uid === uid))
        engine.log.warn({ namespace, hold: uid }, "a hold is in force, and its resource is gone");
    this.orphanedHolds = orphans;
  }

  heldNamespaces(): Set<string> {
    const active = this.#context.holds.all().filter(isActive);
    return new Set(
      [...active.map(({ metadata }) => metadata), ...this.orphanedHolds].map(({ namespace }) => namespace),
    );
  }

  isFailing({ kind, metadata }: Resource): boolean {
    return this.#queues[kind].isFailing(keyOf(metadata));
  }

  async drained(): Promise<void> {
    await Promise.all([this.#counts, ...Object.values(this.#queues)].map((each) => each.drained()));
  }

  /** What a list shows is acted on at once, even if the next list fails. */
  async #list<K extends Kind>(kind: K, namespace?: string): Promise<Resource<K>[]> {
    const listed = await this.#context.cluster.list(kind, namespace);
    for (const resource of listed) this.#notice(kind, resource);
    return listed;
  }

  async #reconcileHold(key: string): Promise<Outcome> {
    const outcome = await reconcileHold(this.#context, key);
    // A survey reads every hold, so a burst of them ends in one.
    if (this.#queues.LegalHold.hasWaiting) return outcome;
    this.#context.surveyWakeup.notify();
    this.#context.protectWakeup.notify();
    return outcome;
  }

  /** Their status says which minimums overrule them. */
  #recheckPolicies(minimumKey: string): void {
    for (const key of this.#seen.RetentionPolicy.keys())
      if (splitKey(key).namespace === splitKey(minimumKey).namespace) this.#queues.RetentionPolicy.add(key);
  }

  #notice(kind: Kind, resource: Resource): void {
    const key = keyOf(resource.metadata);
    if (this.#seen[kind].get(key) === fingerprint(resource)) return;
    this.#seen[kind].set(key, fingerprint(resource));
    if (isKeeping(kind) && !resource.metadata.deletionTimestamp) this.#context.unplaced.note({ ...resource, kind });
    this.#queues[kind].addFirst(key);
  }
}
