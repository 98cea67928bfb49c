import type { Sql } from "../../../db/database.ts";
import type { Objection } from "../../../expiry/reporting.ts";
import type { Minimum } from "../../../rules/minimum.ts";
import type { Rules } from "../../../rules/rules.ts";
import { inSchema, isSameTable, tableReadings } from "../../../rules/sqlName.ts";
import { readingCatalogOnce, remember } from "../catalog/reading.ts";
import { areKin, describeAhead, describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { asUnusable, requireSelectable, Unusable } from "../catalog/requirements.ts";
import { matchingSchemas } from "../catalog/schemas.sql.ts";
import { keysIn } from "../map/holding.ts";
import { type Edge, edgeOf, keysAlong, readEdges, waysUp } from "./ancestors.ts";
import { claimAllForMinimum, claimForMinimum, lockClaims } from "./claims.ts";
import type { HoldReach } from "./holdReach.ts";
import type { Archive } from "./inheritance.ts";
import { type Cleared, expressionsOf, type ForeignKey, type MinimumOn, type SubjectColumn } from "./plan.ts";
import { beginInspecting, type Inspecting, selectionOf } from "./selection.ts";

/** The tables that a minimum's name now stands for. */
async function tablesNamedIn(tx: Sql, { table }: Minimum): Promise<number[]> {
  const oids = table?.schemas
    ? (await matchingSchemas(tx, table)).map(({ oid }) => oid)
    : await resolveTables(tx, [table?.name ?? ""]);
  return oids.filter((oid) => typeof oid === "number");
}

/** The tables that a minimum is on: those that have its name now, and those that had it earlier. */
function tablesKeptBy({ tx, claims }: Inspecting, namespace: string, minimum: Minimum): Promise<number[]> {
  return remember(tx, minimum, async () => {
    const claimed = claims.filter((claim) => claim.namespace === namespace && claim.minimum === minimum.name);
    const oids = new Set([...(await tablesNamedIn(tx, minimum)), ...claimed.map(({ relation }) => relation)]);
    if (oids.size > 0) return [...oids];
    const { name, schemas } = minimum.table ?? {};
    const where = schemas
      ? ` in any schema like ${schemas.like}.`
      : ". Write it as SQL does: schema.table, with mixed case in double quotes.";
    throw new Unusable("NoSuchTable", `There is no table ${name}${where}`);
  });
}

/** Of a minimum's tables in many schemas, those that could bear on ours: their kin, all above them, and those that refer to them. */
async function near(inspecting: Inspecting, ours: Destroying, kept: readonly number[]): Promise<number[]> {
  const own = new Set(ours.tables.flatMap(({ family, ancestors }) => [...family, ...ancestors]));
  const edges = await edgesAround(inspecting, ours);
  const above = waysUp(
    edges,
    ours.tables,
    () => true,
    () => true,
  );
  const below = new Set(edges.flatMap(({ child, parent }) => (own.has(parent) ? child : [])));
  return kept.filter((oid) => own.has(oid) || above.has(oid) || below.has(oid));
}

async function edgesAround({ tx }: Inspecting, { reach }: Destroying): Promise<Edge[]> {
  return [...(await readEdges(tx)), ...undeclaredKeys(reach).map(edgeOf)];
}

function undeclaredKeys({ map, inheritance }: HoldReach): ForeignKey[] {
  return [...keysIn(map), ...inheritance.keys];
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

/** The tables that a policy destroys rows of, its own first. */
interface Destroying {
  tables: readonly Relation[];
  reach: HoldReach;
  /** The subjects that the policy names. */
  own: readonly SubjectColumn[];
  clear: readonly Cleared[];
}

/**
 * A minimum on another table keeps two sorts of our rows: the parts of a row that it keeps, such as an invoice's lines,
 * and the rows that its clock or its condition reads for one.
 */
async function minimumElsewhere(
  inspecting: Inspecting,
  minimum: Minimum,
  kept: Relation,
  ours: Destroying,
): Promise<MinimumOn[]> {
  const { tables, reach, own, clear } = ours;
  const links = undeclaredKeys(reach);
  const edges = await edgesAround(inspecting, ours);
  const isKept = (oid: number): boolean => areKin(kept, oid);
  const hasOwnSubjects = (table: Relation): boolean =>
    reach.hasSubjects(table.oid, false) || (table === tables[0] && own.some(({ via }) => !via));
  // Clearing takes no part away, and a dependent that goes with its parent goes by that parent's rules.
  const parts =
    clear.length > 0
      ? []
      : tables.slice(0, 1).filter((table) => !hasOwnSubjects(table) || reach.cascadesTo(kept, table));
  const up = [...waysUp(edges, parts, isKept, (oid) => !isKept(oid) && !reach.hasSubjects(oid, false)).values()].flat();
  const spec = minimum.table;
  const isJoined = ({ child, parent }: Edge): boolean =>
    [child, parent].some(isKept) && tables.some((table) => areKin(table, child) || areKin(table, parent));
  const joins = spec?.clock.expression || spec?.condition ? edges.filter(isJoined) : [];
  if (up.length + joins.length === 0) return [];

  requireSelectable(kept, inspecting.role);
  const selection = await minimumOn(inspecting, minimum, kept);
  const destroysRead = expressionsOf(selection).filter(
    ({ sql }) => clear.length === 0 || clear.some(({ column }) => sql.includes(column.name)),
  );
  const isRead = (oid: number): boolean => destroysRead.some(({ reads }) => reads.some((table) => areKin(table, oid)));
  const ways = {
    up: [...up, ...joins.filter(({ child, parent }) => isKept(parent) && isRead(child))],
    down: joins.filter(({ child, parent }) => isKept(child) && isRead(parent)),
  };
  const found: MinimumOn[] = [];
  for (const direction of ["up", "down"] as const) {
    const keys = await keysAlong(inspecting, ways[direction], [...tables, kept], links);
    if (keys.length > 0) found.push({ ...selection, through: { keys, direction } });
  }
  return found;
}

/** A source that has been renamed is known by the name that both still have for it. */
function keepsSource({ table }: Minimum, kept: readonly number[], { source, of }: Archive): boolean {
  const name = table?.schemas ? inSchema(table.name, tableReadings(of)[0]?.schema ?? "") : (table?.name ?? "");
  return source ? kept.some((oid) => areKin(source, oid)) : isSameTable(name, of);
}

/** The rows that a minimum's SQL reads may have been archived too. It then cannot tell which rows it keeps, and keeps all. */
export function despiteMoves(minimum: MinimumOn, mayBeMoved: (table: Relation) => boolean): MinimumOn {
  const unknown = { sql: "NULL::timestamptz", type: "timestamptz", timeZone: undefined, unit: 1 };
  return {
    ...minimum,
    ...(minimum.condition?.reads.some(mayBeMoved) && { condition: undefined }),
    ...(minimum.clock.expression?.reads.some(mayBeMoved) && { clock: unknown }),
  };
}

/** The namespace's minimums on these tables. `lost` is set if one may cover their rows, and can no longer be read. */
export async function minimumsOn(
  inspecting: Inspecting,
  { namespace, minimums }: Rules,
  ours: Destroying,
): Promise<{ minimums: MinimumOn[]; lost: Unusable | undefined }> {
  const found: MinimumOn[] = [];
  let lost: Unusable | undefined;
  for (const minimum of minimums.filter(({ table }) => table)) {
    try {
      const all = await tablesKeptBy(inspecting, namespace, minimum);
      const bearingOn = async (oid: number): Promise<MinimumOn[]> => {
        const kept = await describeRelation(inspecting.tx, oid);
        const kin = ours.tables.filter((each) => areKin(each, kept.oid));
        if (kin.length === 0) return minimumElsewhere(inspecting, minimum, kept, ours);
        return Array.fromAsync(kin, (table) => minimumOn(inspecting, minimum, kept, table));
      };
      for (const oid of minimum.table?.schemas ? await near(inspecting, ours, all) : all)
        found.push(...(await bearingOn(oid)));
      const { inheritance } = ours.reach;
      if (inheritance.lost) throw inheritance.lost;
      const hasArchive = (table: Relation): boolean =>
        inheritance.lineages.some(({ sourceOid }) => areKin(table, sourceOid));
      for (const { oid } of inheritance.archives.filter((archive) => keepsSource(minimum, all, archive)))
        found.push(...(await bearingOn(oid)).map((each) => despiteMoves(each, hasArchive)));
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

export async function inspectMinimum(sql: Sql, namespace: string, minimum: Minimum): Promise<MinimumOn[]> {
  const tx = readingCatalogOnce(sql);
  const inspecting = await beginInspecting(tx, namespace);
  const oids = await tablesKeptBy(inspecting, namespace, minimum);
  await describeAhead(tx, oids);
  return Array.fromAsync(oids, async (oid) => {
    const table = await describeRelation(tx, oid);
    await inspecting.requireReadable(table);
    return minimumOn(inspecting, minimum, table);
  });
}

export async function admitMinimum(tx: Sql, namespace: string, minimum: Minimum): Promise<Objection | undefined> {
  await lockClaims(tx);
  const found = await inspectMinimum(tx, namespace, minimum).catch(asUnusable);
  if (!(found instanceof Unusable)) return undefined;
  // No policy of the namespace can delete from such a table either, so the other schemas need not stop for it.
  const isApart = minimum.table?.schemas && ["MissingGrant", "RowSecurity", "OtherNamespace"].includes(found.reason);
  return { reason: isApart ? "SchemaUnfit" : found.reason, message: found.message };
}

export async function claimMinimum(tx: Sql, namespace: string, minimum: Minimum): Promise<void> {
  const oids = await tablesNamedIn(tx, minimum);
  if (minimum.table?.schemas) await claimAllForMinimum(tx, namespace, minimum.name, oids);
  else if (oids[0] !== undefined) await claimForMinimum(tx, namespace, minimum.name, oids[0]);
}
