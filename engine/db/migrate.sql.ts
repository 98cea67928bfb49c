import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Refusal } from "../rules/refusal.ts";
import { type Database, LOCK_NOT_AVAILABLE, one, type Sql, sqlState } from "./database.ts";
import { letRead, tablesIn } from "./guest.sql.ts";
import { LOCKS } from "./locks.ts";

export const SCHEMAS = { store: "lapse", keys: "lapse_keys" } as const;
export type SchemaKind = keyof typeof SCHEMAS;

/** Not pg-boss's default, which an application in the same database may be using at another version. */
export const JOB_SCHEMA = "lapse_jobs";

/** A migration that older releases cannot run on starts with this line. */
const BREAKING = "-- breaking";
const ATTEMPTS = 20;
/** Sends, and the application's writes to a protected table, queue behind a wait. So it is short, and is tried again. */
const SHORT_WAIT = "SET LOCAL lock_timeout = 500";

interface Migration {
  name: string;
  breaking: boolean;
}

function migrationsOf(kind: SchemaKind): (Migration & { text: string })[] {
  const folder = join(import.meta.dirname, "migrations", kind);
  return readdirSync(folder)
    .sort()
    .map((file) => {
      const text = readFileSync(join(folder, file), "utf8");
      return { name: file.replace(/\.sql$/, ""), breaking: text.startsWith(BREAKING), text };
    });
}

async function appliedTo(sql: Sql, kind: SchemaKind): Promise<Migration[]> {
  // Not to_regclass: after a wait for the migration lock, it can still answer from this session's cache.
  if (!(await tablesIn(sql, SCHEMAS[kind])).includes("migrations")) return [];
  return sql.query<Migration>(`SELECT name, breaking FROM ${SCHEMAS[kind]}.migrations`);
}

export async function lockMigrations(tx: Sql): Promise<void> {
  await tx.query(`SELECT pg_advisory_xact_lock(${LOCKS.migration}, 0)`);
}

/** Runs a change of schema, one at a time. What it makes is open to the backup role from the moment that it exists. */
export async function changeSchema<T>(
  database: Database,
  schema: string,
  backupRole: string | undefined,
  change: (tx: Sql) => Promise<T | undefined>,
): Promise<T | undefined> {
  const work = async (tx: Sql): Promise<T | undefined> => {
    await lockMigrations(tx);
    await tx.query(SHORT_WAIT);
    const result = await change(tx);
    if (result !== undefined && backupRole) await letRead(tx, schema, backupRole);
    return result;
  };
  for (let attempt = 1; ; attempt++) {
    try {
      return await database.transaction(work, { statement: 3_600_000, lock: 3_600_000 });
    } catch (error) {
      if (sqlState(error) !== LOCK_NOT_AVAILABLE) throw error;
      if (attempt === ATTEMPTS)
        throw new Refusal(
          "unavailable",
          "A long transaction, such as pg_dump's, is using Lapse's tables. Try again when it ends.",
        );
      await sleep(500);
    }
  }
}

/**
 * Applies what is missing, and returns the names. Safe beside another run. An upgrade commits after each migration, to hold
 * its locks briefly. An installation commits once, or a pg_dump that began half-way would fail on a table that then changed.
 */
export async function migrate(database: Database, kind: SchemaKind, backupRole?: string): Promise<string[]> {
  const schema = SCHEMAS[kind];
  const all = migrationsOf(kind);
  const missingFrom = (applied: Migration[]): typeof all =>
    all.filter(({ name }) => !applied.some((migration) => migration.name === name));
  const applyNext = async (tx: Sql): Promise<string[] | undefined> => {
    const applied = await appliedTo(tx, kind);
    if (applied.length === 0) await createLedger(tx, schema);
    const next = applied.length === 0 ? all : missingFrom(applied).slice(0, 1);
    for (const { name, breaking, text } of next) {
      if (applied.length > 0) await clearTheWay(tx, kind, text);
      await tx.query(text);
      await tx.query(`INSERT INTO ${schema}.migrations (name, breaking) VALUES ($1, $2)`, [name, breaking]);
    }
    return next.length > 0 ? next.map(({ name }) => name) : undefined;
  };
  const done: string[] = [];
  while (missingFrom(await appliedTo(database, kind)).length > 0)
    done.push(...((await changeSchema(database, schema, backupRole, applyNext)) ?? []));
  return done;
}

/** Waits out batches and autovacuum, which could each outlast every short wait. These locks stop no plain read or write. */
async function clearTheWay(tx: Sql, kind: SchemaKind, migration: string): Promise<void> {
  // Postgres cancels an autovacuum only for a lock that has waited for deadlock_timeout.
  await tx.query(`SELECT set_config('lock_timeout', (setting::integer + 2000)::text, true)
                    FROM pg_settings WHERE name = 'deadlock_timeout'`);
  // Batches take the fence before any table. In the other order, each would wait for the other.
  if (kind === "store") await tx.query(`SELECT pg_advisory_xact_lock(${LOCKS.fence}, hashtext('*'))`);
  for (const table of await tablesIn(tx, SCHEMAS[kind])) {
    const name = `${SCHEMAS[kind]}.${table}`;
    if (migration.includes(name)) await tx.query(`LOCK TABLE ${name} IN SHARE UPDATE EXCLUSIVE MODE`);
  }
  await tx.query(SHORT_WAIT);
}

async function createLedger(tx: Sql, schema: string): Promise<void> {
  await createSchema(tx, schema);
  await tx.query(`CREATE TABLE ${schema}.migrations (
    name text PRIMARY KEY, breaking boolean NOT NULL, applied_at timestamptz NOT NULL DEFAULT now())`);
}

/** `IF NOT EXISTS` would still need CREATE on the database, which a role given ready schemas does not have. */
export async function createSchema(tx: Sql, schema: string): Promise<void> {
  const found = await tx.query("SELECT FROM pg_namespace WHERE nspname = $1", [schema]);
  if (found.length > 0) return;
  const { role, mayCreate } = await one<{ role: string; mayCreate: boolean }>(
    tx,
    `SELECT quote_ident(current_user) AS role, has_database_privilege(current_database(), 'CREATE') AS "mayCreate"`,
  );
  const needed = schema === SCHEMAS.keys ? [schema] : [SCHEMAS.store, JOB_SCHEMA];
  if (!mayCreate)
    throw new Refusal(
      "unavailable",
      `The role may not create a schema. Have the database's owner run: ${needed.map((name) => `CREATE SCHEMA IF NOT EXISTS ${name} AUTHORIZATION ${role};`).join(" ")}`,
    );
  await tx.query(`CREATE SCHEMA ${schema}`);
}

export async function hasSchema(sql: Sql): Promise<boolean> {
  return (await appliedTo(sql, "store")).length > 0;
}

/** Passes on this release's schema, and on a later one that does not break it. */
export async function checkSchema(sql: Sql, kind: SchemaKind): Promise<void> {
  const known = migrationsOf(kind).map(({ name }) => name);
  const applied = await appliedTo(sql, kind);
  const missing = known.find((name) => !applied.some((migration) => migration.name === name));
  if (missing) throw new Refusal("unavailable", `The database lacks migration ${missing}. Run \`lapse migrate\`.`);
  const breaking = applied.find((migration) => migration.breaking && !known.includes(migration.name));
  if (breaking)
    throw new Refusal("unavailable", `Migration ${breaking.name} needs a newer release of Lapse than this one.`);
}
