import { type Limits, one, type Sql } from "./database.ts";
import { pinning } from "./session.sql.ts";

const IDLE_MILLISECONDS = 8000;

/** What every transaction starts with. Settings are local, which suits a pooler in transaction mode. */
export function preamble({ statement, lock, byIndex }: Limits): string {
  const settings = {
    statement_timeout: statement,
    lock_timeout: lock,
    idle_in_transaction_session_timeout: IDLE_MILLISECONDS,
    tcp_user_timeout: IDLE_MILLISECONDS,
    // Statistics miss a sudden burst of due records. The planner would then sort all of them to return one page.
    enable_sort: "off",
    enable_seqscan: byIndex ? "off" : "on",
  };
  return `BEGIN ISOLATION LEVEL READ COMMITTED; SELECT ${pinning("transaction", settings)}`;
}

/** Runs `work` so that its failure undoes only itself. With "undo", so does its success. */
export async function withSavepoint<T>(tx: Sql, work: () => Promise<T>, onSuccess?: "undo"): Promise<T> {
  const undo = "ROLLBACK TO SAVEPOINT attempt; RELEASE SAVEPOINT attempt";
  await tx.query("SAVEPOINT attempt");
  const result = await work().catch(async (error) => {
    await tx.query(undo);
    throw error;
  });
  await tx.query(onSuccess ? undo : "RELEASE SAVEPOINT attempt");
  return result;
}

export async function clockOf(sql: Sql): Promise<number> {
  return (await one<{ now: number }>(sql, "SELECT lapse.clock() AS now")).now;
}

/** For a database in which Lapse has never been installed. */
export async function bareClockOf(sql: Sql): Promise<number> {
  return (await one<{ now: number }>(sql, "SELECT floor(date_part('epoch', clock_timestamp()) * 1000) AS now")).now;
}

/** Runs the deferred checks and triggers now, while a savepoint can still undo what caused them. */
export async function checkDeferred(tx: Sql): Promise<void> {
  await tx.query("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED");
}
