import type { Snapshot, Store } from "../../../engine/db/store.ts";
import { holdTable, type StoredHold } from "../../../engine/holds/holds.sql.ts";
import { placeHold, releaseHold, UnreadableHold } from "../../../engine/holds/write.ts";
import { policyHeads } from "../../../engine/policies/policies.sql.ts";
import { type HoldSpec, holdSpec, scopeOf, widen } from "../../../engine/rules/hold.ts";
import { formatInstant } from "../../../engine/rules/instant.ts";
import { mayMissHolds, tableReach } from "../../../engine/rules/reach.ts";
import { causeOf } from "../../../engine/runtime/log.ts";
import type { Context } from "../../runtime/context.ts";
import { copyFailed, inactive, purgesInFlight, type Result } from "../../runtime/placing/result.ts";
import { reconcileRule, type Written } from "../../runtime/placing/steps.ts";
import { splitKey } from "../../runtime/statusBoard.ts";
import type { Outcome } from "../../runtime/workQueue.ts";
import { type Attempts, describeFailures } from "../../stores/health.ts";
import { type HoldCopy, holdCopy, readCopy } from "./backup.ts";
import { completeness } from "./survey.ts";

type WrittenHold = Written<"LegalHold", HoldSpec>;

/** Brings every store in line with one LegalHold. */
export function reconcileHold(context: Context, key: string): Promise<Outcome> {
  const released = { preserved: 0, unmatched: undefined };
  const rule = {
    schema: holdSpec,
    board: context.holds,
    named: holdTable.named.bind(holdTable),
    enforce,
    releaseIn: releaseHold,
    released,
  };
  return reconcileRule(context, { kind: "LegalHold", ...rule }, key);
}

function union(told: readonly (HoldCopy | undefined)[]): HoldCopy | undefined {
  return told.reduce((earlier, later) =>
    earlier && later ? { ...later, scope: widen(earlier.scope, later.scope) } : (later ?? earlier),
  );
}

/** Adds the resource to the operator's copy, which outlives a restore, and returns the union. It returns one also if the copy fails. */
async function updateCopy(
  { cluster }: Context,
  key: string,
  written: WrittenHold | undefined,
  stored: readonly StoredHold[],
): Promise<{ copy: HoldCopy | undefined; trouble?: Result }> {
  const asked = written && {
    uid: written.resource.metadata.uid,
    scope: scopeOf(written.spec),
    reason: written.spec.reason,
    requestedBy: written.spec.requestedBy ?? null,
  };
  // A store may have been given more while no copy could be written.
  const isSame = ({ uid, releasedAt }: StoredHold): boolean =>
    releasedAt === null &&
    uid === (asked?.uid ?? uid) &&
    !stored.some((other) => other.uid === uid && other.releasedAt !== null);
  const known = union([...stored.filter(isSame).map((hold) => holdCopy.safeParse(hold).data), asked]);
  let copy = known;
  try {
    const text = await cluster.ruleBackups.update(key, (current) => {
      const earlier = current === undefined ? undefined : readCopy(current);
      if (current !== undefined && !earlier) return current;
      copy = asked ? union([earlier, known]) : (earlier ?? known);
      return copy && JSON.stringify(copy);
    });
    if (text === undefined || readCopy(text)) return { copy };
    const message =
      "The operator's copy of this hold cannot be read, so the namespace destroys nothing. Place the hold under another name, and release this one.";
    return { copy, trouble: { ...inactive("Unreadable", message), stops: true } };
  } catch (error) {
    return { copy, trouble: copyFailed(causeOf(error)) };
  }
}

async function enforce(
  context: Context,
  key: string,
  written: WrittenHold | undefined,
  seen: Attempts<StoredHold[]>,
): Promise<Result<"LegalHold">> {
  const stored = [...seen.results.values()].flat();
  if (stored.some(({ uid, releasedAt }) => uid === written?.resource.metadata.uid && releasedAt !== null))
    return inactive("Released", "This hold was released, and a release is final. Create another hold.");
  const { copy, trouble } = await updateCopy(context, key, written, stored);
  if (!copy) return trouble ?? inactive("Gone", "");
  const order = { ...splitKey(key), ...copy };
  context.leading.throwIfAborted();

  // A store that cannot read its own copy has stopped the namespace, so it does not count as having missed the hold.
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
    return inactive("NoStore", `No store is open to namespace ${order.namespace}. Check the namespace.`);
  const latest = Math.max(...[...results.values()].map((hold) => hold?.effectiveAt ?? Infinity));
  if (latest === Infinity) return purgesInFlight();

  // A store that is added or restored later does not move the time from which this generation has been held.
  const before = written && context.holds.statusOf(written.resource);
  const effectiveAt =
    (before?.observedGeneration === written?.resource.metadata.generation && before?.effectiveAt) ||
    formatInstant(latest);
  const { hasPolicy, snapshots } = await surroundingsOf(results.keys(), order.namespace);
  const idle = hasPolicy ? "" : ` Namespace ${order.namespace} has no policy yet. Check that it is the right one.`;
  const wider =
    written && JSON.stringify(order.scope) !== JSON.stringify(scopeOf(written.spec))
      ? " It still covers what it named before: a hold is never narrowed."
      : "";
  return {
    active: {
      isMet: true,
      reason: "Active",
      message: `Every store enforces this hold, since ${effectiveAt}.${wider}${idle}`,
    },
    status: { effectiveAt },
    findings: [completeness(tableReach(snapshots, order.scope))],
  };
}

/** A snapshot has every hold of its namespace, which is too much to read for each of a thousand unless a table needs it. */
async function surroundingsOf(
  stores: Iterable<Store>,
  namespace: string,
): Promise<{ hasPolicy: boolean; snapshots: Snapshot[] }> {
  const found = { hasPolicy: false, snapshots: [] as Snapshot[] };
  for (const store of stores) {
    const heads = (await policyHeads(store.database)).filter((head) => head.namespace === namespace);
    found.hasPolicy ||= heads.length > 0;
    if (heads.some(mayMissHolds)) found.snapshots.push(await store.snapshot(namespace));
  }
  return found;
}
