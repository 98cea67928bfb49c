import { type Database, one, PATIENT_LIMITS, type Sql } from "../../../../db/database.ts";
import type { Batch } from "../../../../expiry/engine.ts";
import { type ArchiveTrouble, type Left, WAITING } from "../../../../expiry/reporting.ts";
import { HOUR } from "../../../../rules/duration.ts";
import type { TableSpec } from "../../../../rules/tablePolicy.ts";
import { type CopyHead, IN_NAMESPACE, SELECT_COPIES, type SealedCopy } from "../undo/copy.ts";
import type { Content } from "../undo/format.ts";

export const ARCHIVE = "archive";
/** The rows of a bundle were moved within this long of each other. */
export const LONGEST_SPAN = HOUR;

export type Shape = Pick<Content, "session" | "tables">;

export interface ArchiveFile {
  key: string;
  /** For a Parquet file: the index of its table in the shape. */
  table?: number;
  rows?: number;
  bytes?: number;
  sha256?: string;
}

/** Files that were uploaded together. To the verdict, it is a copy. */
export interface Bundle extends CopyHead {
  archive: string;
  namespace: string;
  serial: number;
  state: "uploading" | "listed" | "retired";
  records: number;
  /** The tables' files, then the sealed one with ids and subjects, then the manifest. */
  files: ArchiveFile[];
  shape: Shape;
  keyringId: string;
  attempts: number;
  failure: string | null;
  failingSince: number | null;
}

const FIELDS = `id, policy_id AS "policyId", (SELECT namespace FROM lapse.policies p WHERE p.id = policy_id), target AS archive, serial::float8, state,
  sequence::float8, lapse.ms(moved_at) AS "destroyedAt", lapse.ms(needed_until) AS "neededUntil", records, files, shape,
  keyring_id AS "keyringId", attempts, failure, lapse.ms(failing_since) AS "failingSince"`;
const SELECT = `SELECT ${FIELDS} FROM lapse.archive_bundles b`;

/** A retired bundle's files stay until the rows that live on are in other files, so the target never lacks a row. */
const IS_REPLACED = "NOT EXISTS (SELECT FROM lapse.undo_copies WHERE replaces = b.id)";
const TO_REMOVE = `state <> 'listed' AND attempt_at <= now() AND ${IS_REPLACED}`;
const TO_JUDGE = "state = 'listed' AND check_at <= now() AND attempt_at <= now()";
/** A copy is gathered only once every rule has been asked about it. A policy has one upload at a time. */
const READY_COPY = `archive IS NOT NULL AND check_at > now() AND blocked_by IS NULL
  AND NOT EXISTS (SELECT FROM lapse.archive_bundles u WHERE u.policy_id = undo_copies.policy_id AND state = 'uploading')
  AND NOT EXISTS (SELECT FROM lapse.place_reviews JOIN lapse.policies p USING (namespace) WHERE p.id = undo_copies.policy_id AND place = 'undo')`;

export const HAS_UPKEEP = `EXISTS (SELECT FROM lapse.archive_bundles b WHERE ${TO_REMOVE})
  OR EXISTS (SELECT FROM lapse.archive_bundles b WHERE ${TO_JUDGE})
  OR EXISTS (SELECT FROM lapse.undo_copies WHERE gather_at <= now() AND ${READY_COPY})`;

/** Leases the next bundle whose files are to be removed, or else one that is to be judged. */
export async function leaseBundle(sql: Sql, lease: number): Promise<Bundle | undefined> {
  const first = (test: string, order: string): string =>
    `(SELECT id FROM lapse.archive_bundles b WHERE ${test} ORDER BY ${order} LIMIT 1 FOR UPDATE SKIP LOCKED)`;
  const text = `UPDATE lapse.archive_bundles SET attempt_at = lapse.at(lapse.clock() + $1), attempts = attempts + 1
    WHERE id = coalesce(${first(TO_REMOVE, "attempt_at")}, ${first(TO_JUDGE, "check_at")}) RETURNING ${FIELDS}`;
  return (await sql.query<Bundle>(text, [lease]))[0];
}

