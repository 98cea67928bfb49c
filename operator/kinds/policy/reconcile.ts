import { approvalDigest } from "../../../engine/crypto/hashes.ts";
import type { Store } from "../../../engine/db/store.ts";
import type { Objection } from "../../../engine/expiry/reporting.ts";
import { storesConcerned } from "../../../engine/expiry/sources.ts";
import type { Assessment } from "../../../engine/policies/admission.ts";
import type { Newcomers } from "../../../engine/policies/schemas.ts";
import type { PolicyHead } from "../../../engine/policies/versions.sql.ts";
import { renewClaims, writePolicy } from "../../../engine/policies/write.ts";
import { authorshipOf } from "../../../engine/rules/authorship.ts";
import { agesInWords, type PolicySpec, sourceOf } from "../../../engine/rules/policy.ts";
import { Refusal } from "../../../engine/rules/refusal.ts";
import { keyOf } from "../../../engine/rules/resource.ts";
import { currentVersion, isTemplate } from "../../../engine/rules/rules.ts";
import { COUNTING } from "../../../engine/rules/status.ts";
import { DUTIES, recheckAfter } from "../../../engine/runtime/periods.ts";
import { type Finding, met, unmet } from "../../runtime/conditions.ts";
import type { Context } from "../../runtime/context.ts";
import type { ReconcileRequest, Result } from "../../runtime/kind.ts";
import { describeFailures } from "../../stores/health.ts";
import { renewPins } from "../hold/pins.ts";
import { mapApi } from "../map/api.ts";
import { type Decision, decide, liveHead, type PolicyState } from "./admission.ts";
import { type PolicyStatus, policyApi } from "./api.ts";
import type { ImpactCounts } from "./impactCounts.ts";
import { followSchemas } from "./schemas.ts";

/** The longest time between reconciles of a policy that is in force and idle. */
const POLICY_RESYNC = 3_600_000;

/** What the policies' reconciles and loops share. */
export interface PolicyMemory {
  counts: ImpactCounts<Assessment>;
  newcomers: ImpactCounts<Newcomers>;
  /** The keys of policies whose tables have not changed shape, and have nothing due. */
  idle: ReadonlySet<string>;
}

interface Written {
  ready: Finding;
  status: PolicyStatus;
}

/** Brings every store in line with one RetentionPolicy, or with its absence. */
export async function reconcilePolicy(
  context: Context,
  memory: PolicyMemory,
  request: ReconcileRequest<PolicySpec, PolicyStatus, PolicyHead[]>,
): Promise<Result<PolicyStatus>> {
  const { engine, health } = context;
  const { key, namespace, name, beganAt, resource, spec, problem = "", seen: heads } = request;
  const renew = async (store: Store): Promise<void> => {
    for (const head of heads.results.get(store) ?? []) if (!head.deleted) await renewClaims(engine, store, [head]);
  };
  await health.inEach(heads.results.keys(), renew, heads.failures);
  if (!resource) {
    memory.counts.forget(key);
    memory.newcomers.forget(key);
    const remove = (store: Store): Promise<unknown> => {
      const seen = heads.results.get(store) ?? [];
      return writePolicy(engine, store, { namespace, name, seen, change: "delete", suspended: false });
    };
    await health.inEach(heads.results.keys(), remove, heads.failures);
    context.surveyWakeup.notify();
    return { findings: [], again: Infinity };
  }

  const versions = [...heads.results.values()].flat().map(({ version }) => version);
  const highest = Math.max(context.of(policyApi).board.statusOf(resource).version ?? 0, ...versions);
  const digest = approvalDigest(namespace, name, resource.spec);
  const policy = { namespace, name, resource, heads, highest, digest };
  const decision: Decision = spec
    ? await decide(context, memory.counts, policy, spec)
    : { withheld: { reason: "Invalid", message: problem } };
  if (decision.withheld?.reason !== COUNTING) memory.counts.forget(key);
  context.leading.throwIfAborted();
  const result = decision.withheld ?? (await putInForce(context, policy, spec as PolicySpec, decision.schemas));
  const written = "ready" in result ? result : await withhold(context, policy, spec, result);
  // An earlier version that goes on takes in new schemas too.
  const withTemplate = [...heads.results].flatMap(([store, own]) =>
    !heads.failures.has(store.name) && (spec?.table?.schemas || own.some((head) => head.isTemplate && !head.deleted))
      ? store
      : [],
  );
  const followed = await health.inEach(
    withTemplate,
    (store) => followSchemas(context, memory.newcomers, policy, store),
    heads.failures,
  );
  const coverage = followed.results.values().find(({ status }) => status) ?? {};
  const gap = written.ready.isMet ? coverage.withheld : undefined;
  const ready = gap ? unmet("Ready", gap.reason, `${gap.message} It goes on in the other schemas.`) : written.ready;
  const status = { ...written.status, ...(gap ? coverage.status : { schemas: coverage.status?.schemas }) };

  // A dry run on a large source is counted again less often, in step with what it costs, also if its status is refused.
  const counting = Math.max(decision.countMilliseconds ?? 0, coverage.countMilliseconds ?? 0);
  const again = Math.max(recheckAfter(context.periods, performance.now() - beganAt), counting / DUTIES.recheck);
  if (ready.reason === COUNTING && showsCount(context, policy)) return { findings: [], again, retryStatusAfter: again };
  // A table can be renamed or swapped with no edit to the policy, so it is checked again unless it is idle.
  const canChange = spec && engine.sources[sourceOf(spec)].guest;
  const isQuiet = (): boolean => (!canChange || memory.idle.has(key)) && performance.now() - beganAt < POLICY_RESYNC;
  const blank = {
    wouldDestroy: undefined,
    wouldDestroyByTable: undefined,
    warnings: undefined,
    schemasLeftOut: undefined,
  };
  return {
    findings: [ready],
    status: { source: spec && sourceOf(spec), digest, ...blank, ...decision.status, ...status },
    again,
    retryStatusAfter: again,
    isQuiet: ready.isMet ? isQuiet : undefined,
  };
}

