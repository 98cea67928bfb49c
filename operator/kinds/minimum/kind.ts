import { minimumTable, type StoredMinimum } from "../../../engine/minimums/minimums.sql.ts";
import { releaseMinimum } from "../../../engine/minimums/write.ts";
import { type MinimumSpec, minimumInWords } from "../../../engine/rules/minimum.ts";
import { type Resource, splitKey } from "../../../engine/rules/resource.ts";
import { conditionIn, isInEffect } from "../../../engine/rules/status.ts";
import { type Reading, reading } from "../../../engine/runtime/metrics.ts";
import { checkSql } from "../../../engine/sources/table/sql/expression.ts";
import type { Context } from "../../runtime/context.ts";
import type { Controller, KindDefinition, Result } from "../../runtime/kind.ts";
import { placeOrRelease } from "../../runtime/placing/steps.ts";
import { policyApi } from "../policy/api.ts";
import { type MinimumStatus, minimumApi } from "./api.ts";
import { planMinimum, rulesWithMinimum } from "./plan.ts";
import { enforceMinimum } from "./reconcile.ts";
import { surveyMinimums } from "./survey.ts";

export const retentionMinimum: KindDefinition<MinimumSpec, MinimumStatus> = {
  ...minimumApi,
  summarise: ({ spec }) => ({ summary: `${spec.release ? "releases" : "keeps"} ${minimumInWords(spec)}` }),
  lint: ({ table }) => table && checkSql(table, []),
  plan: planMinimum,
  planRules: rulesWithMinimum,
  start,
};

function start(context: Context): Controller<MinimumSpec, MinimumStatus, StoredMinimum[]> {
  const released: MinimumStatus = { kept: 0 };
  const placing = { kind: minimumApi, enforce: enforceMinimum, releaseIn: releaseMinimum, released };
  return {
    read: (sql, { namespace, name }) => minimumTable.named(sql, namespace, name),
    async reconcile(request): Promise<Result<MinimumStatus>> {
      const result = await placeOrRelease(context, placing, request);
      // Its table can change with no edit to the minimum.
      const hasTable = request.spec?.table && !request.spec.release;
      return hasTable ? { ...result, again: result.again ?? context.periods.recheck } : result;
    },
    onReconciled(key, before, after): void {
      if (before?.effectiveAt === after?.effectiveAt && before?.releasedAt === after?.releasedAt) return;
      // A policy's status says which minimums overrule it.
      const { seen, queue } = context.of(policyApi);
      for (const policy of seen.keys()) if (splitKey(policy).namespace === splitKey(key).namespace) queue.add(policy);
      context.surveyWakeup.notify();
    },
    survey: () => surveyMinimums(context),
    gauges: () => context.of(minimumApi).board.all().flatMap(gaugesOf),
  };
}

function gaugesOf({ metadata, status }: Resource): Reading[] {
  const active = conditionIn(status, "Active");
  if (active?.reason === "Released" || active?.reason === "Releasing") return [];
  return [reading("lapse_minimum_active", { tenant: metadata.namespace, minimum: metadata.name }, isInEffect(active))];
}
