import { dueBefore } from "../../../engine/expiry/forecast.ts";
import { storesConcerned } from "../../../engine/expiry/sources.ts";
import { byPolicy, obstacleAmong, type Problem } from "../../../engine/reports/diagnosis/problem.ts";
import type { PolicyReport, StoreReport } from "../../../engine/reports/status.ts";
import { mergeCounts, sumOf } from "../../../engine/rules/count.ts";
import { DAY, durationInWords, HOUR } from "../../../engine/rules/duration.ts";
import { policySpec } from "../../../engine/rules/policy.ts";
import { keyOf, type Resource } from "../../../engine/rules/resource.ts";
import { type Finding, met, unmet } from "../../runtime/conditions.ts";
import type { Context } from "../../runtime/context.ts";
import { problemsNow } from "../../stores/diagnosis.ts";
import { type PolicyStatus, policyApi } from "./api.ts";
import type { PolicyMemory } from "./reconcile.ts";

type Part = PolicyReport & { report: StoreReport };

/** Writes each policy's counts and its OnTime condition from the stores' latest reports. */
export async function publishMeasures(context: Context, memory: PolicyMemory): Promise<void> {
  const { board } = context.of(policyApi);
  const reports = context.reports();
  const parts = [...reports.values()].flatMap((report) => report.policies.map((policy) => ({ ...policy, report })));
  const byKey = Map.groupBy(parts, ({ policy }) => keyOf(policy));
  memory.idle = new Set([...byKey].flatMap(([key, own]) => (own.every(({ isIdle }) => isIdle) ? key : [])));
  const problems = byPolicy(problemsNow(context));
  for (const resource of board.all()) {
    const own = byKey.get(keyOf(resource.metadata)) ?? [];
    // The report is from before the policy came into force.
    if (own.length === 0 && resource.status?.version !== undefined && reports.size === context.engine.stores.size)
      continue;
    await board.amend(resource, countsOf(own), [
      timeliness(context, resource, own, problems.get(keyOf(resource.metadata))),
    ]);
  }
}

function countsOf(parts: readonly Part[]): PolicyStatus {
  const sum = (count: (part: Part) => number): number => Math.round(sumOf(parts, count));
  const blockedBy = mergeCounts(parts.map((part) => part.blockedBy));
  const blocked = Object.values(blockedBy).reduce((total, rows) => total + rows, 0);
  const within = (span: number): number => sum(({ forecast, report }) => dueBefore(forecast, report.state.now + span));
  const isKnown = !parts.some(({ isUnknown }) => isUnknown);
  return {
    due: isKnown ? sum(({ due }) => due) : undefined,
    held: isKnown ? sum(({ held }) => held) : undefined,
    retained: sum(({ retained = 0 }) => retained) || undefined,
    blocked,
    blockedBy: blocked > 0 ? blockedBy : undefined,
    lagSeconds: isKnown ? Math.round(Math.max(0, ...parts.map(({ lag }) => lag)) / 100) / 10 : undefined,
    forecast: { nextHour: within(HOUR), nextDay: within(DAY) },
  };
}

function timeliness(
  { engine, health }: Context,
  resource: Resource,
  parts: readonly Part[],
  problems: readonly Problem[] = [],
): Finding {
  const unknown = (reason: string, message: string): Finding => ({ type: "OnTime", isMet: null, reason, message });
  const spec = policySpec.safeParse(resource.spec).data;
  const concerned = spec ? storesConcerned(engine, resource.metadata.namespace, spec) : [];
  const down = concerned.filter((store) => health.isDown(store));
  if (down.length > 0)
    return unknown("StoreUnavailable", `These stores do not answer: ${down.map(({ name }) => name).join(", ")}.`);
  if (parts.length === 0) return unknown("NotInForce", "No version of this policy is in force.");
  const obstacle = obstacleAmong(problems);
  if (obstacle) return unmet("OnTime", obstacle.reason, obstacle.message);
  const rest = problems.find(({ cause }) => cause === "OutsideHours");
  if (rest) return met("OnTime", rest.reason, rest.message);
  return met("OnTime", "OnTime", `Lag is within the objective of ${durationInWords(engine.settings.lagObjective)}.`);
}
