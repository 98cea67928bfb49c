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
}

const SELECT = `SELECT id, namespace, name, reference, account_hashes AS "accountHashes", policy_ids AS "policyIds", reached,
  lapse.ms(effective_at) AS "effectiveAt", lapse.ms(completed_at) AS "completedAt", lapse.ms(withdrawn_at) AS "withdrawnAt",
  not_reached AS "notReached", is_contested AS "isContested" FROM lapse.erasures WHERE effective_at IS NOT NULL`;

const FORGET_LISTS = `WITH listed AS (DELETE FROM lapse.erasure_rows WHERE erasure_id = $1),
  keys AS (DELETE FROM lapse.erasure_keys WHERE erasure_id = $1)`;

export function erasuresNamed(sql: Sql, namespace: string | null, names: readonly string[]): Promise<StoredErasure[]> {
  const text = `${SELECT} AND coalesce(namespace = $1, true) AND name = ANY($2::text[]) ORDER BY id`;
  return sql.query(text, [namespace, names]);
}

/** Those that are open, and those that ended after an instant. */
export function erasuresSince(sql: Sql, endedAfter = Infinity): Promise<StoredErasure[]> {
  const text = `${SELECT} AND (accounts IS NOT NULL OR coalesce(completed_at, withdrawn_at) > lapse.at($1)) ORDER BY id`;
  return sql.query(text, [endedAfter]);
}

export interface NewErasure extends ResourceName, Pick<StoredErasure, "reference" | "accountHashes" | "reached"> {
  accounts: readonly string[];
}

/** Returns its id, unless it has taken effect already. The list of an earlier attempt is thrown away. */
export async function beginErasure(tx: Sql, erasure: NewErasure): Promise<number | undefined> {
  const { namespace, name, reference, accounts, accountHashes, reached } = erasure;
  const [begun] = await tx.query<{ id: number }>(
    `INSERT INTO lapse.erasures AS old (namespace, name, reference, accounts, account_hashes, reached, policy_ids) VALUES ($1, $2, $3, $4, $5, $6, '{}')
     ON CONFLICT (namespace, name) DO UPDATE SET (reference, accounts, account_hashes, reached) = ($3, $4, $5, $6) WHERE old.effective_at IS NULL
     RETURNING id`,
    [namespace, name, reference, accounts, accountHashes, reached],
  );
  if (begun) await tx.query(`${FORGET_LISTS} SELECT`, [begun.id]);
  return begun?.id;
}

export async function markInEffect(tx: Sql, id: number, policyIds: readonly number[], at: number): Promise<boolean> {
  const text =
    "UPDATE lapse.erasures SET policy_ids = $2, effective_at = lapse.at($3) WHERE id = $1 AND effective_at IS NULL RETURNING true";
  return (await tx.query(text, [id, policyIds, at])).length > 0;
}

/** From here on the store has the accounts only as hashes. False if it had ended already. */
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

/** The namespaces in which a request has taken the name of an earlier one. */
export async function contestedNamespaces(sql: Sql): Promise<string[]> {
  const rows = await sql.query<{ namespace: string }>(
    "SELECT DISTINCT namespace FROM lapse.erasures WHERE is_contested ORDER BY 1",
  );
  return rows.map(({ namespace }) => namespace);
}
