import { appendEntry } from "../audit/entries.sql.ts";
import type { Sql } from "../db/database.ts";
import { markConfirmed, setPaused } from "../db/state.sql.ts";
import { EVERY_NAMESPACE, type Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { reconsider } from "../expiry/sources.ts";

/** The last `lapse pause` or `lapse resume` of each namespace, and its time on the store's clock. */
export type PauseStates = Record<string, { paused: boolean; at: number; by?: string | undefined }>;

export async function readPauseStates(sql: Sql): Promise<PauseStates> {
  const rows = await sql.query<{ name: string; paused: boolean; at: number; by: string | null }>(
    `SELECT name, paused_at IS NOT NULL AS paused, pause->>'by' AS by, coalesce((pause->>'askedAt')::float8, lapse.ms(paused_at)) AS at
       FROM lapse.namespaces WHERE paused_at IS NOT NULL OR pause ? 'askedAt' ORDER BY name`,
  );
  return Object.fromEntries(rows.map(({ name, by, ...state }) => [name, { ...state, by: by ?? undefined }]));
}

/** Records when the pause or resume was asked for. `resumed_at` will not do: releasing a minimum changes it too. */
async function stampPause(tx: Sql, namespace: string, askedAt: number): Promise<void> {
  await tx.query(
    "UPDATE lapse.namespaces SET pause = coalesce(pause, '{}') || jsonb_build_object('askedAt', $2::float8) WHERE name = $1",
    [namespace, askedAt],
  );
}

type PauseState = PauseStates[string];
type Detail = { by: string; reason?: string };

/** Lets a store destroy again, in all but the `waiting` namespaces, if it is still the incarnation whose rules were just checked. */
export function confirmRules(
  engine: Engine,
  store: Store,
  incarnation: string,
  keyringId: string,
  waiting: readonly string[],
): Promise<boolean> {
  return store.changingRules(EVERY_NAMESPACE, async (tx) => {
    if (!(await markConfirmed(tx, incarnation, keyringId, waiting))) return false;
    await reconsider(engine, tx, EVERY_NAMESPACE, { kind: "confirmation" });
    return true;
  });
}

/** The emergency stop. It lives in the store, where no manifest can undo it. False if it was so already. */
export function setPause(
  engine: Engine,
  store: Store,
  namespace: string,
  paused: boolean,
  detail: Detail,
): Promise<boolean> {
  return store.changingRules(namespace, (tx, now) =>
    writePause(engine, tx, namespace, { paused, at: now }, now, detail),
  );
}

/** Repeats a pause or a resume that the store has lost. It does nothing if the store has had a later one. */
export async function putPauseBack(engine: Engine, store: Store, namespace: string, noted: PauseState): Promise<void> {
  const isLost = async (sql: Sql): Promise<boolean> => isLater(noted, (await readPauseStates(sql))[namespace]);
  if (!(await isLost(store.database))) return;
  const reason = "Repeated by the operator after a restart or restore";
  await store.changingRules(namespace, async (tx, now) => {
    if (await isLost(tx)) await writePause(engine, tx, namespace, noted, now, { by: noted.by ?? "operator", reason });
  });
}

/** For each namespace, the later of the two. */
export function latestOf(first: PauseStates, second: PauseStates): PauseStates {
  const later = Object.entries(second).filter(([namespace, state]) => isLater(state, first[namespace]));
  return { ...first, ...Object.fromEntries(later) };
}

/** Whether `state` is the later one. At the same instant, a pause wins over a resume. */
function isLater(state: PauseState, other: PauseState | undefined): boolean {
  return !other || state.at > other.at || (state.at === other.at && state.paused && !other.paused);
}

async function writePause(
  engine: Engine,
  tx: Sql,
  namespace: string,
  { paused, at }: PauseState,
  now: number,
  detail: Detail,
): Promise<boolean> {
  const isChanged = await setPaused(tx, namespace, paused, now, detail);
  // Stamped even with no change, so that a repeated pause counts as later than a resume in the note.
  await stampPause(tx, namespace, at);
  if (!isChanged) return false;
  await appendEntry(tx, { at: now, namespace, kind: paused ? "pause" : "resume", detail });
  if (!paused) await reconsider(engine, tx, namespace, { kind: "resume" });
  return true;
}
