import { setTimeout as sleep } from "node:timers/promises";
import { readBookmark } from "../../engine/db/bookmarks.sql.ts";
import { governorOf } from "../../engine/db/governor.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { readPauseStates } from "../../engine/policies/stops.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { findHome } from "../../operator/folder/homeFolder.ts";
import { storesAt } from "../../operator/folder/keyValueStores.ts";
import type { KeyValueStore } from "../../operator/runtime/cluster.ts";
import { NOTED_BOOKMARK, updateNote } from "../../operator/stores/pauses.ts";
import { LOCAL_FOLDER } from "../installation.ts";

/** An operator that is running looks more than once a second. */
const OPERATOR_PATIENCE = 5000;

/** Where `lapse run` keeps its notes, if a folder governs these stores and this is its directory. */
export async function notesHere(engine: Engine, answering: readonly Store[]): Promise<KeyValueStore | undefined> {
  const governors = await Promise.all(answering.map(({ database }) => governorOf(database)));
  const home = governors.includes("folder") && (await findHome(engine, LOCAL_FOLDER, answering));
  return home ? storesAt(engine, home).checkpoints : undefined;
}

/** Has a namespace's pause or resume noted outside the store, here or by a running operator. Throws if it is not. */
export async function noteOutside(notes: KeyValueStore | undefined, store: Store, namespace: string): Promise<void> {
  const state = (await readPauseStates(store.database))[namespace];
  if (!state) return;
  if (notes) return updateNote(notes, store, (noted) => ({ ...noted, [namespace]: state }));
  for (const giveUpAt = performance.now() + OPERATOR_PATIENCE; performance.now() < giveUpAt; await sleep(50))
    if (((await readBookmark<number>(store.database, NOTED_BOOKMARK))?.value ?? 0) >= state.at) return;
  throw new Refusal(
    "unavailable",
    `No operator has noted it, and this directory has no ${LOCAL_FOLDER} for the store. Run this again where \`lapse run\` runs, or once the operator is working.`,
  );
}

/** For a store that does not answer: `lapse run` then pauses it before it destroys there again. */
export function notePauseFor(notes: KeyValueStore, store: Store, namespace: string, at: number): Promise<void> {
  return updateNote(notes, store, (noted) => ({
    ...noted,
    [namespace]: { paused: true, at: Math.max(at, noted[namespace]?.at ?? 0) },
  }));
}
