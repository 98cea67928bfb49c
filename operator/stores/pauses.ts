import { z } from "zod";
import { writeBookmark } from "../../engine/db/bookmarks.sql.ts";
import type { StoreState } from "../../engine/db/state.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import { latestOf, type PauseStates, putPauseBack, readPauseStates } from "../../engine/policies/stops.ts";
import { Refusal } from "../../engine/rules/refusal.ts";
import { causeOf } from "../../engine/runtime/log.ts";
import type { KeyValueStore } from "../runtime/cluster.ts";
import type { Context } from "../runtime/context.ts";

// A store's pauses are noted outside it, because people pause and then restore a backup from before the pause.
// `STORE.pauses` has each namespace's last pause or resume. Earlier releases listed the paused ones in `STORE.paused`.

const names = z.array(z.string());
const states = z.record(z.string(), z.object({ paused: z.boolean(), at: z.number(), by: z.string().optional() }));

async function readNote(notes: KeyValueStore, { name }: Store): Promise<PauseStates> {
  const read = (entry: string): Promise<string | undefined> => notes.update(entry, (current) => current);
  const noted = states.parse(JSON.parse((await read(`${name}.pauses`)) ?? "{}"));
  // A pause in the older note counts until the next update has carried it over.
  for (const namespace of names.parse(JSON.parse((await read(`${name}.paused`)) ?? "[]")))
    noted[namespace] = { paused: true, at: noted[namespace]?.at ?? 0 };
  return noted;
}

export async function updateNote(
  notes: KeyValueStore,
  store: Store,
  change: (noted: PauseStates) => PauseStates,
): Promise<void> {
  const next = Object.entries(change(await readNote(notes, store))).sort(([a], [b]) => a.localeCompare(b));
  await notes.update(`${store.name}.pauses`, () =>
    next.length > 0 ? JSON.stringify(Object.fromEntries(next)) : undefined,
  );
  await notes.update(`${store.name}.paused`, () => undefined);
}

/** Adds the pauses and resumes that are later than those in the note. */
export function addToNote(notes: KeyValueStore, store: Store, found: PauseStates): Promise<void> {
  return updateNote(notes, store, (noted) => latestOf(noted, found));
}

/** The time of the latest pause or resume that has been noted. `lapse pause` waits for it. */
export const NOTED_BOOKMARK = "pauses.noted";

/** Keeps a note of each store's pauses and resumes outside it, and puts back those that a store has lost. */
export class PauseKeeper {
  /** What each store last had, which counts also while the note cannot be written. */
  readonly #seen = new Map<Store, PauseStates>();
  readonly #noted = new Map<Store, string>();

  /** Writes a store's pauses to the note. It skips an unconfirmed store, which may have lost a pause in a restore. */
  async note({ cluster }: Context, store: Store, { confirmed, paused, now, incarnation }: StoreState): Promise<void> {
    const textOf = (states: PauseStates | undefined): string => JSON.stringify([incarnation, states]);
    const last = this.#seen.get(store);
    const isQuiet = paused.length === 0 && !Object.values(last ?? {}).some((state) => state.paused);
    if (!confirmed || (isQuiet && this.#noted.get(store) === textOf(last))) return;
    const found = await readPauseStates(store.database);
    this.#seen.set(store, found);
    if (this.#noted.get(store) === textOf(found)) return;
    await updateNote(cluster.checkpoints, store, (noted) => {
      // `lapse pause` may have noted one since the store was read.
      const since = Object.entries(noted).filter(([namespace, { at }]) => at > now && !found[namespace]?.paused);
      return latestOf(found, Object.fromEntries(since));
    });
    const times = Object.values(found).map(({ at }) => at);
    if (times.length > 0) await writeBookmark(store.database, NOTED_BOOKMARK, Math.max(...times));
    this.#noted.set(store, textOf(found));
  }

  /** A store that is still confirmed has lost nothing, but it may have been paused while it could not be reached. */
  async putBack({ engine, cluster }: Context, store: Store, isConfirmed: boolean): Promise<void> {
    const noted = await readNote(cluster.checkpoints, store).catch((error) => {
      if (isConfirmed) return {};
      throw new Refusal("unavailable", `The note of its pauses cannot be read: ${causeOf(error)}`);
    });
    for (const [namespace, state] of Object.entries(latestOf(noted, this.#seen.get(store) ?? {})))
      if (state.paused || !isConfirmed) await putPauseBack(engine, store, namespace, state);
  }
}
