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
