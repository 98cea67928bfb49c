import { z } from "zod";
import type { Store } from "../../engine/db/store.ts";
import type { PauseStates } from "../../engine/policies/pauses.sql.ts";
import { latestOf } from "../../engine/policies/stops.ts";
import type { KeyValueStore } from "../runtime/cluster.ts";

// A store's pauses are noted outside it, because people pause and then restore a backup from before the pause.
// `STORE.paused` has the namespaces that are paused, and `STORE.pauses` the time of each pause and resume.

const names = z.array(z.string());
const states = z.record(z.string(), z.object({ paused: z.boolean(), at: z.number() }));

export async function readNote(notes: KeyValueStore, { name }: Store): Promise<PauseStates> {
  const read = (entry: string): Promise<string | undefined> => notes.update(entry, (current) => current);
  const noted = states.parse(JSON.parse((await read(`${name}.pauses`)) ?? "{}"));
  // Where the two disagree, a write was cut short, and the pause counts.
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
  const paused = next.flatMap(([namespace, state]) => (state.paused ? namespace : []));
  await notes.update(`${store.name}.pauses`, () =>
    next.length > 0 ? JSON.stringify(Object.fromEntries(next)) : undefined,
  );
  await notes.update(`${store.name}.paused`, () => (paused.length > 0 ? JSON.stringify(paused) : undefined));
}

/** Adds whatever is later than the note has. */
export function addToNote(notes: KeyValueStore, store: Store, found: PauseStates): Promise<void> {
  return updateNote(notes, store, (noted) => latestOf(noted, found));
}
