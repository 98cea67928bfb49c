import { approvalDigest } from "../../../engine/crypto/hashes.ts";
import type { Store } from "../../../engine/db/store.ts";
import { erasuresNamed, markContested, type StoredErasure } from "../../../engine/erasures/erasures.sql.ts";
import { type Erasing, openAccounts } from "../../../engine/erasures/ledger.ts";
import {
  accountHashes,
  assessErasure,
  type ErasureAssessment,
  type ErasureOrder,
  endErasure,
  placeErasure,
  placesReached,
  reachInWords,
  resolveErasure,
} from "../../../engine/erasures/write.ts";
import { unknownPeople } from "../../../engine/rules/dataMap.ts";
import type { ErasureSpec } from "../../../engine/rules/erasure.ts";
import { formatInstant } from "../../../engine/rules/instant.ts";
import { liveMap } from "../../../engine/rules/mapPolicies.ts";
import { accountsOf } from "../../../engine/rules/people.ts";
import { policySpec } from "../../../engine/rules/policy.ts";
import { APPROVE_ANNOTATION, isApproved, type Resource } from "../../../engine/rules/resource.ts";
import { COUNTING, type Condition, DRY_RUN, WAITING_FOR_RULES } from "../../../engine/rules/status.ts";
import { causeOf } from "../../../engine/runtime/log.ts";
import { DUTIES } from "../../../engine/runtime/periods.ts";
import type { KindApi } from "../../runtime/api.ts";
import { type Finding, met, unmet } from "../../runtime/conditions.ts";
import type { Context } from "../../runtime/context.ts";
import type { ReconcileRequest, Result } from "../../runtime/kind.ts";
import { type Attempts, describeFailures } from "../../stores/health.ts";
import { mapApi } from "../map/api.ts";
import { policyApi } from "../policy/api.ts";
import { type ErasureStatus, erasureApi } from "./api.ts";
import { dateEntry, readEntry, removeEntry, writeEntry } from "./ledger.ts";

type Seen = Attempts<StoredErasure | undefined>;

const CHECK_FAILED = "CheckFailed";

type Request = ReconcileRequest<ErasureSpec, ErasureStatus, StoredErasure | undefined>;

interface Progress {
  ready: Finding;
  status?: ErasureStatus;
  /** Default: the resync, which suits a state that only an edit changes. */
  again?: number;
}

function notReady(reason: string, message: string, again?: number, status?: ErasureStatus): Progress {
  return { ready: unmet("Ready", reason, message), again, status };
}

/**
 * Puts one ErasureRequest into effect, once. The stores know it by its name, so applying it again from Git, years later,
 * erases nothing new. The survey follows it from there.
 */
export async function reconcileErasure(context: Context, request: Request): Promise<Result<ErasureStatus>> {
  const { namespace, name, resource, spec, problem } = request;
  const { ready, status, again } = problem
    ? notReady("Invalid", problem)
    : await (spec?.withdraw ? withdraw(context, request, spec.withdraw.reason) : carryOut(context, request));
  // A backup with no resource is queued only by a confirmation, so it retries if it ran before that was seen.
  if (!resource) return { findings: [], again: ready.reason === WAITING_FOR_RULES ? again : Infinity };
  const digest = approvalDigest(namespace, name, resource.spec);
  return { findings: [ready], status: { digest, wouldErase: undefined, ...status }, again };
}

async function withdraw(context: Context, request: Request, reason: string): Promise<Progress> {
  const { health, periods } = context;
  const { seen } = request;
  const end = async (store: Store): Promise<void> => {
    const stored = seen.results.get(store);
    const isOpen = stored?.completedAt === null && stored.withdrawnAt === null;
    if (stored && (isOpen || stored.sealed !== null)) await endErasure(store, stored, { event: "withdrawn", reason });
  };
  try {
    await removeEntry(context, request);
  } finally {
    // The erasing stops even if its backup cannot be removed.
    await health.inEach(seen.results.keys(), end, seen.failures);
  }
  const { failures } = seen;
  if (failures.size > 0)
    return notReady("StoreUnavailable", `It may still be in effect. ${describeFailures(failures)}`, periods.recheck);
  return { ready: met("Ready", "Withdrawn", `Withdrawn: ${reason}`) };
}

