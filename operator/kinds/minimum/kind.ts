import type { Snapshot, Store } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import type { Objection } from "../../../engine/expiry/reporting.ts";
import { minimumTable, type StoredMinimum } from "../../../engine/minimums/minimums.sql.ts";
import { admitMinimum, releaseMinimum, storesToKeep } from "../../../engine/minimums/write.ts";
import { count } from "../../../engine/rules/count.ts";
import { type MinimumSpec, minimumInWords, sourceKeptBy } from "../../../engine/rules/minimum.ts";
import { type Resource, splitKey } from "../../../engine/rules/resource.ts";
import type { Rules } from "../../../engine/rules/rules.ts";
import { conditionIn, isInEffect } from "../../../engine/rules/status.ts";
import { type Reading, reading } from "../../../engine/runtime/metrics.ts";
import { checkSql } from "../../../engine/sources/table/sql/expression.ts";
import type { Manifest } from "../../runtime/api.ts";
import type { Context } from "../../runtime/context.ts";
import type { Controller, KindDefinition, Result } from "../../runtime/kind.ts";
import { placeOrRelease } from "../../runtime/placing/steps.ts";
import type { Plan } from "../../runtime/plan.ts";
import { policyApi } from "../policy/api.ts";
import { type MinimumStatus, minimumApi } from "./api.ts";
import { enforceMinimum } from "./reconcile.ts";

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

/** Counts what each active minimum keeps. */
async function surveyMinimums(context: Context): Promise<void> {
  const { engine, health, leading } = context;
  const { board } = context.of(minimumApi);
  for (const resource of board.allThatAre("Active")) {
    leading.throwIfAborted();
    const { namespace, name } = resource.metadata;
    const { results, failures } = await health.inEach(health.storesOf(namespace), async (store) => {
      const snapshot = await store.snapshot(namespace);
      const minimum = snapshot.rules.minimums.find((each) => each.name === name);
      return (minimum && engine.sources[sourceKeptBy(minimum)].countRetained(snapshot, minimum)) ?? 0;
    });
    if (failures.size === 0)
      await board.amend(resource, { kept: results.values().reduce((sum, kept) => sum + kept, 0) }, []);
  }
}

function objectionIn(engine: Engine, store: Store, manifest: Manifest<MinimumSpec>): Promise<Objection | undefined> {
  const { namespace, name, spec } = manifest;
  return store.database.transaction(async (tx) => admitMinimum(engine, tx, namespace, { ...spec, name }));
}

async function rulesWithMinimum(
  engine: Engine,
  manifest: Manifest<MinimumSpec>,
  { store, rules }: Snapshot,
): Promise<Partial<Rules>> {
  const { namespace, name, spec } = manifest;
  if (!storesToKeep(engine, namespace, spec, [store]).includes(store)) return {};
  if (spec.release) return { minimums: rules.minimums.filter((each) => each.name !== name) };
  return (await objectionIn(engine, store, manifest)) ? {} : { minimums: [...rules.minimums, { ...spec, name }] };
}

async function planMinimum(engine: Engine, manifest: Manifest<MinimumSpec>): Promise<Plan> {
  const { namespace, name, spec } = manifest;
  const keeps = minimumInWords(spec);
  const stores = storesToKeep(engine, namespace, spec, [...engine.stores.values()]);
  const message = `The installation has no store named ${spec.table?.store} with tables for namespace ${namespace}.`;
  let objection: Objection | undefined = stores.length === 0 ? { reason: "NoStore", message } : undefined;
  let kept = 0;
  for (const store of stores) {
    objection = await objectionIn(engine, store, manifest);
    if (objection) break;
    const minimum = { ...spec, name };
    kept += await engine.sources[sourceKeptBy(spec)].countRetained(await store.snapshotIfAny(namespace), minimum);
  }
  const planned = (outcome: string, line: string): Plan => ({
    result: { keeps, kept, outcome, objection },
    lines: [line],
  });
  if (spec.release && stores.length > 0)
    return planned("release", `It keeps ${keeps}. Its release would leave ${count(kept)} records to their policies.`);
  if (objection) return planned("refused", `It would not be Active (${objection.reason}): ${objection.message}`);
  return planned("keep", `It would keep ${keeps}. That is ${count(kept)} records today.`);
}