export async function endLease(sql: Sql, { id }: Pick<Bundle, "id">): Promise<void> {
  await sql.query("UPDATE lapse.archive_bundles SET attempt_at = now() WHERE id = $1", [id]);
}

export async function noteFailure(
  sql: Sql,
  { id }: Pick<Bundle, "id">,
  failure: string,
  retryIn: number,
): Promise<void> {
  const text = `UPDATE lapse.archive_bundles SET failure = $2, failing_since = coalesce(failing_since, now()), attempt_at = lapse.at(lapse.clock() + $3)
    WHERE id = $1`;
  await sql.query(text, [id, failure, retryIn]);
}

/** The policy whose copies have waited longest, among those that have waited long enough or fill a bundle. */
export async function policyToGather(
  sql: Sql,
  bytesByTarget: Record<string, number>,
): Promise<Pick<Bundle, "policyId" | "namespace"> | undefined> {
  const text = `SELECT policy_id AS "policyId", (SELECT namespace FROM lapse.policies p WHERE p.id = policy_id) FROM lapse.undo_copies WHERE ${READY_COPY}
    GROUP BY 1 HAVING min(gather_at) <= now() OR sum(octet_length(sealed)) >= min(coalesce(($1::jsonb->archive)::float8, 0)) ORDER BY min(gather_at) LIMIT 1`;
  return (await sql.query<Pick<Bundle, "policyId" | "namespace">>(text, [JSON.stringify(bytesByTarget)]))[0];
}

export interface ReadyCopy extends SealedCopy {
  checkAt: number;
  left: Left[] | null;
}

/** The policy's first copies that are ready: at least one, and otherwise no more than `bytes`. */
export function readyCopies(tx: Sql, policyId: number, bytes: number): Promise<ReadyCopy[]> {
  return tx.query(
    `SELECT copy.*, "checkAt", "left" FROM (
       SELECT id, lapse.ms(check_at) AS "checkAt", left_of_erasures AS "left", row_number() OVER queue AS place, sum(octet_length(sealed)) OVER queue AS bytes
         FROM lapse.undo_copies WHERE policy_id = $1 AND ${READY_COPY} WINDOW queue AS (ORDER BY sequence)) ready
       JOIN (${SELECT_COPIES}) copy USING (id) WHERE place = 1 OR bytes <= $2 ORDER BY place`,
    [policyId, bytes],
  );
}

export interface Upload {
  bundle: Omit<Bundle, "serial">;
  hashes: readonly number[];
  checkAt: number;
  left?: Left[] | null;
}

/** False if the store has it already, or it is a second upload of one policy. */
export async function addBundle(tx: Sql, { bundle, hashes, checkAt, left }: Upload, lease: number): Promise<boolean> {
  const text = `INSERT INTO lapse.archive_bundles (id, policy_id, target, state, sequence, moved_at, needed_until, records, files, shape, keyring_id,
                  attempts, failure, failing_since, hashes, check_at, left_of_erasures, attempt_at)
    SELECT id, "policyId", archive, state, sequence, lapse.at("destroyedAt"), lapse.at("neededUntil"), records, files, shape, "keyringId",
           attempts, failure, lapse.at("failingSince"), $2, lapse.at($3), $4, lapse.at(lapse.clock() + $5)
      FROM jsonb_to_record($1) AS b (id uuid, "policyId" int, archive text, state text, sequence int8, "destroyedAt" float8, "neededUntil" float8,
             records int, files jsonb, shape jsonb, "keyringId" text, attempts int, failure text, "failingSince" float8)
    ON CONFLICT DO NOTHING RETURNING true`;
  const values = [JSON.stringify(bundle), `{${hashes}}`, checkAt, left && JSON.stringify(left), lease];
  return (await tx.query(text, values)).length > 0;
}

