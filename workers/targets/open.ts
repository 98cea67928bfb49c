import type { PurgeTarget } from "../../engine/expiry/purgeTarget.ts";
import type { PurgeTargetSettings } from "../../engine/runtime/settings.ts";
import { openRedisTarget } from "./redis.ts";
import { openS3Target } from "./s3.ts";
import { openWebhookTarget } from "./webhook.ts";

/** Connects to nothing until the first purge, so a dead target never stops a worker from starting. */
export function openPurgeTarget({ webhook, redis, s3 }: PurgeTargetSettings): PurgeTarget {
  if (webhook) return openWebhookTarget(webhook);
  if (redis) return openRedisTarget(redis);
  if (s3) return openS3Target(s3);
  throw new Error("A purge target needs exactly one of webhook, redis and s3.");
}
