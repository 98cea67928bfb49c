import type { Sql } from "../db/database.ts";
import type { Erased } from "../expiry/condemn.ts";
import type { ResourceName } from "../rules/resource.ts";

export interface StoredErasure extends ResourceName {
  id: number;
  reference: string;
  accountHashes: string[];
  policyIds: number[];
  reached: string[];
  effectiveAt: number;
  completedAt: number | null;
  withdrawnAt: number | null;
  notReached: string[] | null;
  /** A request of the same name asks for other accounts. */
  isContested: boolean;
  hadRows: boolean;
  firstCompletedAt: number | null;
  /** Its accounts, as `sealAccounts` gives them. Null once the ledger has dropped it. */
  sealed: string | null;
  /** The erased rows that are back, counted by table. */
  reappeared: Record<string, number> | null;
}

const SELECT = `SELECT id, namespace, name, reference, account_hashes AS "accountHashes", policy_ids AS "policyIds", reached,
  lapse.ms(effective_at) AS "effectiveAt", lapse.ms(completed_at) AS "completedAt", lapse.ms(withdrawn_at) AS "withdrawnAt",
  not_reached AS "notReached", is_contested AS "isContested", lapse.ms(first_completed_at) AS "firstCompletedAt", sealed, reappeared,
  had_rows AS "hadRows"  FROM lapse.erasures WHERE effective_at IS NOT NULL`;

const FORGET_LISTS = `WITH listed AS (DELETE FROM lapse.erasure_rows WHERE erasure_id = $1),
  keys AS (DELETE FROM lapse.erasure_keys WHERE erasure_id = $1)`;

export function erasuresNamed(sql: Sql, namespace: string | null, names: readonly string[]): Promise<StoredErasure[]> {
  const text = `${SELECT} AND coalesce(namespace = $1, true) AND name = ANY($2::text[]) ORDER BY id`;
  return sql.query(text, [namespace, names]);
}

/** Those that are open or have reappeared, and those that ended after an instant. */
export function erasuresSince(sql: Sql, endedAfter = Infinity): Promise<StoredErasure[]> {
  const text = `${SELECT} AND (accounts IS NOT NULL OR reappeared IS NOT NULL OR coalesce(completed_at, withdrawn_at) > lapse.at($1)) ORDER BY id`;
  return sql.query(text, [endedAfter]);
}

/** The complete erasures that the ledger still has. */
export function rememberedErasures(sql: Sql): Promise<StoredErasure[]> {
  return sql.query(`${SELECT} AND completed_at IS NOT NULL AND sealed IS NOT NULL ORDER BY id`);
}

export async function erasureNames(sql: Sql): Promise<ResourceName[]> {
  return sql.query("SELECT namespace, name FROM lapse.erasures WHERE effective_at IS NOT NULL");
}

export interface NewErasure
  extends ResourceName,
    Pick<StoredErasure, "reference" | "accountHashes" | "reached" | "sealed"> {
  accounts: readonly string[];
  completedAt?: number | undefined;
  /** It lists the rows afresh for a request that has taken effect before. */
  isReapplied?: boolean | undefined;
}

/** Returns its id, unless it has taken effect already. The list of an earlier attempt is thrown away. */
export async function beginErasure(tx: Sql, erasure: NewErasure): Promise<number | undefined> {
  const { namespace, name, reference, accounts, accountHashes, reached, sealed, completedAt, isReapplied } = erasure;
  const [begun] = await tx.query<{ id: number }>(
    `INSERT INTO lapse.erasures AS old (namespace, name, reference, accounts, account_hashes, reached, sealed, first_completed_at, policy_ids)
     VALUES ($1, $2, $3, $4, $5, $6, $7, lapse.at($8), '{}')
     ON CONFLICT (namespace, name) DO UPDATE
       SET (reference, accounts, reached, sealed, effective_at, completed_at, reappeared) = ($3, $4, $6, $7, NULL, NULL, NULL),
           account_hashes = CASE WHEN $9 THEN old.account_hashes ELSE $5 END,
           first_completed_at = coalesce(old.first_completed_at, old.completed_at, excluded.first_completed_at)
       WHERE old.effective_at IS NULL OR $9 AND old.sealed IS NOT NULL
     RETURNING id`,
    [namespace, name, reference, accounts, accountHashes, reached, sealed, completedAt ?? null, isReapplied === true],
  );
  if (begun) await tx.query(`${FORGET_LISTS} SELECT`, [begun.id]);
  return begun?.id;
}