/** Deletes the copies, if all are still as they were read. A copy that is sealed anew begins with another nonce. */
export async function takeCopies(tx: Sql, copies: readonly SealedCopy[]): Promise<boolean> {
  const [ids, nonces] = [
    copies.map(({ id }) => id),
    copies.map(({ sealed }) => Buffer.from(sealed.subarray(0, 12)).toString("hex")),
  ];
  const text = `SELECT FROM lapse.undo_copies c JOIN unnest($1::uuid[], $2::text[]) read (id, nonce) USING (id)
    WHERE encode(substring(sealed FOR 12), 'hex') = nonce ORDER BY sequence DESC FOR UPDATE OF c`;
  if ((await tx.query(text, [ids, nonces])).length < copies.length) return false;
  await dropCopies(tx, ids);
  return true;
}

/** Whether an upload that has not ended may have this copy's rows. */
export async function mayBeInUpload(sql: Sql, { policyId, sequence }: CopyHead): Promise<boolean> {
  const text = "SELECT FROM lapse.archive_bundles WHERE policy_id = $1 AND state = 'uploading' AND sequence <= $2";
  return (await sql.query(text, [policyId, sequence])).length > 0;
}

/** Only for copies whose rows are in a listed bundle. */
export async function dropCopies(tx: Sql, ids: readonly string[]): Promise<void> {
  await tx.query("DELETE FROM lapse.undo_copies WHERE id = ANY($1::uuid[])", [ids]);
}

export async function nextSequence(sql: Sql): Promise<number> {
  const text = "SELECT nextval(pg_get_serial_sequence('lapse.undo_copies', 'sequence'))::float8 AS next";
  return (await one<{ next: number }>(sql, text)).next;
}

export async function knownBundles(sql: Sql, ids: readonly string[]): Promise<string[]> {
  const known = await sql.query<{ id: string }>("SELECT id FROM lapse.archive_bundles WHERE id = ANY($1::uuid[])", [
    ids,
  ]);
  return known.map(({ id }) => id);
}

/**
 * The policy's listed bundles that may have some rows again: they were moved at about the same time, or after `since`, and
 * have ten times more of their hashes than chance would give.
 */
export function bundlesSharingRows(
  database: Database,
  { policyId, destroyedAt }: CopyHead,
  hashes: readonly number[],
  since: number,
): Promise<Bundle[]> {
  const text = `${SELECT} WHERE policy_id = $1 AND state = 'listed' AND CASE WHEN abs(lapse.ms(moved_at) - $2) <= ${LONGEST_SPAN} OR moved_at > lapse.at($3)
    THEN (SELECT count(*) FROM unnest(hashes) hash WHERE hash = ANY($4::int[])) > 10 * cardinality(hashes)::float8 * cardinality($4::int[]) / 2 ^ 32 END`;
  return database.transaction((tx) => tx.query(text, [policyId, destroyedAt, since, `{${hashes}}`]), PATIENT_LIMITS);
}

const WORKING = "attempts = 0, failure = NULL, failing_since = NULL";

/** Locks a bundle, unless someone else has leased it since, or changed its state. */
export async function lockBundle(
  tx: Sql,
  { id, state, attempts }: Pick<Bundle, "id" | "state" | "attempts">,
): Promise<boolean> {
  const text =
    "SELECT FROM lapse.archive_bundles WHERE id = $1 AND state = $2 AND (state = 'listed' OR attempts = $3) FOR UPDATE";
  return (await tx.query(text, [id, state, attempts])).length > 0;
}

export async function listBundle(tx: Sql, id: string, files: readonly ArchiveFile[]): Promise<void> {
  await tx.query(
    `UPDATE lapse.archive_bundles SET state = 'listed', files = $2, attempt_at = '-infinity', ${WORKING} WHERE id = $1`,
    [id, JSON.stringify(files)],
  );
}

