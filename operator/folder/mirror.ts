import { z } from "zod";
import type { Store } from "../../engine/db/store.ts";
import { wasReleased } from "../../engine/holds/ruleTable.ts";
import { readPauseStates } from "../../engine/policies/stops.ts";
import { keyOf, splitKey } from "../../engine/rules/resource.ts";
import { tryEach } from "../../engine/runtime/loop.ts";
import { isKeeping, type KeepingKind } from "../runtime/api.ts";
import type { KeyValueStore } from "../runtime/cluster.ts";
import { KINDS } from "../runtime/kinds.ts";
import { addToNote } from "../stores/pauses.ts";
import { backupKey, parseBackup, resourceKeys } from "../stores/ruleBackups.ts";
import type { KeyValueStores } from "./localCluster.ts";

const anyBackup = z.object({ uid: z.string() });

/**
 * Backs up the holds and minimums that other instances of `lapse run` have placed, and the pauses of the stores that they
 * lead, so that this one too can put them back after a restore. One that cannot be written holds up no other.
 */
export function mirror(
  { ruleBackups, checkpoints }: KeyValueStores,
  stores: readonly Store[],
  followed: readonly Store[],
): Promise<void> {
  const steps = [
    ...followed.map((store) => async () => addToNote(checkpoints, store, await readPauseStates(store.database))),
    ...KINDS.map((kind) => async () => isKeeping(kind) && mirrorKind(kind, stores, ruleBackups)),
  ];
  return tryEach(steps, (step) => step());
}

/** It also drops the backups of rules that have been released. */
async function mirrorKind(kind: KeepingKind, stores: readonly Store[], backups: KeyValueStore): Promise<void> {
  const { table, addToBackup } = kind.keeping;
  const inForce = (await Promise.all(stores.map(({ database }) => table.inForce(database)))).flat();
  try {
    await tryEach(inForce, (rule) => backups.update(backupKey(kind, rule), (backup) => addToBackup(backup, rule)));
  } finally {
    const kept = new Set(inForce.map((rule) => `${keyOf(rule)} ${rule.uid}`));
    const listed = await backups.list();
    await tryEach(resourceKeys(kind, listed.keys()).map(splitKey), async (id) => {
      const backup = listed.get(backupKey(kind, id));
      const uid = parseBackup(anyBackup, backup)?.uid;
      if (kept.has(`${keyOf(id)} ${uid}`)) return;
      const histories = await Promise.all(stores.map(({ database }) => table.named(database, id.namespace, id.name)));
      // Only a release removes a backup. A store that just lacks the rule may have lost it in a restore.
      if (wasReleased(histories.flat(), uid))
        await backups.update(backupKey(kind, id), (current) => (current === backup ? undefined : current));
    });
  }
}
