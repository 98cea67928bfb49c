import type pg from "pg";
import type { ConnectionSettings } from "../runtime/settings.ts";
import { LOCKS } from "./locks.ts";
import { openPool } from "./pool.ts";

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

  /** Takes the lock if it is free, or keeps it alive. Call it every second. If it throws, the lock is lost. */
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

/** The lock is held by an open transaction, so it works through a pooler. With no snapshot, it does not block vacuum. */
async function tryLock(client: pg.PoolClient): Promise<boolean> {
  await client.query(`BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = ${SILENCE};
    SELECT set_config(name, '0', true) FROM pg_settings WHERE name = 'transaction_timeout'`);
  const taken = (await client.query(`SELECT WHERE pg_try_advisory_xact_lock(${LOCKS.leader}, 0)`)).rowCount === 1;
  if (!taken) await client.query("ROLLBACK");
  return taken;
}
