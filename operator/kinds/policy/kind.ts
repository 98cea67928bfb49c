import { approvalDigest } from "../../../engine/crypto/hashes.ts";
import { type PolicyHead, policyHeads } from "../../../engine/policies/policies.sql.ts";
import { agesInWords, type PolicySpec, sourceOf } from "../../../engine/rules/policy.ts";
import { keyOf, type Resource } from "../../../engine/rules/resource.ts";
import { isInEffect } from "../../../engine/rules/status.ts";
import { type Reading, reading } from "../../../engine/runtime/metrics.ts";
import { checkSql, writesOf } from "../../../engine/sources/table/sql/expression.ts";
import type { Context } from "../../runtime/context.ts";
import type { Controller, KindDefinition } from "../../runtime/kind.ts";
import { type PolicyStatus, policyApi } from "./api.ts";
import { ImpactCounts } from "./impactCounts.ts";
import { planPolicy, rulesWithPolicy } from "./plan.ts";
import { type PolicyMemory, reconcilePolicy } from "./reconcile.ts";
import { publishMeasures, withheldLoop } from "./survey.ts";

export const retentionPolicy: KindDefinition<PolicySpec, PolicyStatus> = {
  ...policyApi,
  summarise: ({ namespace, name, written, spec }) => ({
    summary: `${sourceOf(spec)}, ${agesInWords(spec)}`,
    digest: approvalDigest(namespace, name, written),
  }),
  lint: ({ table }) => table && checkSql(table, writesOf(table)),
  plan: planPolicy,
  planRules: rulesWithPolicy,
  start,
};

function start(context: Context): Controller<PolicySpec, PolicyStatus, PolicyHead[]> {
  const { engine, cluster, periods, leading } = context;
  const { board, queue } = context.of(policyApi);
  const memory: PolicyMemory = { counts: new ImpactCounts((key) => queue.addFirst(key), leading), idle: new Set() };
  return {
    read: policyHeads,
    reconcile: (request) => reconcilePolicy(context, memory, request),
    endsOnDeletion: true,
    // A restored store may also have policies that have been deleted since.
    keysToConfirm: async ({ database }) => [
      ...(await cluster.list(policyApi.name)).map(({ metadata }) => keyOf(metadata)),
      ...(await policyHeads(database)).filter(({ deleted }) => !deleted).map(keyOf),
    ],
    loops: [
      { name: "status", every: periods.status, duty: 0.2, runOnce: () => publishMeasures(context, memory) },
      ...engine.stores.values().map((store) => withheldLoop(context, store)),
    ],
    gauges: () => board.all().flatMap(gaugesOf),
    drained: () => memory.counts.drained(),
  };
}

function gaugesOf({ metadata, status }: Resource): Reading[] {
  return (status?.conditions ?? []).flatMap((condition) => {
    const labels = { tenant: metadata.namespace, policy: metadata.name, reason: condition.reason };
    if (condition.type === "Ready") return reading("lapse_policy_ready", labels, isInEffect(condition));
    return condition.type === "OnTime" ? reading("lapse_policy_on_time", labels, isInEffect(condition)) : [];
  });
}
