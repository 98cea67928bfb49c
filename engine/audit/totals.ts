import { ID_HASH_BYTES, RECEIPT_BYTES } from "../crypto/receipts.ts";
import { one, type Sql } from "../db/database.ts";
import type { Store } from "../db/store.ts";

/** One policy's receipts on one UTC day. Lags are in milliseconds. */
export interface DailyTotal {
  namespace: string;
  policy: string;
  day: string;
  /** Those that were destroyed, and those that were moved to an archive. The lags are of both. */
  records: number;
  moved: number;
  dependents: number;
  lagSum: number;
  lagMax: number;
}

export interface ChainedEntry extends Omit<DailyTotal, "lagSum" | "lagMax"> {
  position: number;
  /** Null unless it is a receipt. */
  receipts: Uint8Array | null;
}

const THROUGH = "(SELECT through FROM lapse.totals_progress)";
const DAY = "(at AT TIME ZONE 'UTC')::date";
const RECORDS_OF = (kind: string): string =>
  `coalesce(CASE WHEN kind = '${kind}' THEN (detail->>'records')::float8 END, 0)`;
const COUNTED = `namespace, coalesce(detail->>'policy', '') AS policy,
  ${RECORDS_OF("receipt")} AS records, ${RECORDS_OF("move")} AS moved, coalesce((detail->>'dependents')::float8, 0) AS dependents`;
/** A record has left the place where it lived. */
const HAS_LEFT = "kind IN ('receipt', 'move')";
const IS_CHANGE = "kind NOT IN ('receipt', 'purge', 'move', 'trim')";
/** The entries that have not been added up yet, in two parts that each have an index. */
const TAIL = `(SELECT id, at, namespace, kind, detail FROM lapse.audit WHERE position > ${THROUGH}
  UNION ALL SELECT id, at, namespace, kind, detail FROM lapse.audit WHERE position IS NULL) tail`;

export const IS_BEHIND_CHAIN = `SELECT true FROM lapse.audit WHERE position > ${THROUGH} ORDER BY position LIMIT 1`;

async function isBehindChain(sql: Sql): Promise<boolean> {
  return (await sql.query(IS_BEHIND_CHAIN)).length > 0;
}

/** Where the totals have got to, locked until the transaction ends. */
async function lockProgress(tx: Sql): Promise<number> {
  return (await one<{ through: number }>(tx, "SELECT through::float8 FROM lapse.totals_progress FOR UPDATE")).through;
}

/** The next entries of the chain: at least one, and otherwise no more than `bytes` of receipts. */
function entriesAfter(tx: Sql, position: number, limit: number, bytes: number): Promise<ChainedEntry[]> {
  return tx.query(
    `SELECT position::float8, ${DAY}::text AS day, ${COUNTED}, CASE WHEN ${HAS_LEFT} THEN receipts END AS receipts
       FROM (SELECT *, sum(length(receipts)) OVER (ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
               FROM lapse.audit WHERE position > $1 ORDER BY position LIMIT $2) next
      WHERE coalesce(before, 0) < $3`,
    [position, limit, bytes],
  );
}

async function addTotals(tx: Sql, totals: readonly DailyTotal[]): Promise<void> {
  await tx.query(
    `INSERT INTO lapse.daily_totals AS old (namespace, policy, day, records, moved, dependents, lag_sum, lag_max)
     SELECT namespace, policy, day, sum(records), sum(moved), sum(dependents), sum("lagSum"), max("lagMax")
       FROM jsonb_to_recordset($1) AS t (namespace text, policy text, day date, records bigint, moved bigint, dependents bigint, "lagSum" float8, "lagMax" float8)
      GROUP BY 1, 2, 3
     ON CONFLICT (namespace, policy, day) DO UPDATE
       SET records = old.records + excluded.records, moved = old.moved + excluded.moved, dependents = old.dependents + excluded.dependents,
           lag_sum = old.lag_sum + excluded.lag_sum, lag_max = greatest(old.lag_max, excluded.lag_max)`,
    [JSON.stringify(totals)],
  );
}

/** Notes the changes of rules between two positions, and moves on to the second. */
async function advanceProgress(tx: Sql, from: number, through: number): Promise<void> {
  await tx.query(
    `WITH noted AS (
       INSERT INTO lapse.audit_changes SELECT id FROM lapse.audit WHERE position > $1 AND position <= $2 AND ${IS_CHANGE} ON CONFLICT DO NOTHING)
     UPDATE lapse.totals_progress SET through = $2`,
    [from, through],
  );
}

export interface DayOfPolicy extends Omit<DailyTotal, "day"> {
  /** Null for the sum of all days before the first that was asked for. */
  day: string | null;
  /** The records whose lags are in the sum. */
  timed: number;
}

