import type { Store } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import { liftStop, stopNamespace, withdrawConfirmation } from "../../../engine/holds/flags.ts";
import { type Resource, splitKey } from "../../../engine/rules/resource.ts";
import type { StoreContext } from "../../stores/health.ts";
import { backupKey } from "../../stores/ruleBackups.ts";
import type { KeepingKind } from "../api.ts";
import { WrittenRule } from "./writtenRule.ts";

/** A rule is usually placed well within this time, and lifting a stop costs its namespace a rescan. */
export const PLACING_PATIENCE = 2000;

interface Unplaced {
  /** The resource as last seen. It is used if the resource cannot be read, or is deleted before it has a backup. */
  resource: Resource | undefined;
  written: WrittenRule | undefined;
  /** Monotonic. */
  seenAt: number;
  /**
   * "owed": the store is to get a flag. "safe": it has the rule or its flag. "waiting": it refused the flag, so the
   * namespace is unconfirmed there. "exposed": it refused that too, and may still destroy what the rule keeps.
   */
  stores: Map<Store, "owed" | "safe" | "waiting" | "exposed">;
}

function unplaced(kind: KeepingKind, resource: Resource | undefined, seenAt: number): Unplaced {
  const written = resource && new WrittenRule(kind, resource.metadata, resource.spec);
  return { resource, written, seenAt, stores: new Map() };
}

/** The holds and minimums that have been seen and are not yet known to be in place. It stops their namespaces meanwhile. */
export class UnplacedRules {
  /** By the key of each one's backup. */
  readonly #rules = new Map<string, Unplaced>();
  /** The last write of each flag. Writes run in order, so that a slow stop cannot undo a later lift. */
  readonly #writes = new Map<string, Promise<unknown>>();

  note(kind: KeepingKind, resource: Resource): void {
    const key = backupKey(kind, resource.metadata);
    const known = this.lastSeen(key)?.metadata;
    // A slow list can end after the watch has shown a later version.
    if (known?.uid === resource.metadata.uid && known.generation > resource.metadata.generation) return;
    const rule = unplaced(kind, resource, performance.now());
    if (rule.written?.spec?.release) this.#rules.delete(key);
    else this.#rules.set(key, rule);
  }

  lastSeen(key: string): Resource | undefined {
    return this.#rules.get(key)?.resource;
  }

  keys(): string[] {
    return [...this.#rules.keys()];
  }

  namespacesIn(store: Store, state: "waiting" | "exposed"): string[] {
    return [...this.#rules].flatMap(([key, { stores }]) =>
      stores.get(store) === state ? splitKey(key).namespace : [],
    );
  }

  /** Forgets a rule, unless a newer version of it has been seen since its reconcile began. */
  forget(key: string, beganAt: number): void {
    if (!this.#isSeenSince(key, beganAt)) this.#rules.delete(key);
  }

  /** Stops the rule's namespace in these stores. Returns those that did not take the flag. */
  async stop(
    context: StoreContext,
    kind: KeepingKind,
    key: string,
    resource: Resource | undefined,
    stores: Store[],
  ): Promise<Store[]> {
    if (stores.length === 0) return [];
    const rule = this.#rules.get(key) ?? unplaced(kind, resource, -Infinity);
    this.#rules.set(key, rule);
    for (const store of stores) if ((rule.stores.get(store) ?? "safe") === "safe") rule.stores.set(store, "owed");
    await Promise.all(stores.map((store) => this.#secure(context, store, key, rule)));
    return stores.filter((store) => rule.stores.get(store) !== "safe");
  }

  /** Lifts the flags that `isOwn` picks, unless a newer version of the rule has been seen since its reconcile began. */
  lift(engine: Engine, store: Store, key: string, beganAt: number, isOwn: (flag: string) => boolean): Promise<void> {
    return this.#inTurn(store, key, async () => {
      if (this.#isSeenSince(key, beganAt)) return;
      this.#rules.get(key)?.stores.set(store, "safe");
      await liftStop(engine, store, splitKey(key).namespace, isOwn);
    });
  }

  /** Stops the namespaces of rules that have failed or are slow to arrive. Given `urgent`, it stops that namespace for any rule not yet in place. */
  async guard(context: StoreContext, store: Store, urgent?: string): Promise<void> {
    const due = [...this.#rules].filter(([key, { written, seenAt, stores }]) => {
      const { namespace } = splitKey(key);
      if (stores.get(store) === "safe" || !context.health.storesOf(namespace).includes(store)) return false;
      if (!stores.has(store) && written?.concerns(context.engine, store) === false) return false;
      return urgent ? namespace === urgent : stores.has(store) || performance.now() - seenAt > PLACING_PATIENCE;
    });
    const secureAll = async (rules: typeof due): Promise<void> => {
      for (const [key, rule] of rules) await this.#secure(context, store, key, rule);
    };
    await Promise.all([...Map.groupBy(due, ([key]) => splitKey(key).namespace).values()].map(secureAll));
  }

  #isSeenSince(key: string, instant: number): boolean {
    return (this.#rules.get(key)?.seenAt ?? -Infinity) > instant;
  }

  #secure({ engine, health, leading }: StoreContext, store: Store, key: string, rule: Unplaced): Promise<void> {
    const { namespace, name: flag } = splitKey(key);
    const attempt = async (): Promise<"safe" | "waiting"> => {
      const unchecked = !rule.stores.has(store) && rule.written;
      if (unchecked && (await unchecked.isInForce(engine, store).catch(() => false))) return "safe";
      try {
        await stopNamespace(store, namespace, flag);
        return "safe";
      } catch {
        await withdrawConfirmation(store, namespace);
        return "waiting";
      }
    };
    return this.#inTurn(store, key, async () => {
      if (leading.aborted || this.#rules.get(key) !== rule || rule.stores.get(store) === "safe") return;
      rule.stores.set(store, (await health.inEach([store], attempt)).results.get(store) ?? "exposed");
    });
  }

  #inTurn(store: Store, key: string, write: () => Promise<void>): Promise<void> {
    const id = `${store.name} ${key}`;
    const written = (this.#writes.get(id) ?? Promise.resolve()).then(write, write);
    this.#writes.set(id, written);
    return written.finally(() => this.#writes.get(id) === written && this.#writes.delete(id));
  }
}
