import type { Store } from "../../engine/db/store.ts";
import { APPROVE_ANNOTATION, type Kind, keyOf, type Resource } from "../../engine/rules/resource.ts";
import type { CommonStatus } from "../../engine/rules/status.ts";
import { Confirmer } from "../stores/confirmer.ts";
import { isKeeping, type KeepingKind, type KindApi, loggable } from "./api.ts";
import type { Context, Tracked } from "./context.ts";
import type { Controller, KindDefinition } from "./kind.ts";
import { KINDS_IN_ORDER, kindNamed } from "./kinds.ts";
import { reconcile } from "./reconcile.ts";
import { StatusBoard } from "./statusBoard.ts";
import { type Outcome, WorkQueue } from "./workQueue.ts";

const CONCURRENCY = 4;

/** What a reconcile depends on. A write to status changes none of it, and so starts none. */
function fingerprint({ metadata }: Resource): string {
  const { uid, generation, deletionTimestamp, annotations } = metadata;
  return [uid, generation, deletionTimestamp, annotations?.[APPROVE_ANNOTATION]].join();
}

type Shared = Omit<
  Context,
  "keepingKinds" | "resources" | "of" | "giveKeepingRules" | "hasStandingRules" | "hasConfirmed"
>;

/** Starts every kind's controller, and queues the resources that need reconciling: on a change, and after a list. */
export class Resources {
  readonly context: Context;
  readonly controllers = new Map<KindApi, Controller>();
  readonly #tracked = new Map<Kind, Tracked>();
  readonly #confirmers = new Map<Store, Confirmer>();
  /** Monotonic. Before the first list it is the start of the term, so the age still rises. */
  listedAt = performance.now();

  constructor(shared: Shared) {
    const { engine, cluster, leading } = shared;
    const context: Context = {
      ...shared,
      keepingKinds: KINDS_IN_ORDER.filter((kind): kind is KindDefinition & KeepingKind => isKeeping(kind)),
      resources: () => [...this.#tracked.values()].flatMap(({ board }) => board.all()),
      of: <Status extends CommonStatus>({ name }: KindApi) => this.#tracked.get(name) as Tracked<Status>,
      giveKeepingRules: async (store, namespace) => {
        // Each kind has a watch of its own, so a policy can be heard of before the hold that was applied with it.
        await Promise.all(context.keepingKinds.map((kind) => this.#list(kind, namespace)));
        return this.confirmerOf(store).giveKeepingRules(namespace);
      },
      hasStandingRules: (store, namespace) => this.confirmerOf(store).hasStandingRules(namespace),
      hasConfirmed: (store) => this.confirmerOf(store).unfinished !== undefined,
    };
    this.context = context;
    for (const kind of KINDS_IN_ORDER) {
      const run = (key: string): Promise<Outcome> => reconcile(context, kind, controller, key);
      const queue = new WorkQueue(run, CONCURRENCY, leading, (key, error) =>
        engine.log.warn(loggable(kind, key, error), "reconciling failed"),
      );
      this.#tracked.set(kind.name, { board: new StatusBoard(kind, cluster, engine.log), queue, seen: new Map() });
      const controller = kind.start(context);
      this.controllers.set(kind, controller);
    }
    for (const store of engine.stores.values())
      this.#confirmers.set(store, new Confirmer(context, store, this.controllers, (kind) => this.#list(kind)));
  }

  confirmerOf(store: Store): Confirmer {
    return this.#confirmers.get(store) as Confirmer;
  }

  watch(): void {
    const { cluster, leading } = this.context;
    for (const kind of KINDS_IN_ORDER) cluster.watch(kind.name, (resource) => this.#notice(kind, resource), leading);
  }

  /** Lists afresh, which catches whatever a watch has missed. */
  async relist(): Promise<void> {
    const listings = new Map<Controller, Resource[]>();
    for (const [kind, controller] of this.controllers) {
      const { seen, queue } = this.context.of(kind);
      // One that a watch reports while the list is being read is absent from the list, and has not gone.
      const before = new Set(seen.keys());
      const listed = await this.#list(kind);
      for (const key of before.difference(new Set(listed.map(({ metadata }) => keyOf(metadata)))))
        if (seen.delete(key)) queue.addFirst(key);
      listings.set(controller, listed);
    }
    this.listedAt = performance.now();
    for (const [controller, listed] of listings) await controller.onListed?.(listed);
  }

  isFailing({ kind, metadata }: Resource): boolean {
    return this.context.of(kindNamed(kind)).queue.isFailing(keyOf(metadata));
  }

  async drained(): Promise<void> {
    const queues = this.#tracked.values().map(({ queue }) => queue);
    await Promise.all([...this.controllers.values(), ...queues].map((each) => each.drained?.()));
  }

  /** Lists a kind and queues what has changed, so that nothing waits for the lists of other kinds. */
  async #list(kind: KindApi, namespace?: string): Promise<Resource[]> {
    const listed = await this.context.cluster.list(kind.name, namespace);
    for (const resource of listed) this.#notice(kind, resource);
    return listed;
  }

  #notice(kind: KindApi, resource: Resource): void {
    const { seen, queue } = this.context.of(kind);
    const key = keyOf(resource.metadata);
    if (seen.get(key) === fingerprint(resource)) return;
    const { generation, deletionTimestamp } = resource.metadata;
    // What an earlier leader has reconciled must not hold up what it had not come to.
    const isOld = !seen.has(key) && !deletionTimestamp && resource.status?.observedGeneration === generation;
    seen.set(key, fingerprint(resource));
    if (isKeeping(kind) && !deletionTimestamp) this.context.unplaced.note(kind, resource);
    if (isOld) queue.add(key);
    else queue.addFirst(key);
  }
}
