import { approvalDigest } from "../engine/crypto/hashes.ts";
import { storesConcerned } from "../engine/lifecycle/engine.ts";
import { objectionTo, type PolicyName, propose, weigh, writePolicy } from "../engine/lifecycle/rules/policies.ts";
import { agesInWords, type PolicySpec, policySpec, sourceOf } from "../engine/rules/policy.ts";
import { check, inOneLine } from "../engine/rules/problems.ts";
import { APPROVE_ANNOTATION, isApproved, type Resource } from "../engine/rules/resource.ts";
import { currentVersion } from "../engine/rules/rules.ts";
import type { PolicyStatus } from "../engine/rules/status.ts";
import { causeOf } from "../engine/runtime/log.ts";
import { type PolicyHead, policyHeads } from "../engine/store/rules/policies.ts";
import type { Store } from "../engine/store/store.ts";
import { type Context, RESYNC } from "./context.ts";
import { type Finding, splitKey } from "./statusBoard.ts";
import { type Attempts, describeFailures } from "./storeHealth.ts";
import type { Outcome } from "./workQueue.ts";

/** For what can change with no edit to the resource: a table's shape, or a count. */
const RECHECK = 15_000;

interface Subject extends PolicyName {
  resource: Resource<"RetentionPolicy">;
  heads: Attempts<PolicyHead[]>;
  digest: string;
  /** The highest version known anywhere. Status remembers one that a restore has lost. */
  highest: number;
}

/** Why a spec is not put in force. */
interface Withheld {
  reason: string;
  message: string;
  wouldDestroy?: number;
}

/** Brings every store in line with one RetentionPolicy, or with its absence. */
export async function reconcilePolicy(context: Context, key: string): Promise<Outcome> {
  const { cluster, health, policies } = context;
  const id = splitKey(key);
  const startedAt = performance.now();
  // The stores are read before the resource. A write then proves that nothing newer was written in between.
  const heads = await health.inEach(health.storesOf(id.namespace), (store) => policyHeads(store.database, id));
  const resource = await cluster.get("RetentionPolicy", id.namespace, id.name);
  context.leading.throwIfAborted();
  if (!resource || resource.metadata.deletionTimestamp) {
    policies.forget(key);
    const retire = (store: Store): Promise<void> =>
      writePolicy(store, { ...id, seen: heads.results.get(store) ?? [], change: "retire", suspended: false });
    await health.inEach(heads.results.keys(), retire, heads.failures);
    context.surveyBell.ring();
    return { failedStores: new Set(heads.failures.keys()), again: Infinity };
  }

  const versions = [...heads.results.values()].flat().map(({ version }) => version);
  const highest = Math.max(policies.statusOf(resource).version ?? 0, ...versions);
  const subject: Subject = {
    ...id,
    resource,
    heads,
    highest,
    digest: approvalDigest(id.namespace, id.name, resource.spec),
  };
  const { value: spec, problems } = check(policySpec, resource.spec, ["spec"]);
  const withheld = spec
    ? await reasonToWithhold(context, subject, spec)
    : { reason: "Invalid", message: inOneLine(problems) };
  context.leading.throwIfAborted();
  const { ready, status } =
    spec && !withheld
      ? await putInForce(context, subject, spec)
      : await withhold(context, subject, spec, withheld as Withheld);
  const fields = { source: spec && sourceOf(spec), digest: subject.digest, wouldDestroy: undefined, ...status };
  await policies.report(resource, fields, [{ type: "Ready", ...ready }]);
  // A dry run on a large source is counted again less often, in step with what it costs.
  const again = ready.holds && !spec?.table ? RESYNC : Math.max(RECHECK, 50 * (performance.now() - startedAt));
  return { failedStores: new Set(heads.failures.keys()), again };
}

function liveHead({ heads }: Subject, store: Store): PolicyHead | undefined {
  return heads.results.get(store)?.find((head) => !head.retired);
}

