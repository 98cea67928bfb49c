import { openBucket } from "../../engine/db/blobs/bucket.ts";
import { removeKeys } from "../../engine/db/blobs/removal.ts";
import type { PurgeFailure, PurgeTarget } from "../../engine/expiry/purgeTarget.ts";
import type { PurgeTargetSettings } from "../../engine/runtime/settings.ts";
import { copiesOf, failureOf } from "./copies.ts";

const AMBIGUOUS = "a key is too long, or has a part that some stores read as a path (., .. or nothing between slashes)";

export function openS3Target(settings: NonNullable<PurgeTargetSettings["s3"]>): PurgeTarget {
  const bucket = openBucket(settings);
  return {
    async purge(request, signal): Promise<PurgeFailure | undefined> {
      const copies = copiesOf(request, settings.keys);
      const keys = copies.map(({ key }) => key);
      const causes = await removeKeys(bucket, keys.filter(isLiteral), signal);
      for (const key of keys) if (!isLiteral(key)) causes.set(key, AMBIGUOUS);
      return failureOf(copies, causes);
    },
    close: async () => bucket.client.destroy(),
  };
}

/** A store that tidies paths would delete another record's copy; a key that XML cannot carry would fail its batch. */
function isLiteral(key: string): boolean {
  const isPathLike = key.split(/[/\\]/).some((part) => /^\s*\.{0,2}\s*$/.test(part));
  return !isPathLike && Buffer.byteLength(key) <= 1024 && !/[\p{Cc}\ufffe\uffff]/u.test(key);
}
