// What only the operator has seen: the status of resources, and a folder's unreadable files. It leaves those in the stores,
// for commands that have no access to the cluster or the folder.

import { readBookmark, writeBookmark } from "../db/bookmarks.sql.ts";
import type { Store } from "../db/store.ts";
import type { Objection } from "../expiry/reporting.ts";
import type { About } from "../rules/about.ts";
import { type Kind, keyOf, type ResourceName } from "../rules/resource.ts";
import { COUNTING, WAITING_FOR_RULES } from "../rules/status.ts";

export interface Unmet extends Objection {
  type: string;
  since: number;
}

/** A resource, with whatever its status has to say. */
export interface Filed extends ResourceName {
  kind: Kind;
  /** Its conditions that are not true. */
  unmet: Unmet[];
  warnings?: string[] | undefined;
  unmatched?: string[] | undefined;
  wouldDestroy?: number | undefined;
  about?: About | undefined;
}

const FILED = "filed";
const BAD_FILES = "bad files";

export function unmetIn(filed: Filed | undefined, type: string): Unmet | undefined {
  return filed?.unmet.find((each) => each.type === type);
}

/** Under cron every run starts with blank statuses. So a condition keeps the time from when it was first noted. */
export async function noteFiled({ database }: Store, all: readonly Filed[]): Promise<void> {
  const idOf = (filed: Filed): string => `${filed.kind}/${keyOf(filed)}`;
  const earlier = new Map((await readBookmark<Filed[]>(database, FILED))?.value.map((each) => [idOf(each), each]));
  const dated = all.map((filed) => {
    const unmet = filed.unmet.map((now): Unmet => {
      const before = unmetIn(earlier.get(idOf(filed)), now.type);
      if (before && [COUNTING, WAITING_FOR_RULES].includes(now.reason)) return before;
      return before?.reason === now.reason ? { ...now, since: Math.min(before.since, now.since) } : now;
    });
    return { ...filed, unmet };
  });
  await writeBookmark(database, FILED, dated);
}

export function readFiled(stores: readonly Store[]): Promise<Filed[]> {
  return readLatest(stores, FILED);
}

/** Each as file, line and cause. It writes only a change, so that the time of the first stays. */
export async function noteBadFiles({ database }: Store, problems: readonly string[]): Promise<void> {
  const before = (await readBookmark<string[]>(database, BAD_FILES))?.value ?? [];
  if (before.join() !== problems.join()) await writeBookmark(database, BAD_FILES, problems);
}

export function readBadFiles(stores: readonly Store[]): Promise<string[]> {
  return readLatest(stores, BAD_FILES);
}

async function readLatest<T>(stores: readonly Store[], name: string): Promise<T[]> {
  const notes = await Promise.all(stores.map(({ database }) => readBookmark<T[]>(database, name)));
  return notes.sort((first, second) => (second?.writtenAt ?? 0) - (first?.writtenAt ?? 0))[0]?.value ?? [];
}
