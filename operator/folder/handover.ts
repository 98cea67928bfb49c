import { appendEntry } from "../../engine/audit/entries.sql.ts";
import { claimStore, type Governor, governorOf, OtherGovernor, setGovernor } from "../../engine/db/governor.sql.ts";
import { EVERY_NAMESPACE, type Store } from "../../engine/db/store.ts";

/** Gives a store to a folder or to a cluster, with no batch in flight. False if it was theirs already. */
export function handOver(store: Store, to: Governor, by: string): Promise<boolean> {
  return store.changingRules(EVERY_NAMESPACE, async (tx, now) => {
    if ((await governorOf(tx)) === to) return false;
    await setGovernor(tx, to);
    await appendEntry(tx, { at: now, namespace: EVERY_NAMESPACE, kind: "handover", detail: { to, by } });
    return true;
  });
}

/** Throws unless the store is known to be a folder's. */
export async function claimForFolder(store: Store): Promise<void> {
  const governor = await claimStore(store.database, "folder").catch((error) => {
    if (error instanceof OtherGovernor) error.message = `Store ${store.name}: ${error.message}`;
    throw error;
  });
  if (governor === undefined)
    throw new OtherGovernor(
      "unavailable",
      `Store ${store.name}: An earlier release has governed this store, perhaps from a cluster. Stop it, and run \`lapse handover --to folder\`.`,
    );
}
