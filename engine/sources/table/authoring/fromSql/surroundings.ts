import type { Sql } from "../../../../db/database.ts";
import { foreignKeysTo, isFollowedOnUpdate, type KeyConstraint } from "../../catalog/foreignKeys.sql.ts";
import { describeRelation, type Relation } from "../../catalog/relations.sql.ts";
import { grantsOf, readGrants, schemaGrants } from "../../catalog/requirements.ts";
import { keyIndexesFor } from "../../plan/indexes.ts";
import type { ForeignKey } from "../../plan/plan.ts";

export interface Needs {
  notes: string[];
  statements: string[];
}

/** A key that a delete meets. Its `effect` is what it does under a plain DELETE. */
export interface MetKey extends ForeignKey {
  referredColumns: string[];
  /** What it does under the drafted policy. */
  policyEffect: ForeignKey["effect"];
}

export interface Surroundings extends Needs {
  fields: { cascade?: string[]; setNull?: string[] };
  keys: MetKey[];
}

export function metKey(key: KeyConstraint, from: Relation, to: Relation, effect = key.onDelete): MetKey {
  const { name, referringOids: fromOids, referredOids: toOids, referringColumns: columns } = key;
  const { comparisons, referredColumns } = key;
  return { name, from, to, fromOids, toOids, columns, referredColumns, comparisons, effect, policyEffect: effect };
}

/** What a plain DELETE from the table and its `children` does through foreign keys, as a policy's fields, and what those need. */
export async function surroundingsOf(
  sql: Sql,
  table: Relation,
  role: string,
  children: readonly Relation[] = [],
): Promise<Surroundings> {
  const [keys, statements]: [MetKey[], string[]] = [[], []];
  const deletedFrom = new Map([table, ...children].map((each) => [each.oid, each]));
  for (const parent of deletedFrom.values()) {
    for (const key of await foreignKeysTo(sql, parent)) {
      const known = [...deletedFrom.values()].find(({ family }) => family.includes(key.referring));
      const root = await describeRelation(sql, key.referringRoot);
      const from = known ?? root;
      const indexed = key.onDelete === "block" ? await describeRelation(sql, key.referring) : root;
      statements.push(...keyIndexesFor(indexed, key.referringColumns), ...schemaGrants(key.closedSchemas, role));
      if (key.onDelete === "delete") deletedFrom.set(from.oid, from);
      const met = metKey(key, from, parent);
      keys.push(met);
      if (from !== table) statements.push(...grantsThrough(met, role));
      // Lapse blocks a row rather than change a column that another key follows.
      if (key.onDelete === "change" && (await isFollowedOnUpdate(sql, from, met.columns))) met.policyEffect = "block";
    }
  }

  // In `cascade`, the table's NO ACTION keys to itself would take young rows too, which no DELETE does.
  const own = new Set(keys.filter(({ from }) => from === table).map(({ effect }) => effect));
  const listsItself = own.has("delete") && !own.has("block");
  const listed = [...deletedFrom.values()].filter((each) => each !== table || listsItself);
  const isListed = ({ from }: MetKey): boolean => listed.some(({ oid }) => oid === from.oid);
  for (const key of keys) {
    if (key.effect === "delete" && !isListed(key)) key.policyEffect = "block";
    if (key.effect === "block" && isListed(key) && key.to === table) key.policyEffect = "delete";
  }
  const cascade = listed.filter((each) => !children.includes(each)).map((each) => each.sql);
  const changed = keys.filter(({ effect, from }) => effect === "change" && !deletedFrom.has(from.oid));
  const setNull = [...new Set(changed.map(({ from }) => from.sql))];
  const isEmptiedFirst = ({ from, to }: MetKey): boolean => to === table && children.includes(from);
  return {
    fields: { ...(cascade.length > 0 && { cascade }), ...(setNull.length > 0 && { setNull }) },
    notes: keys.flatMap((key) => (isEmptiedFirst(key) ? [] : (noteOn(key, table, isListed(key)) ?? []))),
    statements,
    keys,
  };
}

function grantsThrough({ effect, from, columns }: MetKey, role: string): string[] {
  if (effect === "block") return readGrants(from, role);
  const deletes = effect === "delete";
  const lockColumn = deletes ? undefined : from.columns.find(({ name }) => columns.includes(name));
  return grantsOf(from, { deletes, inserts: false, updates: [], lockColumn }, role);
}

function noteOn({ name, from, effect, policyEffect }: MetKey, table: Relation, isListed: boolean): string | undefined {
  if (effect === "block" && isListed)
    return `Where ${name} would make a DELETE fail, this policy can delete the rows of ${from.sql} that refer through it.`;
  if (from === table && effect === "delete" && policyEffect === "block")
    return `A row stays blocked while one that is not due refers to it through ${name}. With ${from.sql} in cascade both would go, and so would rows that refer through its NO ACTION keys.`;
  if (from === table && effect !== "delete") return undefined;
  if (effect === "block") return `Rows that ${from.sql} refers to stay blocked, unless it is in cascade.`;
  return `Rows of ${from.sql} would ${effect === "delete" ? "be deleted with" : "lose their reference to"} their parent.`;
}

/** Lapse refuses a table of which it might not see every row. */
export async function rowSecurityNeeds(sql: Sql, tables: readonly Relation[], role: string): Promise<Needs> {
  const hiding = await tablesHidingRows(sql, tables, role);
  if (hiding.length === 0) return { notes: [], statements: [] };
  return {
    notes: [
      `Row security is on for ${hiding.join(", ")}. Lapse must see every row, also those that your job's role does not, so its role needs BYPASSRLS. That statement takes a superuser.`,
    ],
    statements: [`ALTER ROLE ${role} BYPASSRLS;`],
  };
}

/** Those whose row security binds the role, which is quoted and need not exist yet. */
async function tablesHidingRows(sql: Sql, tables: readonly Relation[], role: string): Promise<string[]> {
  const found = await sql.query<{ oid: number }>(
    `SELECT c.oid FROM pg_class c LEFT JOIN pg_roles r ON r.oid = to_regrole($2)
      WHERE c.oid = ANY($1::oid[]) AND relrowsecurity
        AND (rolsuper OR rolbypassrls OR (pg_has_role(r.oid, relowner, 'USAGE') AND NOT relforcerowsecurity)) IS NOT TRUE`,
    [tables.map(({ oid }) => oid), role],
  );
  return [...new Set(tables.filter(({ oid }) => found.some((each) => each.oid === oid)).map((table) => table.sql))];
}
