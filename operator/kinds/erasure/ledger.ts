// The ledger is the requests' backups. Each is written when its request passes the guard, and stays for
// `erasureLedgerRetention` after it is complete, so that a restored store can be given the request again.

import { z } from "zod";
import type { Store } from "../../../engine/db/store.ts";
import { erasureNames, erasuresNamed } from "../../../engine/erasures/erasures.sql.ts";
import { openAccounts, sealAccounts } from "../../../engine/erasures/ledger.ts";
import type { ErasureOrder } from "../../../engine/erasures/write.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import { keyOf, type ResourceName, splitKey } from "../../../engine/rules/resource.ts";
import { tryEach } from "../../../engine/runtime/loop.ts";
import type { Context } from "../../runtime/context.ts";
import { backupKey, parseBackup, resourceKeys } from "../../stores/ruleBackups.ts";
import { erasureApi } from "./api.ts";

const ledgerEntry = z.object({
  reference: z.string(),
  requestedBy: z.string().optional(),
  sealed: z.string().optional(),
  /** Release 0.2 wrote these in place of `sealed`. */
  accounts: z.array(z.string()).optional(),
  reached: z.array(z.string()),
  effectiveAt: z.number().optional(),
  completedAt: z.number().optional(),
});

function parse(engine: Engine, id: ResourceName, text: string | undefined): ErasureOrder | undefined {
  const { sealed, accounts, ...entry } = parseBackup(ledgerEntry, text) ?? { reached: undefined };
  const erasing = accounts ? { accounts } : openAccounts(engine, id, sealed);
  return entry.reached && erasing && { namespace: id.namespace, name: id.name, ...entry, ...erasing };
}

function print(engine: Engine, order: ErasureOrder): string {
  const { reference, requestedBy, reached, effectiveAt, completedAt } = order;
  return JSON.stringify({
    reference,
    requestedBy,
    reached,
    effectiveAt,
    completedAt,
    sealed: sealAccounts(engine, order, order),
  });
}

export async function readEntry({ engine, cluster }: Context, id: ResourceName): Promise<ErasureOrder | undefined> {
  return parse(engine, id, await cluster.ruleBackups.update(backupKey(erasureApi, id), (current) => current));
}

export async function writeEntry({ engine, cluster }: Context, order: ErasureOrder): Promise<void> {
  await cluster.ruleBackups.update(backupKey(erasureApi, order), () => print(engine, order));
}

export async function removeEntry({ cluster }: Context, id: ResourceName): Promise<void> {
  await cluster.ruleBackups.update(backupKey(erasureApi, id), () => undefined);
}

/** Adds the times that an entry does not have yet. One that has been removed meanwhile stays so. */
export async function dateEntry(
  { engine, cluster }: Context,
  id: ResourceName,
  times: Pick<ErasureOrder, "effectiveAt" | "completedAt">,
): Promise<void> {
  await cluster.ruleBackups.update(backupKey(erasureApi, id), (current) => {
    const order = parse(engine, id, current);
    if (!order) return current;
    const { effectiveAt = times.effectiveAt, completedAt = times.completedAt } = order;
    const isSame = effectiveAt === order.effectiveAt && completedAt === order.completedAt;
    return isSame ? current : print(engine, { ...order, effectiveAt, completedAt });
  });
}

async function listEntries({ cluster }: Context): Promise<(ResourceName & z.output<typeof ledgerEntry>)[]> {
  const backups = await cluster.ruleBackups.list();
  return resourceKeys(erasureApi, backups.keys())
    .map(splitKey)
    .flatMap((id) => {
      const entry = parseBackup(ledgerEntry, backups.get(backupKey(erasureApi, id)));
      return entry ? { ...id, ...entry } : [];
    });
}

/** The keys of the requests that reached a store, and that it does not have. */
export async function lostBy(context: Context, store: Store): Promise<string[]> {
  const known = new Set((await erasureNames(store.database)).map(keyOf));
  const own = (await listEntries(context)).filter(({ reached }) =>
    reached.some((place) => place.startsWith(`${store.name}/`)),
  );
  return own.map(keyOf).filter((key) => !known.has(key));
}

/** Drops the entries that have been complete for long enough. `lapse run --once` also completes requests, and dates none. */
export async function trimLedger(context: Context): Promise<void> {
  const { engine, health, leading } = context;
  await tryEach(await listEntries(context), async ({ namespace, name, completedAt }) => {
    leading.throwIfAborted();
    const id = { namespace, name };
    if ((completedAt ?? Infinity) + engine.settings.erasureLedgerRetention < engine.clock())
      return removeEntry(context, id);
    if (completedAt !== undefined) return;
    const { results, failures } = await health.inEach(health.storesOf(namespace), ({ database }) =>
      erasuresNamed(database, namespace, [name]),
    );
    const last = Math.max(...[...results.values()].flat().map((stored) => stored.completedAt ?? Infinity));
    if (failures.size === 0 && Number.isFinite(last)) await dateEntry(context, id, { completedAt: last });
  });
}
