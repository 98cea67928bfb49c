import type { Cleanup } from "./tombstones.sql.ts";

/** Another system, such as a cache or a bucket, that has a record's data or its files. */
export interface PurgeTarget {
  /** Undefined if every item is gone. It never throws, and sends nothing more once `signal` aborts. */
  purge(request: PurgeRequest, signal: AbortSignal): Promise<PurgeFailure | undefined>;
  close(): Promise<void>;
}

/** What a target needs to find its data for one record. */
export interface PurgeItem {
  id: string;
  conversationId?: string;
  mediaIds?: string[];
}

export interface PurgeRequest {
  /** The same on every attempt at the same items, so that a receiver can tell a retry. */
  deliveryId: string;
  namespace: string;
  policy: string;
  source: string;
  when: Cleanup["stage"];
  items: PurgeItem[];
}

export interface PurgeFailure {
  /** Ids that the target may still have. */
  failedIds: string[];
  /** For people and logs, so it names no id: `HTTP 503`. */
  cause: string;
  retryAfterMilliseconds?: number;
}