/** Whether the status already has a count for this generation. It stays there until a new count has ended. */
function showsCount(context: Context, { resource }: PolicyState): boolean {
  const { wouldDestroy, observedGeneration } = context.of(policyApi).board.statusOf(resource);
  return wouldDestroy !== undefined && observedGeneration === resource.metadata.generation;
}

/** An objection means that something changed since the spec was admitted. */
async function putInForce(
  context: Context,
  policy: PolicyState,
  spec: PolicySpec,
  fitting: readonly string[] = [],
): Promise<Written | Objection> {
  const { engine, health } = context;
  const { namespace, name, heads, digest, highest } = policy;
  const concerned = storesConcerned(engine, namespace, spec);
  const isCurrent = (store: Store, version: number): boolean =>
    liveHead(policy, store)?.digest === digest && liveHead(policy, store)?.version === version;
  const version = concerned.some((store) => isCurrent(store, highest)) ? highest : highest + 1;
  const [written, authorship] = [policy.resource.spec, authorshipOf(policy.resource, digest)];
  const schemas = isTemplate(spec) ? fitting : undefined;
  const added = { namespace, name, source: sourceOf(spec), version, digest, written, spec, authorship, schemas };
  const write = async (store: Store): Promise<Objection | undefined> => {
    const change = !concerned.includes(store) ? "delete" : isCurrent(store, version) ? undefined : added;
    const beginsToAct = !spec.suspend && (change === added || (!change && liveHead(policy, store)?.suspended));
    // The policy starts destroying at once, so any hold that was applied with it must reach the store first.
    if (beginsToAct && !(await context.giveKeepingRules(store, namespace)))
      throw new Refusal("unavailable", "It has not taken the namespace's other rules yet.");
    const seen = heads.results.get(store) ?? [];
    const objection = await writePolicy(engine, store, { namespace, name, seen, change, suspended: spec.suspend });
    // It may be the first to say where the people are whom a hold names.
    if (change === added && spec.table) await renewPins(context, namespace);
    return objection;
  };
  const { results } = await health.inEach(heads.results.keys(), write, heads.failures);
  const objection = results.values().find(Boolean);
  if (objection) return objection;
  if (!concerned.every((store) => isCurrent(store, version))) {
    context.surveyWakeup.notify();
    if (spec.table) await recheckUnmapped(context, namespace);
  }
  const status = concerned.some((store) => results.has(store)) ? { version, ages: agesInWords(spec) } : {};
  const missed = [...heads.failures].filter(([failed]) => concerned.some((store) => store.name === failed));
  if (missed.length > 0) {
    const message = `Not known to be in force everywhere. ${describeFailures(missed)}`;
    return { status, ready: unmet("Ready", "StoreUnavailable", message) };
  }
  const message = `Version ${version} is in force: ${agesInWords(spec)}.`;
  return { status, ready: met("Ready", "InForce", message) };
}

/** A policy covers its own tables and their archives, which a map may have been calling unmapped. */
async function recheckUnmapped(context: Context, namespace: string): Promise<void> {
  const { board, queue } = context.of(mapApi);
  for (const map of board.all().filter(({ metadata }) => metadata.namespace === namespace))
    if (board.statusOf(map).unmapped) await queue.addFirst(keyOf(map.metadata));
}

/** Leaves the earlier version in force: suspended if either spec says so, the new one is invalid, or it is stale. */
async function withhold(
  { engine, health }: Context,
  policy: PolicyState,
  spec: PolicySpec | undefined,
  { reason, message }: Objection,
): Promise<Written> {
  const { namespace, name, heads, highest } = policy;
  const keep = async (store: Store): Promise<{ version: number; suspended: boolean } | undefined> => {
    const head = liveHead(policy, store);
    const { rules } = await store.snapshot(namespace);
    const stored = head && (head.isTemplate ? rules.templates : rules.policies).get(head.id);
    if (!head || !stored) return undefined;
    const suspended =
      !spec || spec.suspend || head.version < highest || (currentVersion(stored)?.spec.suspend ?? head.suspended);
    const seen = heads.results.get(store) ?? [];
    await writePolicy(engine, store, { namespace, name, seen, change: undefined, suspended });
    return { version: head.version, suspended };
  };
  const { results } = await health.inEach(heads.results.keys(), keep, heads.failures);
  const earlier = [...results.values()].flatMap((kept) => kept ?? []);
  if (earlier.length === 0) return { status: {}, ready: unmet("Ready", reason, message) };
  const version = Math.max(...earlier.map((kept) => kept.version));
  const isSame = [...results.keys()].every((store) => liveHead(policy, store)?.digest === policy.digest);
  const unsuspended = isSame ? "is this same spec, and may have stopped: see OnTime" : "goes on";
  const fate = earlier.some((kept) => kept.suspended) ? "is suspended meanwhile" : unsuspended;
  return { status: { version: highest }, ready: unmet("Ready", reason, `${message} Version ${version} ${fate}.`) };
}
