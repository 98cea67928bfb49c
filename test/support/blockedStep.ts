import pg from "pg";
import { query } from "./postgres.ts";
import { eventually } from "./processes.ts";

/** Makes every write to a table wait, so that a process can be caught just before one. */
export async function blockWrites(url: string, table: string) {
  const blocker = new pg.Client(url);
  await blocker.connect();
  await blocker.query(`BEGIN; LOCK ${table} IN SHARE MODE`);
  const waiting = `SELECT pid FROM pg_locks WHERE relation = '${table}'::regclass AND NOT granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`;
  return {
    reached: () => eventually(async () => (await query(url, waiting)).length > 0),
    lift: () => blocker.end(),
    /** A statement that a dead process had sent would otherwise still run. */
    async abortAndLift() {
      await query(url, `SELECT pg_terminate_backend(pid, 5000) FROM (${waiting}) w`);
      await blocker.end();
    },
  };
}
