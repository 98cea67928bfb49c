import { readBookmark, writeBookmark } from "../db/bookmarks.sql.ts";
import type { Store } from "../db/store.ts";
import type { Objection } from "../expiry/reporting.ts";
import type { ResourceName } from "../rules/resource.ts";

/** A spec that is not in force: a dry run, or one that waits or was refused. Only the operator has seen it. */
export interface Withheld extends ResourceName, Objection {
  wouldDestroy: number | null;
}

const BOOKMARK = "withheld";

/** Leaves the whole list in a store, for commands that have no access to the cluster. */
export function noteWithheld(store: Store, specs: readonly Withheld[]): Promise<void> {
  return writeBookmark(store.database, BOOKMARK, specs);
}

/** The latest list that any of the stores has. */
export async function readWithheld(stores: readonly Store[]): Promise<Withheld[]> {
  const notes = await Promise.all(stores.map(({ database }) => readBookmark<Withheld[]>(database, BOOKMARK)));
  return notes.sort((first, second) => (second?.writtenAt ?? 0) - (first?.writtenAt ?? 0))[0]?.value ?? [];
}
