import { approvalDigest } from "../../../engine/crypto/hashes.ts";
import { erasuresNamed, type StoredErasure } from "../../../engine/erasures/erasures.sql.ts";
import { isCoveredByMap, policiesWithAccounts } from "../../../engine/erasures/report.ts";
import { assessErasure, reachInWords, resolveErasure } from "../../../engine/erasures/write.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import { count } from "../../../engine/rules/count.ts";
import { unknownPeople } from "../../../engine/rules/dataMap.ts";
import { isDerived } from "../../../engine/rules/derivedPolicies.ts";
import { SECOND } from "../../../engine/rules/duration.ts";
import type { ErasureSpec } from "../../../engine/rules/erasure.ts";
import { liveMap } from "../../../engine/rules/mapPolicies.ts";
import { accountsOf } from "../../../engine/rules/people.ts";
import { isOptedIn } from "../../../engine/rules/reach.ts";
import { isApproved, keyOf, type Resource } from "../../../engine/rules/resource.ts";
import { conditionIn, DRY_RUN, isInEffect } from "../../../engine/rules/status.ts";
import { Wakeup } from "../../../engine/runtime/loop.ts";
import { type Reading, reading } from "../../../engine/runtime/metrics.ts";
import { DUTIES } from "../../../engine/runtime/periods.ts";
import type { Manifest } from "../../runtime/api.ts";
import type { Context } from "../../runtime/context.ts";
import type { Controller, KindDefinition } from "../../runtime/kind.ts";
import { awaitingApproval, listed, type Plan, type ReadPlanned, refused } from "../../runtime/plan.ts";
import { type ErasureStatus, erasureApi } from "./api.ts";
import { lostBy, trimLedger } from "./ledger.ts";
import { reconcileErasure } from "./reconcile.ts";
import { ENDED, surveyErasures } from "./survey.ts";

export const erasureRequest: KindDefinition<ErasureSpec, ErasureStatus> = {
  ...erasureApi,
  summarise: ({ namespace, name, written, spec }) => ({
    summary: `${spec.withdraw ? "withdraws" : "erases"} accounts: ${accountsOf(spec.subjects).length}`,
    digest: approvalDigest(namespace, name, written),
  }),
  plan: planErasure,
  start,
};

function start(context: Context): Controller<ErasureSpec, ErasureStatus, StoredErasure | undefined> {
  const { cluster, periods } = context;
  const { board, queue } = context.of(erasureApi);
  const wakeup = new Wakeup();
  const reappeared = new Map<string, number>();
  return {
    read: async (sql, { namespace, name }) => (await erasuresNamed(sql, namespace, [name]))[0],
    reconcile: (request) => reconcileErasure(context, request),
    onReconciled(_key, _before, after): void {
      if (isInEffect(conditionIn(after, "Ready"))) wakeup.notify();
    },
    keysToConfirm: (store) => lostBy(context, store),
    // A request that is older than the ledger has only its resource to bring it back.
    async onConfirmed(): Promise<void> {
      for (const { metadata } of await cluster.list(erasureApi.name)) queue.add(keyOf(metadata));
    },
    loops: [
      {
        name: "erasures",
        every: periods.erasures,
        duty: DUTIES.measure,
        wakeup,
        runOnce: () => surveyErasures(context, reappeared),
      },
      { name: "ledger", every: periods.ledger, runOnce: () => trimLedger(context) },
    ],
    gauges: () => [
      ...board.all().flatMap(gaugesOf),
      ...[...reappeared].map(([tenant, requests]) => reading("lapse_erasures_reappeared", { tenant }, requests)),
    ],
  };
}

function gaugesOf({ metadata, status }: Resource<ErasureStatus>): Reading[] {
  const { namespace: tenant, uid: erasure, creationTimestamp } = metadata;
  const reasons = status?.conditions?.map(({ reason }) => reason) ?? [];
  if (reasons.some((reason) => [DRY_RUN, "Reappeared", ...ENDED].includes(reason))) return [];
  const since = Math.min(Date.parse(creationTimestamp), Date.parse(status?.effectiveAt ?? creationTimestamp));
  const labels = { tenant, erasure, waits_on: reasons.includes("LegalObligation") ? "obligation" : "work" };
  return [reading("lapse_erasure_open_seconds", labels, (Date.now() - since) / SECOND)];
}

async function planErasure(engine: Engine, manifest: Manifest<ErasureSpec>, read: ReadPlanned): Promise<Plan> {
  const { namespace, name, spec, written, annotations } = manifest;
  const snapshots = await read(namespace, engine.stores.values());
  const accounts = accountsOf(spec.subjects);
  const unknown = unknownPeople(
    snapshots.flatMap(({ rules }) => liveMap(rules) ?? []),
    accounts,
  );
  if (unknown && !spec.withdraw) return refused({ reason: "UnknownPeople", message: unknown });
  const assessment = await assessErasure(engine, snapshots, await resolveErasure(engine, snapshots, accounts));
  const { broken: guard, records, rowsInFiles, byPolicy } = assessment;
  const digest = approvalDigest(namespace, name, written);
  const optedOut = snapshots.flatMap((each) =>
    policiesWithAccounts(each).filter((policy) => !isOptedIn(policy) && !isCoveredByMap(each, policy)),
  );
  const notReached = [...new Set(optedOut.map((policy) => policy.name))];
  const counted = byPolicy
    .filter((each) => each.records > 0 || !isDerived({ name: each.policy }))
    .map((each) => `${count(each.records)} under ${each.policy}`);
  const planned = (outcome: string, ending: string): Plan => ({
    result: { outcome, digest, guard, notReached, byPolicy, records, rowsInFiles },
    lines: [
      `${reachInWords(assessment)}.`,
      ...listed("By policy", counted),
      ...listed("These policies have accounts, and have not opted in", notReached),
      ...(guard ? [`Note that ${guard}.`] : []),
      ending,
    ],
  });
  if (spec.withdraw) return planned("withdraw", "It would be withdrawn.");
  if (byPolicy.length === 0)
    return planned("refused", "It would wait: there is no DataMap that erases, and no policy with erasure: true.");
  if (spec.dryRun) return planned("dryRun", "It is a dry run, and would erase nothing.");
  if (guard && !isApproved(annotations, digest)) return planned("awaitingApproval", awaitingApproval(digest));
  return planned("erase", "It would take effect. What a legal obligation keeps would go when that ends.");
}
