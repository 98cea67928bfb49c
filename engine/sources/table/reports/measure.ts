import { PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot, Store } from "../../../db/store.ts";
import { Pace } from "../../../expiry/pace.ts";
import { emptyMeasure, isLateWhenBlocked, type Measure, type Objection } from "../../../expiry/reporting.ts";
import { isDerived } from "../../../rules/derivedPolicies.ts";
import { formatDuration, HOUR, MINUTE } from "../../../rules/duration.ts";
import { type Hours, hoursInWords, openingAt } from "../../../rules/hours.ts";
import { formatInstant } from "../../../rules/instant.ts";
import { currentVersion, type Policy, policiesOf } from "../../../rules/rules.ts";
import { servesErasureAlone, type TableSpec } from "../../../rules/tablePolicy.ts";
import { causeOf } from "../../../runtime/log.ts";
import { Unusable } from "../catalog/requirements.ts";
import { PLACES } from "../places/places.ts";
import { ageOfScan, expressionsOf, specOf } from "../plan/plan.ts";
import { prepare } from "../plan/prepare.ts";
import type { Prepared } from "../plan/prepared.ts";
import { readScanMarks, readSurroundings, type ScanMarks } from "../scan/progress.sql.ts";
import { despiteFailures } from "../sql/failures.sql.ts";
import { countFailed, countOverdue, countUpcoming, surveyClocks } from "./counts.sql.ts";

const IMPLAUSIBLY_LATE = Date.UTC(3000, 0, 1);

const THROTTLED = {
  reason: "Throttled",
  message: "Deletes wait while the store's throttleQuery is true, or takes over a second.",
};

/** How long an idle table's counts are reused. Only its forecast can change meanwhile. */
const IDLE_MEASURE = 5 * MINUTE;
const whileIdle = new WeakMap<Policy, { measure: Measure; idleSince: number; goodUntil: number }>();

export async function measureTables(store: Store, snapshots: readonly Snapshot[], near: number): Promise<Measure[]> {
  if (!snapshots.some(({ rules }) => policiesOf(rules, "table").length > 0)) return [];
  const marks = await readScanMarks(store.database);
  const isThrottled = await Pace.of(store).isThrottled();
  const measures: Measure[] = [];
  for (const snapshot of snapshots) {
    for (const policy of policiesOf(snapshot.rules, "table").filter((each) => !each.deleted && !isDerived(each))) {
      const mark = marks.get(policy.id);
      const known = whileIdle.get(policy);
      if (known && known.idleSince === mark?.idleSince && snapshot.now < known.goodUntil) {
        measures.push(known.measure);
        continue;
      }
      const measuring = store.database.transaction((tx) => measure(tx, snapshot, policy, mark, near), PATIENT_LIMITS);
      // A failure is reported on that policy alone, so that the others still get their counts.
      const troubled = (error: unknown): Measure => ({
        ...emptyMeasure(policy.id),
        isUnknown: true,
        trouble: { reason: error instanceof Unusable ? error.reason : "CheckFailed", message: causeOf(error) },
      });
      const measured = await measuring.catch(troubled);
      if (isThrottled && measured.due > 0) measured.trouble ??= THROTTLED;
      const { idleSince } = mark ?? {};
      // Spread out, so that tables which became idle together are not counted together for ever.
      const goodUntil = snapshot.now + IDLE_MEASURE * (0.5 + Math.random() / 2);
      measured.isIdle = Boolean(idleSince) && measured.due === 0 && !measured.trouble && !specOf(policy)?.during;
      if (idleSince && measured.isIdle) whileIdle.set(policy, { measure: measured, idleSince, goodUntil });
      measures.push(measured);
    }
  }
  const blocked = (await Array.fromAsync(PLACES, (place) => place.countBlocked?.(store.database) ?? [])).flat();
  return measures.map((each) => {
    const own = blocked.filter(({ policyId }) => policyId === each.policyId);
    if (own.length === 0) return each;
    const byCause = Object.fromEntries(own.map(({ cause, records }) => [cause, records]));
    return { ...each, blockedBy: { ...each.blockedBy, ...byCause }, isIdle: false };
  });
}

