import type { Store } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import { type Release, type StoredRule, wasReleased } from "../../../engine/holds/ruleTable.ts";
import { formatInstantOrNull } from "../../../engine/rules/instant.ts";
import { Refusal } from "../../../engine/rules/refusal.ts";
import { type Resource, splitKey } from "../../../engine/rules/resource.ts";
import type { CommonStatus } from "../../../engine/rules/status.ts";
import { causeOf } from "../../../engine/runtime/log.ts";
import { type Attempts, describeFailures } from "../../stores/health.ts";
import { backupKey } from "../../stores/ruleBackups.ts";
import type { KeepingKind } from "../api.ts";
import type { Context } from "../context.ts";
import type { ReconcileRequest, Result } from "../kind.ts";
import type { Outcome } from "../workQueue.ts";
import { inactive, type Placement, stopped } from "./result.ts";
import { WrittenRule } from "./writtenRule.ts";

type Releasable = { release?: Release | undefined };
type KeepingStatus = CommonStatus & { effectiveAt?: string; releasedAt?: string };

/** What holds and minimums do differently in a reconcile. */
export interface Placing<Spec, Status extends KeepingStatus, Stored> {
  kind: KeepingKind<Spec, Status>;
  /** Without a valid spec in the request, it places what the backup and the stores have. */
  enforce(context: Context, request: ReconcileRequest<Spec, Status, Stored[]>): Promise<Placement<Status>>;
  releaseIn(engine: Engine, store: Store, seen: Stored[], uid: string, release: Release): Promise<number | null>;
  /** Its counts once it is released. */
  released: Status;
}

/** The reconcile step of a hold or a minimum. A store that does not take the rule has its namespace stopped. */
export async function placeOrRelease<Spec extends Releasable, Status extends KeepingStatus, Stored extends StoredRule>(
  context: Context,
  placing: Placing<Spec, Status, Stored>,
  request: ReconcileRequest<Spec, Status, Stored[]>,
): Promise<Result<Status>> {
  const { resource, spec, problem, seen } = request;
  const { noun } = placing.kind.keeping.table;
  let placement: Placement<Status>;
  if (resource && spec?.release) placement = await release(context, placing, resource, spec.release, seen);
  else if (spec && wasReleased([...seen.results.values()].flat(), resource?.metadata.uid))
    placement = inactive("Released", `This ${noun} was released, and a release is final. Create another ${noun}.`);
  else placement = await placing.enforce(context, request);
  if (problem) placement = stopped("Invalid", problem);
  context.leading.throwIfAborted();

  const { failedStores, isFailed } = await updateFlags(context, placing.kind, request, placement);
  const { active, status, again, findings = [] } = placement;
  // Flux and Argo CD wait for Ready, and a rule that is released has also done what its spec says.
  const isReady = active.isMet || (active.reason === "Released" && spec?.release !== undefined);
  return {
    failedStores,
    isFailed,
    again,
    status: { effectiveAt: undefined, ...status } as Status,
    findings: [active, { ...active, type: "Ready", isMet: isReady }, ...findings],
  };
}

/** Stops the namespace in each store that lacks the rule, and lifts the stop in the others. A stopped store is safe. */
async function updateFlags(
  context: Context,
  kind: KeepingKind,
  request: ReconcileRequest<Releasable, CommonStatus, unknown>,
  placement: Placement<unknown>,
): Promise<Pick<Outcome, "failedStores" | "isFailed">> {
  const { engine, health, unplaced } = context;
  const { resource, spec, stores, seen, beganAt } = request;
  const key = backupKey(kind, request);
  const failed = stores.filter((store) => seen.failures.has(store.name));
  const needsRule = (store: Store): boolean =>
    !resource || new WrittenRule(kind, request, resource.spec).concerns(engine, store);
  const toStop = placement.stops ? stores : spec?.release ? [] : failed.filter(needsRule);
  const toLift = stores.filter((store) => !placement.stops && !failed.includes(store));
  const flag = splitKey(key).name;
  // An instance of `lapse run` that does not lead adds the uid of its own version to the flag.
  const isOwn = (each: string): boolean =>
    each === flag || (spec?.release ? each.startsWith(`${flag}@`) : each === `${flag}@${resource?.metadata.uid}`);
  const [unstopped] = await Promise.all([
    unplaced.stop(context, kind, key, resource, toStop),
    health.inEach(toLift, (store) => unplaced.lift(engine, store, key, beganAt, isOwn), seen.failures),
  ]);
  const isFailed = placement.isFailed === true || seen.failures.size > 0 || unstopped.length > 0;
  if (!isFailed) unplaced.forget(key, beganAt);
  return { isFailed, failedStores: new Set((spec?.release ? failed : unstopped).map((store) => store.name)) };
}

/** Ends the rule in every store, and then removes its backup. */
async function release<Status extends KeepingStatus, Stored>(
  context: Context,
  { kind, releaseIn, released }: Omit<Placing<unknown, Status, Stored>, "enforce">,
  resource: Resource<Status>,
  asked: Release,
  seen: Attempts<Stored[]>,
): Promise<Placement<Status>> {
  const { engine, cluster, health, unplaced } = context;
  const { namespace, uid } = resource.metadata;
  const end = async (store: Store): Promise<number | null> => {
    // A replacement may have been applied with this release. The namespace stops until that is in force.
    await unplaced.guard(context, store, namespace);
    if (unplaced.namespacesIn(store, "exposed").includes(namespace))
      throw new Refusal("unavailable", "It has not taken the namespace's other rules yet.");
    return releaseIn(engine, store, seen.results.get(store) ?? [], uid, asked);
  };
  const { results, failures } = await health.inEach(seen.results.keys(), end, seen.failures);
  const status = { effectiveAt: context.of(kind).board.statusOf(resource).effectiveAt } as Status;
  if (failures.size > 0)
    return { ...inactive("Releasing", `Still in force in some stores. ${describeFailures(failures)}`), status };
  try {
    await cluster.ruleBackups.update(backupKey(kind, resource.metadata), () => undefined);
  } catch (error) {
    const message = `It has ended in every store, but a restore would bring it back until its backup can be removed: ${causeOf(error)}`;
    return { ...inactive("Releasing", message), status, isFailed: true };
  }
  const releasedAt =
    formatInstantOrNull(Math.max(...[...results.values()].map((time) => time ?? -Infinity))) ?? undefined;
  return { ...inactive("Released", `Released: ${asked.reason}`), status: { ...status, releasedAt, ...released } };
}
