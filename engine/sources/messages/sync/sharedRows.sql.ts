import type { Sql } from "../../../db/database.ts";
import { BUCKETS, bucketOf, sharedInboxOf } from "./inbox.ts";
import { EVENTS_PER_ROW, type LoggedEvent, SyncEvents } from "./log.sql.ts";

/** A smaller batch would save too few rows to be worth every device's stepping over one. */
export const FEWEST_TO_SHARE = 500;
/** A device steps over one row for each batch since its cursor. Past this many, none shares until some are trimmed. */
export const MOST_SHARED_BATCHES = 5000;

export interface AddressedEvent {
  accounts: readonly string[];
  event: LoggedEvent;
}

/** The nth event, as JSON, is for the nth account. */
interface SharedRow {
  bucket: number;
  accounts: string[];
  events: string[];
}

/** Logs a batch's events. A large batch writes a row for each bucket of accounts, which is far fewer than one for each account. */
export async function writeBatchEvents(tx: Sql, namespace: string, batch: readonly AddressedEvent[]): Promise<void> {
  const own = new SyncEvents();
  if (batch.length < FEWEST_TO_SHARE || (await hasMostSharedBatches(tx, namespace))) {
    for (const { accounts, event } of batch) own.add(accounts, event);
    return own.write(tx, namespace);
  }
  const rows = byBucket(batch);
  // A page is made of whole rows, so the accounts of a bucket that overflows one get their own.
  for (const { accounts, events } of rows.filter((row) => row.events.length > EVENTS_PER_ROW)) {
    for (const [index, account] of accounts.splice(0).entries()) own.addEncoded(account, events[index] as string);
    events.length = 0;
  }
  // Bucket 0 gets a row even if it is empty, so that its rows count the batches.
  await insertRows(tx, namespace, rows.filter(({ bucket, events }) => bucket === 0 || events.length > 0));
  await own.write(tx, namespace);
}

function byBucket(batch: readonly AddressedEvent[]): SharedRow[] {
  const rows = Array.from({ length: BUCKETS }, (_, bucket): SharedRow => ({ bucket, accounts: [], events: [] }));
  for (const { accounts, event } of batch) {
    const encoded = JSON.stringify(event);
    for (const account of accounts) {
      const row = rows[bucketOf(account)] as SharedRow;
      row.accounts.push(account);
      row.events.push(encoded);
    }
  }
  return rows;
}

async function hasMostSharedBatches(tx: Sql, namespace: string): Promise<boolean> {
  const text = `SELECT FROM lapse.sync_log WHERE inbox = $1 OFFSET ${MOST_SHARED_BATCHES - 1} LIMIT 1`;
  return (await tx.query(text, [sharedInboxOf(namespace, 0)])).length > 0;
}

async function insertRows(tx: Sql, namespace: string, rows: readonly SharedRow[]): Promise<void> {
  // Neither JSON nor an account id holds a tab or a line break, and joining is far cheaper than an array literal.
  const column = (field: "accounts" | "events"): string => rows.map((row) => row[field].join("\t")).join("\n");
  await tx.query(
    `INSERT INTO lapse.sync_log (inbox, accounts, events)
     SELECT inbox, string_to_array(coalesce(accounts, ''), E'\\t'), coalesce(events, '')
       FROM ROWS FROM (unnest($1::text[]), string_to_table($2, E'\\n'), string_to_table($3, E'\\n')) AS written (inbox, accounts, events)`,
    [rows.map(({ bucket }) => sharedInboxOf(namespace, bucket)), column("accounts"), column("events")],
  );
}
