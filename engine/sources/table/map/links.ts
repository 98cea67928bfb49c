// One `belongsTo`, resolved against the catalog.

import type { Sql } from "../../../db/database.ts";
import type { MapLink } from "../../../rules/dataMap.ts";
import type { Comparison, KeyOutline } from "../catalog/foreignKeys.sql.ts";
import { areKin, type Column, type Relation } from "../catalog/relations.sql.ts";
import { requireColumn, Unusable } from "../catalog/requirements.ts";
import type { Belonging, MappedTable } from "../plan/plan.ts";
import { INTEGER_TYPES, textArray } from "../sql/fragments.sql.ts";

export interface Linking {
  tx: Sql;
  keys: readonly KeyOutline[];
  /** The mapped table of this oid. Throws if the map gives its rows to nobody. */
  parentAt(oid: number): Promise<MappedTable>;
  /** The table that a name stands for. */
  oidOf(name: string): Promise<number>;
}

const isJson = ({ type }: Column): boolean => type.startsWith("json");

/** Columns as one, for a key. */
export function asOneColumn(columns: readonly Column[], isExact: boolean): Column {
  const [first] = columns as [Column];
  const [name, sql] = [columns.map((each) => each.name).join(), columns.map((each) => each.sql).join(", ")];
  if (columns.length > 1)
    return {
      ...first,
      name,
      sql,
      type: "text",
      isArray: false,
      ignoresCase: false,
      isCollated: false,
      isExact: true,
      parts: columns,
    };
  return isExact && ["text", "varchar"].includes(first.type) && !first.isArray ? { ...first, isExact } : first;
}

export async function linkOf(linking: Linking, table: Relation, link: MapLink): Promise<Belonging> {
  const { column: names = [], references, referencedBy, identifier, path } = link;
  const own = names.map((name) => requireColumn(table, name, "belongsTo"));
  if (path !== undefined && !own.every(isJson))
    throw new Unusable("UnusableColumn", `A path needs a JSON column, and ${own[0]?.sql} is ${own[0]?.declaredSql}.`);
  const withPath = own.map((column) => ({ ...column, path: path?.replace(/^\$?\./, "").split(".") }));
  if (identifier !== undefined) return { column: asOneColumn(withPath, false), identifier, isReversed: false };
  if (referencedBy) return reversedLink(linking, table, referencedBy);

  const keys = keysBetween(linking, table, own);
  if (references) {
    const { parent, columns } = await columnsNamed(linking, references);
    const isDeclared = keys.some(
      (key) => areKin(parent.table, key.parent) && key.referred.join() === namesOf(columns).join(),
    );
    return linkTo(withPath, parent, columns, isDeclared, false);
  }
  const [key, other] = keys;
  if (!key || other)
    throw new Unusable(
      "NoForeignKey",
      `${namesOf(own).join(", ")} has ${key ? "several foreign keys" : "no foreign key"}. Say what it refers to, with references or identifier.`,
    );
  const parent = await linking.parentAt(key.parent);
  const inOrder = key.columns.map((name) => requireColumn(table, name, "belongsTo"));
  return linkTo(
    inOrder,
    parent,
    key.referred.map((name) => requireColumn(parent.table, name, "belongsTo")),
    true,
    false,
  );
}

async function reversedLink(linking: Linking, table: Relation, referencedBy: readonly string[]): Promise<Belonging> {
  const { parent, columns } = await columnsNamed(linking, referencedBy);
  const key = keysBetween(linking, parent.table, columns).find((each) => areKin(table, each.parent));
  const ownNames = key ? columns.map(({ name }) => key.referred[key.columns.indexOf(name)] ?? "") : table.primaryKey;
  if (ownNames.length !== columns.length)
    throw new Unusable(
      "NoForeignKey",
      `referencedBy needs a foreign key from ${parent.table.sql}, or a primary key that fits its columns.`,
    );
  return linkTo(
    ownNames.map((name) => requireColumn(table, name, "referencedBy")),
    parent,
    columns,
    true,
    true,
  );
}

function namesOf(columns: readonly Column[]): string[] {
  return columns.map(({ name }) => name);
}

/** The foreign keys on just these columns, of the table or of any one of its partitions. */
function keysBetween({ keys }: Linking, table: Relation, columns: readonly Column[]): KeyOutline[] {
  const wanted = namesOf(columns).sort().join();
  return keys.filter((key) => areKin(table, key.child) && key.columns.toSorted().join() === wanted);
}

/** Reads names such as `public.customer.id`, which have to be of one table. */
async function columnsNamed(
  linking: Linking,
  names: readonly string[],
): Promise<{ parent: MappedTable; columns: Column[] }> {
  const split = names.map((name) => /^(.+)\.("(?:[^"]|"")+"|[^."]+)$/.exec(name.trim()) ?? []);
  const [oid = 0, other] = new Set(await Array.fromAsync(split, ([, table = ""]) => linking.oidOf(table)));
  if (other) throw new Unusable("NoSuchColumn", `${names.join(", ")} are not columns of one table.`);
  const parent = await linking.parentAt(oid);
  return { parent, columns: split.map(([, , name = ""]) => requireColumn(parent.table, name, "belongsTo")) };
}

function linkTo(
  own: readonly Column[],
  mapped: MappedTable,
  theirs: readonly Column[],
  isDeclared: boolean,
  isReversed: boolean,
): Belonging {
  // A person's key is spelt in the order of its columns, whatever the order of the link's.
  const { primaryKey } = mapped.table;
  const pairs = theirs.map((referred, at) => ({ referred, referring: own[at] as Column }));
  pairs.sort((first, second) => primaryKey.indexOf(first.referred.name) - primaryKey.indexOf(second.referred.name));
  const column = asOneColumn(
    pairs.map(({ referring }) => referring),
    isDeclared,
  );
  const parent = {
    mapped,
    column: asOneColumn(
      pairs.map(({ referred }) => referred),
      true,
    ),
  };
  const hasMany = pairs.some(
    ({ referred, referring }) =>
      referring.isArray || (isJson(referring) && !referring.path) || referred.isArray || isJson(referred),
  );
  if (hasMany && (isReversed || !isPersonKey(parent)))
    throw new Unusable(
      "UnusableColumn",
      `${column.sql} is linked by an array, or by JSON with no path. That can only have a person's key or an identifier.`,
    );
  const comparisons = hasMany ? undefined : pairs.map(({ referred, referring }) => comparisonOf(referred, referring));
  const isPlain = !hasMany && pairs.every(({ referred, referring }) => areComparable(referred, referring));
  return { column, parent: { ...parent, comparisons, isPlain }, isReversed };
}

export function isPersonKey({ mapped, column }: { mapped: MappedTable; column: Column }): boolean {
  return mapped.person?.key.column.name === column.name;
}

function areComparable(first: Column, second: Column): boolean {
  const families = [INTEGER_TYPES, ["text", "varchar"]];
  return (
    first.typeOid === second.typeOid ||
    families.some((types) => types.includes(first.type) && types.includes(second.type))
  );
}

/** Columns of different types are compared as text. */
export function comparisonOf(referred: Column, referring: Column): Comparison {
  const collate = { down: "", up: "" };
  const operator = referred.typeOid === referring.typeOid ? referred.equals : "=";
  if (areComparable(referred, referring))
    return { referred: referred.sql, operator, referring: referring.sql, collate };
  const text = referring.path ? `${referring.sql} #>> ${textArray(referring.path)}` : `${referring.sql}::text`;
  return { referred: `${referred.sql}::text`, operator, referring: text, collate };
}
