import type { Sql } from "../../db/database.ts";
import type { Store } from "../../db/store.ts";
import type { Batch, Place, Source } from "../../expiry/engine.ts";
import { idsOf, judge } from "../../expiry/judge.ts";
import type { Candidates, FoundWork, RuleChange, Scan } from "../../expiry/work.ts";
import { coversPolicy } from "../../rules/minimum.ts";
import { type Lane, scheduleEntryOf } from "../../rules/placement.ts";
import { shortens } from "../../rules/policy.ts";
import { countAcceptedAfter } from "./counts.sql.ts";
import { erasureImpact, impact, listInScope, measure, surveyErasures } from "./reports.ts";
import type { Accepted, Position, ScheduleTable } from "./schedule.sql.ts";

/** Due records that justify one more worker, and the most workers that share one policy in one store. */
const SLICE_DEPTH = 500;
const MOST_SLICES = 8;

interface SweepHooks {
  /** Whether the sweep should judge the `purging` lane too. */
  sweepsPurging?(batch: Batch): Promise<boolean>;
  /** Runs after the commit, with the records that something keeps. */
  onKept?(batch: Batch, ids: string[]): Promise<void>;
}

/** The half of a source that messages and external ids share: both sit in a schedule of Lapse's own. */
export function scheduledSource<R extends Accepted>(
  table: ScheduleTable<R>,
  { sweepsPurging, onKept }: SweepHooks,
): {
  place: Pick<Place<R>, "name" | "hasWork" | "detect" | "lockCandidates" | "reconsider" | "list" | "surveyErasures">;
  reports: Pick<Source<R>, "impact" | "measure" | "countRetained" | "erasureImpact">;
} {
  async function detect({ database }: Store): Promise<FoundWork[]> {
    const work: FoundWork[] = [];
    for (const { depth, review, ...policy } of await table.duePolicies(database, SLICE_DEPTH * MOST_SLICES)) {
      if (depth > 0) work.push({ ...policy, scan: "due", slices: Math.ceil(depth / SLICE_DEPTH) });
      if (review) work.push({ ...policy, scan: "review", slices: 1 });
    }
    return work;
  }

  function lockDue({ tx, policy, now }: Batch, { position, limit }: Scan): Promise<Candidates<R>> {
    return table.readPage(tx, policy.id, "scheduled", { after: position as Position, limit, lockDueAt: now });
  }

  async function lockReviewed(batch: Batch, { limit }: Scan): Promise<Candidates<R>> {
    const { tx, policy } = batch;
    const review = await claimReview(tx, policy.id);
    if (!review) return { records: [], next: undefined };
    // The position is taken before locking: a row may have moved far down the lane by the time it is locked.
    const { records, next } = await table.readPage(tx, policy.id, review.lane, { after: review.position, limit });
    await advanceReview(tx, policy.id, review, next);
    const ids = records.map(({ id }) => id);
    return { records: await lockIfUnmoved(batch, review.lane, ids), next: next ?? "another review" };
  }

  /** Judges a page without locks, and locks only what the schedule has in the wrong lane or at the wrong time. */
  async function lockMisscheduled(batch: Batch, { position, limit }: Scan): Promise<Candidates<R>> {
    const { tx, policy, now } = batch;
    const { lane, after } = (position ?? { lane: "scheduled" }) as { lane: Lane; after?: Position };
    const page = await table.readPage(tx, policy.id, lane, { after, limit });
    const { judged } = judge(batch, page.records);
    const wrong = judged.filter(({ record, verdict }) => {
      const right = scheduleEntryOf(verdict, now);
      if (lane !== "scheduled") return right.lane !== lane;
      return record.dueAt > now && (right.lane !== lane || right.dueAt !== record.dueAt);
    });
    const toPurging = lane === "halted" && (await sweepsPurging?.(batch));
    const nextLane = toPurging ? "purging" : { scheduled: "held", held: "halted" }[lane as string];
    const records = await lockIfUnmoved(batch, lane, idsOf(wrong));
    return {
      records,
      wrongDeadlines: records.length,
      next: page.next ? { lane, after: page.next } : nextLane && { lane: nextLane },
      afterCommit: async () => onKept?.(batch, idsOf(judged.filter(({ verdict }) => verdict.destroyAt === Infinity))),
    };
  }

  /** It waits for locks: a row that it skipped would keep its old deadline if the other transaction rolled back. */
  async function lockIfUnmoved({ tx, policy }: Batch, lane: Lane, ids: readonly string[]): Promise<R[]> {
    const locked = await table.lockByIds(tx, policy.namespace, ids);
    return locked.filter((record) => record.policyId === policy.id && record.lane === lane);
  }

  async function reconsider(tx: Sql, namespace: string, change: RuleChange): Promise<void> {
    const review = (lane: Lane, policyId?: number): Promise<void> =>
      requestReview(tx, table, lane, namespace, policyId);
    await review("halted");
    if (change.kind === "release") await review("held");
    if (change.kind === "minimumReleased") await review("scheduled");
    if (change.kind !== "version") return;
    const { policyId, before, after } = change;
    if (!before || shortens(before, after)) await review("scheduled", policyId);
    // An id that is being purged must also go from the new target, and only a review owes that purge.
    if (after.purge.some((target) => !before?.purge.includes(target))) await review("purging", policyId);
  }

  const scans = { due: lockDue, review: lockReviewed, erasure: lockDue, sweep: lockMisscheduled };
  return {
    place: {
      name: table.source,
      hasWork: table.hasWork,
      detect,
      lockCandidates: (batch, scan) => scans[scan.kind](batch, scan),
      reconsider,
      list: (_engine, snapshot, scope) => listInScope(snapshot, table, scope),
      surveyErasures: (snapshot, hastening) => surveyErasures(snapshot, table, hastening),
    },
    reports: {
      impact: (proposal) => impact(proposal, table),
      measure: (store, snapshots, near) => measure(store, table, snapshots, near),
      countRetained({ store, rules, now }, minimum): Promise<number> {
        const ids = [...rules.policies.values()].filter((policy) => coversPolicy(minimum, policy)).map(({ id }) => id);
        return countAcceptedAfter(store.database, table, ids, now - minimum.minAge);
      },
      erasureImpact: (snapshot, policy, accounts) => erasureImpact(snapshot, table, policy, accounts),
    },
  };
}

