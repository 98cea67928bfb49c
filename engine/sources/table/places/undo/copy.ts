import { randomUUID } from "node:crypto";
import { unwrapKey, wrapKey } from "../../../../crypto/keyring.ts";
import { newKey, seal, unseal } from "../../../../crypto/seal.ts";
import { one, type Sql } from "../../../../db/database.ts";
import { keyDatabase, keyringFor } from "../../../../db/installation.ts";
import type { Batch } from "../../../../expiry/engine.ts";
import type { Doomed } from "../../../../expiry/judge.ts";
import { type Left, WAITING } from "../../../../expiry/reporting.ts";
import { insertKeys, readKeys } from "../../../keys/keys.sql.ts";
import type { KeyOwner } from "../../../keys/orphans.ts";
import { type AskingAboutFiles, type FilePurge, type FileUse, fileHash } from "../files.ts";
import type { Review } from "../reviews.ts";
import { type Content, upgraded } from "./format.ts";

export const UNDO_KEYS: KeyOwner = { suffix: "/undo", existing: existingCopyIds };
/** The tombstone that shreds a copy's key. */
export const SHRED_COPY = "undoKeys";
export const UNREADABLE = "UnreadableUndoCopy";

/** What is known of a copy without its key. */
export interface CopyHead {
  id: string;
  policyId: number;
  /** Its batch's position in the order of destruction. Null for a new copy, which gets the next. */
  sequence: number | null;
  destroyedAt: number;
  neededUntil: number;
  /** The archive target that its rows are on their way to, and the bundle that they were read back from. */
  archive?: string | null | undefined;
  replaces?: string | null;
}

export interface SealedCopy extends CopyHead {
  sealed: Uint8Array;
  /** The purges that it has taken over, because its rows use their files. */
  purges?: FilePurge[] | null;
}

export type Opening = Pick<Batch, "engine" | "store" | "keyringId" | "now" | "tx">;
export type Sealing = Opening & Pick<Batch, "policy">;

/** If the keys are in the store's database, this reuses the transaction: the pool may have no other connection. */
function keysFor({ engine, store, tx }: Opening): Sql {
  return engine.keys === store.database ? tx : keyDatabase(engine);
}

/** The key is written first. If the batch then fails, the sweep finds an orphan. Content that names no files may come as JSON. */
export async function sealCopy(
  sealing: Sealing,
  head: Omit<CopyHead, "id" | "policyId">,
  content: Content | string,
  checkAt: number,
): Promise<void> {
  const { engine, store, policy, now, tx } = sealing;
  const [id, key, neededUntil] = [randomUUID(), newKey(), Math.max(head.neededUntil, now)];
  const wrapped = wrapKey(keyringFor(engine, sealing), id, key, neededUntil, now);
  const owner = store.name + UNDO_KEYS.suffix;
  await insertKeys(keysFor(sealing), [{ ...wrapped, namespace: policy.namespace, store: owner, neededUntil }]);
  const { archive = null, replaces = null } = head;
  const gatherFor = replaces ? 0 : (engine.settings.archiveTargets[archive ?? ""]?.gatherFor ?? 0);
  const gatherAt = archive && Math.min(now, head.destroyedAt) + gatherFor;
  const records = typeof content === "string" ? [] : content.records;
  const fileHashes = records.flatMap(({ files = [] }) => files.map(([, file]) => fileHash(sealing, file)));
  await tx.query(
    `INSERT INTO lapse.undo_copies (id, policy_id, sequence, destroyed_at, needed_until, check_at, files, sealed, archive, gather_at, replaces)
     VALUES ($1, $2, ${head.sequence ?? "DEFAULT"}, lapse.at($3), lapse.at($4), lapse.at($7), nullif($5::text[], '{}'), $6, $8, lapse.at($9), $10)`,
    [
      id,
      policy.id,
      head.destroyedAt,
      head.neededUntil,
      fileHashes,
      sealWith(key, id, content),
      checkAt,
      archive,
      gatherAt,
      replaces,
    ],
  );
}

function sealWith(key: Uint8Array, id: string, content: Content | string): Buffer {
  return seal(key, Buffer.from(typeof content === "string" ? content : JSON.stringify(content)), id);
}

async function keyOf(sealing: Opening, id: string): Promise<Uint8Array | undefined> {
  const [stored] = await readKeys(keysFor(sealing), [id]);
  return stored && unwrapKey(keyringFor(sealing.engine, sealing), stored);
}

