import type pg from "pg";
import { DAY } from "../rules/duration.ts";
import { causeOf } from "../runtime/log.ts";
import { isHung, Unreachable } from "../runtime/outage.ts";
import type { ConnectionSettings } from "../runtime/settings.ts";
import { type Database, type Limits, type Sql, statementName, USUAL_LIMITS } from "./database.ts";
import { watchConnections } from "./lostConnections.sql.ts";
import { openPool } from "./pool.ts";
import { pinning } from "./session.sql.ts";
import { preamble } from "./transactions.sql.ts";

// The client waits a little longer than the server, and then takes the connection for hung.
const MARGIN_MILLISECONDS = 3000;

function withinLimits(connection: pg.PoolClient, limits: Limits, isDirect = false): Sql {
  return {
    async query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
      const name = isDirect ? statementName(text) : undefined;
      const config = { name, text, values, query_timeout: limits.statement + MARGIN_MILLISECONDS };
      return (await connection.query(config)).rows;
    },
  };
}

/**
 * Pins the session's settings, and says whether it did. A pooler shares its sessions with other clients, so there it
 * must not. A pooler shows by greeting with a process id of its own invention.
 */
async function pinIfDirect(client: pg.ClientBase): Promise<boolean> {
  const { processID } = client as pg.ClientBase & { processID: number | null };
  const text = `SELECT ${pinning("session")} WHERE pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) $1::pg_catalog.int8`;
  return (await client.query(text, [processID])).rowCount === 1;
}

/** False if the connection cannot be used again. */
async function rollBack(client: pg.PoolClient): Promise<boolean> {
  const [outcome] = await Promise.allSettled([withinLimits(client, { statement: 0, lock: 0 }).query("ROLLBACK")]);
  return outcome.status === "fulfilled";
}

/** `label` is what errors call it, such as "store eu". The server shows its sessions under the name `application`. */
export function openPostgres(settings: ConnectionSettings, label = "the database", application = "lapse"): Database {
  let isDirect = false;
  const watch = watchConnections(settings, application);
  const pool = openPool(settings, {
    application_name: application,
    connectionTimeoutMillis: 5000,
    query_timeout: USUAL_LIMITS.statement + MARGIN_MILLISECONDS,
    keepAlive: true,
    async onConnect(client): Promise<void> {
      isDirect = await pinIfDirect(client);
      if (isDirect) watch.add(client);
    },
  });

  const connect = (): Promise<pg.PoolClient> =>
    pool.connect().catch((error) => {
      throw Object.assign(new Unreachable(`Cannot connect to ${label}: ${causeOf(error)}`), { code: error.code });
    });

  async function runAlone(text: string, values?: unknown[]): Promise<pg.QueryResult> {
    const client = await connect();
    try {
      const result = await client.query({ name: isDirect ? statementName(text) : undefined, text, values });
      client.release();
      return result;
    } catch (error) {
      // It may have timed out, or be left inside a transaction.
      client.release(true);
      throw error;
    }
  }

  /** The transaction begins with its first statement, so work that has all its answers already costs nothing. */
  async function runAfter<T>(begin: string, work: (tx: Sql) => Promise<T>, limits: Limits): Promise<T> {
    let client: pg.PoolClient | undefined;
    let begun: Promise<Sql> | undefined;
    async function open(): Promise<Sql> {
      client = await connect();
      await client.query(begin);
      return withinLimits(client, limits, isDirect);
    }
    async function query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
      begun ??= open();
      return (await begun).query(text, values);
    }
    try {
      const result = await work({ query });
      await begun;
      // After an error that was caught, Postgres answers COMMIT with a rollback and no complaint.
      if (client && (await client.query("COMMIT")).command !== "COMMIT")
        throw new Error("The transaction was rolled back.");
      client?.release();
      return result;
    } catch (error) {
      await Promise.allSettled([begun]);
      client?.release(isHung(error) || !(await rollBack(client)));
      throw error;
    }
  }

  return {
    async query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
      if (isDirect) return (await runAlone(text, values)).rows;
      return runAfter(`BEGIN; SELECT ${pinning("transaction")}`, (tx) => tx.query<Row>(text, values), USUAL_LIMITS);
    },
    transaction: (work, limits = USUAL_LIMITS) => runAfter(preamble(limits), work, limits),
    async maintain(text, settings): Promise<void> {
      const client = await connect();
      try {
        for (const setting of isDirect ? Object.entries({ ...settings, statement_timeout: "0" }) : [])
          await client.query("SELECT set_config($1, $2, false)", setting);
        await client.query({ text, query_timeout: DAY } as pg.QueryConfig);
      } finally {
        client.release(true);
      }
    },
    jobOptions: { db: { executeSql: runAlone } },
    close: async () => void (await Promise.all([pool.end(), watch.end()])),
  };
}
