import type { Engine } from "../expiry/engine.ts";
import { mergeCounts } from "../rules/count.ts";
import { Refusal } from "../rules/refusal.ts";
import { locateErasure } from "./certificate.ts";
import { erasuresNamed } from "./erasures.sql.ts";
import { noteReappeared, openAccounts } from "./ledger.ts";
import { placeErasure } from "./write.ts";

/** Carries a complete request out again, in each store where its rows are back. Returns those rows, counted by table. */
export async function reapplyErasure(
  engine: Engine,
  name: string,
  wanted: string | undefined,
  by: string,
): Promise<Record<string, number>> {
  const { namespace, stores } = await locateErasure(engine, name, wanted);
  const back: Record<string, number>[] = [];
  for (const store of stores) {
    const snapshot = await store.snapshot(namespace);
    await noteReappeared(engine, snapshot, await erasuresNamed(store.database, namespace, [name]));
    const [stored] = await erasuresNamed(store.database, namespace, [name]);
    const erasing = stored && openAccounts(engine, stored, stored.sealed);
    if (!stored?.reappeared || !erasing) continue;
    const { reference, reached, effectiveAt } = stored;
    await placeErasure(engine, store, {
      namespace,
      name,
      reference,
      reached,
      effectiveAt,
      ...erasing,
      requestedBy: by,
      isReapplied: true,
    });
    back.push(stored.reappeared);
  }
  if (back.length === 0)
    throw new Refusal(
      "invalid",
      `No row that ${name} erased is back, so there is nothing to reapply. For newer rows, file another request.`,
    );
  return mergeCounts(back);
}
