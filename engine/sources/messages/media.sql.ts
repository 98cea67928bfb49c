import { one, type Sql } from "../../db/database.ts";
import type { Condemned } from "../../expiry/tombstones.sql.ts";

/** How long an upload's URL works. */
export const UPLOAD_SECONDS = 60;
/** How long an upload waits for its message. No longer than an Idempotency-Key, under which it can be claimed again. */
const CLAIM_WINDOW = "interval '24 hours'";

export interface MediaEntry {
  id: string;
  namespace: string;
  /** The store of its message, once it has one. */
  store: string | null;
}

export async function registerMedia(directory: Sql, id: string, namespace: string, uploader: string): Promise<void> {
  await directory.query(
    `INSERT INTO lapse.media (id, namespace, uploader, check_at) VALUES ($1, $2, $3, now() + ${CLAIM_WINDOW})`,
    [id, namespace, uploader],
  );
}

export interface MediaClaim {
  namespace: string;
  uploader: string;
  /** The same for each retry of one send. */
  claim: string;
  store: string;
  neededUntil: number;
}

/** Returns how many of the ids were the uploader's own and free. */
export async function claimMedia(tx: Sql, ids: readonly string[], request: MediaClaim): Promise<number> {
  const { namespace, uploader, claim, store, neededUntil } = request;
  const rows = await tx.query(
    `UPDATE lapse.media SET claim = $4, store = $5, check_at = greatest(check_at, lapse.at($6))
      WHERE id = ANY($1::uuid[]) AND namespace = $2 AND uploader = $3 AND coalesce(claim = $4, true)
        AND NOT purged AND created_at > now() - ${CLAIM_WINDOW}
     RETURNING true`,
    [ids, namespace, uploader, claim, store, neededUntil],
  );
  return rows.length;
}

export function findMedia(directory: Sql, ids: readonly string[]): Promise<MediaEntry[]> {
  return directory.query("SELECT id, namespace, store FROM lapse.media WHERE id = ANY($1::uuid[])", [ids]);
}

/** Forgets removed blobs. One whose upload URL may still be in use is kept, for the sweep to remove once more. */
export async function markMediaPurged(directory: Sql, ids: readonly string[]): Promise<void> {
  const settledAt = `created_at + interval '${UPLOAD_SECONDS * 10} seconds'`;
  await directory.query(
    `WITH settled AS (DELETE FROM lapse.media WHERE id = ANY($1::uuid[]) AND ${settledAt} <= now())
     UPDATE lapse.media SET purged = true, check_at = ${settledAt} WHERE id = ANY($1::uuid[]) AND ${settledAt} > now()`,
    [ids],
  );
}

/** Takes a page of entries that are past their latest possible need, and puts their next check off by a day. */
export function takeMediaToCheck(
  directory: Sql,
  limit: number,
): Promise<{ entries: (MediaEntry & { neededUntil: number })[]; purged: Condemned<string> }> {
  return one(
    directory,
    `WITH due AS (SELECT id, namespace, store, purged, lapse.ms(check_at) - 1 AS "neededUntil" FROM lapse.media WHERE check_at <= now() ORDER BY check_at LIMIT $1),
          postponed AS (UPDATE lapse.media SET check_at = now() + interval '1 day' WHERE id = ANY(ARRAY(SELECT id FROM due)))
     SELECT (SELECT coalesce(json_agg(due), '[]') FROM due WHERE NOT purged) AS entries, ARRAY(SELECT id FROM due WHERE purged) AS purged`,
    [limit],
  );
}
