import type { Sql } from "../db/database.ts";

/** The last `lapse pause` or `lapse resume` of each namespace, and its time on the store's clock. */
export type PauseStates = Record<string, { paused: boolean; at: number }>;

export async function readPauseStates(sql: Sql): Promise<PauseStates> {
  const rows = await sql.query<{ name: string; paused: boolean; at: number }>(
    `SELECT name, paused_at IS NOT NULL AS paused, coalesce((pause->>'askedAt')::float8, lapse.ms(paused_at)) AS at
       FROM lapse.namespaces WHERE paused_at IS NOT NULL OR pause ? 'askedAt' ORDER BY name`,
  );
  return Object.fromEntries(rows.map(({ name, ...state }) => [name, state]));
}

/** `resumed_at` cannot serve, since the release of a minimum moves it too. */
export async function stampPause(tx: Sql, namespace: string, askedAt: number): Promise<void> {
  await tx.query(
    "UPDATE lapse.namespaces SET pause = coalesce(pause, '{}') || jsonb_build_object('askedAt', $2::float8) WHERE name = $1",
    [namespace, askedAt],
  );
}
