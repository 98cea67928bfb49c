import { LOCK_NOT_AVAILABLE, one, plannedOnce, type Sql, sqlState } from "../db/database.ts";
import { NO_STANDBY } from "../db/state.sql.ts";
import type { Store } from "../db/store.ts";
import { SECOND } from "../rules/duration.ts";
import { causeOf } from "../runtime/log.ts";

/** What can make a backlog go more slowly, as it follows "gives way to". */
export const SIGNALS = {
  LockWaits: "sessions that wait for locks",
  ReplicaLag: "a replica that is falling behind",
  WalArchive: "the WAL archive, which is falling behind",
  ReplicationSlot: "a replication slot that is falling behind",
  SlowCommits: "a disk that is slow to commit",
  Sessions: "other active sessions",
} as const;

export type Signal = keyof typeof SIGNALS;

/** One look at a store's server. Sizes are in bytes of WAL, and times in milliseconds. */
export interface Load {
  active: number;
  waiting: number;
  replicaLag: number;
  /** The server has a replica whose lag the role may not read. */
  hidesReplicas: boolean;
  archiveLag: number;
  slotLag: number;
}

// Another role's state is hidden, but any role can see that a session has a snapshot or is writing.
// Autovacuum has no user, and a physical standby no database.
const OTHERS = `SELECT FROM pg_stat_get_activity(NULL) WHERE usesysid IS NOT NULL AND datid IS NOT NULL
  AND application_name <> current_setting('application_name') AND coalesce(backend_type = 'client backend', true)
  AND coalesce(state = 'active' OR state_change > now() - interval '2 milliseconds', coalesce(backend_xmin, backend_xid) IS NOT NULL)`;

const LAST_ARCHIVED = `SELECT substring(coalesce(last_archived_wal, last_failed_wal) FROM '^[0-9A-F]{24}') AS file FROM pg_stat_archiver
  WHERE current_setting('archive_mode') <> 'off'`;
const partOfName = (from: number): string => `('x' || substr(file, ${from}, 8))::bit(32)::int8`;

export function readLoad({ database, settings }: Store): Promise<Load> {
  return one(
    database,
    plannedOnce(`SELECT (SELECT count(*)::int FROM (${OTHERS}) others) AS active,
            (SELECT count(*)::int FROM (${OTHERS} AND pg_blocking_pids(pid) <> '{}') others) AS waiting,
            (SELECT coalesce(date_part('epoch', max(replay_lag)) * 1000, 0) FROM pg_stat_replication
              WHERE replay_lsn IS NOT NULL AND application_name <> ALL($1::text[])) AS "replicaLag",
            EXISTS (SELECT FROM pg_stat_replication WHERE state IS NULL AND application_name <> ALL($1::text[])) AS "hidesReplicas",
            coalesce((SELECT pg_current_wal_lsn() - '0/0' - ${partOfName(9)} * 4294967296 - (${partOfName(17)} + 1) * pg_size_bytes(current_setting('wal_segment_size'))
                        FROM (${LAST_ARCHIVED}) last), 0)::float8 AS "archiveLag",
            (SELECT coalesce(max(pg_current_wal_lsn() - coalesce(confirmed_flush_lsn, restart_lsn)), 0)::float8
               FROM pg_replication_slots, LATERAL pg_stat_get_activity(active_pid) reader
              WHERE active AND reader.application_name <> ALL($1::text[])) AS "slotLag"`),
    [[...settings.ignoreReplicas, NO_STANDBY]],
  );
}

const TIMED_OUT = ["57014", LOCK_NOT_AVAILABLE];

/** What the store's `throttleQuery` says, or why it says nothing. A server that is too busy to answer says to wait. */
export async function askThrottleQuery({ database, settings }: Store): Promise<boolean | { failure: string }> {
  async function ask(tx: Sql): Promise<boolean | { failure: string }> {
    await tx.query("SET TRANSACTION READ ONLY");
    const text = `SELECT * FROM (\n${settings.throttleQuery?.replace(/;\s*$/, "")}\n) answer LIMIT $1`;
    const rows = (await tx.query<object>(text, [1000])).map(Object.values);
    const isBoolean = rows.every(
      ([answer, ...more]) => more.length === 0 && (answer === null || typeof answer === "boolean"),
    );
    return isBoolean ? rows.some(([answer]) => answer) : { failure: "it has to give one boolean column" };
  }
  return database
    .transaction(ask, { statement: SECOND, lock: SECOND })
    .catch((error) => (TIMED_OUT.includes(sqlState(error) ?? "") ? true : { failure: causeOf(error) }));
}

/** Books the time that a batch `took`, and its `rest`, after the others that are booked. Returns how long it is until that ends. */
export async function bookRest(sql: Sql, signal: Signal, took: number, rest: number): Promise<number> {
  const text = `INSERT INTO lapse.pace AS old VALUES (true, $1, lapse.at(lapse.clock() + $3)) ON CONFLICT (only_row) DO UPDATE
    SET signal = $1, rests_until = greatest(excluded.rests_until, lapse.at(lapse.ms(old.rests_until) + $2 + $3))
    RETURNING lapse.ms(rests_until) - lapse.clock() AS wait`;
  return (await one<{ wait: number }>(sql, text, [signal, took, rest])).wait;
}

/** What the store's backlogs have given way to in the last few seconds, if anything. */
export async function recentSignal(sql: Sql): Promise<Signal | undefined> {
  const text = "SELECT signal FROM lapse.pace WHERE rests_until > now() - interval '5 seconds'";
  return (await sql.query<{ signal: Signal }>(text))[0]?.signal;
}
