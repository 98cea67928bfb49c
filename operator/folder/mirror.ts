import { z } from "zod";
import type { Store } from "../../engine/db/store.ts";
import { holdTable } from "../../engine/holds/holds.sql.ts";
import { minimumTable } from "../../engine/minimums/minimums.sql.ts";
import { readPauseStates } from "../../engine/policies/pauses.sql.ts";
import { storedScope } from "../../engine/rules/hold.ts";
import { minimumSpec } from "../../engine/rules/minimum.ts";
import { mergeCopies } from "../kinds/hold/backup.ts";
import type { KeyValueStore } from "../runtime/cluster.ts";
import { keyOf, splitKey } from "../runtime/statusBoard.ts";
import { addToNote } from "../stores/pauseNotes.ts";
import { copyKey, ownerOfCopy, parseCopy } from "../stores/ruleBackups.ts";
import { historyOf } from "./folderHolds.ts";
import type { KeyValueStores } from "./localCluster.ts";

const anyCopy = z.object({ uid: z.string() });

type Attempt = (write: Promise<unknown>) => Promise<unknown>;

/**
 * Copies the holds and minimums that other copies of `lapse run` have placed, and the pauses of the stores that they
 * lead, so that this one too can put them back after a restore. One that cannot be written holds up no other.
 */
export async function mirror(
  { ruleBackups, checkpoints }: KeyValueStores,
  stores: readonly Store[],
  followed: readonly Store[],
): Promise<void> {
  const failures: unknown[] = [];
  const attempt: Attempt = (write) => write.catch((error) => failures.push(error));
  for (const store of followed) await attempt(addToNote(checkpoints, store, await readPauseStates(store.database)));
  await mirrorMinimums(stores, ruleBackups, attempt);
  await mirrorHolds(stores, ruleBackups, attempt);
  if (failures.length > 0) throw failures[0];
}

async function mirrorMinimums(stores: readonly Store[], copies: KeyValueStore, attempt: Attempt): Promise<void> {
  const ageIn = (copy: string | undefined): number =>
    (copy === undefined ? undefined : minimumSpec.safeParse(JSON.parse(copy).spec).data?.minAge) ?? -1;
  for (const { database } of stores) {
    for (const minimum of await minimumTable.inForce(database)) {
      const copy = JSON.stringify({ uid: minimum.uid, spec: minimum.spec });
      if (!minimum.isEffective) continue;
      // A store that was restored may have a shorter one than the copy.
      const longer = (known: string | undefined): string | undefined =>
        ageIn(copy) >= Math.max(0, ageIn(known)) ? copy : known;
      await attempt(copies.update(copyKey("RetentionMinimum", keyOf(minimum)), longer));
    }
  }
}

/** It also drops the copies of holds and minimums that have been released. */
async function mirrorHolds(stores: readonly Store[], copies: KeyValueStore, attempt: Attempt): Promise<void> {
  const inForce = (await Promise.all(stores.map(({ database }) => holdTable.inForce(database)))).flat();
  for (const { uid, scope, reason, requestedBy, ...id } of inForce) {
    if (!storedScope.safeParse(scope).success) continue;
    const copy = JSON.stringify({ uid, scope, reason, requestedBy });
    await attempt(
      copies.update(keyOf(id), (known) => (known === undefined ? copy : mergeCopies(known, copy) || known)),
    );
  }
  const kept = new Set(inForce.map(keyOf));
  for (const [entry, copy] of await copies.list()) {
    const { kind, key } = ownerOfCopy(entry);
    if (kept.has(entry) || kind === "ErasureRequest") continue;
    const known = (await Promise.all(stores.map(({ database }) => historyOf(kind, database, splitKey(key))))).flat();
    // A store that merely lacks it may be the one that was restored.
    const isReleased = known.some(
      ({ uid, releasedAt }) => releasedAt !== null && uid === parseCopy(anyCopy, copy)?.uid,
    );
    if (isReleased) await attempt(copies.update(entry, (current) => (current === copy ? undefined : current)));
  }
}
