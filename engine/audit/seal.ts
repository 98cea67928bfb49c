import { CHAIN_START, type Link, nextLink, trimProof } from "../crypto/chain.ts";
import { type Signed, signStatement } from "../crypto/signatures.ts";
import { one, type Sql } from "../db/database.ts";
import { type Installation, keyringFor, vetoClockAhead } from "../db/installation.ts";
import { storeState } from "../db/state.sql.ts";
import { EVERY_NAMESPACE, type Store } from "../db/store.ts";
import { formatInstant } from "../rules/instant.ts";
import { appendEntry, lastLink, lastTrim, lockChain, unsealedEntries } from "./entries.sql.ts";
import { addUpAudit } from "./totals.ts";

const SEAL_BATCH = 1000;

/** The head of a store's chain at one time, signed. Kept outside the database, it shows a tail that was cut off. */
export type Checkpoint = Signed<{ store: string; storeId: string; position: number; hash: string; at: string }>;

/** Links a batch of new entries into the chain. True if there may be more. */
export async function sealAudit(engine: Installation, store: Store): Promise<boolean> {
  const unsealed = await store.database.query("SELECT FROM lapse.audit WHERE position IS NULL ORDER BY id LIMIT 1");
  if (unsealed.length === 0) return false;
  return store.database.transaction(async (tx) => {
    await lockChain(tx);
    const { id: storeId, keyringId } = await storeState(tx);
    if (keyringId === null) return false;
    const keyring = keyringFor(engine, { store, keyringId });
    let last = (await lastLink(tx)) ?? CHAIN_START;
    const links: (Link & { id: number })[] = [];
    for (const entry of await unsealedEntries(tx, SEAL_BATCH)) {
      last = nextLink(keyring, storeId, last, entry);
      links.push({ ...last, id: entry.id });
    }
    await writeLinks(tx, links);
    return links.length === SEAL_BATCH;
  });
}

/** Seals what is waiting, and signs the head. */
export async function takeCheckpoint(engine: Installation, store: Store): Promise<Checkpoint> {
  while (await sealAudit(engine, store));
  const { id: storeId, keyringId, now } = await storeState(store.database);
  const { position, hash } = (await lastLink(store.database)) ?? CHAIN_START;
  const checkpoint = { store: store.name, storeId, position, hash, at: formatInstant(now) };
  return signStatement(keyringFor(engine, { store, keyringId }), checkpoint);
}

/** Drops a batch of entries older than the retention, other than holds' history and what explains a gap. True if it dropped any. */
export async function trimAudit(engine: Installation, store: Store): Promise<boolean> {
  // The daily totals outlast the entries, so they must have them first.
  while (await addUpAudit(store));
  return store.database.transaction(async (tx) => {
    await lockChain(tx);
    const { id: storeId, keyringId, now } = await storeState(tx);
    vetoClockAhead(engine, { store, now });
    const from = (await lastTrim(tx)).through;
    // The head stays, since the next entry links to it.
    const head = (await lastLink(tx))?.position ?? 0;
    const through = Math.min(head - 1, await trimmableThrough(tx, from, now - engine.settings.auditRetention));
    if (through <= from) return false;
    const proof = trimProof(keyringFor(engine, { store, keyringId }), storeId, through);
    await deleteEntries(tx, from, through);
    await appendEntry(tx, { at: now, namespace: EVERY_NAMESPACE, kind: "trim", detail: { through, proof } });
    return true;
  });
}

async function writeLinks(tx: Sql, links: readonly (Link & { id: number })[]): Promise<void> {
  await tx.query(
    `UPDATE lapse.audit a SET position = l.position, hold_entries = l."holdEntries", previous = l.previous, hash = l.hash
       FROM jsonb_to_recordset($1) AS l (id bigint, position bigint, "holdEntries" int, previous text, hash text)
      WHERE a.id = l.id AND a.id = ANY($2::bigint[])`,
    [JSON.stringify(links), links.map(({ id }) => id)],
  );
}

/** The last position of the run of entries after `from` that are all older than `cutoff`, within one batch. */
async function trimmableThrough(tx: Sql, from: number, cutoff: number): Promise<number> {
  const { through } = await one<{ through: number }>(
    tx,
    `SELECT coalesce(min(position) FILTER (WHERE at >= lapse.at($2)) - 1, max(position), $1)::float8 AS through
       FROM (SELECT position, at FROM lapse.audit WHERE position > $1 ORDER BY position LIMIT 20000) oldest`,
    [from, cutoff],
  );
  return through;
}

async function deleteEntries(tx: Sql, from: number, through: number): Promise<void> {
  await tx.query("SET LOCAL lapse.trimming = on");
  const text =
    "DELETE FROM lapse.audit WHERE position > $1 AND position <= $2 AND kind NOT IN ('hold', 'abandon', 'gap')";
  await tx.query(text, [from, through]);
  await tx.query(
    "DELETE FROM lapse.receipt_index WHERE first_byte = ANY(ARRAY(SELECT generate_series(0, 255))) AND through <= $1",
    [through],
  );
}