/** Undefined if its key is lost. */
export async function openCopy(sealing: Opening, { id, sealed }: SealedCopy): Promise<Content | undefined> {
  const key = await keyOf(sealing, id);
  return key && upgraded(JSON.parse(unseal(key, sealed, id).toString()));
}

/**
 * Leaves only `left` in a copy, after a restore. The key stays, even if nothing is left: a failover may forget the restore,
 * and the copy is then all that there is of those rows.
 */
export async function trimCopy(sealing: Sealing, copy: SealedCopy, left: Content): Promise<void> {
  const key = await keyOf(sealing, copy.id);
  if (!key) throw new Error("The key of an open copy is gone.");
  const replicatedAt = sealing.now + sealing.store.settings.maxReplicaLag;
  const neededUntil = left.records.length > 0 ? copy.neededUntil : Math.max(copy.neededUntil, replicatedAt);
  // It is judged again at once. It keeps its files, so a purge that missed a restored row still finds them here.
  const text =
    "UPDATE lapse.undo_copies SET needed_until = lapse.at($2), check_at = '-infinity', sealed = $3 WHERE id = $1";
  await sealing.tx.query(text, [copy.id, neededUntil, sealWith(key, copy.id, left)]);
}

export const IN_NAMESPACE = "policy_id IN (SELECT id FROM lapse.policies WHERE namespace = $1)";
export const SELECT_COPIES = `SELECT id, policy_id AS "policyId", sequence::float8, lapse.ms(destroyed_at) AS "destroyedAt",
  lapse.ms(needed_until) AS "neededUntil", sealed, purges, archive, replaces FROM lapse.undo_copies`;

/** The policies that have a copy to judge. */
export const DUE_COPIES = `SELECT id AS "policyId", namespace, 'due' AS scan, 1 AS slices FROM lapse.policies
  WHERE id = ANY(ARRAY(SELECT DISTINCT policy_id FROM (SELECT policy_id FROM lapse.undo_copies WHERE check_at <= now() ORDER BY check_at LIMIT 1000) first))`;

export async function lockDueCopy(tx: Sql, policyId: number): Promise<SealedCopy | undefined> {
  const text = `${SELECT_COPIES} WHERE policy_id = $1 AND check_at <= now() ORDER BY check_at LIMIT 1 FOR UPDATE SKIP LOCKED`;
  return (await tx.query<SealedCopy>(text, [policyId]))[0];
}

/**
 * The newest copy before `sequence` that was made since `since`.
 * It looks again if that was resealed while this waited for the lock.
 */
export async function copyBefore(
  sql: Sql,
  policyId: number,
  sequence: number,
  since: number,
  locking: boolean,
): Promise<SealedCopy | undefined> {
  const [next] = await sql.query<{ sequence: string }>(
    "SELECT sequence FROM lapse.undo_copies WHERE policy_id = $1 AND sequence < $2 AND destroyed_at >= lapse.at($3) ORDER BY sequence DESC LIMIT 1",
    [policyId, sequence, since],
  );
  if (!next) return undefined;
  const text = `${SELECT_COPIES} WHERE policy_id = $1 AND sequence = $2 ${locking ? "FOR UPDATE" : ""}`;
  const [copy] = await sql.query<SealedCopy>(text, [policyId, next.sequence]);
  return copy ?? copyBefore(sql, policyId, sequence, since, locking);
}

/** The policies' copies that are on their way to a target, opened. It leaves out any whose key is lost. */
export async function* archivedCopies(
  opening: Opening,
  policyIds: readonly number[],
): AsyncIterable<{ head: SealedCopy; content: Content }> {
  const text = `SELECT policy_id AS "policyId", sequence::float8 FROM lapse.undo_copies WHERE archive IS NOT NULL AND policy_id = ANY($1::int[])`;
  for (const { policyId, sequence } of await opening.tx.query<{ policyId: number; sequence: number }>(text, [
    policyIds,
  ])) {
    const head = await copyBefore(opening.tx, policyId, sequence + 1, 0, false);
    const content = head?.sequence === sequence && (await openCopy(opening, head));
    if (head && content) yield { head, content };
  }
}

export async function copiesWithoutKeys(opening: Opening, ids: readonly string[]): Promise<string[]> {
  const keys = await readKeys(keysFor(opening), ids);
  return [...new Set(ids).difference(new Set(keys.map(({ id }) => id)))];
}

