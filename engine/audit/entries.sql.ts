import type { AuditContent, AuditKind, Link } from "../crypto/chain.ts";
import { one, type Sql } from "../db/database.ts";
import { LOCKS } from "../db/locks.ts";

export interface NewEntry {
  at: number;
  namespace: string;
  kind: AuditKind;
  detail: Record<string, unknown>;
  receipts?: Uint8Array;
}

export async function appendEntry(tx: Sql, { at, namespace, kind, detail, receipts }: NewEntry): Promise<number> {
  const { id } = await one<{ id: number }>(
    tx,
    "INSERT INTO lapse.audit (at, namespace, kind, detail, receipts) VALUES (lapse.at($1), $2, $3, $4, $5) RETURNING id::float8",
    [at, namespace, kind, JSON.stringify(detail), receipts ?? null],
  );
  return id;
}

export type ReceiptEntry = Required<Omit<NewEntry, "namespace">>;

/** Entries that may hold a receipt with this hash. It reads those at these positions, and all after one. */
export function entriesMentioning(
  tx: Sql,
  namespace: string,
  idHash: Uint8Array,
  { positions, after }: { positions: readonly number[]; after: number },
  policy?: string,
): Promise<ReceiptEntry[]> {
  return tx.query(
    `SELECT lapse.ms(a.at) AS at, kind, detail, receipts FROM (
       SELECT * FROM lapse.audit WHERE position = ANY($4::int8[]) UNION ALL SELECT * FROM lapse.audit WHERE position > $5
       UNION ALL SELECT * FROM lapse.audit WHERE position IS NULL OFFSET 0) a
      WHERE namespace = $1 AND CASE WHEN $3::text IS NULL OR detail->>'policy' = $3 THEN position($2::bytea IN receipts) > 0 END ORDER BY id`,
    [namespace, idHash, policy ?? null, positions, after],
  );
}

const CONTENT = `a.id::float8, lapse.ms(a.at) AS at, namespace, kind, detail, encode(sha256(receipts), 'hex') AS "receiptsDigest"`;
const LINK = `a.position::float8, hold_entries AS "holdEntries", previous, hash`;

/** Waits for, and takes, the right to extend or trim the chain. */
export async function lockChain(tx: Sql): Promise<void> {
  await tx.query(`SELECT pg_advisory_xact_lock(${LOCKS.auditChain}, 0)`);
}

export async function hasUnsealed(sql: Sql): Promise<boolean> {
  return (await sql.query("SELECT FROM lapse.audit WHERE position IS NULL ORDER BY id LIMIT 1")).length > 0;
}

export function unsealedEntries(tx: Sql, limit: number): Promise<AuditContent[]> {
  return tx.query(`SELECT ${CONTENT} FROM lapse.audit a WHERE position IS NULL ORDER BY a.id LIMIT $1`, [limit]);
}

export async function lastLink(sql: Sql): Promise<Link | undefined> {
  const text = `SELECT ${LINK} FROM lapse.audit a WHERE a.position IS NOT NULL ORDER BY a.position DESC LIMIT 1`;
  return (await sql.query<Link>(text))[0];
}

export async function hashAt(sql: Sql, position: number): Promise<string | undefined> {
  return (await sql.query<{ hash: string }>("SELECT hash FROM lapse.audit WHERE position = $1", [position]))[0]?.hash;
}

export async function writeLinks(tx: Sql, links: readonly (Link & { id: number })[]): Promise<void> {
  await tx.query(
    `UPDATE lapse.audit a SET position = l.position, hold_entries = l."holdEntries", previous = l.previous, hash = l.hash
       FROM jsonb_to_recordset($1) AS l (id bigint, position bigint, "holdEntries" int, previous text, hash text)
      WHERE a.id = l.id AND a.id = ANY($2::bigint[])`,
    [JSON.stringify(links), links.map(({ id }) => id)],
  );
}

export type SealedEntry = AuditContent & Link & { holdScope: unknown };

export function sealedEntries(sql: Sql, afterPosition: number, limit: number): Promise<SealedEntry[]> {
  return sql.query(
    `SELECT ${CONTENT}, ${LINK}, (SELECT scope FROM lapse.hold_history WHERE audit_id = a.id) AS "holdScope"
       FROM lapse.audit a WHERE a.position > $1 ORDER BY a.position LIMIT $2`,
    [afterPosition, limit],
  );
}

/** The position through which the log was last trimmed, and the proof that Lapse did it. */
export async function lastTrim(sql: Sql): Promise<{ through: number; proof: unknown }> {
  const text = "SELECT detail FROM lapse.audit WHERE kind = 'trim' ORDER BY id DESC LIMIT 1";
  const { through, proof } = (await sql.query<Pick<NewEntry, "detail">>(text))[0]?.detail ?? {};
  return { through: Number(through ?? 0), proof };
}

/** The last position of the run of entries after `from` that are all older than `cutoff`, within one batch. */
export async function trimmableThrough(tx: Sql, from: number, cutoff: number): Promise<number> {
  const { through } = await one<{ through: number }>(
    tx,
    `SELECT coalesce(min(position) FILTER (WHERE at >= lapse.at($2)) - 1, max(position), $1)::float8 AS through
       FROM (SELECT position, at FROM lapse.audit WHERE position > $1 ORDER BY position LIMIT 20000) oldest`,
    [from, cutoff],
  );
  return through;
}

export async function deleteEntries(tx: Sql, from: number, through: number): Promise<void> {
  await tx.query("SET LOCAL lapse.trimming = on");
  const text = "DELETE FROM lapse.audit WHERE position > $1 AND position <= $2 AND kind NOT IN ('hold', 'abandon')";
  await tx.query(text, [from, through]);
  await tx.query(
    "DELETE FROM lapse.receipt_index WHERE first_byte = ANY(ARRAY(SELECT generate_series(0, 255))) AND through <= $1",
    [through],
  );
}