/** A failover may list it again, so its files stay until any standby has caught up. */
export async function retireBundle(tx: Sql, { id }: Pick<Bundle, "id">, maxReplicaLag: number): Promise<void> {
  const text = `UPDATE lapse.archive_bundles SET state = 'retired', retired_at = clock_timestamp(), ${WORKING},
      attempt_at = lapse.at(lapse.clock() + $2) WHERE id = $1`;
  await tx.query(text, [id, maxReplicaLag]);
}

/** How long it is until the next retired bundle's files may go. Null if none waits for that. */
export async function untilNextRemoval(sql: Sql): Promise<number | null> {
  const text = `SELECT lapse.ms(min(attempt_at)) - lapse.ms(now()) AS wait FROM lapse.archive_bundles b
    WHERE state = 'retired' AND attempts = 0 AND ${IS_REPLACED}`;
  return (await one<{ wait: number | null }>(sql, text)).wait;
}

export async function postponeBundle(tx: Sql, { id }: Bundle, checkAt: number, left: readonly Left[]): Promise<void> {
  const text = `UPDATE lapse.archive_bundles SET check_at = lapse.at($2), left_of_erasures = nullif($3::jsonb, '[]'), attempt_at = '-infinity', ${WORKING} WHERE id = $1`;
  await tx.query(text, [id, checkAt, JSON.stringify(left)]);
}

export async function forgetBundle(sql: Sql, { id }: Pick<Bundle, "id">): Promise<void> {
  await sql.query("DELETE FROM lapse.archive_bundles WHERE id = $1 AND state <> 'listed'", [id]);
}

/** For a bundle none of whose files is left. */
export async function unlistBundle(tx: Sql, { id }: Bundle): Promise<boolean> {
  const text = "DELETE FROM lapse.archive_bundles WHERE id = $1 AND state = 'listed' RETURNING true";
  return (await tx.query(text, [id])).length > 0;
}

/** The next page of a namespace's bundles, in any state. */
export function bundlesAfter(sql: Sql, namespace: string, serial: number): Promise<Bundle[]> {
  return sql.query(`${SELECT} WHERE ${IN_NAMESPACE} AND serial > $2 ORDER BY b.serial LIMIT 200`, [namespace, serial]);
}

/** The next page of those that a reader has not seen yet: the listed, and any that were retired after it began. */
export function unseenBundles(
  sql: Sql,
  policyIds: readonly number[],
  seen: readonly number[],
  since: number,
): Promise<Bundle[]> {
  const text = `${SELECT} WHERE policy_id = ANY($1::int[]) AND serial <> ALL($2::int8[]) AND (state = 'listed' OR retired_at >= lapse.at($3)) ORDER BY b.serial LIMIT 1000`;
  return sql.query(text, [policyIds, `{${seen}}`, since]);
}

/** The newest of a policy's listed bundles and archived copies before a sequence number, as of one instant. */
export async function newestBefore(
  sql: Sql,
  policyId: number,
  sequence: number,
  since: number,
): Promise<{ sequence: number; id: string; isBundle: boolean } | undefined> {
  const text = `SELECT sequence::float8, id, "isBundle" FROM (
      SELECT sequence, id, policy_id, moved_at, true AS "isBundle" FROM lapse.archive_bundles WHERE state = 'listed'
      UNION ALL SELECT sequence, id, policy_id, destroyed_at, false FROM lapse.undo_copies WHERE archive IS NOT NULL) kept
    WHERE policy_id = $1 AND sequence < $2 AND moved_at >= lapse.at($3) ORDER BY kept.sequence DESC LIMIT 1`;
  return (await sql.query<{ sequence: number; id: string; isBundle: boolean }>(text, [policyId, sequence, since]))[0];
}

export async function listedBundle(sql: Sql, id: string, locking: boolean): Promise<Bundle | undefined> {
  return (
    await sql.query<Bundle>(`${SELECT} WHERE id = $1 AND state = 'listed' ${locking ? "FOR UPDATE" : ""}`, [id])
  )[0];
}

