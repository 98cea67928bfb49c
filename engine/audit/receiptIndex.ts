import { RECEIPT_BYTES } from "../crypto/receipts.ts";
import type { Sql } from "../db/database.ts";
import { entriesMentioning, type ReceiptEntry } from "./entries.sql.ts";

/** A look-up reads the part of the log that is not indexed yet, which stays under about this much. */
const STRETCH_ENTRIES = 2000;
const STRETCH_BYTES = 2 * 1024 * 1024;
const POINTER_BYTES = 8;

/** Every stretch has a row for the byte 0. */
const INDEXED_THROUGH = "(SELECT coalesce(max(through), 0) FROM lapse.receipt_index WHERE first_byte = 0)";

/** The next stretch of the chain, once it has reached either limit. */
function nextStretch(sql: Sql): Promise<{ position: number; receipts: Uint8Array | null }[]> {
  return sql.query(
    `WITH tail AS (
       SELECT position, coalesce(length(receipts), 0) AS size, sum(length(receipts)) OVER (ORDER BY position) AS so_far
         FROM (SELECT position, receipts FROM lapse.audit WHERE position > ${INDEXED_THROUGH} ORDER BY position LIMIT ${STRETCH_ENTRIES}) next)
     SELECT position::float8, (SELECT receipts FROM lapse.audit WHERE position = tail.position) FROM tail
      WHERE coalesce(so_far, 0) - size < ${STRETCH_BYTES}
       AND (SELECT count(*) = ${STRETCH_ENTRIES} OR max(so_far) >= ${STRETCH_BYTES} FROM tail) ORDER BY 1`,
  );
}

/** Two workers may index overlapping stretches, which does no harm. Each begins where the index ended, so none leaves a gap. */
async function writePointers(sql: Sql, through: number, byFirstByte: readonly Buffer[]): Promise<void> {
  await sql.query(
    `INSERT INTO lapse.receipt_index SELECT ordinal - 1, $1, decode(pointers, 'base64')
       FROM string_to_table($2, ',') WITH ORDINALITY written (pointers, ordinal) ON CONFLICT DO NOTHING`,
    [through, byFirstByte.map((pointers) => pointers.toString("base64")).join()],
  );
}

/** Where the index ends, and its rows that may point to a receipt with this hash. */
function readPointers(
  sql: Sql,
  idHash: Buffer,
): Promise<{ end: number; through: number | null; pointers: Uint8Array | null }[]> {
  return sql.query(
    `SELECT ${INDEXED_THROUGH}::float8 AS "end", through::float8, pointers
       FROM (SELECT) one LEFT JOIN lapse.receipt_index ON first_byte = $1 AND position($2::bytea IN pointers) > 0`,
    [idHash[0], idHash.subarray(1, 5)],
  );
}

/** Indexes the next stretch of the chain, long after its batches have committed. True if there was one. */
export async function indexReceipts(sql: Sql): Promise<boolean> {
  const entries = await nextStretch(sql);
  const through = entries.at(-1)?.position;
  if (through === undefined) return false;
  const words = Array.from({ length: 256 }, (): number[] => []);
  for (const { position, receipts } of entries) {
    const view = receipts ? new DataView(receipts.buffer, receipts.byteOffset, receipts.length) : undefined;
    for (let at = 0; view && at + RECEIPT_BYTES <= view.byteLength; at += RECEIPT_BYTES)
      words[view.getUint8(at)]?.push(view.getInt32(at + 1), through - position);
  }
  const packed = words.map((own) => {
    const pointers = Buffer.alloc(own.length * 4);
    for (const [index, word] of own.entries()) pointers.writeInt32BE(word, index * 4);
    return pointers;
  });
  await writePointers(sql, through, packed);
  return true;
}

/** Entries that may hold a receipt with this hash. */
export async function findReceipts(
  tx: Sql,
  namespace: string,
  idHash: Buffer,
  policy?: string,
): Promise<ReceiptEntry[]> {
  const rows = await readPointers(tx, idHash);
  const positions: number[] = [];
  for (const { through, pointers } of rows) {
    const bytes = Buffer.from(pointers ?? []);
    for (let at = 0; at < bytes.length; at += POINTER_BYTES)
      if (bytes.readInt32BE(at) === idHash.readInt32BE(1)) positions.push((through ?? 0) - bytes.readInt32BE(at + 4));
  }
  return entriesMentioning(tx, namespace, idHash, { positions, after: rows[0]?.end ?? 0 }, policy);
}
