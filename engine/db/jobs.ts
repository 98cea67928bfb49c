import { type ConstructorOptions, getConstructionPlans, PgBoss } from "pg-boss";
import type { Database, Sql } from "./database.ts";
import { tablesIn } from "./guest.sql.ts";
import { changeSchema, createSchema, JOB_SCHEMA } from "./migrate.sql.ts";

/** pg-boss has these for features that Lapse turns off. The first comes with partitions that are named after the day. */
const UNUSED = ["queue_stats", "warning", "schedule", "subscription"];

/** Makes pg-boss's tables in this transaction, less those that Lapse never uses. Undefined if they are so already. */
async function createJobTables(tx: Sql): Promise<true | undefined> {
  const tables = await tablesIn(tx, JOB_SCHEMA);
  if (!tables.includes("version")) {
    await createSchema(tx, JOB_SCHEMA);
    await tx.query(getConstructionPlans(JOB_SCHEMA, { createSchema: false }).replace(/^\s*BEGIN;|COMMIT;\s*$/g, ""));
  } else if (!UNUSED.some((name) => tables.includes(name))) return undefined;
  await tx.query(`DROP TABLE IF EXISTS ${UNUSED.map((name) => `${JOB_SCHEMA}.${name}`).join(", ")}`);
  return true;
}

export const REAP_QUEUE = "reap";

// A job only points at work, and the detector finds that work again. So none is retried, and none is kept.
const QUEUE_OPTIONS = { retryLimit: 0, expireInSeconds: 60, retentionSeconds: 600, deleteAfterSeconds: 60 };

function newBoss(database: Database, options: ConstructorOptions, onError: (error: Error) => void): PgBoss {
  const boss = new PgBoss({
    ...database.jobOptions,
    schema: JOB_SCHEMA,
    openTelemetry: { enabled: false },
    createSchema: false,
    migrate: false,
    supervise: false,
    schedule: false,
    reindex: false,
    registerInstance: false,
    ...options,
  });
  boss.on("error", onError);
  return boss;
}

export async function migrateJobs(database: Database, backupRole?: string): Promise<void> {
  await changeSchema(database, JOB_SCHEMA, backupRole, createJobTables);
  const failures: Error[] = [];
  const boss = newBoss(database, {}, (error) => failures.push(error));
  try {
    await boss.start();
    await ensureReapQueue(boss);
  } finally {
    await boss.stop({ close: false, graceful: false });
  }
  if (failures.length > 0) throw failures.at(-1);
}

/** Under the `short` policy a key has one waiting job at most, and a dead worker's job blocks nothing. */
export async function ensureReapQueue(boss: PgBoss): Promise<void> {
  await boss.createQueue(REAP_QUEUE, { policy: "short", ...QUEUE_OPTIONS });
  await boss.updateQueue(REAP_QUEUE, QUEUE_OPTIONS);
}

export async function startJobs(database: Database, onError: (error: Error) => void): Promise<PgBoss> {
  const boss = newBoss(database, { supervise: true, maintenanceIntervalSeconds: 60 }, onError);
  try {
    return await boss.start();
  } catch (error) {
    await boss.stop({ close: false, graceful: false });
    throw error;
  }
}