async function carryOut(context: Context, { namespace, name, resource, spec, seen }: Request): Promise<Progress> {
  const { engine, health, periods } = context;
  const stored = [...seen.results.values()].filter((each) => each !== undefined);
  if (stored.some(({ withdrawnAt }) => withdrawnAt !== null))
    return notReady("Withdrawn", "This request was withdrawn, which is final. Create another.");
  const backup = await readEntry(context, { namespace, name });
  const asked = spec && { ...spec, accounts: accountsOf(spec.subjects) };
  const request = backup ?? asked;
  const hashesOf = (accounts: readonly string[]): string => accountHashes(engine, namespace, accounts).join();
  const first = stored[0]?.accountHashes.join() ?? hashesOf(request?.accounts ?? []);
  const isContested = asked !== undefined && hashesOf(asked.accounts) !== first;
  // The stores are told, since a certificate is issued from them alone.
  for (const [{ database }, known] of seen.results)
    if (known && known.isContested !== isContested) await markContested(database, known.id, isContested);
  if (!request) return notReady("Gone", "");
  if (isContested)
    return notReady(
      "Changed",
      "A request of this name has taken effect for other accounts. Create another, with a name of its own.",
    );

  const status = resource && context.of(erasureApi).board.statusOf(resource);
  const before =
    stored[0] ??
    backup ??
    (status?.effectiveAt ? { reached: status.reached ?? [], effectiveAt: Date.parse(status.effectiveAt) } : undefined);
  const admitted = before ?? (resource && spec ? await letThrough(context, resource, spec, seen) : { reached: [] });
  if ("ready" in admitted) return admitted;
  const { reached } = admitted;
  const { pins } =
    backup ?? (stored[0] && openAccounts(engine, stored[0], stored[0].sealed)) ?? (admitted as Partial<Erasing>);

  const { reference, requestedBy, accounts } = request;
  const order = {
    ...backup,
    namespace,
    name,
    reference,
    requestedBy,
    accounts,
    pins,
    reached,
    effectiveAt: before?.effectiveAt,
  };
  const isConcerned = (store: string): boolean => reached.some((place) => place.startsWith(`${store}/`));
  const lacking = [...seen.results].flatMap(([store, has]) => (has || !isConcerned(store.name) ? [] : store));
  // After a restore, its policies may not be back yet, and the request would reach none of them.
  if (lacking.some((store) => !context.hasStandingRules(store, namespace)))
    return notReady(WAITING_FOR_RULES, "A store's rules are being confirmed.", 500);
  if (lacking.length > 0) await writeEntry(context, order);
  const place = async (store: Store): Promise<StoredErasure[]> => {
    await placeErasure(engine, store, order);
    return erasuresNamed(store.database, namespace, [name]);
  };
  const { results, failures } = await health.inEach(lacking, place, seen.failures);
  const missed = [...failures].filter(([store]) => isConcerned(store));
  if (missed.length > 0)
    return notReady("StoreUnavailable", `Not in effect everywhere yet. ${describeFailures(missed)}`, periods.recheck);

  const placed = [...results.values()].flat();
  const effectiveAt = Math.min(order.effectiveAt ?? Infinity, ...placed.map((each) => each.effectiveAt));
  if (effectiveAt === Infinity)
    return notReady("NoPolicy", "The stores that it was to reach are no longer in the settings.");
  if (lacking.length > 0) await dateEntry(context, order, { effectiveAt });
  const since = formatInstant(effectiveAt);
  return {
    ready: met("Ready", "InEffect", `It reaches what existed at ${since}.`),
    status: { effectiveAt: since, reached },
  };
}