export interface Review {
  lane: Lane;
  position: Position | null;
  /** It was asked for again on its way, so another follows it. */
  isInterrupted: boolean;
}

/**
 * Asks for a lane to be judged again from its start: in one policy, a namespace, or with `*` the whole store.
 * A review that is under way first goes on to its end, or rules that kept changing would keep it from ever getting there.
 */
async function requestReview(
  tx: Sql,
  { name, source }: ScheduleTable,
  lane: Lane,
  namespace: string,
  policyId?: number,
): Promise<void> {
  await tx.query(
    `INSERT INTO lapse.reviews (policy_id, lane)
     SELECT p.id, $1::lapse.lane FROM lapse.policies p
      WHERE $2 IN (p.namespace, '*') AND coalesce(p.id = $3, true) AND p.source = $4
        AND (SELECT true FROM ${name} WHERE policy_id = p.id AND lane = $1::lapse.lane ORDER BY due_at LIMIT 1)
     ON CONFLICT (policy_id, lane) DO UPDATE SET position = NULL, interrupted_at = coalesce(reviews.interrupted_at, reviews.position)`,
    [lane, namespace, policyId ?? null, source],
  );
}

/** Claims the policy's review that has waited longest, unless other batches have them all. */
async function claimReview(tx: Sql, policyId: number): Promise<Review | undefined> {
  const [review] = await tx.query<Review>(
    `SELECT lane, coalesce(interrupted_at, position) AS position, interrupted_at IS NOT NULL AS "isInterrupted"
       FROM lapse.reviews WHERE policy_id = $1 ORDER BY advanced_at LIMIT 1 FOR UPDATE SKIP LOCKED`,
    [policyId],
  );
  return review;
}

/** Moves a claimed review on, or with no position ends it. */
async function advanceReview(
  tx: Sql,
  policyId: number,
  { lane, isInterrupted }: Review,
  position: Position | undefined,
): Promise<void> {
  if (!position && !isInterrupted) {
    await tx.query("DELETE FROM lapse.reviews WHERE policy_id = $1 AND lane = $2", [policyId, lane]);
    return;
  }
  await tx.query(
    `UPDATE lapse.reviews SET ${isInterrupted ? "interrupted_at" : "position"} = $3, advanced_at = clock_timestamp()
      WHERE policy_id = $1 AND lane = $2`,
    [policyId, lane, position ? JSON.stringify(position) : null],
  );
}
