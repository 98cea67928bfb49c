// Generates the tables of a seed, and how their rows come to be someone's.

import type { Dice } from "../../support/dice.ts";

export const IDENTIFIERS = ["email", "handle"] as const;

/** `partition` is a foreign key that only one partition has. `text` and `json` keep the key in another type. */
export type KeyStyle = "declared" | "cascade" | "partition" | "undeclared" | "text" | "json";

export interface Link {
  column: string;
  parent: Table;
  /** How the column has the parent's key, unless it has an identifier of the parent. */
  style?: KeyStyle;
  identifier?: (typeof IDENTIFIERS)[number];
}

export interface Table {
  name: string;
  role: "person" | "home" | "child" | "history";
  erase: "delete" | "clear" | "keep";
  links: Link[];
  keyType: "int" | "uuid";
  hasPrimaryKey: boolean;
  /** Its key is then `id` and `region`. */
  isPartitioned?: boolean;
  /** Of a person: `home_id` makes a home theirs, and perhaps someone else's too. */
  home?: Link;
  /** `seller` has a foreign key to this kind of person, which makes the row no more theirs. */
  seller?: Table;
  /** Of a history: what it copies and when, and whether it points at the row or has the row's own links. */
  copies?: { source: Table; timing: "row" | "statement" | "deferred"; pointsAtRow: boolean };
}

export const isDeclared = ({ style }: Link) => ["declared", "cascade", "partition"].includes(style);

export const historyOf = (tables: Table[], table: Table) => tables.find(({ copies }) => copies?.source === table);

export const isLeaf = (tables: Table[], table: Table) =>
  !tables.some(({ links }) => links.some(({ parent }) => parent === table));

/** Parents come before their children. */
export function generateTables(dice: Dice): Table[] {
  const people = ["customer", "employee", "guest"].slice(0, dice.pick([1, 2, 2, 2, 3])).map(
    (name): Table => ({
      name,
      role: "person",
      erase: dice.pick(["delete", "delete", "delete", "clear", "clear", "keep"]),
      links: [],
      keyType: dice.pick(["int", "int", "uuid"]),
      hasPrimaryKey: true,
    }),
  );
  const homes = generateHomes(dice, people);
  const tables = [...people];
  for (let left = dice.between(2, 5); left > 0; left--) tables.push(generateChild(dice, tables));
  const sources = dice.shuffled(tables).slice(0, dice.pick([0, 1, 1, 2]));
  return [...homes, ...tables, ...sources.map((source) => generateHistory(dice, source))];
}

function generateHomes(dice: Dice, people: Table[]): Table[] {
  const residents = people.filter(({ erase }) => erase !== "keep" && dice.chance(0.6));
  if (residents.length === 0) return [];
  const home: Table = { name: "home", role: "home", erase: "clear", links: [], keyType: "int", hasPrimaryKey: true };
  for (const person of residents)
    person.home = { column: "home_id", parent: home, style: dice.pick(["declared", "undeclared"]) };
  if (residents.every((person) => person.erase === "delete" || !isDeclared(person.home)) && dice.chance(0.7))
    home.erase = "delete";
  return [home];
}

function generateChild(dice: Dice, earlier: Table[]): Table {
  const name = `t${earlier.length}`;
  const isPartitioned = dice.chance(0.3);
  const parents = earlier.filter(({ hasPrimaryKey }) => hasPrimaryKey);
  // Leaning to the newest table makes long chains.
  const first = generateLink(dice, dice.chance(0.5) ? parents.at(-1) : dice.pick(parents), isPartitioned, "");
  const links = dice.chance(0.3) ? [first, generateLink(dice, dice.pick(parents), isPartitioned, "second_")] : [first];
  // A row cannot stay if its foreign key points at one that goes.
  const mustGo = links.some((link) => isDeclared(link) && link.parent.erase === "delete");
  const sellers = earlier.filter(({ role, erase }) => role === "person" && erase !== "delete");
  return {
    name,
    role: "child",
    erase: mustGo ? "delete" : dice.pick(["delete", "delete", "delete", "clear", "keep"]),
    links,
    keyType: "int",
    hasPrimaryKey: dice.chance(0.8),
    isPartitioned,
    seller: dice.chance(0.3) ? dice.pick(sellers) : undefined,
  };
}

function generateLink(dice: Dice, parent: Table, isPartitioned: boolean, prefix: string): Link {
  const isPerson = parent.role === "person";
  if (isPerson && dice.chance(0.3)) return { column: `${prefix}target`, parent, identifier: dice.pick(IDENTIFIERS) };
  const styles: KeyStyle[] = ["declared", "cascade", "undeclared", "undeclared"];
  if (isPartitioned) styles.push("partition", "partition");
  if (isPerson) styles.push("text", "json");
  const style = dice.pick(styles);
  return { column: prefix + (style === "json" ? "payload" : `${parent.name}_id`), parent, style };
}

function generateHistory(dice: Dice, source: Table): Table {
  const pointsAtRow = source.role === "person" || (source.hasPrimaryKey && dice.chance(0.5));
  return {
    name: `${source.name}_history`,
    role: "history",
    erase: "delete",
    links: pointsAtRow
      ? [{ column: "source", parent: source, style: "undeclared" }]
      : source.links.map((link) => (isDeclared(link) ? { ...link, style: "undeclared" } : link)),
    keyType: "int",
    hasPrimaryKey: dice.chance(0.5),
    copies: { source, timing: dice.pick(["row", "row", "statement", "deferred"]), pointsAtRow },
  };
}

export const keyColumns = (table: Table) => (table.isPartitioned ? ["id", "region"] : ["id"]);

export const linkColumns = ({ column, parent }: Link) =>
  parent.isPartitioned ? [column, `${column}_region`] : [column];

/** A history's columns, each with the column of the source that it copies. */
export function copiedColumns({ links, copies: { source, pointsAtRow } }: Table): [string, string][] {
  const linking = links.flatMap(linkColumns);
  const from = pointsAtRow ? keyColumns(source) : linking;
  const pairs = linking.map((column, index): [string, string] => [column, from[index]]);
  pairs.push(["note", "note"]);
  if (source.role === "person") pairs.push(["contact", "email"]);
  return pairs;
}
