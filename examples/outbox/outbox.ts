// An application that keeps its own notes, and has Lapse expire them. A note and its registration commit together, and
// a relay delivers the registration afterwards, so no crash or outage leaves a note that never expires.
import type { Pool } from "pg";

const BATCH = 1000;

export interface Note {
  author: string;
  body: string;
  /** An instant, since a `ttlSeconds` would count from whenever the relay gets through. */
  expiresAt: Date;
}

/** Stores a note with its registration, and returns its id. */
export async function addNote(database: Pool, { author, body, expiresAt }: Note): Promise<string> {
  const { rows } = await database.query(
    `WITH added AS (INSERT INTO note (author, body) VALUES ($1, $2) RETURNING id)
     INSERT INTO expiry_outbox (registration) SELECT $3::jsonb || jsonb_build_object('id', id) FROM added
     RETURNING registration->>'id' AS id`,
    [author, body, { subjects: { accounts: [author] }, expiresAt }],
  );
  return rows[0].id;
}

/** Delivers one batch, and returns its size. Call it in a loop. Registering twice is harmless, so several may run. */
export async function relay(database: Pool, lapseUrl: string, serviceToken: string): Promise<number> {
  const { rows } = await database.query("SELECT * FROM expiry_outbox ORDER BY position LIMIT $1", [BATCH]);
  if (rows.length === 0) return 0;
  const response = await fetch(`${lapseUrl}/v1/expiries`, {
    method: "POST",
    headers: { authorization: `Bearer ${serviceToken}`, "content-type": "application/json" },
    body: JSON.stringify({ expiries: rows.map(({ registration }) => registration) }),
    signal: AbortSignal.timeout(30_000),
  });
  if (!response.ok) throw new Error(`Lapse refused the batch: ${await response.text()}`);
  await database.query("DELETE FROM expiry_outbox WHERE position = ANY($1)", [rows.map(({ position }) => position)]);
  return rows.length;
}

/** What the purge webhook does: pass it to `purgeReceiver` in ../purge/receiver.ts. */
export function removeNotes(database: Pool): (purge: { items: { id: string }[] }) => Promise<void> {
  return async ({ items }) => {
    await database.query("DELETE FROM note WHERE id = ANY($1::uuid[])", [items.map(({ id }) => id)]);
  };
}
