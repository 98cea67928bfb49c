import { randomUUID } from "node:crypto";
import { unwrapKey, wrapKey } from "../../../../crypto/keyring.ts";
import { newKey, seal, unseal } from "../../../../crypto/seal.ts";
import type { Sql } from "../../../../db/database.ts";
import { keyDatabase, keyringFor } from "../../../../db/installation.ts";
import type { Batch } from "../../../../expiry/engine.ts";
import { insertKeys, readKeys } from "../../../keys/keys.sql.ts";
import type { KeyOwner } from "../../../keys/orphans.ts";
import { fileHash } from "../files.ts";
import { type CopyHead, existingCopyIds, insertCopy, type SealedCopy, updateCopy } from "./copies.sql.ts";
import { type Content, upgraded } from "./format.ts";

export const UNDO_KEYS: KeyOwner = { suffix: "/undo", existing: existingCopyIds };
/** The tombstone that shreds a copy's key. */
export const SHRED_COPY = "undoKeys";

type Sealing = Pick<Batch, "engine" | "store" | "keyringId" | "now" | "tx" | "policy">;

/** Keys that are beside the store are read and written in its transaction, which may have the pool's last connection. */
function keysFor({ engine, store, tx }: Pick<Sealing, "engine" | "store" | "tx">): Sql {
  return engine.keys === store.database ? tx : keyDatabase(engine);
}

/** The key is written first. If the batch then fails, the sweep finds an orphan. */
export async function sealCopy(
  sealing: Sealing,
  head: Omit<CopyHead, "id" | "policyId">,
  content: Content,
  checkAt: number,
): Promise<void> {
  const { engine, store, policy, now, tx } = sealing;
  const [id, key, neededUntil] = [randomUUID(), newKey(), Math.max(head.neededUntil, now)];
  const wrapped = wrapKey(keyringFor(engine, sealing), id, key, neededUntil, now);
  await insertKeys(keysFor(sealing), [
    {
      ...wrapped,
      namespace: policy.namespace,
      store: store.name + UNDO_KEYS.suffix,
      neededUntil,
    },
  ]);
  await insertCopy(
    tx,
    { ...head, id, policyId: policy.id, sealed: sealWith(key, id, content) },
    content.records.flatMap(({ files = [] }) => files.map(([, id]) => fileHash(sealing, id))),
    checkAt,
  );
}

function sealWith(key: Uint8Array, id: string, content: Content): Buffer {
  return seal(key, Buffer.from(JSON.stringify(content)), id);
}

async function keyOf(sealing: Omit<Sealing, "policy">, id: string): Promise<Uint8Array | undefined> {
  const [stored] = await readKeys(keysFor(sealing), [id]);
  return stored && unwrapKey(keyringFor(sealing.engine, sealing), stored);
}

/** Undefined if its key is lost. */
export async function openCopy(
  sealing: Omit<Sealing, "policy">,
  { id, sealed }: SealedCopy,
): Promise<Content | undefined> {
  const key = await keyOf(sealing, id);
  return key && upgraded(JSON.parse(unseal(key, sealed, id).toString()));
}

/**
 * Leaves only `left` in a copy, after a restore. The key stays, even if nothing is left: a failover may forget the restore,
 * and the copy is then all that there is of those rows.
 */
export async function trimCopy(sealing: Sealing, copy: SealedCopy, left: Content): Promise<void> {
  const key = await keyOf(sealing, copy.id);
  if (!key) throw new Error("The key of an open copy is gone.");
  const replicatedAt = sealing.now + sealing.store.settings.maxReplicaLag;
  const neededUntil = left.records.length > 0 ? copy.neededUntil : Math.max(copy.neededUntil, replicatedAt);
  await updateCopy(sealing.tx, { ...copy, neededUntil, sealed: sealWith(key, copy.id, left) });
}
