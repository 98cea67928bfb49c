import { sha256 } from "../crypto/hashes.ts";
import type { Store } from "../db/store.ts";
import { HOUR, SECOND } from "../rules/duration.ts";
import type { Policy } from "../rules/rules.ts";
import { causeOf } from "../runtime/log.ts";
import { isOpenTo } from "../runtime/settings.ts";
import type { Reaped } from "./batch.ts";
import type { CheckedPurge, CleanupHandler, Engine } from "./engine.ts";
import type { PurgeFailure, PurgeItem, PurgeTarget } from "./purgeTarget.ts";
import * as tombstones from "./tombstones.sql.ts";

/** An attempt is cut off well before its lease ends: a new hold becomes Active then, and no purge may still run. */
const ATTEMPT = 10 * SECOND;
const LEASE = 15 * SECOND;

export type Targets = ReadonlyMap<string, PurgeTarget>;

interface Attempt {
  tombstone: tombstones.Tombstone;
  policy: Policy;
  items: readonly (PurgeItem | string)[];
  /** The source's own handler. Without one, the tombstone is a purge target's. */
  handler?: CleanupHandler;
  checked?: CheckedPurge;
}

/** Runs a committed batch's final cleanup, and reports its lag, which is measured to here. If this fails, the tombstone remains. */
export async function finishBatch(engine: Engine, store: Store, reaped: Reaped): Promise<void> {
  const { policy, began, destroyAts, dependents, final } = reaped;
  if (destroyAts.length === 0) return;
  countDestroyed(engine, store, policy, destroyAts.length + dependents);
  if (final) await engine.sources[policy.source].cleanups?.[final.kind]?.run(engine, reaped.ids);
  const now = began.now + performance.now() - began.elapsed;
  const lags = destroyAts.map((destroyAt) => Math.max(0, now - destroyAt - (reaped.allowance ?? 0)));
  engine.metrics.observe("lapse_expiry_lag_seconds", { store: store.name, source: policy.source }, lags);
  if (final) await tombstones.deleteTombstone(store.database, final.id);
}

/** Makes one attempt at a tombstone of this kind that has been ready for `readyFor`. Undefined if there is none. */
export async function attemptCleanup(
  engine: Engine,
  store: Store,
  targets: Targets,
  kind: string,
  readyFor = 0,
): Promise<"done" | "failed" | undefined> {
  for (const { id, namespace } of await tombstones.readyTombstones(store.database, kind, readyFor)) {
    const endsAt = performance.now() + ATTEMPT;
    const attempt = await begin(engine, store, namespace, id);
    if (!attempt) continue;
    const { tombstone, handler, items } = attempt;
    const running = handler
      ? handler.run(engine, tombstone.items, AbortSignal.timeout(ATTEMPT))
      : purge(engine, targets, attempt, endsAt);
    const failure = await running.catch((error) => ({ failedIds: items.map(idOf), cause: causeOf(error) }));
    await end(engine, store, attempt, failure);
    return failure ? "failed" : "done";
  }
  return undefined;
}

function begin(engine: Engine, store: Store, namespace: string, id: string): Promise<Attempt | undefined> {
  return store.behindFence(namespace, async (fenced) => {
    const tombstone = await tombstones.leaseTombstone(fenced.tx, id, fenced.now, LEASE);
    const policy = tombstone && fenced.rules.policies.get(tombstone.policyId);
    if (!tombstone || !policy) return undefined;
    const { kind, items, conditional, origin } = tombstone;
    const source = engine.sources[policy.source];
    if (!conditional && !origin) return { tombstone, policy, items, handler: source.cleanups?.[kind] };
    const checked = await source.beginPurge?.({ ...fenced, engine, policy }, tombstone);
    return checked && { tombstone, policy, items: checked.items, checked };
  });
}

async function purge(
  engine: Engine,
  targets: Targets,
  attempt: Attempt,
  endsAt: number,
): Promise<PurgeFailure | undefined> {
  const { tombstone, policy, checked } = attempt;
  if (attempt.items.length === 0) return undefined;
  const name = tombstones.cleanupName(tombstone.kind);
  const target = targets.get(name);
  if (!target || !isOpenTo(engine.settings.purgeTargets[name] ?? {}, policy.namespace))
    throw new Error("the target is no longer in the settings, or no longer open to the namespace");
  const { send: items = attempt.items as PurgeItem[], failure: withheld } = (await checked?.screen()) ?? {};
  if (items.length === 0) return withheld;
  const timeLeft = Math.ceil(endsAt - performance.now());
  // A process that was frozen after it took the lease must not send what a hold may have caught since.
  if (timeLeft <= 0) throw new Error("the attempt ran out of time before it was sent");
  const deliveryId = `msg_${sha256([tombstone.id, items.map(idOf)]).slice(0, 32)}`;
  const about = { namespace: policy.namespace, policy: policy.name, source: policy.source, when: tombstone.stage };
  const failure = await target.purge({ deliveryId, ...about, items }, AbortSignal.timeout(timeLeft));
  if (!failure || !withheld) return failure ?? withheld;
  return { ...failure, failedIds: [...failure.failedIds, ...withheld.failedIds] };
}

async function end(engine: Engine, store: Store, attempt: Attempt, failure: PurgeFailure | undefined): Promise<void> {
  const { tombstone, policy, items, handler, checked } = attempt;
  const failedIds = new Set(failure?.failedIds);
  const { left = [], done = [] } = Object.groupBy(items, (item) => (failedIds.has(idOf(item)) ? "left" : "done"));
  const { now, gone } = await store.behindFence(policy.namespace, async (fenced) => {
    const gone = (await checked?.finish?.({ ...fenced, engine, policy }, new Set(done.map(idOf)))) ?? [];
    if (!failure) await tombstones.deleteTombstone(fenced.tx, tombstone.id);
    else await tombstones.deferTombstone(fenced.tx, tombstone, left, retryDelay(attempt, failure), failure.cause);
    return { now: fenced.now, gone };
  });
  const { metrics, log } = engine;
  const target = tombstones.cleanupName(tombstone.kind);
  if (gone.length > 0) countDestroyed(engine, store, policy, gone.length);
  const lags = handler?.isFinal ? done.map(() => now - tombstone.owedSince) : gone;
  if (lags.length > 0) metrics.observe("lapse_expiry_lag_seconds", { store: store.name, source: policy.source }, lags);
  if (done.length > 0) metrics.observe("lapse_purge_lag_seconds", { target }, now - tombstone.owedSince);
  if (!failure) return;
  metrics.count("lapse_purge_failures_total", { target });
  log.warn({ store: store.name, target, attempts: tombstone.attempts, cause: failure.cause }, "a purge failed");
}

function retryDelay({ tombstone, handler }: Attempt, { retryAfterMilliseconds = 0 }: PurgeFailure): number {
  const { attempts } = tombstone;
  const backoff = SECOND * 2 ** Math.min(attempts - 1, tombstones.DEAD_AFTER) * (0.75 + Math.random() / 4);
  if (handler?.longestDelay) return Math.min(backoff, handler.longestDelay);
  return Math.max(attempts >= tombstones.DEAD_AFTER ? HOUR : backoff, Math.min(retryAfterMilliseconds, 24 * HOUR));
}

function countDestroyed({ metrics }: Engine, store: Store, { namespace, name }: Policy, records: number): void {
  metrics.count("lapse_destroyed_total", { store: store.name, tenant: namespace, policy: name }, records);
}

function idOf(item: PurgeItem | string): string {
  return typeof item === "string" ? item : item.id;
}
