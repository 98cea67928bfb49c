import type { Sql } from "../db/database.ts";
import { setHoldUnreadable } from "../db/state.sql.ts";
import type { Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { reconsider } from "../expiry/sources.ts";

/** Short, so that a stop that cannot be written one way is soon tried the other. */
const STOP_LIMITS = { statement: 2000, lock: 1000 };

/** The flags that stop a namespace: one for each hold or minimum that cannot be read, or is not in place. */
async function flagsOf(sql: Sql, namespace: string): Promise<string[]> {
  const text = "SELECT unreadable_holds AS flags FROM lapse.namespaces WHERE name = $1";
  return (await sql.query<{ flags: string[] }>(text, [namespace]))[0]?.flags ?? [];
}

/**
 * Stops a namespace for a hold or a minimum that cannot be read or placed. It does not wait for the fence, which may be
 * what keeps the rule out: every batch that begins later sees the flag.
 */
export async function stopNamespace({ database }: Store, namespace: string, flag: string): Promise<void> {
  if ((await flagsOf(database, namespace)).includes(flag)) return;
  await database.transaction((tx) => setHoldUnreadable(tx, namespace, flag, true), STOP_LIMITS);
}

/** The other way to stop a namespace, for a store that takes no flag. It lasts until its rules are confirmed again. */
export async function withdrawConfirmation({ database }: Store, namespace: string): Promise<void> {
  const text =
    "UPDATE lapse.confirmation SET waiting_namespaces = waiting_namespaces || $1::text WHERE $1 <> ALL(waiting_namespaces)";
  await database.transaction((tx) => tx.query(text, [namespace]), STOP_LIMITS);
}

/** Removes the flags that `isLifted` picks. The namespace goes on when its last is gone. */
export async function liftStop(
  engine: Engine,
  store: Store,
  namespace: string,
  isLifted: (flag: string) => boolean,
): Promise<void> {
  const flags = (await flagsOf(store.database, namespace)).filter(isLifted);
  if (flags.length === 0) return;
  await store.changingRules(namespace, async (tx) => {
    for (const flag of flags) await setHoldUnreadable(tx, namespace, flag, false);
    if ((await flagsOf(tx, namespace)).length === 0) await reconsider(engine, tx, namespace, { kind: "resume" });
  });
}