/** The totals from a day on. Entries that no worker has added up yet count too, without their lags. */
export function totalsSince(sql: Sql, firstDay: string): Promise<DayOfPolicy[]> {
  return sql.query(
    `SELECT namespace, policy, (CASE WHEN day >= $1::date THEN day END)::text AS day, sum(records)::float8 AS records, sum(moved)::float8 AS moved,
            sum(dependents)::float8 AS dependents, sum(timed)::float8 AS timed, sum(lag_sum) AS "lagSum", max(lag_max) AS "lagMax"
       FROM (SELECT namespace, policy, records, moved, dependents, day, records + moved AS timed, lag_sum, lag_max FROM lapse.daily_totals
             UNION ALL SELECT ${COUNTED}, ${DAY}, 0, 0, 0 FROM ${TAIL} WHERE ${HAS_LEFT}) days
      GROUP BY 1, 2, 3`,
    [firstDay],
  );
}

export interface Change {
  at: number;
  namespace: string;
  kind: string;
  detail: Record<string, unknown>;
}

/** The latest entries that are not receipts, newest first. */
export function latestChanges(sql: Sql, limit: number): Promise<Change[]> {
  return sql.query(
    `SELECT lapse.ms(at) AS at, namespace, kind, detail
       FROM ((SELECT id, at, namespace, kind, detail FROM lapse.audit_changes JOIN lapse.audit ON id = audit_id ORDER BY audit_id DESC LIMIT $1)
             UNION ALL SELECT * FROM ${TAIL} WHERE ${IS_CHANGE}) changes
      ORDER BY id DESC LIMIT $1`,
    [limit],
  );
}

export async function lastEntryId(sql: Sql): Promise<number> {
  return (await one<{ id: number }>(sql, "SELECT coalesce(max(id), 0)::float8 AS id FROM lapse.audit")).id;
}

/** What each policy has destroyed or moved since an entry was written. */
export function destroyedAfter(sql: Sql, entryId: number): Promise<Omit<DailyTotal, "day" | "lagSum" | "lagMax">[]> {
  return sql.query(
    `SELECT namespace, policy, sum(records) AS records, sum(moved) AS moved, sum(dependents) AS dependents
       FROM (SELECT ${COUNTED} FROM lapse.audit WHERE id > $1 AND ${HAS_LEFT}) receipts GROUP BY 1, 2`,
    [entryId],
  );
}

const ENTRIES_AT_ONCE = 2000;
const BYTES_AT_ONCE = 1024 * 1024;

/** Adds the next stretch of the chain to the daily totals, exactly once. True if there is more. */
export async function addUpAudit({ database }: Store): Promise<boolean> {
  if (!(await isBehindChain(database))) return false;
  const addedAny = await database.transaction(async (tx) => {
    const from = await lockProgress(tx);
    const entries = await entriesAfter(tx, from, ENTRIES_AT_ONCE, BYTES_AT_ONCE);
    const totals = entries.flatMap(({ receipts, ...entry }) =>
      receipts ? { ...entry, ...lagsOf(receipts, entry.records + entry.moved) } : [],
    );
    await addTotals(tx, totals);
    await advanceProgress(tx, from, Math.max(from, ...entries.map(({ position }) => position)));
    return entries.length > 0;
  });
  return addedAny && isBehindChain(database);
}

function lagsOf(receipts: Uint8Array, records: number): { lagSum: number; lagMax: number } {
  const view = new DataView(receipts.buffer, receipts.byteOffset, receipts.byteLength);
  let [lagSum, lagMax] = [0, 0];
  for (let at = 0; at + RECEIPT_BYTES <= receipts.length; at += RECEIPT_BYTES) {
    const lag = view.getFloat32(at + ID_HASH_BYTES);
    if (!Number.isFinite(lag)) continue;
    lagSum += lag;
    lagMax = Math.max(lagMax, lag);
  }
  // A dropped partition has one receipt for all its rows.
  return { lagSum: (lagSum * records * RECEIPT_BYTES) / Math.max(1, receipts.length), lagMax };
}

/** How fast each policy has lately destroyed or moved, in records a second, by the log's latest entries within `window` milliseconds. */
export function recentRates(sql: Sql, window: number): Promise<{ namespace: string; name: string; rate: number }[]> {
  return sql.query(
    `SELECT namespace, detail->>'policy' AS name, sum((detail->>'records')::float8) * 1000 / greatest(1000, lapse.clock() - lapse.ms(min(at))) AS rate
       FROM (SELECT at, namespace, kind, detail FROM lapse.audit ORDER BY id DESC LIMIT 2000) latest
      WHERE ${HAS_LEFT} AND at > lapse.at(lapse.clock() - $1) GROUP BY 1, 2`,
    [window],
  );
}
