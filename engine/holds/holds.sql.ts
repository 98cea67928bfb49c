import { one, type Sql } from "../db/database.ts";
import type { Scope } from "../rules/hold.ts";
import { noEarlierPurge, RuleTable, type StoredRule } from "./ruleTable.ts";

export interface StoredHold extends StoredRule {
  scope: unknown;
  reason: string;
  requestedBy: string | null;
}

export const holdTable = new RuleTable<StoredHold>("hold", `scope, reason, requested_by AS "requestedBy"`);

export interface HoldOrder extends Pick<StoredHold, "namespace" | "name" | "uid" | "reason" | "requestedBy"> {
  scope: Scope;
}

/** Writes a hold in force. A changed scope has to become effective anew. */
export function writeHold(tx: Sql, order: HoldOrder, now: number): Promise<StoredHold> {
  const { namespace, name, uid, scope, reason, requestedBy } = order;
  return one(
    tx,
    `INSERT INTO lapse.holds AS old (namespace, name, uid, scope, reason, requested_by, widened_at)
     VALUES ($1, $2, $3, $4, $5, $6, lapse.at($7))
     ON CONFLICT (namespace, name) WHERE released_at IS NULL DO UPDATE
       SET uid = $3, scope = $4, reason = $5, requested_by = $6, stamp = gen_random_uuid(),
           widened_at = CASE WHEN old.scope = excluded.scope THEN old.widened_at ELSE excluded.widened_at END,
           effective_at = CASE WHEN old.scope = excluded.scope THEN old.effective_at END
     RETURNING ${holdTable.columns}`,
    [namespace, name, uid, JSON.stringify(scope), reason, requestedBy, now],
  );
}

/** Makes a hold effective and says from when, unless a destroying purge that began before it is still in flight. */
export async function markEffective(tx: Sql, holdId: number, now: number): Promise<number | undefined> {
  // The clock rounds down, and the last batch before the hold may have committed within the same millisecond.
  const effectiveAt = now + 1;
  const rows = await tx.query(
    `UPDATE lapse.holds rule SET effective_at = lapse.at($3)
      WHERE id = $1 AND effective_at IS NULL AND ${noEarlierPurge("widened_at")} RETURNING id`,
    [holdId, now, effectiveAt],
  );
  return rows.length > 0 ? effectiveAt : undefined;
}

export interface HoldStep {
  at: number;
  detail: Record<string, unknown>;
  scope: unknown;
  position: number | null;
  hash: string | null;
}

export function holdHistory(sql: Sql, holdId: number): Promise<HoldStep[]> {
  return sql.query(
    `SELECT lapse.ms(a.at) AS at, a.detail, h.scope, a.position::float8, a.hash
       FROM lapse.hold_history h JOIN lapse.audit a ON a.id = h.audit_id
      WHERE h.hold_id = $1 ORDER BY a.id`,
    [holdId],
  );
}

export function holdNamesInForce(sql: Sql): Promise<Pick<StoredHold, "namespace" | "name" | "uid">[]> {
  return sql.query("SELECT namespace, name, uid FROM lapse.holds WHERE released_at IS NULL");
}

/** An id that is newer than every transaction which has begun. */
export async function markTransactions(sql: Sql): Promise<string> {
  return (await one<{ mark: string }>(sql, "SELECT pg_current_xact_id()::xid::text AS mark")).mark;
}

/** Whether a transaction of this database that wrote, or took its snapshot, before the mark is still open. */
export async function hasTransactionsBefore(sql: Sql, mark: string): Promise<boolean> {
  const rows = await sql.query(
    `SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL
        AND greatest(age(backend_xid), age(backend_xmin)) >= age($1::xid)
     UNION ALL SELECT FROM pg_prepared_xacts WHERE database = current_database() AND age(transaction) >= age($1::xid)`,
    [mark],
  );
  return rows.length > 0;
}
