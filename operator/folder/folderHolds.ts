import { sha256 } from "../../engine/crypto/hashes.ts";
import type { Sql } from "../../engine/db/database.ts";
import type { Store } from "../../engine/db/store.ts";
import { holdTable } from "../../engine/holds/holds.sql.ts";
import { minimumTable } from "../../engine/minimums/minimums.sql.ts";
import type { Kind } from "../../engine/rules/resource.ts";
import type { Applied } from "./localCluster.ts";

// Instances of `lapse run` may have folders of different ages. Whichever of them leads, that must never end a hold.

/** What stands in for the uid that an API server would give: the same in every instance, and before and after the release. */
export function uidOf({ kind, namespace, name, written }: Applied): string {
  const { release: _, ...placed } = written as { release?: unknown };
  return sha256([kind, namespace, name, placed]).slice(0, 32);
}

export function historyOf(
  kind: Kind,
  sql: Sql,
  { namespace, name }: { namespace: string; name: string },
): Promise<{ uid: string; releasedAt: number | null }[]> {
  return (kind === "LegalHold" ? holdTable : minimumTable).named(sql, namespace, name);
}

/** Whether a manifest releases a hold or a minimum that has ended already, and whose name a later one has taken. */
export async function isSpentRelease(stores: readonly Store[], manifest: Applied): Promise<boolean> {
  for (const { database } of stores) {
    const holds = await historyOf(manifest.kind, database, manifest);
    const hasEnded = holds.some(({ uid, releasedAt }) => uid === uidOf(manifest) && releasedAt !== null);
    if (hasEnded && holds.some(({ releasedAt }) => releasedAt === null)) return true;
  }
  return false;
}
