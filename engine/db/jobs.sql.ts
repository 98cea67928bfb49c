import { getConstructionPlans } from "pg-boss";
import type { Sql } from "./database.ts";
import { tablesIn } from "./guest.sql.ts";
import { createSchema, JOB_SCHEMA } from "./migrate.sql.ts";

/** pg-boss has these for features that Lapse turns off. The first comes with partitions that are named after the day. */
const UNUSED = ["queue_stats", "warning", "schedule", "subscription"];

/** Makes pg-boss's tables in this transaction, less those that Lapse never uses. Undefined if they are so already. */
export async function createJobTables(tx: Sql): Promise<true | undefined> {
  const tables = await tablesIn(tx, JOB_SCHEMA);
  if (!tables.includes("version")) {
    await createSchema(tx, JOB_SCHEMA);
    await tx.query(getConstructionPlans(JOB_SCHEMA, { createSchema: false }).replace(/^\s*BEGIN;|COMMIT;\s*$/g, ""));
  } else if (!UNUSED.some((name) => tables.includes(name))) return undefined;
  await tx.query(`DROP TABLE IF EXISTS ${UNUSED.map((name) => `${JOB_SCHEMA}.${name}`).join(", ")}`);
  return true;
}
