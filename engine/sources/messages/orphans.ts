import { readBookmark, writeBookmark } from "../../db/bookmarks.sql.ts";
import { blobStore, defaultStore } from "../../db/installation.ts";
import { EVERY_NAMESPACE, type Store } from "../../db/store.ts";
import type { Engine } from "../../expiry/engine.ts";
import { DAY } from "../../rules/duration.ts";
import { longestMessageAge } from "../../rules/policy.ts";
import { condemnOrphans, type Orphan } from "../keys/orphans.ts";
import { removeBlobs } from "./expiry.ts";
import { findMedia, takeMediaToCheck } from "./media.sql.ts";
import { messagesWithMedia } from "./messages.sql.ts";

const PAGE = 1000;
const BLOBS_BOOKMARK = "sweep.blobs";

/** Removes abandoned uploads, and blobs that no message or entry accounts for. Every store must answer. Returns how many went. */
export async function sweepBlobs(engine: Engine, home: Store, hasTime: () => boolean): Promise<number> {
  if (!engine.blobs || home !== engine.stores.get("default")) return 0;
  const directory = defaultStore(engine).database;
  const others = [...engine.stores.values()].filter(
    (store) => store !== home && store.settings.sources.includes("messages"),
  );
  const stores = [...others, home];
  let orphans = 0;

  async function dropUnused(namespace: string, blobs: Orphan[]): Promise<void> {
    const ids = blobs.map(({ id }) => id);
    const messages = await Promise.all(stores.map(({ database }) => messagesWithMedia(database, ids)));
    const used = new Set(messages.flat().flatMap(({ mediaIds }) => mediaIds));
    const unused = blobs.filter(({ id }) => !used.has(id));
    if (unused.length === 0) return;
    const condemned = await condemnOrphans(engine, stores, namespace, unused);
    orphans += condemned.length - ((await removeBlobs(engine, condemned))?.failedIds.length ?? 0);
  }

  while (hasTime()) {
    const { entries, purged } = await takeMediaToCheck(directory, PAGE);
    if (entries.length + purged.length === 0) break;
    // A URL that was still valid may have put one back.
    await removeBlobs(engine, purged);
    const known = entries.filter(({ store }) => store === null || engine.stores.has(store));
    for (const [namespace, group] of Map.groupBy(known, (entry) => entry.namespace)) await dropUnused(namespace, group);
  }

  // An unregistered blob has no known policy, so it is kept for the longest age that any policy has had.
  const snapshots = (await Promise.all(stores.map((store) => store.snapshots()))).flat();
  const versions = snapshots.flatMap(({ rules }) => [...rules.policies.values()].flatMap((policy) => policy.versions));
  const lifetime = longestMessageAge(versions.map(({ spec }) => spec)) + DAY;
  let after = (await readBookmark<string | null>(directory, BLOBS_BOOKMARK))?.value ?? undefined;
  do {
    const blobs = await blobStore(engine).list(after);
    const old = blobs
      .map(({ mediaId, modifiedAt }) => ({ id: mediaId, neededUntil: modifiedAt + lifetime }))
      .filter(({ neededUntil }) => neededUntil < engine.clock());
    const ids = old.map(({ id }) => id);
    const registered = new Set((await findMedia(directory, ids)).map(({ id }) => id));
    const unregistered = old.filter(({ id }) => !registered.has(id));
    await dropUnused(EVERY_NAMESPACE, unregistered);
    after = blobs.at(-1)?.mediaId;
    await writeBookmark(directory, BLOBS_BOOKMARK, after ?? null);
  } while (after !== undefined && hasTime());
  return orphans;
}
