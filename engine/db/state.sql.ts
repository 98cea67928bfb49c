import { one, opaque, plannedOnce, type Sql } from "./database.ts";

export interface StoreState {
  id: string;
  createdAt: number;
  now: number;
  incarnation: string;
  confirmed: boolean;
  /** Namespaces that the confirmation leaves out, until the store has taken their rules. */
  waitingNamespaces: string[];
  keyringId: string | null;
  /** Those that have, or have had, a rule. */
  namespaces: string[];
  /** Namespaces under `lapse pause`. */
  paused: string[];
  /** As namespace/name. */
  unreadableHolds: string[];
  hasAuditGap: boolean;
  /** Who has made it read-only, if anyone: the server or the database, or else this role or connection. */
  readOnlyBy: "server" | "session" | null;
  /** Milliseconds. Null without a replica, or without the right to see it. */
  replicaLag: number | null;
}

/** Neon's own storage shows as a standby that is minutes behind, and no reader depends on it. */
export const NO_STANDBY = "walproposer";

/** The bookmark that says whether the audit log lacks a checkpoint, which most readers cannot see for themselves. */
export const AUDIT_GAP = "audit gap";

/** A database's own setting reaches only new connections, so it is read from the catalog. */
const READ_ONLY_BY = `CASE
  WHEN EXISTS (SELECT FROM pg_db_role_setting, unnest(setconfig) setting WHERE setrole = 0 AND setting ~* '^default_transaction_read_only=(on|t|y|1)'
                  AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())) THEN 'server'
  WHEN current_setting('transaction_read_only')::bool THEN (SELECT CASE WHEN source IN ('configuration file', 'command line') THEN 'server' ELSE 'session' END
                                                              FROM pg_settings WHERE name = 'default_transaction_read_only') END`;

export function storeState(sql: Sql, ignoredReplicas: readonly string[] = []): Promise<StoreState> {
  return one(
    sql,
    plannedOnce(`SELECT i.id, lapse.ms(i.created_at) AS "createdAt", lapse.clock() AS now, lapse.incarnation() AS incarnation,
            coalesce(c.incarnation = lapse.incarnation(), false) AS confirmed, c.waiting_namespaces AS "waitingNamespaces", c.keyring_id AS "keyringId",
            ARRAY(SELECT name FROM lapse.namespaces WHERE name <> '*') AS namespaces,
            ARRAY(SELECT name FROM lapse.namespaces WHERE paused_at IS NOT NULL ORDER BY name) AS paused,
            ARRAY(SELECT name || '/' || unnest(unreadable_holds) FROM lapse.namespaces) AS "unreadableHolds",
            EXISTS (SELECT FROM lapse.bookmarks WHERE name = '${AUDIT_GAP}' AND value = 'true') AS "hasAuditGap", ${READ_ONLY_BY} AS "readOnlyBy",
            (SELECT date_part('epoch', max(replay_lag)) * 1000 FROM pg_stat_replication
              WHERE replay_lsn IS NOT NULL AND application_name <> ALL(${opaque("$1::text[]")})) AS "replicaLag"
       FROM lapse.identity i, lapse.confirmation c`),
    [[...ignoredReplicas, NO_STANDBY]],
  );
}

/** Sets the marker that the next crash will clear, and returns the incarnation that may then be confirmed. */
export async function beginConfirmation(sql: Sql): Promise<StoreState> {
  await sql.query("INSERT INTO lapse.marker DEFAULT VALUES ON CONFLICT DO NOTHING");
  return storeState(sql);
}

/** False if the store crashed again since `beginConfirmation`, or belongs to another keyring. */
export async function markConfirmed(
  tx: Sql,
  incarnation: string,
  keyringId: string,
  waiting: readonly string[],
): Promise<boolean> {
  const rows = await tx.query(
    `UPDATE lapse.confirmation SET incarnation = $1, keyring_id = $2, waiting_namespaces = $3
      WHERE lapse.incarnation() = $1 AND coalesce(keyring_id = $2, true) RETURNING true`,
    [incarnation, keyringId, waiting],
  );
  return rows.length > 0;
}

/** False if it was so already. */
export async function setPaused(
  tx: Sql,
  namespace: string,
  paused: boolean,
  now: number,
  detail: object,
): Promise<boolean> {
  await tx.query("INSERT INTO lapse.namespaces (name) VALUES ($1) ON CONFLICT DO NOTHING", [namespace]);
  const rows = await tx.query(
    `UPDATE lapse.namespaces
        SET paused_at = CASE WHEN $2 THEN lapse.at($3) END, pause = CASE WHEN $2 THEN $4::jsonb END,
            resumed_at = CASE WHEN $2 THEN resumed_at ELSE lapse.at($3) END
      WHERE name = $1 AND (paused_at IS NOT NULL) <> $2 RETURNING true`,
    [namespace, paused, now, JSON.stringify(detail)],
  );
  return rows.length > 0;
}

export interface Pause {
  namespace: string;
  at: number;
  by: string;
  reason: string | null;
}

export function pausesIn(sql: Sql): Promise<Pause[]> {
  return sql.query(
    `SELECT name AS namespace, lapse.ms(paused_at) AS at, pause->>'by' AS by, pause->>'reason' AS reason
       FROM lapse.namespaces WHERE paused_at IS NOT NULL ORDER BY name`,
  );
}

export async function setHoldUnreadable(tx: Sql, namespace: string, name: string, unreadable: boolean): Promise<void> {
  await tx.query(
    `INSERT INTO lapse.namespaces AS old (name, unreadable_holds) VALUES ($1, $3)
     ON CONFLICT (name) DO UPDATE SET unreadable_holds = array_remove(old.unreadable_holds, $2) || excluded.unreadable_holds`,
    [namespace, name, unreadable ? [name] : []],
  );
}

/** The namespaces that have, or have had, a policy or a hold. */
export async function namespacesIn(sql: Sql): Promise<string[]> {
  const rows = await sql.query<{ name: string }>("SELECT name FROM lapse.namespaces WHERE name <> '*' ORDER BY name");
  return rows.map(({ name }) => name);
}

/** Whether any namespace has a hold or a minimum on messages, may have one, or is paused. None can then be placed until the transaction ends. */
export async function anyNamespaceKeeps(tx: Sql): Promise<boolean> {
  await tx.query("LOCK TABLE lapse.holds, lapse.minimums IN SHARE MODE");
  const rows = await tx.query(
    `SELECT FROM lapse.holds WHERE released_at IS NULL UNION ALL SELECT FROM lapse.confirmation WHERE waiting_namespaces <> '{}'
     UNION ALL SELECT FROM lapse.namespaces WHERE unreadable_holds <> '{}' OR paused_at IS NOT NULL
     UNION ALL SELECT FROM lapse.minimums WHERE released_at IS NULL AND spec ? 'messages' LIMIT 1`,
  );
  return rows.length > 0;
}
