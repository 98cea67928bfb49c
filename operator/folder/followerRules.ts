import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { liftStop, stopNamespace } from "../../engine/holds/flags.ts";
import { holdTable } from "../../engine/holds/holds.sql.ts";
import { placeHold } from "../../engine/holds/write.ts";
import { minimumTable } from "../../engine/minimums/minimums.sql.ts";
import { placeMinimum, stopsNamespace, storesToKeep } from "../../engine/minimums/write.ts";
import { holdSpec, scopeOf, storedScope } from "../../engine/rules/hold.ts";
import { isMoved, minimumSpec } from "../../engine/rules/minimum.ts";
import { delay } from "../../engine/runtime/loop.ts";
import { isOpenTo } from "../../engine/runtime/settings.ts";
import { covers } from "../kinds/hold/backup.ts";
import { PLACING_PATIENCE } from "../runtime/placing/unplaced.ts";
import { isForOtherStore, isInForce, isKeeping, ruleKey, specOf } from "../runtime/placing/writtenRule.ts";
import { loggable } from "../runtime/secrecy.ts";
import { keyOf, splitKey } from "../runtime/statusBoard.ts";
import { uidOf } from "./folderHolds.ts";
import type { Applied } from "./localCluster.ts";

/**
 * Places the holds and minimums that only this instance's folder has so far, in one store. They only ever add, so that
 * needs no lock. One that cannot be placed stops its namespace, under a flag that has this version's uid.
 */
export class FollowerRules {
  readonly #engine: Engine;
  readonly #store: Store;
  /** As namespace/flag: the versions that the last round had, and whether each was in place. */
  readonly #known = new Map<string, boolean>();
  /** Those whose placing has outlasted a round. */
  readonly #underWay = new Set<string>();

  constructor(engine: Engine, store: Store) {
    this.#engine = engine;
    this.#store = store;
  }

  /** Throws if a rule is neither in force nor has stopped its namespace. */
  async place(manifests: readonly Applied[], signal: AbortSignal): Promise<void> {
    const [engine, store] = [this.#engine, this.#store];
    const wanted = manifests.filter(
      (rule) =>
        isKeeping(rule.kind) &&
        !specOf(rule)?.release &&
        isOpenTo(store.settings, rule.namespace) &&
        !isForOtherStore(engine, store, rule),
    );
    const stored = await holdTable.inForce(store.database).catch(() => []);
    const effective = new Map(stored.flatMap((hold) => (hold.effectiveAt === null ? [] : [[keyOf(hold), hold.scope]])));
    const failures: unknown[] = [];
    const secureAll = async (rules: Applied[]): Promise<void> => {
      for (const rule of rules) {
        signal.throwIfAborted();
        await this.#secure(rule, effective.get(ruleKey(rule))).catch((error) => failures.push(error));
      }
    };
    await Promise.all([...Map.groupBy(wanted, ({ namespace }) => namespace).values()].map(secureAll));
    if (failures.length > 0) throw failures[0];
    await this.forgetAllBut(wanted);
  }

  /** Lifts the flags of the versions that the folder no longer has. */
  async forgetAllBut(manifests: readonly Applied[]): Promise<void> {
    if (this.#known.size === 0) return;
    const current = new Set(manifests.map(flagKey));
    for (const [key, isPlaced] of this.#known) {
      if (current.has(key)) continue;
      const { namespace, name } = splitKey(key);
      if (!isPlaced) await liftStop(this.#engine, this.#store, namespace, (flag) => flag === name);
      this.#known.delete(key);
    }
  }

  async #secure(rule: Applied, effectiveScope: unknown): Promise<void> {
    const key = flagKey(rule);
    const { namespace, name: flag } = splitKey(key);
    const isPlaced = !this.#underWay.has(key) && (await this.#placeInTime(key, rule, effectiveScope));
    if (isPlaced && this.#known.get(key) === true) return;
    this.#known.set(key, false);
    if (!isPlaced) return stopNamespace(this.#store, namespace, flag);
    // An earlier process may have left one for an earlier version.
    await liftStop(
      this.#engine,
      this.#store,
      namespace,
      (each) => each.split("@")[0] === flag.split("@")[0] && each.includes("@"),
    );
    this.#known.set(key, true);
  }

  /** One that is slow goes on alone, so that it delays no other. */
  #placeInTime(key: string, rule: Applied, effectiveScope: unknown): Promise<boolean> {
    const done = new AbortController();
    this.#underWay.add(key);
    const placing = this.#placeOne(rule, effectiveScope)
      .catch((error) => {
        if (this.#known.get(key) !== false)
          this.#engine.log.warn(loggable(rule.kind, keyOf(rule), error), "a rule could not be placed");
        return false;
      })
      .finally(() => this.#underWay.delete(key));
    return Promise.race([placing, delay(PLACING_PATIENCE, done.signal).then(() => false)]).finally(() => done.abort());
  }

  /** Whether the store now keeps all that the rule asks it to. */
  async #placeOne(rule: Applied, effectiveScope: unknown): Promise<boolean> {
    const [engine, store] = [this.#engine, this.#store];
    const { namespace, name, written } = rule;
    const uid = uidOf(rule);
    if (rule.kind === "LegalHold") {
      const spec = holdSpec.parse(written);
      const [scope, before] = [scopeOf(spec), storedScope.safeParse(effectiveScope).data];
      const { reason, requestedBy = null } = spec;
      if (!before || !covers(before, scope))
        await placeHold(store, { namespace, name, uid, scope, reason, requestedBy });
      return true;
    }
    const spec = minimumSpec.parse(written);
    const history = await minimumTable.named(store.database, namespace, name);
    if (history.some((each) => each.uid === uid && each.releasedAt !== null)) return true;
    if (storesToKeep(engine, namespace, spec, [store]).length === 0) return false;
    const current = history.find(({ releasedAt }) => releasedAt === null);
    const before = minimumSpec.safeParse(current?.spec).data;
    // Another instance's version is only ever extended, or the two would rewrite it in turns.
    const adds = !before || (!isMoved(before, spec) && (before.minAge < spec.minAge || isMoved(spec, before)));
    if (adds || (current?.uid === uid && !current.isEffective)) {
      const { objection } = await placeMinimum(engine, store, { namespace, name, uid, spec: written });
      if (stopsNamespace(objection)) return false;
    }
    return isInForce(engine, store, rule);
  }
}

function flagKey(rule: Applied): string {
  return `${ruleKey(rule)}@${uidOf(rule)}`;
}
