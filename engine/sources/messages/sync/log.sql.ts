import { coalesce } from "../../../db/coalesce.ts";
import { one, type Sql } from "../../../db/database.ts";
import { DELETE_BYTES, type LoggedDelete, unpackDelete } from "./deletes.ts";
import { bucketOf, inboxOf, parseInbox, sharedInboxOf } from "./inbox.ts";

/** An event as logged: its type, the message, the deadline (null while saved), and for a delete the reason. */
export type LoggedEvent = [type: "new" | "update", id: string, at: number | null] | LoggedDelete;

export const EVENTS_PER_ROW = 100;

/** The events of one transaction, gathered so that each account costs one row. */
export class SyncEvents {
  readonly #byAccount = new Map<string, string[]>();

  add(accounts: readonly string[], event: LoggedEvent): this {
    const encoded = JSON.stringify(event);
    for (const account of accounts) {
      const events = this.#byAccount.get(account);
      if (events) events.push(encoded);
      else this.#byAccount.set(account, [encoded]);
    }
    return this;
  }

  async write(tx: Sql, namespace: string): Promise<void> {
    // Neither JSON nor an account id holds a line break, and joining is far cheaper than an array literal.
    const accounts: string[] = [];
    const rows: string[] = [];
    // In the index's order, so that each insert finds its page where the last one left it.
    for (const account of [...this.#byAccount.keys()].sort()) {
      const events = this.#byAccount.get(account) ?? [];
      for (let from = 0; from < events.length; from += EVENTS_PER_ROW) {
        accounts.push(account);
        rows.push(`[${events.slice(from, from + EVENTS_PER_ROW).join(",")}]`);
      }
    }
    if (rows.length === 0) return;
    await tx.query(
      `INSERT INTO lapse.sync_log (inbox, events)
       SELECT $1 || account, events FROM ROWS FROM (string_to_table($2, E'\\n'), string_to_table($3, E'\\n')) AS written (account, events)`,
      [inboxOf(namespace, ""), accounts.join("\n"), rows.join("\n")],
    );
  }
}

/** Rows whose transaction had not committed in snapshot `from`, and had in `to`. A long transaction delays only itself. */
function between(from: string, to: string): string {
  return `(xid >= pg_snapshot_xmax(${from}) OR xid = ANY(ARRAY(SELECT pg_snapshot_xip(${from})))) AND pg_visible_in_snapshot(xid, ${to})`;
}

/** The snapshot in which nothing has committed yet. */
export const BEFORE_ALL = "1:1:";

export interface LogRange {
  from: string;
  /** Null for now. */
  to: string | null;
  afterSeq: number;
}

export interface LogPage {
  incarnation: string;
  now: number;
  snapshot: string;
  /** Rows that `from` had not seen are gone, or `from` is not of this database's past. */
  lost: boolean;
  rows: { seq: number; events: LoggedEvent[] }[];
}

/** Nearly every read finds fewer rows than this. A longer page gets a statement of its own, which bounds memory. */
const COALESCED_READ_ROWS = 8;

export async function readLog(sql: Sql, inbox: string, range: LogRange, limit: number): Promise<LogPage> {
  const page = await readCoalesced(sql, { ...range, inbox, most: Math.min(limit, COALESCED_READ_ROWS) });
  if (page.rows.length < COALESCED_READ_ROWS) return page;
  return (await readLogs(sql, [{ ...range, inbox, most: limit }]))[0] as LogPage;
}

const readCoalesced = coalesce(readLogs);

/** A row of the account's own has `events`. Of a shared row, `deletes` are those for the account, in hex. */
type ReadRow = { seq: number; events: LoggedEvent[] | null; deletes: string[] };

async function readLogs(sql: Sql, reads: (LogRange & { inbox: string; most: number })[]): Promise<LogPage[]> {
  const asked = reads.map((read) => {
    const { namespace, account } = parseInbox(read.inbox);
    return { ...read, account, shared: sharedInboxOf(namespace, bucketOf(account)) };
  });
  const unread = `xid >= pg_snapshot_xmin(r.since) AND seq > r.after AND NOT pg_visible_in_snapshot(xid, r.since)
    AND pg_visible_in_snapshot(xid, coalesce(r.until, pg_current_snapshot()))`;
  const fields = ["inbox", "shared", "account", "from", "to", "afterSeq", "most"] as const;
  const pages = await sql.query<Omit<LogPage, "rows"> & { rows: ReadRow[] }>(
    `SELECT (SELECT lapse.incarnation()) AS incarnation, (SELECT lapse.clock()) AS now, pg_current_snapshot()::text AS snapshot,
            coalesce((SELECT trimmed_through FROM lapse.sync_horizon) >= pg_snapshot_xmin(r.since), false)
              OR pg_snapshot_xmax(r.since) > pg_snapshot_xmax(pg_current_snapshot()) AS lost,
            (SELECT coalesce(json_agg(page), '[]') FROM (
               SELECT seq, events::json, ARRAY(
                        SELECT encode(substr(deletes, (n - 1) * ${DELETE_BYTES} + 1, ${DELETE_BYTES}), 'hex')
                          FROM unnest(array_positions(accounts, r.account)) n) AS deletes
                 FROM lapse.sync_log
                WHERE inbox IN (r.inbox, r.shared) AND ${unread} AND (accounts IS NULL OR r.account = ANY(accounts))
                ORDER BY seq LIMIT r.most) page) AS rows
       FROM unnest($1::text[], $2::text[], $3::text[], $4::text[]::pg_snapshot[], $5::text[]::pg_snapshot[], $6::bigint[], $7::int[])
            WITH ORDINALITY AS r (inbox, shared, account, since, until, after, most, ordinal)
      ORDER BY r.ordinal`,
    fields.map((field) => asked.map((read) => read[field])),
  );
  return pages.map((page) => ({ ...page, rows: page.rows.map(toLogRow) }));
}

function toLogRow({ seq, events, deletes }: ReadRow): LogPage["rows"][number] {
  return { seq, events: events ?? deletes.map((hex) => unpackDelete(Buffer.from(hex, "hex"))) };
}

export interface LogPosition {
  incarnation: string;
  snapshot: string;
}

/** The inboxes with events since a place in the log, and the place to go on from. */
export function tailLog(sql: Sql, since: LogPosition | undefined): Promise<LogPosition & { inboxes: string[] }> {
  return one(
    sql,
    `SELECT lapse.incarnation() AS incarnation, pg_current_snapshot()::text AS snapshot,
            ARRAY(SELECT DISTINCT unnest(CASE WHEN accounts IS NULL THEN ARRAY[inbox]
                                              ELSE ARRAY(SELECT split_part(inbox, '/', 2) || '/' || unnest(accounts)) END)
                    FROM lapse.sync_log
                   WHERE $1 = lapse.incarnation() AND xid < pg_snapshot_xmax(pg_current_snapshot())
                     AND ${between("$2::text::pg_snapshot", "pg_current_snapshot()")}) AS inboxes`,
    [since?.incarnation ?? "", since?.snapshot ?? BEFORE_ALL],
  );
}

const TRIM_BATCH = 10_000;

/** Drops a batch of events older than the horizon. True if there may be more. */
export async function trimLog(tx: Sql, horizon: number): Promise<boolean> {
  const { trimmed } = await one<{ trimmed: number }>(
    tx,
    `WITH oldest AS (SELECT ctid, at FROM lapse.sync_log ORDER BY xid LIMIT ${TRIM_BATCH}),
          cutoff AS (SELECT now() - make_interval(secs => $1::float8 / 1000) AS at),
          gone AS (
            DELETE FROM lapse.sync_log
             WHERE (SELECT at FROM lapse.sync_log ORDER BY xid LIMIT 1) < (SELECT at FROM cutoff)
               AND ctid = ANY(ARRAY(SELECT ctid FROM oldest WHERE at < (SELECT at FROM cutoff)))
            RETURNING xid),
          noted AS (
            UPDATE lapse.sync_horizon SET trimmed_through = greatest(trimmed_through, (SELECT max(xid) FROM gone))
             WHERE EXISTS (SELECT FROM gone))
     SELECT count(*)::int AS trimmed FROM gone`,
    [horizon],
  );
  return trimmed > TRIM_BATCH / 2;
}

/** A dump carries another cluster's transaction ids. Those that lie in this one's future would one day pass for new ones. */
export async function dropForeignEvents(tx: Sql): Promise<void> {
  await tx.query(
    `WITH gone AS (DELETE FROM lapse.sync_log WHERE xid >= pg_snapshot_xmax(pg_current_snapshot()) RETURNING true)
     UPDATE lapse.sync_horizon SET trimmed_through = '1'
      WHERE EXISTS (SELECT FROM gone) OR trimmed_through >= pg_snapshot_xmax(pg_current_snapshot())`,
  );
}
