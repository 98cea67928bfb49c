// An erasure is remembered after it is complete, with its accounts encrypted, so that Lapse can tell when a backup undoes it.

import { keyedHash } from "../crypto/hashes.ts";
import { seal, unseal } from "../crypto/seal.ts";
import type { Snapshot, Store } from "../db/store.ts";
import { clockOf } from "../db/transactions.sql.ts";
import type { Engine } from "../expiry/engine.ts";
import { chunks } from "../rules/chunks.ts";
import { mergeCounts } from "../rules/count.ts";
import type { Erasure } from "../rules/erasure.ts";
import { keyOf, type ResourceName } from "../rules/resource.ts";
import { forgetErased, markReappeared, rememberedErasures, type StoredErasure } from "./erasures.sql.ts";

const ERASURES_AT_ONCE = 200;

/** Whom an erasure is for. */
export interface Erasing {
  /** As the request names them. */
  accounts: readonly string[];
  /** What those were found to stand for. */
  pins?: readonly string[] | undefined;
}

export function sealAccounts(engine: Engine, id: ResourceName, { accounts, pins }: Erasing): string {
  const key = keyedHash(engine.keyring(), "erasure ledger");
  return seal(key, Buffer.from(JSON.stringify({ accounts, pins })), keyOf(id)).toString("base64");
}

/** Undefined if it is damaged, or was sealed under another keyring. */
export function openAccounts(engine: Engine, id: ResourceName, sealed: string | null | undefined): Erasing | undefined {
  const key = keyedHash(engine.keyring(), "erasure ledger");
  try {
    return JSON.parse(unseal(key, Buffer.from(sealed ?? "", "base64"), keyOf(id)).toString());
  } catch {
    return undefined;
  }
}

/** A complete erasure as it was while it was open. */
export function recall(engine: Engine, stored: StoredErasure): Erasure | undefined {
  const { accounts, pins = [] } = openAccounts(engine, stored, stored.sealed) ?? {};
  const { id, effectiveAt, policyIds } = stored;
  return accounts && { id, effectiveAt, policyIds, accounts: [...accounts, ...pins] };
}

/** Looks in the tables for the rows that these complete erasures took, and notes which are back. */
export async function noteReappeared(
  engine: Engine,
  snapshot: Snapshot,
  stored: readonly StoredErasure[],
): Promise<void> {
  const erasures = stored.flatMap((each) => recall(engine, each) ?? []);
  for (const { guest } of Object.values(engine.sources)) {
    if (!guest) continue;
    const found = Map.groupBy(await guest.findErased(engine, snapshot, erasures), ({ erasureId }) => erasureId);
    for (const { id, reappeared } of stored) {
      const back = found.get(id)?.map(({ table, rows }) => ({ [table]: rows }));
      if (back || reappeared) await markReappeared(snapshot.store.database, id, back ? mergeCounts(back) : null);
    }
  }
}

/** For the sweep: forgets the erasures that are past their time in the ledger, and checks the others. */
export async function checkLedger(engine: Engine, store: Store, hasTime: () => boolean): Promise<void> {
  const all = await rememberedErasures(store.database);
  if (all.length === 0) return;
  const cutoff = (await clockOf(store.database)) - engine.settings.erasureLedgerRetention;
  const { old = [], kept = [] } = Object.groupBy(all, ({ completedAt }) =>
    (completedAt ?? 0) < cutoff ? "old" : "kept",
  );
  await forgetErased(
    store.database,
    old.map(({ id }) => id),
  );
  const pages = [...Map.groupBy(kept, ({ namespace }) => namespace).values()].flatMap((own) =>
    chunks(own, ERASURES_AT_ONCE),
  );
  // In a new order each time, so that a sweep that runs out of time does not always miss the same ones.
  const first = Math.floor(Math.random() * pages.length);
  for (const page of [...pages.slice(first), ...pages.slice(0, first)])
    if (hasTime()) await noteReappeared(engine, await store.snapshot(page[0]?.namespace ?? ""), page);
}
