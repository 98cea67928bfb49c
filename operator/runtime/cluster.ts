import type { Kind, Resource } from "../../engine/rules/resource.ts";
import type { CommonStatus } from "../../engine/rules/status.ts";

export interface ClusterEvent {
  type: "Normal" | "Warning";
  reason: string;
  message: string;
}

/** Named texts that outlive any database: Secrets or ConfigMaps in a cluster, files under `lapse dev`. */
export interface KeyValueStore {
  /** Every entry, read now and never from a cache. */
  list(): Promise<Map<string, string>>;
  /** Applies `change` to the entry as it is now, again on conflict. Undefined stands for no entry, both ways. */
  update(name: string, change: (current: string | undefined) => string | undefined): Promise<string | undefined>;
}

/** Where resources come from and where status goes. Kubernetes and a folder of manifests both provide it. */
export interface Cluster {
  /** Every resource of a kind, in one namespace or in all, read now and never from a cache. Throws rather than answer in part. */
  list(kind: Kind, namespace?: string): Promise<Resource[]>;
  /** One resource, read now. */
  get(kind: Kind, namespace: string, name: string): Promise<Resource | undefined>;
  /** Reports changes until `signal` aborts. Only a hint to act sooner: it may miss some, and the next list catches up. */
  watch(kind: Kind, onChange: (resource: Resource) => void, signal: AbortSignal): void;
  /** Replaces the status. Does nothing if the resource is gone or has been replaced by another of its name. */
  writeStatus(resource: Resource, status: CommonStatus): Promise<void>;
  /** Best effort: never throws. */
  recordEvent(resource: Resource, event: ClusterEvent): Promise<void>;
  /** Fields that this operator knows and the installed CRDs would drop, as `Kind.spec.path`. */
  missingCrdFields(): Promise<string[]>;
  /** The keyring, under the name `keyring.json`. */
  keyring: KeyValueStore;
  /** A backup of every unreleased hold and minimum, and of every open erasure. Entries may be megabytes. */
  ruleBackups: KeyValueStore;
  /** The latest signed audit checkpoint of each store, under the store's name, and the note of its pauses. */
  checkpoints: KeyValueStore;
}
