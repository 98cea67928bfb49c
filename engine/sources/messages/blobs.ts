import { blobStore, defaultStore } from "../../db/installation.ts";
import type { Engine } from "../../expiry/engine.ts";
import type { PurgeFailure } from "../../expiry/purgeTarget.ts";
import type { Condemned } from "../../expiry/tombstones.sql.ts";
import { markMediaPurged } from "./media.sql.ts";

export async function removeBlobs(
  engine: Engine,
  ids: Condemned<string>,
  signal?: AbortSignal,
): Promise<PurgeFailure | undefined> {
  if (ids.length === 0) return undefined;
  const failedIds = await blobStore(engine).remove(ids, signal);
  await markMediaPurged(defaultStore(engine).database, [...new Set(ids).difference(new Set(failedIds))]);
  if (failedIds.length === 0) return undefined;
  return { failedIds, cause: `the bucket kept ${failedIds.length} of ${ids.length} blobs` };
}
