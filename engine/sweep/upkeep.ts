import { indexReceipts } from "../audit/receiptIndex.ts";
import { sealAudit, trimAudit } from "../audit/seal.ts";
import { addUpAudit } from "../audit/totals.ts";
import type { Store } from "../db/store.ts";
import type { Engine, Tending } from "../expiry/engine.ts";
import { placesOf } from "../expiry/sources.ts";

/** A step of the audit log's upkeep and of each source's: "catchUp" finishes what was left, and "trim" drops what is old. True if there is more. */
export async function keepUp(engine: Engine, store: Store, step: "catchUp" | "trim"): Promise<boolean> {
  await store.requireSchema();
  let more = false;
  for (const source of Object.values(engine.sources)) more = (await source[step]?.(engine, store)) || more;
  more = (await { catchUp: sealAudit, trim: trimAudit }[step](engine, store)) || more;
  return (await (step === "catchUp" ? addUpAudit(store) : indexReceipts(store.database))) || more;
}

/** A step of each place's work between batches. True if there may be more. */
export async function tendPlaces(engine: Engine, store: Store, tending: Tending): Promise<boolean> {
  await store.requireSchema();
  let more = false;
  for (const { place } of placesOf(engine)) more = (await place.tend?.(engine, store, tending)) || more;
  return more;
}
