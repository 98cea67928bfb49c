// One installation with no operator and no worker, whose clock can be stepped and whose store can be put back.
import pg from "pg";
import type { Database, Sql } from "../../engine/db/database.ts";
import { startLapse } from "../support/lapse.ts";
import { asSuperuser, createDatabase, query } from "../support/postgres.ts";

import { ACCOUNTS } from "./steps.ts";

const setAhead = (milliseconds: number) => `CREATE OR REPLACE FUNCTION stepped.ahead() RETURNS interval
  LANGUAGE sql STABLE PARALLEL SAFE RETURN interval '${milliseconds} milliseconds'`;

/** In this one database they take the place of Postgres's own, so that every statement of Lapse's reads the stepped clock. */
const STEPPED_CLOCK = `ALTER FUNCTION now() RENAME TO real_now; ALTER FUNCTION clock_timestamp() RENAME TO real_clock;
  CREATE FUNCTION pg_catalog.now() RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE RETURN real_now() + stepped.ahead();
  CREATE FUNCTION pg_catalog.clock_timestamp() RETURNS timestamptz LANGUAGE sql VOLATILE RETURN real_clock() + stepped.ahead()`;

const TABLES = `CREATE TABLE items (id text PRIMARY KEY, owner text, at timestamptz, done boolean, note text);
  CREATE TABLE lines (id text PRIMARY KEY REFERENCES items, at timestamptz);
  CREATE TABLE contacts (LIKE items INCLUDING ALL);
  CREATE TABLE people (id text PRIMARY KEY); CREATE TABLE devices (id text PRIMARY KEY, person text REFERENCES people);
  INSERT INTO people SELECT unnest('{${ACCOUNTS}}'::text[]); INSERT INTO devices SELECT id || ' phone', id FROM people;
  CREATE TABLE visits (id text PRIMARY KEY, device text, at timestamptz, done boolean, note text); CREATE INDEX ON visits (at);
  CREATE INDEX ON items (at); CREATE INDEX ON items (note); CREATE INDEX ON contacts (at)`;

/** A backup is every table's rows, kept in the database: a dump would take longer than a whole run. */
async function installBackups(admin: pg.Client) {
  const { rows } = await admin.query(`SELECT format('%I.%I', schemaname, tablename) AS name FROM pg_tables
    WHERE schemaname IN ('lapse', 'public') AND tablename NOT IN ('marker', 'identity', 'migrations')`);
  const each = (statement: (name: string) => string) => rows.map(({ name }) => `${statement(name)};`).join("\n");
  await admin.query(`CREATE TABLE stepped.backups (label text, name text, content text, PRIMARY KEY (label, name));
    CREATE PROCEDURE stepped.back_up(wanted text) LANGUAGE plpgsql AS $$ BEGIN
      DELETE FROM stepped.backups WHERE label = wanted;
      ${each((name) => `INSERT INTO stepped.backups SELECT wanted, '${name}', array_agg(t.*)::text FROM ONLY ${name} t`)}
    END $$;
    CREATE PROCEDURE stepped.restore(wanted text) LANGUAGE plpgsql AS $$ BEGIN
      ${each(
        (name) => `DELETE FROM ONLY ${name}; INSERT INTO ${name} OVERRIDING SYSTEM VALUE
          SELECT t.* FROM stepped.backups, unnest(content::${name}[]) t WHERE label = wanted AND backups.name = '${name}'`,
      )}
      DELETE FROM lapse.marker;
    END $$;
    SET session_replication_role = replica; SET synchronous_commit = off; CALL stepped.back_up('empty')`);
}

export class Interrupted extends Error {}

/** Lets a number of statements and commits through, and then none, as if the process had died there. */
function interruptible(databases: Database[]) {
  let left = Infinity;
  const spend = () => {
    if (left-- <= 0) throw new Interrupted();
  };
  const counted =
    (sql: Sql["query"]): Sql["query"] =>
    async (text, values) => {
      spend();
      return sql(text, values);
    };
  for (const database of databases) {
    const { query, transaction } = database;
    database.query = counted(query.bind(database));
    database.transaction = (work, limits) =>
      transaction.call(database, (tx: Sql) => work({ query: counted(tx.query.bind(tx)) }).finally(spend), limits);
  }
  return async (statements: number, work: () => Promise<unknown>) => {
    left = statements;
    try {
      await work();
    } catch (error) {
      if (left >= 0) throw error;
    }
    const wasInterrupted = left < 0;
    left = Infinity;
    return wasInterrupted;
  };
}

export async function startRig(serverUrl: string) {
  const url = await createDatabase(serverUrl);
  await query(
    url,
    `CREATE SCHEMA stepped; ${setAhead(0)}; ALTER ROLE CURRENT_USER SET synchronous_commit = off; ${TABLES}`,
  );
  await query(asSuperuser(url), STEPPED_CLOCK);
  // A run hands the workers a target of its own, so nothing is ever sent to this one.
  const purgeTargets = { files: { webhook: { url: "http://127.0.0.1:1/", secret: "never called in the model" } } };
  const lapse = await startLapse({
    serverUrl,
    stores: { default: { url } },
    settings: { purgeTargets },
    worker: false,
  });
  await lapse.stopOperator();
  const { engine } = lapse;
  const store = engine.stores.get("default");
  const admin = await new pg.Client(asSuperuser(url)).connect();
  await installBackups(admin);
  let resets = 0;
  const rig = {
    engine,
    store,
    interrupt: interruptible([store.database, engine.keys]),
    async setClockAhead(milliseconds: number) {
      await admin.query(setAhead(milliseconds));
      engine.clock = () => Date.now() + milliseconds;
    },
    backUp: () => admin.query("CALL stepped.back_up('latest')"),
    /** The key database stays as it is, as the manual asks. */
    restore: () => admin.query("CALL stepped.restore('latest')"),
    async reset() {
      await admin.query("CALL stepped.restore('empty')");
      if (++resets % 25 === 0) await admin.query("VACUUM");
      await engine.keys.query("DELETE FROM lapse_keys.keys");
      await rig.setClockAhead(0);
      lapse.logs.length = 0;
    },
    logs: lapse.logs,
    async stop() {
      await admin.end();
      await lapse.stop();
    },
  };
  return rig;
}

export type Rig = Awaited<ReturnType<typeof startRig>>;
