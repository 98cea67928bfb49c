import type { z } from "zod";
import type { Sql } from "../../../engine/db/database.ts";
import type { Store } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import type { HoldSpec } from "../../../engine/rules/hold.ts";
import { check, inOneLine } from "../../../engine/rules/problems.ts";
import type { Resource, StatusByKind } from "../../../engine/rules/resource.ts";
import { type Context, RESYNC } from "../context.ts";
import { type StatusBoard, splitKey } from "../statusBoard.ts";
import type { Attempts } from "../../stores/health.ts";
import type { Outcome } from "../workQueue.ts";
import { isForOtherStore, type KeepingKind, ruleKey, specOf } from "./writtenRule.ts";
import { release } from "./release.ts";
import { type Result, stopped } from "./result.ts";
import { asWritten } from "./unplaced.ts";

const RETRY_STATUS = 2000;

export type Release = NonNullable<HoldSpec["release"]>;
type Releasable = { release?: Release | undefined };

export interface Written<K extends KeepingKind, Spec> {
  resource: Resource<K>;
  spec: Spec;
}

/** What holds and minimums do differently. */
export interface KeepingRule<K extends KeepingKind, Spec, Stored> {
  kind: K;
  schema: z.ZodType<Spec>;
  board: StatusBoard<K>;
  named(sql: Sql, namespace: string, name: string): Promise<Stored[]>;
  /** Without `written`, the operator's own copy stands in for the resource. It adds its failures to `seen`. */
  enforce(
    context: Context,
    key: string,
    written: Written<K, Spec> | undefined,
    seen: Attempts<Stored[]>,
  ): Promise<Result<K>>;
  releaseIn(engine: Engine, store: Store, seen: Stored[], uid: string, release: Release): Promise<number | null>;
  /** Its counts once it is released. */
  released: StatusByKind[K];
  onReport?(before: StatusByKind[K], after: StatusByKind[K]): void;
}

/** Brings every store in line with one hold or minimum. A store that does not take it has its namespace stopped. */
export async function reconcileRule<K extends KeepingKind, Spec extends Releasable, Stored>(
  context: Context,
  rule: KeepingRule<K, Spec, Stored>,
  key: string,
): Promise<Outcome> {
  const { engine, cluster, health, unplaced } = context;
  const { kind, board } = rule;
  const { namespace, name } = splitKey(key);
  const ownKey = ruleKey({ kind, namespace, name });
  const beganAt = performance.now();
  const lastSeen = unplaced.get(ownKey)?.resource as Resource<K> | undefined;
  const stores = await health.storesToHold(namespace);
  const seen = await health.inEach(stores, (store) => rule.named(store.database, namespace, name));
  // What was last seen has no release, so acting on it can only keep more.
  const found = await cluster.get(kind, namespace, name).catch((error) => lastSeen ?? Promise.reject(error));
  const resource = found ?? (lastSeen && specOf(asWritten(lastSeen)) ? lastSeen : undefined);
  context.leading.throwIfAborted();
  const { value: spec, problems } = resource ? check(rule.schema, resource.spec, ["spec"]) : {};

  let result = await (resource && spec?.release
    ? release(context, rule, resource, spec.release, seen)
    : rule.enforce(context, key, resource && spec && { resource, spec }, seen));
  if (problems) result = stopped("Invalid", inOneLine(problems));
  context.leading.throwIfAborted();

  const failed = stores.filter((store) => seen.failures.has(store.name));
  const isConcerned = (store: Store): boolean => !resource || !isForOtherStore(engine, store, asWritten(resource));
  const toStop = result.stops ? stores : spec?.release ? [] : failed.filter(isConcerned);
  const toLift = stores.filter((store) => !result.stops && !failed.includes(store));
  const flag = splitKey(ownKey).name;
  // A copy of `lapse run` that does not lead adds the uid of its own version to the flag.
  const isOwn = (each: string): boolean =>
    each === flag || (spec?.release ? each.startsWith(`${flag}@`) : each === `${flag}@${resource?.metadata.uid}`);
  const [unstopped] = await Promise.all([
    unplaced.stop(context, ownKey, resource, toStop),
    health.inEach(toLift, (store) => unplaced.lift(context, store, ownKey, beganAt, isOwn), seen.failures),
  ]);
  const isFailed = result.isFailed === true || seen.failures.size > 0 || unstopped.length > 0;
  if (!isFailed) unplaced.forget(ownKey, beganAt);

  const failedStores = new Set((spec?.release ? failed : unstopped).map((store) => store.name));
  const outcome = { failedStores, isFailed, again: result.again ?? RESYNC };
  if (!found) {
    board.forget(key);
    return result.active.reason === "Gone" ? { ...outcome, again: Infinity } : outcome;
  }
  const { active, status, findings = [] } = result;
  const before = board.statusOf(found);
  const isWritten = await board.report(found, { effectiveAt: undefined, ...status }, [
    { type: "Active", ...active },
    // Flux and Argo CD wait for Ready, and a rule that is released has also done what its spec says.
    { type: "Ready", ...active, isMet: active.isMet || (active.reason === "Released" && spec?.release !== undefined) },
    ...findings,
  ]);
  rule.onReport?.(before, board.statusOf(found));
  // Where the get failed, the resource may have changed since it was seen.
  return isWritten && found !== lastSeen ? outcome : { ...outcome, again: Math.min(outcome.again, RETRY_STATUS) };
}
