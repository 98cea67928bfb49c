import { type ConstructorOptions, PgBoss } from "pg-boss";
import type { Database } from "./database.ts";
import { createJobTables } from "./jobs.sql.ts";
import { changeSchema, JOB_SCHEMA } from "./migrate.sql.ts";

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
