import { setTimeout as sleep } from "node:timers/promises";
import { noRules, type Rules } from "../rules/rules.ts";
import type { StoreSettings } from "../runtime/settings.ts";
import { type Database, LOCK_NOT_AVAILABLE, type Sql, sqlState } from "./database.ts";
import { checkSchema, hasSchema } from "./migrate.sql.ts";
import { enterFence, loadRules, readEveryStanding, type SnapshotRow, type StoredRules } from "./rules.sql.ts";
import { bareClockOf } from "./transactions.sql.ts";

/** As a namespace: the whole store. */
export const EVERY_NAMESPACE = "*";

const WRITER_ATTEMPTS = 8;

/** One namespace's rules, and the database's clock when they were read. */
export interface Snapshot {
  store: Store;
  rules: Rules;
  now: number;
  /** The keyring that the store was first confirmed with. Null in a new store. */
  keyringId: string | null;
}

declare const FENCED: unique symbol;

/** A transaction during which the rules cannot change. Only `behindFence` makes one. */
export interface Fenced extends Snapshot {
  readonly [FENCED]: true;
  tx: Sql;
}

/** One Postgres database with Lapse's schema in it. */
export class Store {
  readonly name: string;
  readonly settings: StoreSettings;
  readonly database: Database;
  readonly #rules = new Map<string, StoredRules>();
  #schemaChecked = false;

  constructor(name: string, settings: StoreSettings, database: Database) {
    this.name = name;
    this.settings = settings;
    this.database = database;
  }

  /** Throws until the store has a schema that this release can use. */
  async requireSchema(): Promise<void> {
    if (!this.#schemaChecked) await checkSchema(this.database, "store");
    this.#schemaChecked = true;
  }

  /** The current rules, without the fence. They are for reading and reporting, never for changing records. */
  async snapshot(namespace: string): Promise<Snapshot> {
    await this.requireSchema();
    return this.snapshotIn(this.database, namespace);
  }

  /** The same, or no rules at all where Lapse has never been installed. */
  async snapshotIfAny(namespace: string): Promise<Snapshot> {
    if (this.#schemaChecked || (await hasSchema(this.database))) return this.snapshot(namespace);
    return { store: this, rules: noRules(namespace), now: await bareClockOf(this.database), keyringId: null };
  }

  /** Every namespace that has, or has had, a policy or a hold. */
  async snapshots(): Promise<Snapshot[]> {
    await this.requireSchema();
    return Array.fromAsync(await readEveryStanding(this.database), (row) =>
      this.#withRules(this.database, row.name, row),
    );
  }

  /** The rules as a transaction of `changingRules` finds them. It must not have changed them yet. */
  async snapshotIn(tx: Sql, namespace: string): Promise<Snapshot> {
    return this.#withRules(tx, namespace, await enterFence(tx, namespace, "none"));
  }

  /** Runs `work` on rules that no writer can change until it ends. */
  async behindFence<T>(namespace: string, work: (fenced: Fenced) => Promise<T>): Promise<T> {
    await this.requireSchema();
    return this.database.transaction(async (tx) => {
      const snapshot = await this.#withRules(tx, namespace, await enterFence(tx, namespace, "shared"));
      return work({ ...snapshot, tx } as Fenced);
    });
  }

  /** Runs `write` with no batch in flight in the namespace. When it returns, none is running on the old rules. */
  async changingRules<T>(namespace: string, write: (tx: Sql, now: number) => Promise<T>): Promise<T> {
    await this.requireSchema();
    const fenced = async (tx: Sql): Promise<T> => write(tx, (await enterFence(tx, namespace, "exclusive")).now);
    for (let attempt = 1; ; attempt++) {
      try {
        // Sends queue behind a waiting writer, so it waits briefly and lets them through between attempts.
        return await this.database.transaction(fenced, { statement: 15_000, lock: 2000 });
      } catch (error) {
        if (sqlState(error) !== LOCK_NOT_AVAILABLE || attempt === WRITER_ATTEMPTS) throw error;
        await sleep(100);
      }
    }
  }

  async #withRules(sql: Sql, namespace: string, row: SnapshotRow): Promise<Snapshot> {
    let stored = this.#rules.get(namespace);
    if (stored?.revision !== row.revision) {
      stored = await loadRules(sql, namespace, stored);
      if (stored.revision !== null) this.#rules.set(namespace, stored);
    }
    const unreadable = row.unreadable_hold || stored.hasUnreadableHold;
    const stoppedBy = !row.confirmed ? "unconfirmed" : row.paused ? "paused" : unreadable ? "unreadableHold" : null;
    const rules: Rules = { namespace, ...stored.rules, stoppedBy, resumedAt: row.resumed_at };
    return { store: this, rules, now: row.now, keyringId: row.keyring_id };
  }
}
