import { hasStandby } from "../../../../db/state.sql.ts";
import { type Sealing, sealCopy } from "../undo/copy.ts";
import type { Content } from "../undo/format.ts";
import { type Bundle, retireBundle } from "./bundles.sql.ts";

/**
 * Puts a copy with this content in a locked bundle's place. Rows that stay in the archive reach new files before the old ones go,
 * so a failover loses none. Waiting for a standby only spares it a list of files that are gone.
 */
export async function recall(sealing: Sealing, bundle: Omit<Bundle, "serial">, content: Content): Promise<void> {
  await replace(sealing, bundle, content, (await hasStandby(sealing.tx)) ? sealing.store.settings.maxReplicaLag : 0);
}

/** As `recall`, after a restore. If a failover forgets that, only the old files have its rows, so they always wait. */
export function recallRest(sealing: Sealing, bundle: Bundle, left: Content): Promise<void> {
  return replace(sealing, bundle, left, sealing.store.settings.maxReplicaLag);
}

async function replace(
  sealing: Sealing,
  bundle: Omit<Bundle, "serial">,
  content: Content,
  keepFilesFor: number,
): Promise<void> {
  await sealCopy(sealing, { ...bundle, replaces: bundle.id }, content, -Infinity);
  await retireBundle(sealing.tx, bundle, keepFilesFor);
}
