import { TOLERATED_SKEW } from "../../../engine/db/installation.ts";
import type { Store } from "../../../engine/db/store.ts";
import { dueBefore } from "../../../engine/expiry/forecast.ts";
import { storesConcerned } from "../../../engine/expiry/sources.ts";
import { type PolicyReport, type StoreReport, TRIPPED } from "../../../engine/reports/status.ts";
import { noteWithheld, type Withheld } from "../../../engine/reports/withheld.ts";
import { mergeCounts, sumOf } from "../../../engine/rules/count.ts";
import { DAY, durationInWords, HOUR } from "../../../engine/rules/duration.ts";
import { MAP_PREFIX } from "../../../engine/rules/mapPolicies.ts";
import { policySpec } from "../../../engine/rules/policy.ts";
import { keyOf, type Resource } from "../../../engine/rules/resource.ts";
import { conditionIn, isInEffect } from "../../../engine/rules/status.ts";
import type { Loop } from "../../../engine/runtime/loop.ts";
import { type Finding, met, unmet } from "../../runtime/conditions.ts";
import type { Context } from "../../runtime/context.ts";
import { mapApi } from "../map/api.ts";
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
  for (const resource of board.all()) {
    const own = byKey.get(keyOf(resource.metadata)) ?? [];
    // The report is from before the policy came into force.
    if (own.length === 0 && resource.status?.version !== undefined && reports.size === context.engine.stores.size)
      continue;
    await board.amend(resource, countsOf(own), [timeliness(context, resource, own)]);
  }
}

/** Tells a store which specs are not in force, for `lapse status`: when they change, and after a restart or restore. */
export function withheldLoop(context: Context, store: Store): Loop {
  let told: string | undefined;
  async function runOnce(): Promise<void> {
    const maps = context
      .of(mapApi)
      .board.all()
      .map(({ metadata, ...map }) => ({ ...map, metadata: { ...metadata, name: MAP_PREFIX + metadata.name } }));
    const specs = [...context.of(policyApi).board.all(), ...maps].flatMap(withheldSpec);
    const text = JSON.stringify([context.health.stateOf(store)?.incarnation, specs]);
    if (!context.hasConfirmed(store) || told === text) return;
    await noteWithheld(store, specs);
    told = text;
  }
  return { name: "withheld", every: context.periods.withheld, runOnce };
}

function withheldSpec({ metadata: { namespace, name }, status }: Resource<PolicyStatus>): Withheld[] {
  const ready = conditionIn(status, "Ready");
  if (!ready || isInEffect(ready) || ready.reason === "StoreUnavailable") return [];
  const { reason, message } = ready;
  return [{ namespace, name, reason, message, wouldDestroy: status?.wouldDestroy ?? null }];
}

function countsOf(parts: readonly Part[]): PolicyStatus {
  const sum = (count: (part: Part) => number): number => Math.round(sumOf(parts, count));
  const blockedBy = mergeCounts(parts.map((part) => part.blockedBy));
  const blocked = Object.values(blockedBy).reduce((total, rows) => total + rows, 0);
  const within = (span: number): number => sum(({ forecast, report }) => dueBefore(forecast, report.state.now + span));
  return {
    due: sum(({ due }) => due),
    held: sum(({ held }) => held),
    retained: sum(({ retained = 0 }) => retained) || undefined,
    blocked,
    blockedBy: blocked > 0 ? blockedBy : undefined,
    lagSeconds: Math.round(Math.max(0, ...parts.map(({ lag }) => lag)) / 100) / 10,
    forecast: { nextHour: within(HOUR), nextDay: within(DAY) },
  };
}

function timeliness({ engine, health }: Context, resource: Resource, parts: readonly Part[]): Finding {
  const late = (reason: string, message: string): Finding => unmet("OnTime", reason, message);
  const unknown = (reason: string, message: string): Finding => ({ type: "OnTime", isMet: null, reason, message });
  const spec = policySpec.safeParse(resource.spec).data;
  const concerned = spec ? storesConcerned(engine, resource.metadata.namespace, spec) : [];
  const down = concerned.filter((store) => health.isDown(store));
  if (down.length > 0)
    return unknown("StoreUnavailable", `These stores do not answer: ${down.map(({ name }) => name).join(", ")}.`);
  if (parts.length === 0) return unknown("NotInForce", "No version of this policy is in force.");
  for (const { stoppedBy, policy, trouble, report } of parts) {
    const store = `Store ${report.store.name}`;
    if (stoppedBy === "unconfirmed")
      return late(
        "RulesUnconfirmed",
        `${store} has restarted or been restored, and destroys nothing until its rules are confirmed.`,
      );
    if (stoppedBy === "paused") return late("Paused", `${store} is paused. Run \`lapse resume\`.`);
    if (stoppedBy === "unreadableHold")
      return late(
        "UnreadableHold",
        "A hold or a minimum in this namespace cannot be read or placed, so nothing is destroyed. Its status says why.",
      );
    if (policy.fault !== null) return late("Unreadable", `${store}: ${policy.fault}`);
    if (policy.suspended)
      return late(
        "Suspended",
        "Nothing is destroyed while the policy is suspended. Messages are still hidden on time.",
      );
    if (policy.tripped) return late(TRIPPED.reason, `${store}: ${TRIPPED.message.replace("NAME", policy.name)}`);
    if ((health.stateOf(report.store)?.skew ?? 0) > TOLERATED_SKEW)
      return late("ClockSkew", `${store} has a clock that is far ahead, so workers refuse it.`);
    if (trouble) return late(trouble.reason, trouble.message);
  }
  const objective = durationInWords(engine.settings.lagObjective);
  const lagging = parts.filter(({ lag }) => lag > engine.settings.lagObjective).map(({ report }) => report.store.name);
  if (lagging.length > 0)
    return late("Lagging", `Records have waited longer than the objective of ${objective} in: ${lagging.join(", ")}.`);
  const rest = parts.find((part) => part.rest)?.rest;
  if (rest) return met("OnTime", rest.reason, rest.message);
  return met("OnTime", "OnTime", `Lag is within the objective of ${objective}.`);
}
