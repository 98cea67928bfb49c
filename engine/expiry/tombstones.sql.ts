import { one, type Sql } from "../db/database.ts";

/** After this many failures a tombstone is a dead letter: it alerts, and is tried hourly. */
export const DEAD_AFTER = 10;

/** Followed by a purge target's name. */
export const PURGE = "target:";

declare const CONDEMNED: unique symbol;

/** What `condemn` has committed to destroy. Shredding a key or removing a blob takes this. */
export type Condemned<Item> = readonly Item[] & { readonly [CONDEMNED]: true };

/** Something that a batch still owes once it has committed. */
export interface Cleanup<Item = unknown> {
  kind: string;
  stage: "hide" | "destroy";
  /** The purge is itself the destruction, so the verdict is asked again before each attempt. */
  conditional: boolean;
  items: Item[];
  owedSince: number;
  /** JSON from which its source can tell, before each attempt, whether something has come to need the items. */
  origin?: unknown;
  /** Default: the batch's policy. */
  policyId?: number;
}

export interface Tombstone extends Omit<Cleanup, "items"> {
  /** JSON, whose shape its kind decides. */
  items: Condemned<never>;
  id: string;
  policyId: number;
  attempts: number;
}

/** The name in metrics and commands: a purge target's, or that of a source's own kind. */
export function cleanupName(kind: string): string {
  return kind.startsWith(PURGE) ? kind.slice(PURGE.length) : kind;
}

/** Returns its id. */
export async function writeTombstone(
  tx: Sql,
  policyId: number,
  cleanup: Cleanup,
  firstAttemptAt: number,
): Promise<string> {
  const { kind, stage, conditional, owedSince } = cleanup;
  const items = JSON.stringify(cleanup.items);
  const origin = JSON.stringify(cleanup.origin);
  const text = `INSERT INTO lapse.tombstones (policy_id, debt, stage, conditional, items, owed_since, next_attempt_at, origin)
    VALUES ($1, $2, $3, $4, $5, lapse.at($6), lapse.at($7), $8) RETURNING id`;
  const values = [policyId, kind, stage, conditional, items, owedSince, firstAttemptAt, origin];
  return (await one<{ id: string }>(tx, text, values)).id;
}

/** The kinds of cleanup that have a tombstone ready for an attempt: two index probes each. */
export const DUE_KINDS = `WITH RECURSIVE owed AS (
       SELECT min(debt) AS debt FROM lapse.tombstones
       UNION ALL SELECT (SELECT min(debt) FROM lapse.tombstones WHERE debt > owed.debt) FROM owed WHERE owed.debt IS NOT NULL)
     SELECT debt AS kind FROM owed WHERE (SELECT min(next_attempt_at) FROM lapse.tombstones WHERE debt = owed.debt) <= now()`;

export async function dueKinds(sql: Sql): Promise<string[]> {
  return (await sql.query<{ kind: string }>(DUE_KINDS)).map(({ kind }) => kind);
}

/** The first few of a kind's tombstones that were ready `readyFor` milliseconds ago. They are not claimed yet. */
export function readyTombstones(
  sql: Sql,
  kind: string,
  readyFor: number,
): Promise<{ id: string; namespace: string }[]> {
  return sql.query(
    `SELECT t.id, p.namespace FROM lapse.tombstones t JOIN lapse.policies p ON p.id = t.policy_id
      WHERE t.debt = $1 AND t.next_attempt_at <= now() - make_interval(secs => $2::float8 / 1000) ORDER BY t.next_attempt_at LIMIT 16`,
    [kind, readyFor],
  );
}

/** Claims a tombstone for one attempt. If the attempt is never settled, the lease runs out and another begins. */
export async function leaseTombstone(tx: Sql, id: string, now: number, lease: number): Promise<Tombstone | undefined> {
  const [tombstone] = await tx.query<Tombstone>(
    `UPDATE lapse.tombstones SET leased_at = lapse.at($2), next_attempt_at = lapse.at($2 + $3), attempts = attempts + 1
      WHERE id = (SELECT id FROM lapse.tombstones WHERE id = $1 AND next_attempt_at <= clock_timestamp() FOR UPDATE SKIP LOCKED)
     RETURNING id, policy_id AS "policyId", debt AS kind, stage, conditional, items, origin, lapse.ms(owed_since) AS "owedSince", attempts`,
    [id, now, lease],
  );
  return tombstone;
}

/** Whether any purge that would destroy one of the policy's external ids is still owed. */
export async function owesDestroyingPurge(sql: Sql, policyId: number): Promise<boolean> {
  const text = "SELECT FROM lapse.tombstones WHERE policy_id = $1 AND conditional LIMIT 1";
  return (await sql.query(text, [policyId])).length > 0;
}

/** Whether a purge that destroys one of these external ids has been sent, and has not ended. */
export async function isPurgeInFlight(
  sql: Sql,
  policyIds: readonly number[],
  ids: readonly string[],
): Promise<boolean> {
  const rows = await sql.query(
    `SELECT FROM lapse.tombstones WHERE policy_id = ANY($1::int[]) AND conditional AND leased_at IS NOT NULL AND next_attempt_at > clock_timestamp()
        AND EXISTS (SELECT FROM json_array_elements(items) item WHERE item->>'id' = ANY($2::text[])) LIMIT 1`,
    [policyIds, ids],
  );
  return rows.length > 0;
}

export async function deleteTombstone(sql: Sql, id: string): Promise<void> {
  await sql.query("DELETE FROM lapse.tombstones WHERE id = $1", [id]);
}

/** Ends a failed attempt, unless a later one has taken the tombstone over. */
export async function deferTombstone(
  sql: Sql,
  { id, attempts }: Tombstone,
  items: readonly unknown[],
  delay: number,
  cause: string,
): Promise<void> {
  await sql.query(
    `UPDATE lapse.tombstones SET items = $3, leased_at = NULL, next_attempt_at = lapse.at(lapse.clock() + $4), last_cause = $5
      WHERE id = $1 AND attempts = $2`,
    [id, attempts, JSON.stringify(items), delay, cause],
  );
}

/** Makes a kind's waiting tombstones ready now, and returns how many. */
export async function retryTombstones(sql: Sql, kind: string): Promise<number> {
  const text =
    "UPDATE lapse.tombstones SET next_attempt_at = now(), attempts = 0 WHERE debt = $1 AND leased_at IS NULL RETURNING true";
  return (await sql.query(text, [kind])).length;
}

export interface CleanupSummary {
  kind: string;
  policyId: number;
  tombstones: number;
  deadLetters: number;
  owedSince: number;
  lastCause: string | null;
}

export function summariseCleanups(sql: Sql): Promise<CleanupSummary[]> {
  return sql.query(
    `SELECT debt AS kind, policy_id AS "policyId", count(*)::int AS tombstones, count(*) FILTER (WHERE attempts >= ${DEAD_AFTER})::int AS "deadLetters",
            lapse.ms(min(owed_since)) AS "owedSince", max(last_cause) AS "lastCause"
       FROM lapse.tombstones GROUP BY debt, policy_id`,
  );
}
