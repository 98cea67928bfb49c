import type pg from "pg";
import type { ConnectionSettings } from "../runtime/settings.ts";
import { openPool } from "./pool.ts";

const LEADER_LOCK = 1279348830;
/** The server ends the session of a holder that has hung, or lost its network, for this long. */
const SILENCE = 10_000;
/** Well within that, so a holder that is cut off stands down before another can take over. */
const TIMEOUT = 4000;

/** An advisory lock on a connection of its own, which ends with its holder. */
export class LeaderLock {
  readonly #pool: ReturnType<typeof openPool>;
  #client: pg.PoolClient | undefined;
  #isHeld = false;

  constructor(settings: ConnectionSettings) {
    this.#pool = openPool(settings, {
      application_name: "lapse leader",
      connectionTimeoutMillis: TIMEOUT,
      query_timeout: TIMEOUT,
    });
  }

  /** Takes the lock if it is free, or shows that its holder is alive. Call it every second. If it throws, the lock is lost. */
  async hold(): Promise<boolean> {
    try {
      this.#client ??= await this.#pool.connect();
      if (this.#isHeld) await this.#client.query("SELECT");
      else this.#isHeld = await tryLock(this.#client);
      return this.#isHeld;
    } catch (error) {
      this.release();
      throw error;
    }
  }

  close(): Promise<void> {
    this.release();
    return this.#pool.end();
  }

  release(): void {
    this.#client?.release(true);
    this.#client = undefined;
    this.#isHeld = false;
  }
}

/** A pooler lends a session only for a transaction, so behind one the lock lives in a transaction, which holds no snapshot. */
async function tryLock(client: pg.PoolClient): Promise<boolean> {
  const { processID } = client as pg.PoolClient & { processID: number | null };
  const isDirect = (await client.query("SELECT WHERE pg_backend_pid() = $1::int8", [processID])).rowCount === 1;
  await client.query(
    isDirect
      ? `SET idle_session_timeout = ${SILENCE}`
      : `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = ${SILENCE}`,
  );
  const lock = isDirect ? "pg_try_advisory_lock" : "pg_try_advisory_xact_lock";
  const taken = (await client.query(`SELECT WHERE ${lock}(${LEADER_LOCK}, 0)`)).rowCount === 1;
  if (!taken && !isDirect) await client.query("ROLLBACK");
  return taken;
}
