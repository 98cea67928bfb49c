import type { Store } from "../../../engine/db/store.ts";
import { liftStop, stopNamespace, withdrawConfirmation } from "../../../engine/holds/flags.ts";
import type { Resource } from "../../../engine/rules/resource.ts";
import type { Context } from "../context.ts";
import { splitKey } from "../statusBoard.ts";
import { isForOtherStore, isInForce, ruleKey, specOf, type WrittenRule } from "./writtenRule.ts";

/** A rule is usually placed well within this time, and lifting a stop costs its namespace a rescan. */
export const PLACING_PATIENCE = 2000;

export interface Unplaced {
  /** As it was last seen. It stands in while the resource cannot be read, or is gone before it has a copy. */
  resource: Resource | undefined;
  /** Monotonic. */
  seenAt: number;
  /** "owed" needs a stop, "safe" has the rule or its flag, "waiting" took no flag and is unconfirmed, and "exposed" took nothing. */
  stores: Map<Store, "owed" | "safe" | "waiting" | "exposed">;
}

export function asWritten({ kind, metadata: { namespace, name }, spec }: Resource): WrittenRule {
  return { kind, namespace, name, written: spec };
}

/** The holds and minimums that have been seen and are not yet known to be in place. It stops their namespaces meanwhile. */
export class UnplacedRules {
  readonly #rules = new Map<string, Unplaced>();
  /** The last write of each flag. They take turns, so that a slow stop cannot land after its lift. */
  readonly #writes = new Map<string, Promise<unknown>>();

  note(resource: Resource): void {
    const rule = asWritten(resource);
    const known = this.#rules.get(ruleKey(rule))?.resource?.metadata;
    // A slow list can end after the watch has shown a later version.
    if (known?.uid === resource.metadata.uid && known.generation > resource.metadata.generation) return;
    if (specOf(rule)?.release) this.#rules.delete(ruleKey(rule));
    else this.#rules.set(ruleKey(rule), { resource, seenAt: performance.now(), stores: new Map() });
  }

  get(key: string): Unplaced | undefined {
    return this.#rules.get(key);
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
  async stop(context: Context, key: string, resource: Resource | undefined, stores: Store[]): Promise<Store[]> {
    if (stores.length === 0) return [];
    const rule = this.#rules.get(key) ?? { resource, seenAt: -Infinity, stores: new Map() };
    this.#rules.set(key, rule);
    for (const store of stores) if ((rule.stores.get(store) ?? "safe") === "safe") rule.stores.set(store, "owed");
    await Promise.all(stores.map((store) => this.#secure(context, store, key, rule)));
    return stores.filter((store) => rule.stores.get(store) !== "safe");
  }

  /** Lifts the flags that `isOwn` picks, unless a newer version of the rule has been seen since its reconcile began. */
  lift(
    { engine }: Context,
    store: Store,
    key: string,
    beganAt: number,
    isOwn: (flag: string) => boolean,
  ): Promise<void> {
    return this.#inTurn(store, key, async () => {
      if (this.#isSeenSince(key, beganAt)) return;
      this.#rules.get(key)?.stores.set(store, "safe");
      await liftStop(engine, store, splitKey(key).namespace, isOwn);
    });
  }

  /** Stops the namespaces of rules that have failed or are slow to arrive. In `urgent`, it has no patience for any. */
  async guard(context: Context, store: Store, urgent?: string): Promise<void> {
    const due = [...this.#rules].filter(([key, { resource, seenAt, stores }]) => {
      const { namespace } = splitKey(key);
      if (stores.get(store) === "safe" || !context.health.storesOf(namespace).includes(store)) return false;
      if (!stores.has(store) && resource && isForOtherStore(context.engine, store, asWritten(resource))) return false;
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

  #secure({ engine, health, leading }: Context, store: Store, key: string, rule: Unplaced): Promise<void> {
    const { namespace, name: flag } = splitKey(key);
    const attempt = async (): Promise<"safe" | "waiting"> => {
      const unchecked = !rule.stores.has(store) && rule.resource;
      if (unchecked && (await isInForce(engine, store, asWritten(unchecked)).catch(() => false))) return "safe";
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
