import { approvalDigest } from "../../../engine/crypto/hashes.ts";
import type { Store } from "../../../engine/db/store.ts";
import { storesConcerned } from "../../../engine/expiry/engine.ts";
import type { Objection } from "../../../engine/expiry/reporting.ts";
import type { Assessment } from "../../../engine/policies/admission.ts";
import { policyHeads } from "../../../engine/policies/policies.sql.ts";
import { renewClaims, writePolicy } from "../../../engine/policies/write.ts";
import { agesInWords, type PolicySpec, policySpec, sourceOf } from "../../../engine/rules/policy.ts";
import { check, inOneLine } from "../../../engine/rules/problems.ts";
import { Refusal } from "../../../engine/rules/refusal.ts";
import { currentVersion } from "../../../engine/rules/rules.ts";
import type { PolicyStatus } from "../../../engine/rules/status.ts";
import type { Context } from "../../runtime/context.ts";
import type { ImpactCounts } from "./impactCounts.ts";
import { COUNTING, type Decision, decide, liveHead, type PolicyState } from "./admission.ts";
import { type Finding, splitKey } from "../../runtime/statusBoard.ts";
import { describeFailures } from "../../stores/health.ts";
import type { Outcome } from "../../runtime/workQueue.ts";

/** For what can change with no edit to the resource: a table's shape, or a count. */
const RECHECK = 15_000;
/** For a policy in force where nothing is seen to change. */
const POLICY_RESYNC = 3_600_000;

export interface PolicyContext extends Context {
  counts: ImpactCounts<Assessment>;
  /** Gives a store any of a namespace's holds that it lacks. False if it did not take them all. */
  giveHolds(store: Store, namespace: string): Promise<boolean>;
}

interface Result {
  ready: Omit<Finding, "type">;
  status: PolicyStatus;
}

/** Brings every store in line with one RetentionPolicy, or with its absence. */
export async function reconcilePolicy(context: PolicyContext, key: string): Promise<Outcome> {
  const { engine, cluster, health, policies, counts } = context;
  const id = splitKey(key);
  const startedAt = performance.now();
  // The stores are read before the resource. A write then proves that nothing newer was written in between.
  const heads = await health.inEach(health.storesOf(id.namespace), (store) => policyHeads(store.database, id));
  const resource = await cluster.get("RetentionPolicy", id.namespace, id.name);
  context.leading.throwIfAborted();
  const renew = async (store: Store): Promise<void> => {
    for (const head of heads.results.get(store) ?? []) if (!head.deleted) await renewClaims(engine, store, head);
  };
  await health.inEach(heads.results.keys(), renew, heads.failures);
  if (!resource || resource.metadata.deletionTimestamp) {
    policies.forget(key);
    counts.forget(key);
    const remove = (store: Store): Promise<unknown> =>
      writePolicy(engine, store, { ...id, seen: heads.results.get(store) ?? [], change: "delete", suspended: false });
    await health.inEach(heads.results.keys(), remove, heads.failures);
    context.surveyWakeup.notify();
    return { failedStores: new Set(heads.failures.keys()), again: Infinity };
  }

  const versions = [...heads.results.values()].flat().map(({ version }) => version);
  const highest = Math.max(policies.statusOf(resource).version ?? 0, ...versions);
  const policy = { ...id, resource, heads, highest, digest: approvalDigest(id.namespace, id.name, resource.spec) };
  const { value: spec, problems } = check(policySpec, resource.spec, ["spec"]);
  const decision: Decision = spec
    ? await decide(context, counts, policy, spec)
    : { withheld: { reason: "Invalid", message: inOneLine(problems) } };
  if (decision.withheld?.reason !== COUNTING) counts.forget(key);
  context.leading.throwIfAborted();
  const result = decision.withheld ?? (await putInForce(context, policy, spec as PolicySpec));
  const { ready, status } = "ready" in result ? result : await withhold(context, policy, spec, result);

  const blank = { wouldDestroy: undefined, wouldDestroyByTable: undefined, warnings: undefined };
  const fields = { source: spec && sourceOf(spec), digest: policy.digest, ...blank, ...decision.status, ...status };
  const isWritten = await (ready.reason === COUNTING && showsCount(context, policy)
    ? policies.report(resource, {}, [])
    : policies.report(resource, fields, [{ type: "Ready", ...ready }]));
  // A dry run on a large source is counted again less often, in step with what it costs.
  const cost = Math.max(decision.countMilliseconds ?? 0, performance.now() - startedAt);
  // What a source has to claim can change with no edit to the policy.
  const canChange = spec && engine.sources[sourceOf(spec)]?.claim;
  const isQuiet = (): boolean =>
    (!canChange || context.idlePolicies.has(key)) && performance.now() - startedAt < POLICY_RESYNC;
  const again = Math.max(RECHECK, 50 * cost);
  return {
    failedStores: new Set(heads.failures.keys()),
    again,
    isQuiet: ready.isMet && isWritten ? isQuiet : undefined,
  };
}

