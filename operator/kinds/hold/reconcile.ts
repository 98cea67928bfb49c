import type { Snapshot, Store } from "../../../engine/db/store.ts";
import type { StoredHold } from "../../../engine/holds/holds.sql.ts";
import { missingPins } from "../../../engine/holds/pins.ts";
import { wasReleased } from "../../../engine/holds/ruleTable.ts";
import { placeHold, UnreadableHold } from "../../../engine/holds/write.ts";
import { policyHeads } from "../../../engine/policies/versions.sql.ts";
import { unknownPeople } from "../../../engine/rules/dataMap.ts";
import { type HoldSpec, scopeOf, widen } from "../../../engine/rules/hold.ts";
import { formatInstant } from "../../../engine/rules/instant.ts";
import { tableReach } from "../../../engine/rules/reach.ts";
import { causeOf } from "../../../engine/runtime/log.ts";
import { met } from "../../runtime/conditions.ts";
import type { Context } from "../../runtime/context.ts";
import type { ReconcileRequest } from "../../runtime/kind.ts";
import {
  backupFailed,
  backupUnreadable,
  GONE,
  inactive,
  type Placement,
  PURGES_IN_FLIGHT,
  stopped,
} from "../../runtime/placing/result.ts";
import { describeFailures } from "../../stores/health.ts";
import { backupKey, parseBackup } from "../../stores/ruleBackups.ts";
import { type HoldStatus, holdApi } from "./api.ts";
import { backupOf, type HoldBackup, holdBackup, union } from "./keeping.ts";
import { completeness } from "./survey.ts";

type HoldRequest = ReconcileRequest<HoldSpec, HoldStatus, StoredHold[]>;

/** Adds the resource to the hold's backup, and returns the union. It returns one also if the backup fails. */
async function updateBackup(
  { cluster }: Context,
  request: HoldRequest,
  pins: readonly string[] | undefined,
): Promise<{ hold: HoldBackup | undefined; trouble?: Placement }> {
  const { resource, spec, seen } = request;
  const asked = resource && spec && backupOf(resource.metadata.uid, spec);
  const stored = [...seen.results.values()].flat();
  // A store's hold may have been widened while the backup could not be written.
  const unreleasedInStores = stored.filter(({ uid }) => uid === (asked?.uid ?? uid) && !wasReleased(stored, uid));
  const known = union([...unreleasedInStores.map((each) => holdBackup.safeParse(each).data), asked]);
  const withPins = (each: HoldBackup | undefined): HoldBackup | undefined =>
    each && { ...each, scope: widen(each.scope, { ...each.scope, pins }) };
  let hold = withPins(known);
  try {
    const text = await cluster.ruleBackups.update(backupKey(holdApi, request), (current) => {
      const earlier = parseBackup(holdBackup, current);
      if (current !== undefined && !earlier) return current;
      hold = withPins(asked ? union([earlier, known]) : (earlier ?? known));
      return hold && JSON.stringify(hold);
    });
    const isReadable = text === undefined || parseBackup(holdBackup, text) !== undefined;
    return { hold, trouble: isReadable ? undefined : backupUnreadable("Unreadable") };
  } catch (error) {
    return { hold, trouble: backupFailed(error) };
  }
}

/** Backs a hold up, and puts it in force in every store. It then looks its people up, and does both again with their `pins`. */
export async function enforceHold(
  context: Context,
  request: HoldRequest,
  pins?: readonly string[],
): Promise<Placement<HoldStatus>> {
  const { namespace, name, resource, spec, seen } = request;
  const { hold, trouble } = await updateBackup(context, request, pins);
  if (!hold) return trouble ?? GONE;
  const order = { namespace, name, ...hold };
  context.leading.throwIfAborted();

  // A store that cannot read the hold that it has stops the namespace by itself, so it does not count as failed.
  const unreadable = new Map<string, string>();
  const placeIn = (store: Store): Promise<StoredHold | undefined> =>
    placeHold(store, order).catch((error) =>
      error instanceof UnreadableHold ? void unreadable.set(store.name, error.message) : Promise.reject(error),
    );
  const { results, failures } = await context.health.inEach(seen.results.keys(), placeIn, seen.failures);
  if (trouble) return trouble;
  if (unreadable.size > 0) return inactive("Unreadable", describeFailures(unreadable));
  if (failures.size > 0)
    return inactive(
      "StoreUnavailable",
      `Enforced in ${results.size} of ${results.size + failures.size} stores. ${describeFailures(failures)}`,
    );
  if (results.size === 0)
    return inactive("NoStore", `No store is open to namespace ${namespace}. Check the namespace.`);
  const { hasPolicy, snapshots } = await surroundingsOf(context, results.keys(), namespace);
  const maps = snapshots.flatMap(({ rules }) => rules.map ?? []);
  // The stored hold keeps a typo for good. Once the spec has dropped it, it matches nothing and stops nothing.
  const unknown = unknownPeople(maps, (spec && maps.length > 0 ? scopeOf(spec) : order.scope).accounts);
  const advice = "In a cluster a hold cannot be corrected: place another, and release this one.";
  if (unknown) return { ...stopped("UnknownPeople", `${unknown} ${advice}`), again: context.periods.recheck };
  const [missing = []] = pins
    ? []
    : await missingPins(context.engine, snapshots, [order.scope]).catch((error) => [causeOf(error)]);
  if (typeof missing === "string")
    return {
      ...stopped("LookupFailed", `Its people could not be looked up: ${missing.replace(/\.?$/, ".")}`),
      isFailed: true,
    };
  if (missing.length > 0) return enforceHold(context, request, missing);

  const latest = Math.max(...[...results.values()].map((hold) => hold?.effectiveAt ?? Infinity));
  if (latest === Infinity) return PURGES_IN_FLIGHT;

  // A store that is added or restored later does not move the time from which this generation has been held.
  const before = resource && context.of(holdApi).board.statusOf(resource);
  const effectiveAt =
    (before?.observedGeneration === resource?.metadata.generation && before?.effectiveAt) || formatInstant(latest);
  const idle = hasPolicy ? "" : ` Namespace ${namespace} has no policy yet. Check that it is the right one.`;
  const wider =
    spec && JSON.stringify({ ...order.scope, pins: undefined }) !== JSON.stringify(scopeOf(spec))
      ? " It still covers what it named before: a hold is never narrowed."
      : "";
  return {
    active: met("Active", "Active", `Every store enforces this hold, since ${effectiveAt}.${wider}${idle}`),
    status: { effectiveAt },
    findings: [completeness(tableReach(snapshots, order.scope))],
  };
}

/** Whether the namespace has a policy, and snapshots of the stores with table policies. Others are skipped, for cost. */
async function surroundingsOf(
  { engine }: Context,
  stores: Iterable<Store>,
  namespace: string,
): Promise<{ hasPolicy: boolean; snapshots: Snapshot[] }> {
  const found = { hasPolicy: false, snapshots: [] as Snapshot[] };
  for (const store of stores) {
    const heads = (await policyHeads(store.database)).filter((head) => head.namespace === namespace);
    found.hasPolicy ||= heads.length > 0;
    if (heads.some(({ source }) => engine.sources[source].guest)) found.snapshots.push(await store.snapshot(namespace));
  }
  return found;
}
