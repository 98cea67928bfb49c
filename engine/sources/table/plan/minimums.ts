import type { Sql } from "../../../db/database.ts";
import type { Objection } from "../../../expiry/reporting.ts";
import type { Minimum } from "../../../rules/minimum.ts";
import type { Rules } from "../../../rules/rules.ts";
import { tableReadings } from "../../../rules/sqlName.ts";
import { areKin, describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { asUnusable, Unusable } from "../catalog/requirements.ts";
import { claimForMinimum, lockClaims } from "./claims.ts";
import type { MinimumOn } from "./plan.ts";
import { beginInspecting, type Inspecting, selectionOf } from "./selection.ts";

/** The tables that a minimum is on: the one that has its name now, and the one that had it when it was placed. */
async function tablesKeptBy({ tx, claims }: Inspecting, namespace: string, minimum: Minimum): Promise<Relation[]> {
  const [named] = await resolveTables(tx, [minimum.table?.name ?? ""]);
  const claimed = claims.filter((claim) => claim.namespace === namespace && claim.minimum === minimum.name);
  const oids = new Set([named ?? [], claimed.map(({ relation }) => relation)].flat());
  if (oids.size === 0)
    throw new Unusable(
      "NoSuchTable",
      `There is no table ${minimum.table?.name}. Write it as SQL does: schema.table, with mixed case in double quotes.`,
    );
  return Array.fromAsync(oids, (oid) => describeRelation(tx, oid));
}

/** A minimum on `kept`, for reading rows through `table`, which is that table or its kin. */
async function minimumOn(inspecting: Inspecting, minimum: Minimum, kept: Relation, table = kept): Promise<MinimumOn> {
  const spec = minimum.table as NonNullable<Minimum["table"]>;
  const readings = tableReadings(spec.name).map(({ name }) => name);
  const name = readings.includes(kept.name) ? kept.name : readings[0];
  const selection = await selectionOf({ ...inspecting, table, name, writes: [] }, spec);
  const only = kept.family.includes(table.oid) ? undefined : kept.family;
  return { ...selection, name: minimum.name, minAge: minimum.minAge, only };
}

/** The namespace's minimums on these tables. `lost` is set if one may cover their rows, and can no longer be read. */
export async function minimumsOn(
  inspecting: Inspecting,
  { namespace, minimums }: Rules,
  tables: readonly Relation[],
): Promise<{ minimums: MinimumOn[]; lost: Unusable | undefined }> {
  const found: MinimumOn[] = [];
  let lost: Unusable | undefined;
  for (const minimum of minimums.filter(({ table }) => table)) {
    try {
      for (const kept of await tablesKeptBy(inspecting, namespace, minimum))
        for (const table of tables.filter((each) => areKin(each, kept.oid)))
          found.push(await minimumOn(inspecting, minimum, kept, table));
    } catch (error) {
      const cause = asUnusable(error).message;
      lost ??= new Unusable(
        "MinimumUnusable",
        `The minimum ${minimum.name} may cover these rows, so nothing is deleted until it is mended or released. ${cause}`,
      );
    }
  }
  return { minimums: found, lost };
}

export async function inspectMinimum(tx: Sql, namespace: string, minimum: Minimum): Promise<MinimumOn[]> {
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