async function measure(
  tx: Sql,
  { store, rules, now }: Snapshot,
  policy: Policy,
  marks: ScanMarks | undefined,
  near: number,
): Promise<Measure> {
  const prepared = await prepare(tx, policy, rules, false, marks?.idleSince ? HOUR : undefined);
  const { spec, plan, heldMatcher, obstacle } = prepared;
  if (obstacle) throw obstacle;
  const result: Measure = { ...emptyMeasure(policy.id), rateLimit: spec.maxRowsPerSecond };
  result.minimums = plan.minimums.map(({ name, table, clock, where, condition, only }) => ({
    name,
    isWhole: table === plan.table && clock.sql === plan.clock.sql && where.length === 0 && !condition && !only,
  }));
  if (servesErasureAlone(spec)) return result;

  const [cutoff, age] = [now - spec.maxAge, ageOfScan(plan, spec.maxAge)];
  const { zoneOffset, laggingReplica, hasBlocked } = await readSurroundings(tx, store, policy.id, plan, cutoff);
  const highWaterMark = marks?.highWaterMark ?? 0;
  const counting = { policyId: policy.id, highWaterMark, now, cutoff, zoneOffset, held: heldMatcher.values() };
  const { overdue, clocks, upcoming } = await despiteFailures(tx, plan, async (safe) => ({
    overdue: await countOverdue(tx, safe, counting),
    clocks: spec.clock ? await surveyClocks(tx, safe) : { unset: 0, earliest: null },
    upcoming: spec.clock ? await countUpcoming(tx, safe, { ...counting, cutoff: now - age }, near) : [],
  }));

  const allHeld = rules.holds.holds.some(({ scope }) => scope.all);
  let [oldestDueAt, blockedSince] = [Infinity, Infinity];
  for (const { held, retained, passed, cause, rows, oldestClock, firstBlockedAt } of overdue) {
    if (held || allHeld) result.held += rows;
    else if (retained) result.retained = (result.retained ?? 0) + rows;
    else {
      if (cause === null) result.due += rows;
      else result.blockedBy[cause] = (result.blockedBy[cause] ?? 0) + rows;
      // Nothing says when a condition came true, or a minimum ended, but it was after the last pass began.
      const isUntimed = passed && (spec.condition !== undefined || plan.minimums.length > 0);
      const since = Math.max(oldestClock + age, (isUntimed && (firstBlockedAt ?? marks?.passedAt)) || 0);
      if (cause === null || cause === "Locked")
        oldestDueAt = Math.min(oldestDueAt, since + ((passed && spec.scanEvery) || 0));
      else if (isLateWhenBlocked(cause)) blockedSince = Math.min(blockedSince, since);
    }
  }
  const failed = hasBlocked && expressionsOf(plan).length > 0 ? await countFailed(tx, plan.table, policy.id) : [];
  for (const { cause, rows } of failed) result.blockedBy[cause] = rows;
  if (clocks.unset > 0) result.blockedBy.ClockBefore1971 = clocks.unset;

  const inForceAt = currentVersion(policy)?.inForceAt ?? 0;
  const opening = spec.during && openingAt(spec.during, now);
  const releases = rules.released.holds.map(({ releasedAt }) => releasedAt ?? 0);
  const ruledAt = Math.max(inForceAt, ...releases);
  const freedAt = Math.max(ruledAt, opening?.from ?? 0);
  if (blockedSince < Infinity) result.blockedSince = Math.max(blockedSince, ruledAt);
  if (spec.during && oldestDueAt < Infinity)
    result.missedAt = missedOpening(
      spec.during,
      Math.max(oldestDueAt, ruledAt, policy.resumedAt, rules.resumedAt),
      now,
    );
  // A pass is on time while the latest began less than a period ago, whatever a sample finds.
  if (plan.index.absent && spec.scanEvery !== undefined)
    oldestDueAt = Math.max(marks?.rescanBeganAt ?? 0, freedAt) + spec.scanEvery;
  if (oldestDueAt < Infinity) result.oldestDueAt = Math.max(oldestDueAt, freedAt);
  result.forecast = upcoming.map((bucket) => ({ ...bucket, at: withinHours(spec, bucket.at + age) }));
  result.isScanning = plan.index.absent && (marks?.passedAt ?? 0) < (marks?.rescanBeganAt ?? 0);
  result.waitsOnTarget = freedAt > now || plan.index.absent;
  if (spec.during && freedAt > now) {
    const message = `Rows are destroyed ${hoursInWords(spec.during)}, next at ${formatInstant(freedAt)}.`;
    result.rest = { reason: "OutsideHours", message };
  }
  const waiting = {
    reason: "ReplicaLag",
    message: `Deletes wait while the replica ${JSON.stringify(laggingReplica)} is more than ${formatDuration(store.settings.maxReplicaLag)} behind. If it is meant to be, list it in the store's ignoreReplicas.`,
  };
  result.trouble = clockTrouble(prepared, clocks) ?? (laggingReplica === null ? undefined : waiting);
  return result;
}

/** Hours that were already under way when a row fell due do not count: the last run in them may have been before that. */
function missedOpening(hours: Hours, dueAt: number, now: number): number | undefined {
  const first = openingAt(hours, dueAt);
  const whole = first.from < dueAt ? openingAt(hours, first.until) : first;
  return whole.until <= now ? whole.from : undefined;
}

function withinHours({ during }: TableSpec, instant: number): number {
  return during ? Math.max(instant, openingAt(during, instant).from) : instant;
}

function clockTrouble(
  { plan, spec }: Prepared,
  { unset, earliest }: { unset: number; earliest: number | null },
): Objection | undefined {
  const column = plan.clock.column?.sql ?? "clock.expression";
  if (unset > 0 && earliest === null && plan.clock.type === "uuid")
    return {
      reason: "UnusableClock",
      message: `No UUID that is left in ${column} is of version 7, so those rows have no time, and stay.`,
    };
  if (unset > 0 && earliest === null) {
    const hint =
      spec.clock?.unit === "ms" ? "If it counts seconds, set clock.unit: s." : "Such a clock is taken for unset.";
    const message = `Every clock in ${column} is before 1971, so nothing is deleted. ${hint}`;
    return { reason: "ClockBefore1971", message };
  }
  if (spec.clock?.unit && earliest !== null && earliest > IMPLAUSIBLY_LATE) {
    const message = `Every clock in ${column} is after the year 3000, so nothing is deleted. Check clock.unit and clock.shift.`;
    return { reason: "ClockFarAhead", message };
  }
  return undefined;
}