export async function deleteCopy(tx: Sql, doomed: Doomed<{ copy: CopyHead }>): Promise<void> {
  await tx.query("DELETE FROM lapse.undo_copies WHERE id = $1", [doomed[0]?.record.copy.id]);
}

/** Sets when to judge a copy again. `found` is what erasures have left in it, or else why it could not be judged. */
export async function postponeCheck(
  tx: Sql,
  id: string,
  checkAt: number,
  found: readonly Left[] | string,
): Promise<void> {
  const [left, blockedBy] = typeof found === "string" ? [[], found] : [found, null];
  await tx.query(
    "UPDATE lapse.undo_copies SET check_at = lapse.at($2), left_of_erasures = nullif($3::jsonb, '[]'), blocked_by = $4 WHERE id = $1",
    [id, checkAt, JSON.stringify(left), blockedBy],
  );
}

/**
 * Has the next page of copies judged again: those that wait for a change of rules, and for an erasure all of them.
 * An erasure marks them with its own time, by which it can tell later which have not had their turn.
 */
export async function checkCopiesAgain(
  tx: Sql,
  namespace: string,
  { position, erasedAt }: Review,
): Promise<number | undefined> {
  const text = `WITH page AS (SELECT sequence FROM lapse.undo_copies WHERE ${IN_NAMESPACE} AND sequence > $2 ORDER BY sequence LIMIT 1000),
      marked AS (UPDATE lapse.undo_copies SET check_at = least(check_at, lapse.at($3::float8), now()) WHERE ${IN_NAMESPACE} AND sequence IN (TABLE page)
                    AND ($3::float8 IS NOT NULL OR check_at > needed_until OR left_of_erasures IS NOT NULL OR blocked_by IS NOT NULL))
    SELECT max(sequence)::float8 AS last FROM page`;
  return (await one<{ last: number | null }>(tx, text, [namespace, position, erasedAt])).last ?? undefined;
}

/**
 * Counts what open erasures have left in the namespace's copies.
 * A copy not judged since an erasure took effect counts as one record.
 */
export function countLeftInCopies(sql: Sql, namespace: string, place: string): Promise<Left[]> {
  return sql.query(
    `SELECT e.id AS "erasureId", c.policy_id AS "policyId", cause, sum(records)::float8 AS records, minimum, max(coalesce(until, 'infinity')) AS until
       FROM lapse.erasures e, lapse.undo_copies c, LATERAL (
              SELECT coalesce(blocked_by, '${WAITING}') AS cause, 1 AS records, NULL AS minimum, NULL::float8 AS until WHERE blocked_by IS NOT NULL OR check_at <= e.effective_at
                  OR EXISTS (SELECT FROM lapse.place_reviews r WHERE r.namespace = $1 AND place = $2 AND erased_at <= e.effective_at AND position < c.sequence)
              UNION ALL SELECT cause, records, minimum, until FROM jsonb_to_recordset(left_of_erasures) noted ("erasureId" int, cause text, records int, minimum text, until float8)
                         WHERE "erasureId" = e.id AND check_at > e.effective_at) found
      WHERE e.namespace = $1 AND e.accounts IS NOT NULL AND ${IN_NAMESPACE} GROUP BY 1, 2, 3, minimum`,
    [namespace, place],
  );
}

export function countBlockedCopies(sql: Sql): Promise<{ policyId: number; cause: string; records: number }[]> {
  return sql.query(`SELECT policy_id AS "policyId", blocked_by AS cause, count(*)::int AS records
    FROM lapse.undo_copies WHERE blocked_by IS NOT NULL GROUP BY 1, 2`);
}

export function copiesWithFiles(asking: AskingAboutFiles, files: readonly string[]): Promise<FileUse[]> {
  return asking.tx.query(
    "SELECT id, file FROM unnest($1::text[], $2::text[]) owed (file, hash), lapse.undo_copies WHERE files IS NOT NULL AND files @> ARRAY[hash]",
    [files, files.map((file) => fileHash(asking, file))],
  );
}

async function existingCopyIds(sql: Sql, among: readonly { id: string }[]): Promise<Set<string>> {
  const ids = among.map(({ id }) => id);
  const rows = await sql.query<{ id: string }>("SELECT id FROM lapse.undo_copies WHERE id = ANY($1::uuid[])", [ids]);
  return new Set(rows.map(({ id }) => id));
}
