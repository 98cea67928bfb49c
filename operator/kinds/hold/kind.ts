import type { Snapshot } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import { holdTable, type StoredHold } from "../../../engine/holds/holds.sql.ts";
import { missingPins } from "../../../engine/holds/pins.ts";
import { coveredBy, Matches } from "../../../engine/holds/survey.ts";
import { releaseHold } from "../../../engine/holds/write.ts";
import { count } from "../../../engine/rules/count.ts";
import { HoldIndex } from "../../../engine/rules/coverage.ts";
import { unknownPeople } from "../../../engine/rules/dataMap.ts";
import { DAY, HOUR } from "../../../engine/rules/duration.ts";
import { type HoldSpec, type Scope, SUBJECT_KINDS, scopeOf } from "../../../engine/rules/hold.ts";
import { tableReach } from "../../../engine/rules/reach.ts";
import type { Resource } from "../../../engine/rules/resource.ts";
import type { Rules } from "../../../engine/rules/rules.ts";
import { type Condition, conditionIn, isInEffect } from "../../../engine/rules/status.ts";
import { verdict } from "../../../engine/rules/verdict.ts";
import { Wakeup } from "../../../engine/runtime/loop.ts";
import { type Reading, reading } from "../../../engine/runtime/metrics.ts";
import { DUTIES } from "../../../engine/runtime/periods.ts";
import type { Manifest } from "../../runtime/api.ts";
import type { Context } from "../../runtime/context.ts";
import type { Controller, KindDefinition } from "../../runtime/kind.ts";
import { placeOrRelease } from "../../runtime/placing/steps.ts";
import { howSoon, listed, type Plan, type ReadPlanned, refused } from "../../runtime/plan.ts";
import { type HoldStatus, holdApi } from "./api.ts";
import { type Marks, renewProtection } from "./protection.ts";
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
  const { engine, periods } = context;
  const { board, queue } = context.of(holdApi);
  const released: HoldStatus = { preserved: 0, unmatched: undefined };
  const placing = { kind: holdApi, enforce: enforceHold, releaseIn: releaseHold, released };
  const marks: Marks = new Map();
  const wakeup = new Wakeup();
  let orphans: OrphanedHold[] = [];
  const protect = (): Promise<void> => renewProtection(context, marks, orphans);
  return {
    read: (sql, { namespace, name }) => holdTable.named(sql, namespace, name),
    reconcile: (request) => placeOrRelease(context, placing, request),
    onReconciled(): void {
      // A survey reads every hold, so it is asked for only when no more reconciles are queued.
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
    refresh: () => protect().then(() => surveyActiveHolds(context)),
    loops: [{ name: "protect", every: periods.protect, duty: DUTIES.measure, wakeup, runOnce: protect }],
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

async function rulesWithHold(
  engine: Engine,
  { name, spec }: Manifest<HoldSpec>,
  snapshot: Snapshot,
): Promise<Partial<Rules>> {
  const { holds } = snapshot.rules.holds;
  if (spec.release) return { holds: new HoldIndex(holds.filter((hold) => hold.name !== name)) };
  return {
    holds: new HoldIndex([
      ...holds,
      { name, scope: await pinned(engine, [snapshot], scopeOf(spec)), releasedAt: null },
    ]),
  };
}

async function pinned(engine: Engine, snapshots: readonly Snapshot[], scope: Scope): Promise<Scope> {
  return { ...scope, pins: (await missingPins(engine, snapshots, [scope]))[0] };
}

async function planHold(engine: Engine, manifest: Manifest<HoldSpec>, read: ReadPlanned): Promise<Plan> {
  const { namespace, name, spec } = manifest;
  const snapshots = await read(namespace, engine.stores.values());
  // `held` counts the records that another hold covers too. Those are left out of the counts by deadline.
  const counts = { covered: 0, atOnce: 0, withinHour: 0, withinDay: 0, held: 0 };
  const scope = await pinned(engine, snapshots, scopeOf(spec));
  const unknown = unknownPeople(
    snapshots.flatMap(({ rules }) => rules.map ?? []),
    scope.accounts,
  );
  if (unknown && !spec.release) return refused({ reason: "UnknownPeople", message: unknown });
  const matches = new Matches([{ scope }]);
  for (const snapshot of snapshots) {
    const { rules, now } = snapshot;
    const inForce = snapshot.inForce.holds.holds.filter((hold) => hold.name === name);
    const holds = spec.release ? inForce : [...inForce, { name, scope, releasedAt: null }];
    if (holds.length === 0) continue;
    for await (const { policy, records } of coveredBy(engine, snapshot, holds)) {
      for (const { record } of records) {
        const heldByOther = rules.holds.covering(record).some((hold) => hold.name !== name);
        // An open erasure has listed the rows of the people whom it names.
        const listedBy = rules.erasures.naming(policy.id, record.accounts).map(({ id }) => id);
        const facts = { ...record, listedBy };
        const dueAt = heldByOther ? Infinity : verdict(facts, policy, rules).dueAt;
        matches.note(record);
        counts.covered++;
        counts.held += Number(heldByOther);
        counts.atOnce += Number(dueAt <= now);
        counts.withinHour += Number(dueAt <= now + HOUR);
        counts.withinDay += Number(dueAt <= now + DAY);
      }
    }
  }
  if (spec.release)
    return {
      result: { outcome: "release", ...counts, ...tableReach([], scope), unmatched: [] },
      lines: [
        `It covers ${count(counts.covered)} records. On release, these would be destroyed: ${howSoon(counts)}.`,
        `Other holds would save ${count(counts.held)}.`,
        ...(snapshots.some(({ rules }) => rules.erasures.erasures.length > 0)
          ? [
              "The namespace has open erasure requests. All that they wait for, and that only this hold keeps, would go at once.",
            ]
          : []),
      ],
    };
  const reach = tableReach(snapshots, scope);
  const outOfReach = reach.tablesOutOfReach;
  const unmatched = matches.unmatchedIn(scope);
  return {
    result: { outcome: "hold", ...counts, ...reach, unmatched },
    lines: [
      `It would cover ${count(counts.covered)} records, and save these from destruction: ${howSoon(counts)}.`,
      `Other holds already cover ${count(counts.held)}.`,
      ...listed("These subjects match nothing so far", unmatched),
      ...listed("It would not be Complete. These table policies have no column for its subjects", outOfReach),
      ...listed("These table policies have no column for some of its subjects", reach.tablesPartlyReached),
    ],
  };
}
