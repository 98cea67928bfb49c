import type { Cleanup } from "./tombstones.sql.ts";

/** Another system that keeps what a record refers to, or a copy of it. */
export interface PurgeTarget {
  /** Undefined once every copy is gone. Never throws, and sends nothing more once `signal` aborts. */
  purge(request: PurgeRequest, signal: AbortSignal): Promise<PurgeFailure | undefined>;
  close(): Promise<void>;
}

/** What a target needs to find its copy of one record. */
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
  /** Ids whose copies may remain. */
  failedIds: string[];
  /** For people and logs, so it names no id: `HTTP 503`. */
  cause: string;
  retryAfterMilliseconds?: number;
}
