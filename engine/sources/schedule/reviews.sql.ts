import type { Sql } from "../../db/database.ts";
import type { Lane } from "../../rules/placement.ts";
import type { Position, ScheduleTable } from "./schedule.sql.ts";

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
export async function requestReview(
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
export async function claimReview(tx: Sql, policyId: number): Promise<Review | undefined> {
  const [review] = await tx.query<Review>(
    `SELECT lane, coalesce(interrupted_at, position) AS position, interrupted_at IS NOT NULL AS "isInterrupted"
       FROM lapse.reviews WHERE policy_id = $1 ORDER BY advanced_at LIMIT 1 FOR UPDATE SKIP LOCKED`,
    [policyId],
  );
  return review;
}

/** Moves a claimed review on, or with no position ends it. */
export async function advanceReview(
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
