import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { liftStop, stopNamespace } from "../../engine/holds/flags.ts";
import type { StoredRule } from "../../engine/holds/ruleTable.ts";
import { keyOf, splitKey } from "../../engine/rules/resource.ts";
import { delay, tryEach } from "../../engine/runtime/loop.ts";
import { isOpenTo } from "../../engine/runtime/settings.ts";
import { loggable } from "../runtime/api.ts";
import { PLACING_PATIENCE } from "../runtime/placing/unplaced.ts";
import type { WrittenRule } from "../runtime/placing/writtenRule.ts";
import { backupKey } from "../stores/ruleBackups.ts";
import { keepingRuleIn, uidOf } from "./folderRules.ts";
import type { Applied } from "./localCluster.ts";

/** One version of a hold or a minimum. Its key is `namespace/flag`. */
interface Version {
  key: string;
  uid: string;
  rule: WrittenRule;
}

function versionsIn(manifests: readonly Applied[]): Version[] {
  return manifests.flatMap((manifest) => {
    const [rule, uid] = [keepingRuleIn(manifest), uidOf(manifest)];
    return rule ? { key: `${backupKey(rule.kind, rule)}@${uid}`, uid, rule } : [];
  });
}

/**
 * Places the holds and minimums that only this instance's folder has so far, in one store. They only ever add, so that
 * needs no lock. One that cannot be placed stops its namespace, under a flag that has this version's uid.
 */
export class FollowerRules {
  readonly #engine: Engine;
  readonly #store: Store;
  /** By key: the versions that the last round had, and whether each was in place. */
  readonly #known = new Map<string, boolean>();
  /** The keys of those that are still being placed. */
  readonly #underWay = new Set<string>();

  constructor(engine: Engine, store: Store) {
    this.#engine = engine;
    this.#store = store;
  }

  /** Throws if a rule is neither in force nor has stopped its namespace. */
  async place(manifests: readonly Applied[], signal: AbortSignal): Promise<void> {
    const [engine, store] = [this.#engine, this.#store];
    const wanted = versionsIn(manifests).filter(
      ({ rule }) => !rule.spec?.release && isOpenTo(store.settings, rule.namespace) && rule.concerns(engine, store),
    );
    // One query for each kind, so that a thousand holds that are in place cost no more.
    const stored = new Map<string, StoredRule>();
    for (const kind of new Set(wanted.map(({ rule }) => rule.kind)))
      for (const each of await kind.keeping.table.inForce(store.database).catch(() => []))
        stored.set(backupKey(kind, each), each);
    const secureAll = (versions: Version[]): Promise<void> =>
      tryEach(versions, (version) => {
        signal.throwIfAborted();
        return this.#secure(version, stored.get(backupKey(version.rule.kind, version.rule)));
      });
    const byNamespace = Map.groupBy(wanted, ({ rule }) => rule.namespace);
    for (const outcome of await Promise.allSettled(byNamespace.values().map(secureAll)))
      if (outcome.status === "rejected") throw outcome.reason;
    await this.#forgetAllBut(wanted);
  }

  /** Lifts the flags of the versions that the folder no longer has. */
  async forgetAllBut(manifests: readonly Applied[]): Promise<void> {
    if (this.#known.size > 0) await this.#forgetAllBut(versionsIn(manifests));
  }

  async #forgetAllBut(versions: readonly Version[]): Promise<void> {
    const current = new Set(versions.map(({ key }) => key));
    for (const [key, isPlaced] of this.#known) {
      if (current.has(key)) continue;
      const { namespace, name } = splitKey(key);
      if (!isPlaced) await liftStop(this.#engine, this.#store, namespace, (flag) => flag === name);
      this.#known.delete(key);
    }
  }

  async #secure(version: Version, current: StoredRule | undefined): Promise<void> {
    const { key } = version;
    const { namespace, name: flag } = splitKey(key);
    const isPlaced = !this.#underWay.has(key) && (await this.#placeInTime(version, current));
    if (isPlaced && this.#known.get(key) === true) return;
    this.#known.set(key, false);
    if (!isPlaced) return stopNamespace(this.#store, namespace, flag);
    // An earlier process may have left a flag for an earlier version.
    await liftStop(this.#engine, this.#store, namespace, (each) => each.startsWith(`${flag.split("@")[0]}@`));
    this.#known.set(key, true);
  }

  /** False if it fails or is slow. A slow one goes on in the background, so that it delays no other. */
  #placeInTime({ key, uid, rule }: Version, current: StoredRule | undefined): Promise<boolean> {
    const { kind, namespace, name, written, spec } = rule;
    if (!spec) return Promise.resolve(false);
    const done = new AbortController();
    this.#underWay.add(key);
    const placing = kind.keeping
      .placeAsFollower(this.#engine, this.#store, { namespace, name, uid, written, spec }, current)
      .catch((error) => {
        if (this.#known.get(key) !== false)
          this.#engine.log.warn(loggable(kind, keyOf(rule), error), "a rule could not be placed");
        return false;
      })
      .finally(() => this.#underWay.delete(key));
    return Promise.race([placing, delay(PLACING_PATIENCE, done.signal).then(() => false)]).finally(() => done.abort());
  }
}
