import { z } from "zod";
import { approvalDigest } from "../../../engine/crypto/hashes.ts";
import type { Store } from "../../../engine/db/store.ts";
import { erasuresNamed, type StoredErasure } from "../../../engine/erasures/erasures.sql.ts";
import {
  accountHashes,
  assessErasure,
  type ErasureOrder,
  endErasure,
  optedIn,
  placeErasure,
  placeOf,
} from "../../../engine/erasures/write.ts";
import { type ErasureSpec, erasureSpec } from "../../../engine/rules/erasure.ts";
import { formatInstant } from "../../../engine/rules/instant.ts";
import { policySpec } from "../../../engine/rules/policy.ts";
import { check, inOneLine } from "../../../engine/rules/problems.ts";
import { APPROVE_ANNOTATION, isApproved, type Resource } from "../../../engine/rules/resource.ts";
import { DRY_RUN, type ErasureStatus } from "../../../engine/rules/status.ts";
import { causeOf } from "../../../engine/runtime/log.ts";
import { type Context, RESYNC } from "../../runtime/context.ts";
import { copyKey, parseCopy } from "../../stores/ruleBackups.ts";
import { COUNTING } from "../policy/admission.ts";
import { type Finding, splitKey } from "../../runtime/statusBoard.ts";
import { type Attempts, describeFailures } from "../../stores/health.ts";
import type { Outcome } from "../../runtime/workQueue.ts";

export const WAITING_FOR_RULES = "WaitingForRules";
const RECHECK = 15_000;

/** The operator's own copy of a request, from when it is let through until it ends. */
const erasureCopy = z.object({
  reference: z.string(),
  requestedBy: z.string().optional(),
  accounts: z.array(z.string()),
  reached: z.array(z.string()),
  effectiveAt: z.number().optional(),
});

type Seen = Attempts<StoredErasure | undefined>;

interface Result {
  ready: Omit<Finding, "type">;
  status?: ErasureStatus;
  again: number;
}

function notReady(reason: string, message: string, again = RECHECK, status?: ErasureStatus): Result {
  return { ready: { isMet: false, reason, message }, again, status };
}

/**
 * Puts one ErasureRequest into effect, once. The stores know it by its name, so applying it again from Git, years later,
 * erases nothing new. The survey follows it from there.
 */
export async function reconcileErasure(context: Context, key: string): Promise<Outcome> {
  const { cluster, health, erasures } = context;
  const { namespace, name } = splitKey(key);
  const seen = await health.inEach(
    health.storesOf(namespace),
    async ({ database }) => (await erasuresNamed(database, namespace, [name]))[0],
  );
  const resource = await cluster.get("ErasureRequest", namespace, name);
  context.leading.throwIfAborted();
  const { value: spec, problems } = resource ? check(erasureSpec, resource.spec, ["spec"]) : {};
  const result = problems
    ? notReady("Invalid", inOneLine(problems), RESYNC)
    : await (spec?.withdraw
        ? withdraw(context, key, spec.withdraw.reason, seen)
        : carryOut(context, key, spec && resource && { resource, spec }, seen));

  const failedStores = new Set(seen.failures.keys());
  if (!resource) {
    erasures.forget(key);
    return { failedStores, again: Infinity };
  }
  const status = { digest: approvalDigest(namespace, name, resource.spec), wouldErase: undefined, ...result.status };
  const isWritten = await erasures.report(resource, status, [{ type: "Ready", ...result.ready }]);
  if (result.ready.isMet) context.erasureWakeup.notify();
  return { failedStores, again: isWritten ? result.again : Math.min(result.again, 2000) };
}

async function withdraw({ health, cluster }: Context, key: string, reason: string, seen: Seen): Promise<Result> {
  const end = async (store: Store): Promise<void> => {
    const stored = seen.results.get(store);
    if (stored && stored.completedAt === null && stored.withdrawnAt === null)
      await endErasure(store, stored, { event: "withdrawn", reason });
  };
  try {
    await cluster.ruleBackups.update(copyKey("ErasureRequest", key), () => undefined);
  } finally {
    // The erasing stops even if its copy cannot be removed.
    await health.inEach(seen.results.keys(), end, seen.failures);
  }
  const { failures } = seen;
  if (failures.size > 0)
    return notReady("StoreUnavailable", `It may still be in effect. ${describeFailures(failures)}`);
  return { ready: { isMet: true, reason: "Withdrawn", message: `Withdrawn: ${reason}` }, again: RESYNC };
}