async function reasonToWithhold(
  { engine, missingCrdFields }: Context,
  subject: Subject,
  spec: PolicySpec,
): Promise<Withheld | undefined> {
  const reachable = storesConcerned(engine, subject.namespace, spec).filter((store) =>
    subject.heads.results.has(store),
  );
  const lacking = reachable.filter((store) => liveHead(subject, store)?.digest !== subject.digest);
  if (lacking.length > 0 && missingCrdFields.length > 0) {
    return {
      reason: "CRDsOutdated",
      message: `The installed CRDs drop ${missingCrdFields.join(", ")}. Upgrade them, and apply this policy again.`,
    };
  }
  try {
    const proposals = await Promise.all(reachable.map((store) => propose(store, subject, spec)));
    const objection = await objectionTo(engine, subject, spec, proposals);
    if (objection) return objection;
    const unreadable = proposals.find(({ store, current }) => current.fault !== null && !lacking.includes(store));
    if (unreadable)
      return { reason: "Unreadable", message: `Store ${unreadable.store.name}: ${unreadable.current.fault}` };
    const approved = isApproved(subject.resource.metadata.annotations, subject.digest);
    if (!spec.dryRun && (approved || lacking.length === 0)) return undefined;

    const { impact, broken } = await weigh(
      spec,
      proposals.filter(({ store }) => lacking.includes(store)),
    );
    const effect = `With ${agesInWords(spec)}, ${impact.withinHour} more records would be due within an hour`;
    if (spec.dryRun)
      return {
        reason: "DryRun",
        message: `${effect}${broken ? `, which is ${broken}` : ""}.`,
        wouldDestroy: impact.withinHour,
      };
    if (!broken) return undefined;
    const stale = subject.resource.metadata.annotations?.[APPROVE_ANNOTATION]
      ? " The annotation approves another spec."
      : "";
    const message = `${effect}, which is ${broken}.${stale} To approve, set the annotation ${APPROVE_ANNOTATION}: ${subject.digest}.`;
    return { reason: "AwaitingApproval", message, wouldDestroy: impact.withinHour };
  } catch (error) {
    return { reason: "CheckFailed", message: `The spec could not be checked, and will be again: ${causeOf(error)}` };
  }
}

type Result = { ready: Omit<Finding, "type">; status: PolicyStatus };

async function putInForce(context: Context, subject: Subject, spec: PolicySpec): Promise<Result> {
  const { namespace, name, heads, digest, highest } = subject;
  const concerned = storesConcerned(context.engine, namespace, spec);
  const isCurrent = (store: Store, version: number): boolean =>
    liveHead(subject, store)?.digest === digest && liveHead(subject, store)?.version === version;
  const version = concerned.some((store) => isCurrent(store, highest)) ? highest : highest + 1;
  const added = { namespace, name, source: sourceOf(spec), version, digest, written: subject.resource.spec, spec };
  const write = (store: Store): Promise<void> => {
    const change = !concerned.includes(store) ? "retire" : isCurrent(store, version) ? undefined : added;
    return writePolicy(store, {
      namespace,
      name,
      seen: heads.results.get(store) ?? [],
      change,
      suspended: spec.suspend,
    });
  };
  const { results } = await context.health.inEach(heads.results.keys(), write, heads.failures);
  if (!concerned.every((store) => isCurrent(store, version))) context.surveyBell.ring();
  const status = concerned.some((store) => results.has(store)) ? { version, ages: agesInWords(spec) } : {};
  const missed = [...heads.failures].filter(([failed]) => concerned.some((store) => store.name === failed));
  if (missed.length > 0)
    return {
      status,
      ready: {
        holds: false,
        reason: "StoreUnavailable",
        message: `Not known to be in force everywhere. ${describeFailures(missed)}`,
      },
    };
  return {
    status,
    ready: { holds: true, reason: "InForce", message: `Version ${version} is in force: ${agesInWords(spec)}.` },
  };
}

/** The earlier version goes on. It is suspended if either spec says so, or if what should be in force is in doubt. */
async function withhold(
  context: Context,
  subject: Subject,
  spec: PolicySpec | undefined,
  withheld: Withheld,
): Promise<Result> {
  const { namespace, name, heads, highest } = subject;
  const keep = async (store: Store): Promise<{ version: number; suspended: boolean } | undefined> => {
    const head = liveHead(subject, store);
    const policy = head && (await store.standing(namespace)).rules.policies.get(head.id);
    if (!head || !policy) return undefined;
    const suspended =
      !spec || spec.suspend || head.version < highest || (currentVersion(policy)?.spec.suspend ?? head.suspended);
    await writePolicy(store, { namespace, name, seen: heads.results.get(store) ?? [], change: undefined, suspended });
    return { version: head.version, suspended };
  };
  const earlier = [
    ...(await context.health.inEach(heads.results.keys(), keep, heads.failures)).results.values(),
  ].flatMap((kept) => kept ?? []);
  const version = Math.max(...earlier.map((kept) => kept.version));
  const meanwhile =
    earlier.length === 0
      ? ""
      : earlier.some((kept) => kept.suspended)
        ? ` Version ${version} is suspended meanwhile.`
        : ` Version ${version} goes on.`;
  return {
    status: { wouldDestroy: withheld.wouldDestroy, ...(earlier.length > 0 && { version: highest }) },
    ready: { holds: false, reason: withheld.reason, message: withheld.message + meanwhile },
  };
}