export async function markInEffect(tx: Sql, id: number, policyIds: readonly number[], at: number): Promise<boolean> {
  const text = `WITH woken AS (UPDATE lapse.erasure_rows SET retry_at = '-infinity' WHERE erasure_id = $1 AND rank = (SELECT min(rank) FROM lapse.erasure_rows WHERE erasure_id = $1))
    UPDATE lapse.erasures SET policy_ids = $2, effective_at = lapse.at($3), had_rows = EXISTS (SELECT FROM lapse.erasure_rows WHERE erasure_id = $1)
    WHERE id = $1 AND effective_at IS NULL RETURNING true`;
  return (await tx.query(text, [id, policyIds, at])).length > 0;
}

export async function addPolicies(
  tx: Sql,
  id: number,
  policyIds: readonly number[],
  accounts: readonly string[],
  sealed: string,
): Promise<void> {
  await tx.query(
    `WITH woken AS (UPDATE lapse.erasure_rows SET retry_at = '-infinity' WHERE erasure_id = $1 AND policy_id = ANY($2::int[]))
     UPDATE lapse.erasures SET policy_ids = policy_ids || $2::int[], accounts = $3, sealed = $4 WHERE id = $1 AND accounts IS NOT NULL`,
    [id, policyIds, accounts, sealed],
  );
}

/** From here on the store has the accounts only sealed, and as hashes. False if it had ended already. */
export async function markEnded(
  tx: Sql,
  id: number,
  how: "completed" | "withdrawn",
  notReached: readonly string[],
  at: number,
): Promise<boolean> {
  const rows = await tx.query(
    `${FORGET_LISTS}
     UPDATE lapse.erasures SET accounts = NULL, ${how}_at = lapse.at($3), not_reached = $2 WHERE id = $1 AND accounts IS NOT NULL RETURNING true`,
    [id, notReached, at],
  );
  return rows.length > 0;
}

export interface ErasedFrom extends Erased {
  erasureId: number;
  policyId: number;
  firstAt: number;
  lastAt: number;
}

export function erasedBy(sql: Sql, erasureIds: readonly number[]): Promise<ErasedFrom[]> {
  return sql.query(
    `SELECT erasure_id AS "erasureId", policy_id AS "policyId", records::float8, dependents::float8, copies::float8,
            lapse.ms(first_at) AS "firstAt", lapse.ms(last_at) AS "lastAt" FROM lapse.erased WHERE erasure_id = ANY($1::int[])`,
    [erasureIds],
  );
}

export async function markContested(sql: Sql, id: number, isContested: boolean): Promise<void> {
  await sql.query("UPDATE lapse.erasures SET is_contested = $2 WHERE id = $1 AND is_contested <> $2", [
    id,
    isContested,
  ]);
}

export async function markReappeared(sql: Sql, id: number, rows: StoredErasure["reappeared"]): Promise<void> {
  const text = `UPDATE lapse.erasures SET reappeared = $2 WHERE id = $1 AND completed_at IS NOT NULL AND sealed IS NOT NULL
    AND reappeared IS DISTINCT FROM $2::jsonb`;
  await sql.query(text, [id, rows && JSON.stringify(rows)]);
}

/** Forgets whom these ended erasures were for, and which rows they took. */
export async function forgetErased(sql: Sql, ids: readonly number[]): Promise<void> {
  await sql.query(
    `WITH forgotten AS (UPDATE lapse.erasures SET sealed = NULL, reappeared = NULL WHERE id = ANY($1::int[]) AND accounts IS NULL AND sealed IS NOT NULL RETURNING id)
     DELETE FROM lapse.erased_rows WHERE erasure_id IN (TABLE forgotten)`,
    [ids],
  );
}

/** Copies that a hold kept leave no count when they go, and the request must not then say that it matched nothing. */
export async function noteHadRows(sql: Sql, id: number): Promise<void> {
  await sql.query("UPDATE lapse.erasures SET had_rows = true WHERE id = $1", [id]);
}
