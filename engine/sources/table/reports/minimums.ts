import { PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { Objection } from "../../../expiry/reporting.ts";
import type { Minimum } from "../../../rules/minimum.ts";
import { resolveTables } from "../catalog/relations.sql.ts";
import { asUnusable, Unusable } from "../catalog/unusable.ts";
import { claimForMinimum, lockClaims } from "../plan/claims.sql.ts";
import { minimumOn, tablesKeptBy } from "../plan/minimums.ts";
import type { MinimumOn } from "../plan/plan.ts";
import { beginInspecting } from "../plan/selection.ts";
import { guardedSelection, orGuarded } from "../sql/failures.sql.ts";
import { countRetained } from "./counts.sql.ts";

async function inspectMinimum(tx: Sql, namespace: string, minimum: Minimum): Promise<MinimumOn[]> {
  const inspecting = await beginInspecting(tx, namespace);
  return Array.fromAsync(await tablesKeptBy(inspecting, namespace, minimum), async (table) => {
    await inspecting.requireReadable(table);
    return minimumOn(inspecting, minimum, table);
  });
}

export async function admitMinimum(tx: Sql, namespace: string, minimum: Minimum): Promise<Objection | undefined> {
  await lockClaims(tx);
  const found = await inspectMinimum(tx, namespace, minimum).catch(asUnusable);
  return found instanceof Unusable ? { reason: found.reason, message: found.message } : undefined;
}

export async function claimMinimum(tx: Sql, namespace: string, { name, table }: Minimum): Promise<void> {
  const [oid] = await resolveTables(tx, [table?.name ?? ""]);
  if (oid !== undefined) await claimForMinimum(tx, namespace, name, oid);
}

export function countRetainedRows({ store, rules, now }: Snapshot, minimum: Minimum): Promise<number> {
  const count = async (tx: Sql, isGuarded: boolean): Promise<number> => {
    let rows = 0;
    for (const each of await inspectMinimum(tx, rules.namespace, minimum))
      rows += await countRetained(tx, isGuarded ? guardedSelection(each, true) : each, isGuarded, now);
    return rows;
  };
  return orGuarded((isGuarded) => store.database.transaction((tx) => count(tx, isGuarded), PATIENT_LIMITS));
}
