import { type Sealing, sealCopy } from "../undo/copy.ts";
import type { Content } from "../undo/format.ts";
import { type Bundle, retireBundle } from "./bundles.sql.ts";

/** Puts a copy with this content in a locked bundle's place. */
export async function recall(sealing: Sealing, bundle: Omit<Bundle, "serial">, content: Content): Promise<void> {
  await sealCopy(sealing, { ...bundle, replaces: bundle.id }, content, -Infinity);
  await retireBundle(sealing.tx, bundle, sealing.store.settings.maxReplicaLag);
}
