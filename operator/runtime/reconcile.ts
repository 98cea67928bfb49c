import { check, inOneLine } from "../../engine/rules/problems.ts";
import { splitKey } from "../../engine/rules/resource.ts";
import { backupKey } from "../stores/ruleBackups.ts";
import type { KindApi } from "./api.ts";
import type { Context } from "./context.ts";
import type { Controller } from "./kind.ts";
import type { Outcome } from "./workQueue.ts";

/** Reconciles one resource of any kind: reads the stores, then the resource, runs the kind's step, and reports its result. */
export async function reconcile(
  context: Context,
  kind: KindApi,
  controller: Controller,
  key: string,
): Promise<Outcome> {
  const { cluster, health, unplaced, periods } = context;
  const { namespace, name } = splitKey(key);
  const beganAt = performance.now();
  // A hold or a minimum that is not in place yet is acted on as it was last seen, if it cannot be read or is gone.
  // That version has no release, so it can only keep more.
  const lastSeen = kind.keeping && unplaced.lastSeen(backupKey(kind, { namespace, name }));

  // The stores are read first, and a write fails if they have changed. So an old spec cannot overwrite a newer one.
  const stores = kind.keeping ? await health.storesToHold(namespace) : health.storesOf(namespace);
  const seen = await health.inEach(stores, ({ database }) => controller.read(database, { namespace, name }));
  const fetched = await cluster.get(kind.name, namespace, name).catch((error) => lastSeen ?? Promise.reject(error));
  context.leading.throwIfAborted();

  const found = controller.endsOnDeletion && fetched?.metadata.deletionTimestamp ? undefined : fetched;
  const resource = found ?? (lastSeen && kind.spec.safeParse(lastSeen.spec).success ? lastSeen : undefined);
  const { value: spec, problems } = resource ? check(kind.spec, resource.spec, ["spec"]) : {};
  const problem = problems && inOneLine(problems);
  const result = await controller.reconcile({ key, namespace, name, beganAt, stores, seen, resource, spec, problem });

  const { board } = context.of(kind);
  const { failedStores = new Set(seen.failures.keys()), isFailed, again = periods.resync, isQuiet } = result;
  const before = found && board.statusOf(found);
  if (!found) board.forget(key);
  // If `lastSeen` stood in for a read that failed, the resource may have changed since.
  const isCurrent = !found || ((await board.report(found, result.status ?? {}, result.findings)) && found !== lastSeen);
  controller.onReconciled?.(key, before, found && board.statusOf(found));
  return isCurrent
    ? { failedStores, isFailed, again, isQuiet }
    : { failedStores, isFailed, again: Math.min(again, result.retryStatusAfter ?? periods.retryStatus) };
}