/** Those of the bundles whose index has any of these hashes. */
export async function withHashes(sql: Sql, bundles: readonly Bundle[], hashes: readonly number[]): Promise<Bundle[]> {
  if (hashes.length === 0) return [];
  // Unlike &&, this hashes the list, and does not compare every pair.
  const text =
    "SELECT id FROM lapse.archive_bundles WHERE id = ANY($1::uuid[]) AND EXISTS (SELECT FROM (SELECT unnest(hashes) AS hash) own WHERE hash = ANY($2::int[]))";
  const found = await sql.query<{ id: string }>(text, [bundles.map(({ id }) => id), hashes]);
  return bundles.filter(({ id }) => found.some((each) => each.id === id));
}

/** Has bundles judged again: those of a page that wait for a change of rules, and those in which an erasure may have someone. */
export async function checkBundlesAgain(
  tx: Sql,
  page: readonly Bundle[],
  erased: readonly Bundle[],
  erasedAt: number | null,
): Promise<void> {
  const text = `UPDATE lapse.archive_bundles SET check_at = least(check_at, CASE WHEN id = ANY($2::uuid[]) THEN lapse.at($3) END, now())
    WHERE id = ANY($1::uuid[]) AND (id = ANY($2::uuid[]) OR check_at > needed_until OR left_of_erasures IS NOT NULL)`;
  await tx.query(text, [page.map(({ id }) => id), erased.map(({ id }) => id), erasedAt]);
}

/**
 * Counts what open erasures have left in the namespace's files. A bundle that has not been judged since an erasure took effect
 * counts as one record, and so does one that has yet to be removed.
 */
export function countLeftInBundles(sql: Sql, namespace: string): Promise<Left[]> {
  return sql.query(
    `SELECT e.id AS "erasureId", b.policy_id AS "policyId", cause, sum(found.records)::float8 AS records, minimum, max(coalesce(until, 'infinity')) AS until
       FROM lapse.erasures e, lapse.archive_bundles b, LATERAL (
              SELECT CASE WHEN failure IS NULL THEN '${WAITING}' ELSE 'ArchiveFailing' END AS cause, 1 AS records, NULL AS minimum, NULL::float8 AS until
               WHERE check_at <= e.effective_at OR state <> 'listed' AND left_of_erasures @> jsonb_build_array(jsonb_build_object('erasureId', e.id))
                  OR EXISTS (SELECT FROM lapse.place_reviews r WHERE r.namespace = $1 AND place = '${ARCHIVE}' AND erased_at <= e.effective_at AND position < b.serial)
              UNION ALL SELECT cause, records, minimum, until FROM jsonb_to_recordset(left_of_erasures) noted ("erasureId" int, cause text, records int, minimum text, until float8)
                         WHERE "erasureId" = e.id AND check_at > e.effective_at AND state = 'listed') found
      WHERE e.namespace = $1 AND e.accounts IS NOT NULL AND ${IN_NAMESPACE} GROUP BY 1, 2, 3, minimum`,
    [namespace],
  );
}

export function readTroubles(sql: Sql): Promise<ArchiveTrouble[]> {
  return sql.query(`SELECT policy_id AS "policyId", target, max(failure) AS failure, lapse.ms(min(coalesce(failing_since, CASE state WHEN 'retired' THEN attempt_at ELSE check_at END))) AS since
    FROM lapse.archive_bundles WHERE state = 'listed' AND check_at <= now() OR state <> 'listed' AND (state = 'retired' OR failure IS NOT NULL) GROUP BY 1, 2`);
}

/** Whether so much is waiting for the policy's archive target that it has to wait too. */
export async function isBacklogged({ engine, tx, policy }: Batch, { archive }: TableSpec): Promise<boolean> {
  if (!archive?.target) return false;
  const text =
    "SELECT coalesce(sum(octet_length(sealed)), 0)::float8 AS bytes FROM lapse.undo_copies WHERE policy_id = $1 AND archive IS NOT NULL";
  const { bytes } = await one<{ bytes: number }>(tx, text, [policy.id]);
  return bytes >= (engine.settings.archiveTargets[archive.target]?.maxBacklogBytes ?? 1);
}
