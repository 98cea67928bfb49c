import { beginConfirmation } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import { confirmRules } from "../../engine/policies/stops.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { type Resource, splitKey } from "../../engine/rules/resource.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import { Wakeup } from "../../engine/runtime/loop.ts";
import type { KindApi } from "../runtime/api.ts";
import type { Context } from "../runtime/context.ts";
import type { Controller } from "../runtime/kind.ts";
import { WrittenRule } from "../runtime/placing/writtenRule.ts";
import { backupKey, resourceKeys } from "./ruleBackups.ts";

/** How long the namespaces that are ready wait for the others, so that a store is usually confirmed in one write. */
const PATIENCE = 1000;

type KeysByNamespace = Map<string, string[]>;

/** Holds and minimums, by the keys of their backups. */
interface Comparison {
  /** Those that the store has in full, and those whose release is done. */
  settled: Set<string>;
  /** All others, whatever the reason. Each must be reconciled. */
  doubtful: KeysByNamespace;
}

function byNamespace(keys: readonly string[]): KeysByNamespace {
  return Map.groupBy(new Set(keys), (key) => splitKey(key).namespace);
}

/** Gives one store every rule, and confirms it namespace by namespace: one namespace's trouble stops only that namespace. */
export class Confirmer {
  /** The namespaces that the last round could not finish. Undefined until a round has ended, and again after an outage. */
  unfinished: ReadonlySet<string> | undefined;
  readonly #context: Context;
  readonly #store: Store;
  readonly #controllers: ReadonlyMap<KindApi, Controller>;
  readonly #list: (kind: KindApi) => Promise<Resource[]>;
  /** The namespaces in which the round has come as far as the requests. */
  readonly #takingRequests = new Set<string>();
  #compared: Promise<Comparison> | undefined;

  constructor(
    context: Context,
    store: Store,
    controllers: ReadonlyMap<KindApi, Controller>,
    list: (kind: KindApi) => Promise<Resource[]>,
  ) {
    this.#context = context;
    this.#store = store;
    this.#controllers = controllers;
    this.#list = list;
  }

  /** Gives the store any of the namespace's holds and minimums that it lacks. False if it did not take them all. */
  async giveKeepingRules(namespace: string, settled: ReadonlySet<string> = new Set()): Promise<boolean> {
    const { doubtful } = await this.#comparison();
    const unplaced = byNamespace(this.#context.unplaced.keys().filter((key) => !settled.has(key)));
    const keys = new Set([doubtful, unplaced].flatMap((each) => each.get(namespace) ?? []));
    for (const kind of this.#context.keepingKinds)
      if (!(await this.#reconcile(kind, resourceKeys(kind, keys)))) return false;
    doubtful.delete(namespace);
    return true;
  }

  hasStandingRules(namespace: string): boolean {
    const state = this.#context.health.stateOf(this.#store);
    return (
      this.#takingRequests.has(namespace) || (state?.confirmed === true && !state.waitingNamespaces.includes(namespace))
    );
  }

  /** One round, against a fresh list and the rule backups. `putPausesBack` runs if the store may have lost or missed writes. */
  async confirm(putPausesBack: (isConfirmed: boolean) => Promise<void>): Promise<void> {
    const { engine, health, leading, unplaced } = this.#context;
    const store = this.#store;
    const state = await beginConfirmation(store.database);
    if (!state.confirmed || !this.unfinished) await putPausesBack(state.confirmed);
    const retrying = state.confirmed ? this.unfinished?.union(new Set(state.waitingNamespaces)) : undefined;
    this.#compared = undefined;
    const { doubtful, settled } = await this.#comparison();
    const required = new Map<KindApi, KeysByNamespace>();
    for (const [kind, controller] of this.#controllers)
      required.set(kind, byNamespace((await controller.keysToConfirm?.(store)) ?? []));
    const lists = [doubtful, byNamespace(unplaced.keys()), ...required.values()];
    const withRules = lists.flatMap((keys) => [...keys.keys()]);
    const pending = new Set(retrying ?? withRules.filter((each) => health.storesOf(each).includes(store)));
    const give = async (namespace: string): Promise<void> => {
      // At the start of a term every hold counts as unplaced. Skipping the settled ones saves a reconcile for each.
      if (!(await this.giveKeepingRules(namespace, settled).catch(() => false))) return;
      for (const [kind, keys] of required) {
        if (kind.isRequest) this.#takingRequests.add(namespace);
        const isTaken = await this.#reconcile(kind, keys.get(namespace));
        this.#takingRequests.delete(namespace);
        // A request that cannot be placed is tried again by itself, and must not stop the namespace's expiry.
        if (!isTaken && !kind.isRequest) return;
      }
      pending.delete(namespace);
    };
    let running = pending.size;
    const done = new Wakeup();
    for (const namespace of [...pending]) void give(namespace).then(() => --running === 0 && done.notify());

    let written = retrying && state.waitingNamespaces.toSorted().join();
    for (let isLast = false; !isLast; ) {
      if (running > 0) await done.wait(PATIENCE, leading);
      leading.throwIfAborted();
      isLast = running === 0;
      // A namespace that is already confirmed has lost no rules, so it keeps running while its reconciles finish.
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
    if (retrying) return;
    // The status of the rules that were skipped may still say that this store is away.
    for (const kind of this.#context.keepingKinds)
      for (const key of resourceKeys(kind, settled)) this.#context.of(kind).queue.add(key);
    for (const controller of this.#controllers.values()) await controller.onConfirmed?.();
  }

  #comparison(): Promise<Comparison> {
    this.#compared ??= this.#compare().catch((error) => {
      this.#compared = undefined;
      throw error;
    });
    return this.#compared;
  }

  /** Compares a fresh list of holds and minimums, and their backups, with the store, in bulk. */
  async #compare(): Promise<Comparison> {
    const { cluster, health, keepingKinds } = this.#context;
    const listed = new Map<string, WrittenRule>();
    for (const kind of keepingKinds)
      for (const { metadata, spec } of await this.#list(kind))
        listed.set(backupKey(kind, metadata), new WrittenRule(kind, metadata, spec));
    const backups = await cluster.ruleBackups.list().catch((error) => {
      throw new Refusal("unavailable", `The rule backups cannot be listed: ${causeOf(error)}`);
    });
    const settled = new Set<string>();
    for (const [namespace, own] of Map.groupBy(listed, ([, rule]) => rule.namespace)) {
      const { rules } = await this.#store.snapshot(namespace);
      for (const [key, { kind, name, spec }] of own) {
        const backup = backups.get(key);
        // A store that has lost a release only keeps more, until the rule's own reconcile.
        const isSettled = spec?.release
          ? backup === undefined
          : spec && kind.keeping.isSettled?.(rules, name, spec, backup ?? "");
        if (isSettled) settled.add(key);
      }
    }
    // A flag with a uid is for a rule that only another instance of `lapse run` has seen, and that instance lifts it.
    const flagged = health.stateOf(this.#store)?.unreadableHolds.filter((key) => !key.includes("@")) ?? [];
    const unsettled = [...listed.keys(), ...backups.keys()].filter((key) => !settled.has(key));
    return { settled, doubtful: byNamespace([...unsettled, ...flagged]) };
  }

  async #reconcile(kind: KindApi, keys: readonly string[] = []): Promise<boolean> {
    const outcomes = await Promise.all(keys.map((key) => this.#context.of(kind).queue.addFirst(key)));
    return outcomes.every((outcome) => outcome && !outcome.failedStores.has(this.#store.name));
  }
}
