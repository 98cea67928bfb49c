import type { Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { mergeCounts } from "../rules/count.ts";
import { areUniversal } from "../rules/people.ts";
import { Refusal } from "../rules/refusal.ts";
import { locateErasure } from "./certificate.ts";
import { erasedBy, erasuresNamed, type StoredErasure } from "./erasures.sql.ts";
import { openAccounts } from "./ledger.ts";
import { reportErasures } from "./report.ts";
import { archivedInSchema, placeErasure } from "./write.ts";

/**
 * Lists a request's rows afresh: in each store where erased rows are back, or where the map has gained a table with the
 * person's rows. Returns the rows that called for it, counted by table.
 */
export async function reapplyErasure(
  engine: Engine,
  given: string,
  wanted: string | undefined,
  by: string,
): Promise<Record<string, number>> {
  const { namespace, name, stores } = await locateErasure(engine, given, wanted);
  const missed: Record<string, number>[] = [];
  for (const store of stores) {
    const [report] = await reportErasures(engine, [store], namespace, [name], false, true);
    const [stored] = await erasuresNamed(store.database, namespace, [name]);
    const erasing = stored && openAccounts(engine, stored, stored.sealed);
    const unlisted =
      report?.unmapped.flatMap(({ table, rows, policyId }) => (policyId ? [{ [table]: rows ?? 0 }] : [])) ?? [];
    const rows = [stored?.reappeared ?? [], unlisted].flat();
    if (!stored || !erasing || rows.length === 0) continue;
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
      sparing: areUniversal(erasing.accounts) ? [] : await schemasWithoutThem(store, stored),
    });
    missed.push(...rows);
  }
  if (missed.length === 0)
    throw new Refusal(
      "invalid",
      `No row that ${name} erased is back, so there is nothing to reapply. For newer rows, file another request.`,
    );
  return mergeCounts(missed);
}

/** The parts of templates in whose schemas the request found nobody. An account that is there now may be another tenant's person. */
async function schemasWithoutThem(store: Store, { id, namespace, policyIds }: StoredErasure): Promise<number[]> {
  const { policies } = (await store.snapshot(namespace)).rules;
  const schemaOf = (policyId: number): string | undefined => {
    const policy = policies.get(policyId);
    return policy && (policy.schema ?? archivedInSchema(policy)?.schema);
  };
  const theirs = new Set((await erasedBy(store.database, [id])).map(({ policyId }) => schemaOf(policyId)));
  return policyIds.filter((policyId) => schemaOf(policyId) !== undefined && !theirs.has(schemaOf(policyId)));
}
