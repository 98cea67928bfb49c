import type { Keyring } from "../crypto/keyring.ts";
import { MINUTE } from "../rules/duration.ts";
import { Refusal } from "../rules/refusal.ts";
import type { Logger } from "../runtime/log.ts";
import type { Metrics } from "../runtime/metrics.ts";
import type { Settings } from "../runtime/settings.ts";
import type { BlobStore } from "./blobs/blobStore.ts";
import type { Database } from "./database.ts";
import type { Snapshot, Store } from "./store.ts";

/** An installation's databases, bucket and keyring, opened. */
export interface Installation {
  settings: Settings;
  stores: ReadonlyMap<string, Store>;
  keys: Database | undefined;
  blobs: BlobStore | undefined;
  /** Throws while there is none. */
  keyring(): Keyring;
  /** This process's clock. It is used only to refuse a destruction: deadlines go by the database's clock. */
  clock(): number;
  log: Logger;
  metrics: Metrics;
  /** Aborted when the process is told to stop. That ends each listing of a bucket and each read of an archive, whoever began it. */
  shutdown: AbortController;
}

/** How far a database's clock may run ahead of a process's before nothing is destroyed on it. */
export const TOLERATED_SKEW = 5 * MINUTE;

export class ClockVeto extends Refusal {}

export function vetoClockAhead(
  { clock, metrics }: Installation,
  { store, now }: Pick<Snapshot, "store" | "now">,
  tolerated = TOLERATED_SKEW,
): void {
  if (now - clock() <= tolerated) return;
  metrics.count("lapse_clock_vetoes_total", { store: store.name });
  const message = `The clock of store ${store.name} is far ahead of this process's. Nothing is destroyed until they agree.`;
  throw new ClockVeto("unavailable", message);
}

/** The keyring, once it is known to be the store's own. Under another, keys and receipts would be lost for good. */
export function keyringFor(own: Installation, { store, keyringId }: Pick<Snapshot, "store" | "keyringId">): Keyring {
  if (keyringId === null)
    throw new Refusal("unavailable", `Store ${store.name} is new, and waits for the operator to confirm its rules.`);
  const keyring = own.keyring();
  if (keyring.id === keyringId) return keyring;
  throw new Refusal(
    "unavailable",
    `The keyring is not the one that store ${store.name} uses. Check that the folder and the database go together, or restore the right keyring.`,
  );
}

export function keyDatabase({ keys }: Installation): Database {
  if (!keys) throw new Refusal("unavailable", "Messages need a key database. Set keys.url, or keys.colocate.");
  return keys;
}

export function blobStore({ blobs }: Installation): BlobStore {
  if (!blobs) throw new Refusal("unavailable", "This installation has no blob store. Set blobs.s3.");
  return blobs;
}

/** The store that keeps the directory of conversations, the devices and the media registry. */
export function defaultStore({ stores }: Installation): Store {
  const store = stores.get("default");
  if (!store) throw new Refusal("unavailable", "Messages need a store named default.");
  return store;
}
