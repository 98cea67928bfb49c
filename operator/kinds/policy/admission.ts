import type { Store } from "../../../engine/db/store.ts";
import type { Objection } from "../../../engine/expiry/reporting.ts";
import { storesConcerned } from "../../../engine/expiry/sources.ts";
import { type Assessment, admit, assess, propose } from "../../../engine/policies/admission.ts";
import type { PolicyHead } from "../../../engine/policies/versions.sql.ts";
import { agesInWords, appliedWithClear, droppedNulls, type PolicySpec } from "../../../engine/rules/policy.ts";
import {
  APPROVE_ANNOTATION,
  isApproved,
  keyOf,
  type Resource,
  type ResourceName,
} from "../../../engine/rules/resource.ts";
import { COUNTING, DRY_RUN } from "../../../engine/rules/status.ts";
import { causeOf } from "../../../engine/runtime/log.ts";
import type { Context } from "../../runtime/context.ts";
import type { Attempts } from "../../stores/health.ts";
import { mapApi } from "../map/api.ts";
import type { PolicyStatus } from "./api.ts";
import type { ImpactCounts } from "./impactCounts.ts";

/** A RetentionPolicy, and what the stores have of it. */
export interface PolicyState extends ResourceName {
  resource: Resource<PolicyStatus>;
  heads: Attempts<PolicyHead[]>;
  digest: string;
  /** The highest version in any store or in the status, which still has one that a restore has lost. */
  highest: number;
}

export interface Decision {
  /** Why the spec is not put in force. */
  withheld?: Objection | undefined;
  status?: Pick<
    PolicyStatus,
    "wouldDestroy" | "wouldDestroyByTable" | "warnings" | "schemas" | "schemasLeftOut" | "digest"
  >;
  /** For a new version of a template: the schemas to put it in force in. */
  schemas?: readonly string[] | undefined;
  countMilliseconds?: number;
}

export function liveHead({ heads }: PolicyState, store: Store): PolicyHead | undefined {
  return heads.results.get(store)?.find((head) => !head.deleted);
}

/** Whether a spec may be put in force: the stores must be able to take it, and the guard must let it by. */
export async function decide(
  context: Context,
  counts: ImpactCounts<Assessment>,
  policy: PolicyState,
  spec: PolicySpec,
): Promise<Decision> {
  const { engine, missingCrdFields } = context;
  const reachable = storesConcerned(engine, policy.namespace, spec).filter((store) => policy.heads.results.has(store));
  const lacking = reachable.filter((store) => liveHead(policy, store)?.digest !== policy.digest);
  if (lacking.length > 0 && missingCrdFields.length > 0) {
    const message = `The installed CRDs drop ${missingCrdFields.join(", ")}. Upgrade them, and apply this policy again.`;
    return { withheld: { reason: "CRDsOutdated", message } };
  }
  const applied = appliedWithClear(policy.resource.metadata.annotations) as Partial<PolicySpec> | undefined;
  const dropped = droppedNulls(applied?.table?.clear, spec.table?.clear);
  if (dropped) return { withheld: { reason: "Invalid", message: dropped } };
  let countMilliseconds = 0;
  try {
    const [map] = spec.table && lacking.length > 0 ? await mapsNeverInForce(context, policy.namespace) : [];
    if (map)
      return {
        withheld: {
          reason: "MapNotReady",
          message: `It waits for the DataMap ${map}, through which holds may reach its rows.`,
        },
      };
    const proposals = await Promise.all(reachable.map((store) => propose(store, policy, spec)));
    const { objection, warnings = [], schemas } = await admit(engine, policy, spec, proposals);
    if (objection) return { withheld: objection };
    const unreadable = proposals.find(({ store, current }) => current.fault !== null && !lacking.includes(store));
    const fault = unreadable && `Store ${unreadable.store.name}: ${unreadable.current.fault}`;
    if (fault) return { withheld: { reason: "Unreadable", message: fault } };
    const status = { warnings: warnings.length > 0 ? warnings : undefined };
    const approved = isApproved(policy.resource.metadata.annotations, policy.digest);
    if (!spec.dryRun && (approved || lacking.length === 0)) return { status, schemas };

    const versions = lacking.map((store) => `${store.name} ${liveHead(policy, store)?.version}`);
    const basis = [policy.digest, ...versions].join();
    const changing = proposals.filter(({ store }) => lacking.includes(store)).map((each) => ({ ...each, schemas }));
    const counted = await counts.take(keyOf(policy), basis, () => assess(engine, spec, changing));
    if (!counted)
      return { status, withheld: { reason: COUNTING, message: "Lapse is counting what this spec would destroy." } };
    countMilliseconds = counted.milliseconds;
    const assessment = await counted.result;
    const withheld = reasonToWait(policy, spec, assessment);
    // A schema that has appeared during the count goes through the guard by itself.
    if (!withheld) return { status, countMilliseconds, schemas: assessment.schemas };
    const { withinHour: wouldDestroy, byTable: wouldDestroyByTable } = assessment.impact;
    return { withheld, countMilliseconds, status: { ...status, wouldDestroy, wouldDestroyByTable } };
  } catch (error) {
    const message = `The spec could not be checked, and will be again: ${causeOf(error)}`;
    return { withheld: { reason: "CheckFailed", message }, countMilliseconds };
  }
}

function reasonToWait(policy: PolicyState, spec: PolicySpec, { impact, broken }: Assessment): Objection | undefined {
  const { resource, digest } = policy;
  const effect = `With ${agesInWords(spec)}, ${impact.withinHour} more records would be due within an hour`;
  if (spec.dryRun) return { reason: DRY_RUN, message: `${effect}${broken ? `, which is ${broken}` : ""}.` };
  if (!broken) return undefined;
  const stale = resource.metadata.annotations?.[APPROVE_ANNOTATION] ? " The annotation approves another spec." : "";
  const message = `${effect}, which is ${broken}.${stale} To approve, set the annotation ${APPROVE_ANNOTATION}: ${digest}.`;
  return { reason: "AwaitingApproval", message };
}

/** Waits for the namespace's maps, which may have been applied together with the policy. */
async function mapsNeverInForce(context: Context, namespace: string): Promise<string[]> {
  const { board, queue } = context.of(mapApi);
  const maps = await context.cluster.list(mapApi.name, namespace);
  for (const map of maps) if (!board.conditionOf(map, "Ready")) await queue.addFirst(keyOf(map.metadata));
  return maps.filter((map) => board.statusOf(map).maps === undefined).map(({ metadata }) => metadata.name);
}