async function carryOut(
  context: Context,
  key: string,
  written: { resource: Resource<"ErasureRequest">; spec: ErasureSpec } | undefined,
  seen: Seen,
): Promise<Result> {
  const { engine, cluster, health } = context;
  const id = splitKey(key);
  const ownKey = copyKey("ErasureRequest", key);
  const stored = [...seen.results.values()].filter((each) => each !== undefined);
  if (stored.some(({ withdrawnAt }) => withdrawnAt !== null))
    return notReady("Withdrawn", "This request was withdrawn, which is final. Create another.", RESYNC);
  const copy = parseCopy(erasureCopy, (await cluster.ruleBackups.update(ownKey, (current) => current)) ?? "");
  const asked = written && { ...written.spec, accounts: written.spec.subjects.accounts };
  const request = copy ?? asked;
  if (!request) return notReady("Gone", "");

  const hashesOf = (accounts: readonly string[]): string => accountHashes(engine, id.namespace, accounts).join();
  const first = stored[0]?.accountHashes.join() ?? hashesOf(request.accounts);
  if (asked && hashesOf(asked.accounts) !== first)
    return notReady(
      "Changed",
      "A request of this name has taken effect for other accounts. Create another, with a name of its own.",
      RESYNC,
    );

  const status = written && context.erasures.statusOf(written.resource);
  const before =
    stored[0] ??
    copy ??
    (status?.effectiveAt ? { reached: status.reached ?? [], effectiveAt: Date.parse(status.effectiveAt) } : undefined);
  const reached = before?.reached ?? (written ? await letThrough(context, written.resource, written.spec, seen) : []);
  if (!Array.isArray(reached)) return reached;

  const { reference, requestedBy, accounts } = request;
  const order: ErasureOrder = { ...id, reference, requestedBy, accounts, reached, effectiveAt: before?.effectiveAt };
  const isConcerned = (name: string): boolean => reached.some((place) => place.startsWith(`${name}/`));
  const lacking = [...seen.results].flatMap(([store, has]) => (has || !isConcerned(store.name) ? [] : store));
  // After a restore, its policies may not be back yet, and the request would reach none of them.
  if (lacking.some((store) => !isConfirmed(context, store, id.namespace)))
    return notReady(WAITING_FOR_RULES, "A store's rules are being confirmed.", 500);
  if (lacking.length > 0) await cluster.ruleBackups.update(ownKey, () => JSON.stringify(order));
  const place = async (store: Store): Promise<StoredErasure[]> => {
    await placeErasure(engine, store, order);
    return erasuresNamed(store.database, id.namespace, [id.name]);
  };
  const { results, failures } = await health.inEach(lacking, place, seen.failures);
  const missed = [...failures].filter(([store]) => isConcerned(store));
  if (missed.length > 0)
    return notReady("StoreUnavailable", `Not in effect everywhere yet. ${describeFailures(missed)}`);

  const effectiveAt = Math.min(
    order.effectiveAt ?? Infinity,
    ...[...results.values()].flat().map((each) => each.effectiveAt),
  );
  if (lacking.length > 0)
    await cluster.ruleBackups.update(ownKey, (current) => current && JSON.stringify({ ...order, effectiveAt }));
  const since = formatInstant(effectiveAt);
  return {
    ready: { isMet: true, reason: "InEffect", message: `It reaches what existed at ${since}.` },
    status: { effectiveAt: since, reached },
    again: RESYNC,
  };
}

function isConfirmed({ health }: Context, store: Store, namespace: string): boolean {
  const state = health.stateOf(store);
  return state?.confirmed === true && !state.waitingNamespaces.includes(namespace);
}

/** The policies that a new request is to reach, or why it has to wait. */
async function letThrough(
  context: Context,
  resource: Resource,
  spec: ErasureSpec,
  seen: Seen,
): Promise<string[] | Result> {
  const { namespace, name, annotations } = resource.metadata;
  if (seen.failures.size > 0)
    return notReady("StoreUnavailable", `It waits until every store answers. ${describeFailures(seen.failures)}`);
  const unsettled = await unsettledRules(context, namespace);
  if (unsettled) return unsettled;
  const snapshots = await Promise.all([...seen.results.keys()].map((store) => store.snapshot(namespace)));
  const reached = snapshots.flatMap((snapshot) => optedIn(snapshot).map((policy) => placeOf(snapshot.store, policy)));
  if (reached.length === 0) return notReady("NoPolicy", `No policy in namespace ${namespace} has erasure: true.`, 5000);

  const digest = approvalDigest(namespace, name, resource.spec);
  if (!spec.dryRun && isApproved(annotations, digest)) return reached;
  const startedAt = performance.now();
  const counted = await assessErasure(context.engine, snapshots, spec.subjects.accounts).catch(causeOf);
  const again = Math.max(RECHECK, 50 * (performance.now() - startedAt));
  if (typeof counted === "string")
    return notReady("CheckFailed", `The records could not be counted, and will be again: ${counted}`, again);
  const { records, broken } = counted;
  const effect = `It would reach ${records} records${broken ? `, and ${broken}` : ""}.`;
  if (spec.dryRun) return notReady(DRY_RUN, effect, again, { wouldErase: records });
  if (!broken) return reached;
  return notReady(
    "AwaitingApproval",
    `${effect} To approve, set the annotation ${APPROVE_ANNOTATION}: ${digest}.`,
    again,
    { wouldErase: records },
  );
}

/** A request takes effect once. One that is applied together with other rules must not come before them. */
async function unsettledRules(context: Context, namespace: string): Promise<Result | undefined> {
  const { cluster, holds, minimums, policies } = context;
  const own = <R extends Resource>(resources: R[]): R[] =>
    resources.filter(({ metadata }) => metadata.namespace === namespace && !metadata.deletionTimestamp);
  const keepers = [
    ...own(await cluster.list("LegalHold")).map((each) => holds.findingOn(each, "Active")),
    ...own(await cluster.list("RetentionMinimum")).map((each) => minimums.findingOn(each, "Active")),
  ];
  const opting = own(await cluster.list("RetentionPolicy")).flatMap((each) => {
    const spec = policySpec.safeParse(each.spec).data;
    const optsIn = spec ? spec.erasure && !spec.dryRun : (each.spec as { erasure?: unknown }).erasure === true;
    return optsIn ? { name: each.metadata.name, ready: policies.findingOn(each, "Ready") } : [];
  });
  const isPending = [...keepers, ...opting.map(({ ready }) => ready)].some(
    (found) => !found || [COUNTING, "StoreUnavailable"].includes(found.reason),
  );
  if (isPending) return notReady(WAITING_FOR_RULES, "The namespace's other rules are being put in force.", 250);
  const refused = opting.filter(({ ready }) => ready?.status !== "True").map(({ name }) => name);
  return refused.length > 0
    ? notReady("PolicyNotReady", `These policies opt in, and are not in force: ${refused.join(", ")}.`, 2000)
    : undefined;
}
