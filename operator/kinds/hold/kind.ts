import { holdTable, type StoredHold } from "../../../engine/holds/holds.sql.ts";
import { releaseHold } from "../../../engine/holds/write.ts";
import { type HoldSpec, SUBJECT_KINDS, scopeOf } from "../../../engine/rules/hold.ts";
import type { Resource } from "../../../engine/rules/resource.ts";
import { type Condition, conditionIn, isInEffect } from "../../../engine/rules/status.ts";
import { Wakeup } from "../../../engine/runtime/loop.ts";
import { type Reading, reading } from "../../../engine/runtime/metrics.ts";
import type { Context } from "../../runtime/context.ts";
import type { Controller, KindDefinition } from "../../runtime/kind.ts";
import { placeOrRelease } from "../../runtime/placing/steps.ts";
import { type HoldStatus, holdApi } from "./api.ts";
import { planHold, rulesWithHold } from "./plan.ts";
import { ProtectionKeeper } from "./protection.ts";
import { enforceHold } from "./reconcile.ts";
import { findOrphans, type OrphanedHold, surveyActiveHolds } from "./survey.ts";

export const legalHold: KindDefinition<HoldSpec, HoldStatus> = {
  ...holdApi,
  summarise({ spec }): { summary: string } {
    const scope = scopeOf(spec);
    const named = SUBJECT_KINDS.flatMap((kind) => (scope[kind].length > 0 ? `${kind}: ${scope[kind].length}` : []));
    return { summary: `${spec.release ? "releases" : "holds"} ${scope.all ? "everything" : named.join(", ")}` };
  },
  plan: planHold,
  planRules: rulesWithHold,
  start,
};

function start(context: Context): Controller<HoldSpec, HoldStatus, StoredHold[]> {
  const { engine, periods, measuringDuty: duty } = context;
  const { board, queue } = context.of(holdApi);
  const released: HoldStatus = { preserved: 0, unmatched: undefined };
  const placing = { kind: holdApi, enforce: enforceHold, releaseIn: releaseHold, released };
  const protection = new ProtectionKeeper(context);
  const wakeup = new Wakeup();
  let orphans: OrphanedHold[] = [];
  return {
    read: (sql, { namespace, name }) => holdTable.named(sql, namespace, name),
    reconcile: (request) => placeOrRelease(context, placing, request),
    onReconciled(): void {
      // A survey reads every hold, so only the last of a burst asks for one.
      if (queue.hasWaiting) return;
      context.surveyWakeup.notify();
      wakeup.notify();
    },
    async onListed(listed): Promise<void> {
      const known = new Set(orphans.map(({ uid }) => uid));
      orphans = await findOrphans(context, listed);
      for (const { namespace, uid } of orphans)
        if (!known.has(uid)) engine.log.warn({ namespace, hold: uid }, "a hold is in force, and its resource is gone");
    },
    survey: () => surveyActiveHolds(context),
    loops: [{ name: "protect", every: periods.protect, duty, wakeup, runOnce: () => protection.runOnce(orphans) }],
    gauges: () => [
      ...orphans.map(({ namespace, uid }) => reading("lapse_hold_orphaned", { tenant: namespace, hold: uid }, 1)),
      ...board.all().flatMap((hold) => gaugesOf(hold, board.conditionOf(hold, "Protected"))),
    ],
  };
}

function gaugesOf({ metadata, status }: Resource, protection: Condition | undefined): Reading[] {
  const active = conditionIn(status, "Active");
  if (active?.reason === "Released" || active?.reason === "Releasing") return [];
  const labels = { tenant: metadata.namespace, hold: metadata.uid };
  return [
    reading("lapse_hold_active", labels, isInEffect(active)),
    reading("lapse_hold_complete", labels, conditionIn(status, "Complete")?.status !== "False"),
    reading("lapse_hold_protected", labels, isInEffect(protection)),
  ];
}
