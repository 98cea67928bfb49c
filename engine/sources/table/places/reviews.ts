// A change of rules can free any number of records, and every batch waits while it is written. So it only asks for a review,
// which batches then carry out a page at a time.

import type { Sql } from "../../../db/database.ts";
import type { Batch, Place } from "../../../expiry/engine.ts";
import { type Candidates, NO_POLICY } from "../../../expiry/work.ts";

export interface Review {
  /** The serial number of the last record that has been reviewed. */
  position: number;
  /** When the earliest of the erasures that asked for it took effect. */
  erasedAt: number | null;
}

/**
 * Asks for a review of the namespaces that have something `waiting` there under a policy `p`. It joins a review that
 * has not begun. A running one is not restarted, or its last records might never be reached.
 */
export function reviewOf(
  place: string,
  waiting: string,
): (tx: Sql, namespace: string, erasedAt?: number) => Promise<unknown> {
  const text = `INSERT INTO lapse.place_reviews AS old (namespace, place, erased_at)
    SELECT DISTINCT namespace, $2, lapse.at($3) FROM lapse.policies p WHERE $1 IN (namespace, '*') AND EXISTS (SELECT FROM ${waiting})
    ON CONFLICT (namespace, place) WHERE position = 0 DO UPDATE SET erased_at = least(old.erased_at, excluded.erased_at)`;
  return (tx, namespace, erasedAt) => tx.query(text, [namespace, place, erasedAt ?? null]);
}

/** Builds a place's `hasWork` and `detect`. Its work is its reviews, and whatever the query `due` selects. */
export function workIn(place: string, due?: string): Pick<Place, "name" | "hasWork" | "detect"> {
  const reviews = `SELECT DISTINCT ${NO_POLICY} AS "policyId", namespace, 'review' AS scan, 1 AS slices FROM lapse.place_reviews WHERE place = '${place}'`;
  const work = due ? `${due} UNION ALL ${reviews}` : reviews;
  return { name: place, hasWork: `EXISTS (${work})`, detect: ({ database }) => database.query(work) };
}

/** Runs the next page of a namespace's oldest review. `step` returns the `last` position, or undefined at the end. */
export async function continueReview<R>(
  { tx, policy }: Batch,
  place: string,
  step: (review: Review) => Promise<{ records?: R[]; last: number | undefined }>,
): Promise<Candidates<R>> {
  const [review] = await tx.query<Review & { id: string }>(
    `SELECT id, position::float8, lapse.ms(erased_at) AS "erasedAt" FROM lapse.place_reviews
      WHERE id = (SELECT min(id) FROM lapse.place_reviews WHERE namespace = $1 AND place = $2) FOR UPDATE SKIP LOCKED`,
    [policy.namespace, place],
  );
  if (!review) return { records: [], next: undefined };
  const { records = [], last } = await step(review);
  if (last === undefined) await tx.query("DELETE FROM lapse.place_reviews WHERE id = $1", [review.id]);
  else await tx.query("UPDATE lapse.place_reviews SET position = $2 WHERE id = $1", [review.id, last]);
  return { records, next: "more of the review" };
}

/** Builds a place's `policiesKept` from its table. */
export function policiesIn(table: string): (sql: Sql) => Promise<number[]> {
  const text = `SELECT id FROM lapse.policies p WHERE EXISTS (SELECT FROM ${table} WHERE policy_id = p.id)`;
  return async (sql) => (await sql.query<{ id: number }>(text)).map(({ id }) => id);
}
