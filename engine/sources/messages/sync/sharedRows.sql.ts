import type { Sql } from "../../../db/database.ts";
import { DELETE_BYTES, type LoggedDelete, packDelete } from "./deletes.ts";
import { BUCKETS, bucketOf, sharedInboxOf } from "./inbox.ts";
import { EVENTS_PER_ROW, SyncEvents } from "./log.sql.ts";

/** A smaller batch would save too few rows to be worth every device's stepping over one. */
export const FEWEST_TO_SHARE = 500;
/** A device steps over one row for each batch since its cursor. Past this many, none shares until some are trimmed. */
export const MOST_SHARED_BATCHES = 5000;

const ROW_BYTES = EVENTS_PER_ROW * DELETE_BYTES;

interface Hidden {
  record: { accounts: readonly string[] };
}

/** Logs a batch's deletes. A large batch writes a row for each bucket of accounts, which is far fewer than one for each account. */
export async function writeDeletes<H extends Hidden>(
  tx: Sql,
  namespace: string,
  batch: readonly H[],
  deleteOf: (hidden: H) => LoggedDelete,
): Promise<void> {
  const isShared = batch.length >= FEWEST_TO_SHARE && !(await hasMostSharedBatches(tx, namespace));
  const overflowing = isShared ? await writeSharedRows(tx, namespace, batch, deleteOf) : undefined;
  if (overflowing?.size === 0) return;
  const isLeft = (account: string): boolean => overflowing?.has(bucketOf(account)) ?? true;
  const events = new SyncEvents();
  for (const hidden of batch) events.add(hidden.record.accounts.filter(isLeft), deleteOf(hidden));
  await events.write(tx, namespace);
}

async function hasMostSharedBatches(tx: Sql, namespace: string): Promise<boolean> {
  const text = `SELECT FROM lapse.sync_log WHERE inbox = $1 OFFSET ${MOST_SHARED_BATCHES - 1} LIMIT 1`;
  return (await tx.query(text, [sharedInboxOf(namespace, 0)])).length > 0;
}

/** Returns the buckets that it left out. A page is made of whole rows, so no row may have more than `EVENTS_PER_ROW`. */
async function writeSharedRows<H extends Hidden>(
  tx: Sql,
  namespace: string,
  batch: readonly H[],
  deleteOf: (hidden: H) => LoggedDelete,
): Promise<Set<number>> {
  const accountsOf = Array.from({ length: BUCKETS }, (): string[] => []);
  const overflowing = new Set<number>();
  const [packed, one] = [Buffer.allocUnsafe(BUCKETS * ROW_BYTES), Buffer.alloc(DELETE_BYTES)];
  for (const hidden of batch) {
    packDelete(deleteOf(hidden), one);
    for (const account of hidden.record.accounts) {
      const bucket = bucketOf(account);
      const place = (accountsOf[bucket] as string[]).push(account) - 1;
      if (place < EVENTS_PER_ROW) packed.set(one, bucket * ROW_BYTES + place * DELETE_BYTES);
      else overflowing.add(bucket);
    }
  }
  // Bucket 0 gets a row even if it is empty, so that its rows count the batches.
  const rows = accountsOf
    .map((accounts, bucket) => ({ bucket, accounts: overflowing.has(bucket) ? [] : accounts }))
    .filter(({ bucket, accounts }) => bucket === 0 || accounts.length > 0);
  // No account id holds a tab or a line break, and joining is far cheaper than an array literal.
  await tx.query(
    `INSERT INTO lapse.sync_log (inbox, accounts, deletes)
     SELECT inbox, string_to_array(coalesce(accounts, ''), E'\\t'), substr($4::bytea, (sum(bytes) OVER (ROWS UNBOUNDED PRECEDING))::int - bytes + 1, bytes)
       FROM ROWS FROM (unnest($1::text[]), string_to_table($2, E'\\n'), unnest($3::int[])) AS written (inbox, accounts, bytes)`,
    [
      rows.map(({ bucket }) => sharedInboxOf(namespace, bucket)),
      rows.map(({ accounts }) => accounts.join("\t")).join("\n"),
      rows.map(({ accounts }) => accounts.length * DELETE_BYTES),
      Buffer.concat(
        rows.map(({ bucket, accounts }) =>
          packed.subarray(bucket * ROW_BYTES, bucket * ROW_BYTES + accounts.length * DELETE_BYTES),
        ),
      ),
    ],
  );
  return overflowing;
}
