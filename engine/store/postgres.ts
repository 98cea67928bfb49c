import { readFileSync } from "node:fs";
import pg from "pg";
import type { ConnectionSettings } from "../runtime/settings.ts";
import { type Database, type Limits, preamble, type Sql, USUAL_LIMITS } from "./database.ts";

// The client waits a little longer than the server, and then takes the connection for hung.
const MARGIN_MILLISECONDS = 3000;

function connectionOptions({ url, caFile }: ConnectionSettings): pg.PoolConfig {
  if (!caFile) return { connectionString: url };
  // The driver lets the URL's own TLS parameters replace these.
  const withoutTls = new URL(url);
  for (const parameter of ["ssl", "sslmode", "sslrootcert"]) withoutTls.searchParams.delete(parameter);
  return { connectionString: withoutTls.href, ssl: { ca: readFileSync(caFile, "utf8") } };
}

function withinLimits(connection: pg.Pool | pg.PoolClient, limits: Limits): Sql {
  return {
    async query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
      const config = { text, values, query_timeout: limits.statement + MARGIN_MILLISECONDS };
      return (await connection.query(config)).rows;
    },
  };
}

export function openPostgres(settings: ConnectionSettings): Database {
  const pool = new pg.Pool({
    ...connectionOptions(settings),
    max: settings.poolSize,
    application_name: "lapse",
    connectionTimeoutMillis: 5000,
    query_timeout: USUAL_LIMITS.statement + MARGIN_MILLISECONDS,
    keepAlive: true,
    // The planner overrates recursive and catalog queries, and would spend a second compiling one that takes a millisecond.
    onConnect: (client) => client.query("SET jit = off"),
  });
  // A connection that breaks between statements fails the next one, which is where it is reported.
  pool.on("error", () => undefined).on("connect", (client) => client.on("error", () => undefined));
  return {
    ...withinLimits(pool, USUAL_LIMITS),
    async transaction<T>(work: (tx: Sql) => Promise<T>, limits = USUAL_LIMITS): Promise<T> {
      const client = await pool.connect();
      const tx = withinLimits(client, limits);
      try {
        await client.query(`BEGIN; ${preamble(limits)}`);
        const result = await work(tx);
        // After an error that was caught, Postgres answers COMMIT with a rollback and no complaint.
        if ((await client.query("COMMIT")).command !== "COMMIT") throw new Error("The transaction was rolled back.");
        client.release();
        return result;
      } catch (error) {
        const rollback = withinLimits(client, { statement: 0, lock: 0 }).query("ROLLBACK");
        client.release(
          await rollback.then(
            () => false,
            () => true,
          ),
        );
        throw error;
      }
    },
    jobOptions: { db: { executeSql: (text, values) => pool.query(text, values) } },
    close: () => pool.end(),
  };
}