/** The policies and the people that a new request is to reach, or why it has to wait. */
async function letThrough(
  context: Context,
  resource: Resource<ErasureStatus>,
  spec: ErasureSpec,
  seen: Seen,
): Promise<Pick<ErasureOrder, "reached" | "pins"> | Progress> {
  const { namespace, name, annotations } = resource.metadata;
  const { recheck } = context.periods;
  const away = describeFailures(seen.failures);
  if (away) return notReady("StoreUnavailable", `It waits until every store answers. ${away}`, recheck);
  const unsettled = await unsettledRules(context, namespace);
  if (unsettled) return unsettled;
  const snapshots = await Promise.all([...seen.results.keys()].map((store) => store.snapshot(namespace)));
  const reached = (await Array.fromAsync(snapshots, (snapshot) => placesReached(context.engine, snapshot))).flat();
  const accounts = accountsOf(spec.subjects);
  const unknown = unknownPeople(
    snapshots.flatMap(({ rules }) => liveMap(rules) ?? []),
    accounts,
  );
  if (unknown) return notReady("UnknownPeople", unknown, recheck / 3);
  if (reached.length === 0)
    return notReady(
      "NoPolicy",
      `Namespace ${namespace} has no DataMap that erases, and no policy with erasure: true.`,
      recheck / 3,
    );

  const digest = approvalDigest(namespace, name, resource.spec);
  const startedAt = performance.now();
  const count = async (): Promise<Erasing & Partial<ErasureAssessment>> => {
    const erasing = await resolveErasure(context.engine, snapshots, accounts);
    const isLetBy = !spec.dryRun && isApproved(annotations, digest);
    return isLetBy ? erasing : { ...erasing, ...(await assessErasure(context.engine, snapshots, erasing)) };
  };
  const counted = await count().catch(causeOf);
  const again = Math.max(recheck, (performance.now() - startedAt) / DUTIES.recheck);
  const advice = `set the annotation ${APPROVE_ANNOTATION}: ${digest}.`;
  if (typeof counted === "string") {
    const without = spec.dryRun ? "" : ` To erase without a count, ${advice}`;
    // A failure can be slow without being costly, so one puts nothing off, and many do not put it off for hours.
    const hasFailedBefore = resource.status?.conditions?.some(({ reason }) => reason === CHECK_FAILED);
    const soon = hasFailedBefore ? Math.min(again, 20 * recheck) : recheck;
    return notReady(
      CHECK_FAILED,
      `The records could not be counted, and will be again: ${counted.replace(/\.?$/, ".")}${without}`,
      soon,
    );
  }
  const { records, broken, pins } = counted;
  const effect = `${reachInWords(counted)}${broken ? `, and ${broken}` : ""}.`;
  if (spec.dryRun) return notReady(DRY_RUN, effect, again, { wouldErase: records });
  if (!broken) return { reached, pins };
  return notReady("AwaitingApproval", `${effect} To approve, ${advice}`, again, { wouldErase: records });
}

/** Why the request must wait, if it must. It takes effect only once, so rules applied with it have to come first. */
async function unsettledRules(context: Context, namespace: string): Promise<Progress | undefined> {
  const own = async (kind: KindApi): Promise<Resource[]> =>
    (await context.cluster.list(kind.name, namespace)).filter(({ metadata }) => !metadata.deletionTimestamp);
  const keepers: (Condition | undefined)[] = [];
  for (const kind of context.keepingKinds)
    for (const each of await own(kind)) keepers.push(context.of(kind).board.conditionOf(each, "Active"));
  const maps = (await own(mapApi)).map((each) => ({
    name: `DataMap ${each.metadata.name}`,
    ready: context.of(mapApi).board.conditionOf(each, "Ready"),
  }));
  const policies = (await own(policyApi)).flatMap((each) => {
    const spec = policySpec.safeParse(each.spec).data;
    const optsIn = spec ? spec.erasure && !spec.dryRun : (each.spec as { erasure?: unknown }).erasure === true;
    const { board } = context.of(policyApi);
    // It is in force in its other schemas. Those that it leaves out keep the request open.
    if (board.statusOf(each).schemasLeftOut && board.conditionOf(each, "Ready")) return [];
    return optsIn ? { name: each.metadata.name, ready: board.conditionOf(each, "Ready") } : [];
  });
  const opting = [...maps, ...policies];
  const isPending = [...keepers, ...opting.map(({ ready }) => ready)].some(
    (found) => !found || [COUNTING, "StoreUnavailable"].includes(found.reason),
  );
  if (isPending) return notReady(WAITING_FOR_RULES, "The namespace's other rules are being put in force.", 250);
  const refused = opting.filter(({ ready }) => ready?.status !== "True").map(({ name }) => name);
  if (refused.length === 0) return undefined;
  return notReady("PolicyNotReady", `These opt in to erasure, and are not in force: ${refused.join(", ")}.`, 2000);
}