/** Whether status has an earlier count of this very spec, which stays until the next has ended. */
function showsCount({ policies }: Context, { resource }: PolicyState): boolean {
  const { wouldDestroy, observedGeneration } = policies.statusOf(resource);
  return wouldDestroy !== undefined && observedGeneration === resource.metadata.generation;
}

/** An objection means that something changed since the spec was admitted. */
async function putInForce(context: PolicyContext, policy: PolicyState, spec: PolicySpec): Promise<Result | Objection> {
  const { engine, health } = context;
  const { namespace, name, heads, digest, highest } = policy;
  const concerned = storesConcerned(engine, namespace, spec);
  const isCurrent = (store: Store, version: number): boolean =>
    liveHead(policy, store)?.digest === digest && liveHead(policy, store)?.version === version;
  const version = concerned.some((store) => isCurrent(store, highest)) ? highest : highest + 1;
  const added = { namespace, name, source: sourceOf(spec), version, digest, written: policy.resource.spec, spec };
  const write = async (store: Store): Promise<Objection | undefined> => {
    const change = !concerned.includes(store) ? "delete" : isCurrent(store, version) ? undefined : added;
    const beginsToAct = !spec.suspend && (change === added || (!change && liveHead(policy, store)?.suspended));
    // The store is confirmed already, and would destroy at once what a hold on its way is meant to keep.
    if (beginsToAct && !(await context.giveHolds(store, namespace)))
      throw new Refusal("unavailable", "It has not taken the namespace's other rules yet.");
    const seen = heads.results.get(store) ?? [];
    return writePolicy(engine, store, { namespace, name, seen, change, suspended: spec.suspend });
  };
  const { results } = await health.inEach(heads.results.keys(), write, heads.failures);
  const objection = results.values().find(Boolean);
  if (objection) return objection;
  if (!concerned.every((store) => isCurrent(store, version))) context.surveyWakeup.notify();
  const status = concerned.some((store) => results.has(store)) ? { version, ages: agesInWords(spec) } : {};
  const missed = [...heads.failures].filter(([failed]) => concerned.some((store) => store.name === failed));
  if (missed.length > 0) {
    const message = `Not known to be in force everywhere. ${describeFailures(missed)}`;
    return { status, ready: { isMet: false, reason: "StoreUnavailable", message } };
  }
  const message = `Version ${version} is in force: ${agesInWords(spec)}.`;
  return { status, ready: { isMet: true, reason: "InForce", message } };
}

/** The earlier version goes on. It is suspended if either spec says so, or if what should be in force is in doubt. */
async function withhold(
  { engine, health }: Context,
  policy: PolicyState,
  spec: PolicySpec | undefined,
  { reason, message }: Objection,
): Promise<Result> {
  const { namespace, name, heads, highest } = policy;
  const keep = async (store: Store): Promise<{ version: number; suspended: boolean } | undefined> => {
    const head = liveHead(policy, store);
    const stored = head && (await store.snapshot(namespace)).rules.policies.get(head.id);
    if (!head || !stored) return undefined;
    const suspended =
      !spec || spec.suspend || head.version < highest || (currentVersion(stored)?.spec.suspend ?? head.suspended);
    const seen = heads.results.get(store) ?? [];
    await writePolicy(engine, store, { namespace, name, seen, change: undefined, suspended });
    return { version: head.version, suspended };
  };
  const { results } = await health.inEach(heads.results.keys(), keep, heads.failures);
  const earlier = [...results.values()].flatMap((kept) => kept ?? []);
  if (earlier.length === 0) return { status: {}, ready: { isMet: false, reason, message } };
  const version = Math.max(...earlier.map((kept) => kept.version));
  const isSame = [...results.keys()].every((store) => liveHead(policy, store)?.digest === policy.digest);
  // The version in force is the one that is objected to, and its OnTime condition says whether it still runs.
  const fate = earlier.some((kept) => kept.suspended)
    ? "is suspended meanwhile"
    : isSame
      ? "stays in force"
      : "goes on";
  return {
    status: { version: highest },
    ready: { isMet: false, reason, message: `${message} Version ${version} ${fate}.` },
  };
}
