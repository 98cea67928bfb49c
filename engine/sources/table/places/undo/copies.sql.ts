import type { Sql } from "../../../../db/database.ts";

/** What is known of a copy without its key. */
export interface CopyHead {
  id: string;
  policyId: number;
  /** Null for a new one. */
  sequence: number | null;
  destroyedAt: number;
  neededUntil: number;
}

export interface SealedCopy extends CopyHead {
  sealed: Uint8Array;
}

export async function insertCopy(tx: Sql, copy: SealedCopy, fileHashes: readonly string[]): Promise<void> {
  const { id, policyId, sequence, destroyedAt, neededUntil, sealed } = copy;
  // One that is sealed anew is judged again at once.
  await tx.query(
    `INSERT INTO lapse.undo_copies (id, policy_id, sequence, destroyed_at, needed_until, check_at, files, sealed)
     VALUES ($1, $2, ${sequence ?? "DEFAULT"}, lapse.at($3), lapse.at($4), ${sequence === null ? "lapse.at($4)" : "'-infinity'"}, nullif($5::text[], '{}'), $6)`,
    [id, policyId, destroyedAt, neededUntil, fileHashes, sealed],
  );
}

/** It is judged again at once. */
export async function updateCopy(tx: Sql, copy: SealedCopy, fileHashes: readonly string[]): Promise<void> {
  await tx.query(
    `UPDATE lapse.undo_copies SET needed_until = lapse.at($2), check_at = '-infinity', files = nullif($3::text[], '{}'), sealed = $4 WHERE id = $1`,
    [copy.id, copy.neededUntil, fileHashes, copy.sealed],
  );
}

const SELECT = `SELECT id, policy_id AS "policyId", sequence::float8, lapse.ms(destroyed_at) AS "destroyedAt",
  lapse.ms(needed_until) AS "neededUntil", sealed FROM lapse.undo_copies`;

/** Undefined if another transaction has it, or it is no longer due to be judged. */
export async function lockDueCopy(tx: Sql, id: string): Promise<SealedCopy | undefined> {
  return (await tx.query<SealedCopy>(`${SELECT} WHERE id = $1 AND check_at <= now() FOR UPDATE SKIP LOCKED`, [id]))[0];
}

/** The copy of the last batch before this one, since an instant. It may have been sealed anew while this waited for its lock. */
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
  const text = `${SELECT} WHERE policy_id = $1 AND sequence = $2 ${locking ? "FOR UPDATE" : ""}`;
  return (
    (await sql.query<SealedCopy>(text, [policyId, next.sequence]))[0] ??
    copyBefore(sql, policyId, sequence, since, locking)
  );
}

export async function deleteCopy(tx: Sql, id: string): Promise<void> {
  await tx.query("DELETE FROM lapse.undo_copies WHERE id = $1", [id]);
}

export async function postponeCheck(tx: Sql, id: string, checkAt: number, keptFrom: readonly number[]): Promise<void> {
  await tx.query("UPDATE lapse.undo_copies SET check_at = lapse.at($2), kept_from = $3 WHERE id = $1", [
    id,
    checkAt,
    keptFrom,
  ]);
}

/** After a change of rules: the copies that something kept, or with `all` every one that an erasure could reach. */
export async function checkCopiesAgain(tx: Sql, namespace: string, all: boolean): Promise<void> {
  await tx.query(
    `WITH held AS (UPDATE lapse.held_copies SET is_kept = false WHERE $1 IN (namespace, '*') AND is_kept AND NOT $2)
     UPDATE lapse.undo_copies SET check_at = '-infinity'
      WHERE policy_id IN (SELECT id FROM lapse.policies WHERE $1 IN (namespace, '*')) AND (check_at = 'infinity' OR kept_from <> '{}'
         OR $2 AND policy_id IN (SELECT unnest(policy_ids) FROM lapse.erasures WHERE namespace = $1 AND accounts IS NOT NULL))`,
    [namespace, all],
  );
}

/** A few undo copies that are due to be judged, and with no id, a namespace whose held copies are. */
export const COPIES_TO_CHECK = `(SELECT (SELECT namespace FROM lapse.policies WHERE id = policy_id), id FROM lapse.undo_copies WHERE check_at <= now() ORDER BY check_at LIMIT 8)
     UNION ALL (SELECT namespace, NULL FROM lapse.held_copies WHERE NOT is_kept ORDER BY id LIMIT 1)`;

export function copiesToCheck(sql: Sql): Promise<{ namespace: string; id: string | null }[]> {
  return sql.query(COPIES_TO_CHECK);
}

export async function existingCopyIds(sql: Sql, among: readonly { id: string }[]): Promise<Set<string>> {
  const rows = await sql.query<{ id: string }>("SELECT id FROM lapse.undo_copies WHERE id = ANY($1::uuid[])", [
    among.map(({ id }) => id),
  ]);
  return new Set(rows.map(({ id }) => id));
}
