// The generator's own record of every row and its owners. Each change also yields the SQL that makes it.

import type { Dice } from "../../support/dice.ts";
import { copiedColumns, historyOf, type Link, type Table } from "./schemas.ts";
import { deleteSql, insertSql, updateSql, type Values } from "./sql.ts";

export interface Row {
  table: Table;
  values: Values;
  /** The row that each of the table's links points at. */
  parents: Row[];
  home?: Row;
  /** Of a person: every address and handle that they have had. */
  identifiers?: unknown[];
}

/** The seed, the person for whom it was made, and a number of its own. */
const MARKER = /zq\d+[a-z]+\d+n\d+z/gi;

export const markersIn = (value: unknown) => [...(JSON.stringify(value).toLowerCase().match(MARKER) ?? [])];

export class World {
  rows: Row[] = [];
  readonly tables: Table[];
  readonly dice: Dice;
  private readonly seed: number;
  private readonly names = new Map<Row, string>();
  private readonly everAdded: Row[] = [];
  private readonly statements: string[] = [];
  private made = 0;

  constructor(seed: number, dice: Dice, tables: Table[]) {
    this.seed = seed;
    this.dice = dice;
    this.tables = tables;
  }

  /** The statements since the last call. */
  takeSql() {
    return this.statements.splice(0);
  }

  rowsIn(table: Table) {
    return this.rows.filter((row) => row.table === table);
  }

  ownersOf(row: Row): Row[] {
    if (row.table.role === "person") return [row];
    if (row.table.role === "home") return this.rows.filter(({ home }) => home === row);
    return [...new Set(row.parents.flatMap((parent) => (parent ? this.ownersOf(parent) : [])))];
  }

  rowsOf(person: Row) {
    return this.rows.filter((row) => this.ownersOf(row).includes(person));
  }

  marker(owner: Row | undefined) {
    return `zq${this.seed}${this.names.get(owner) ?? "nobody0"}n${++this.made}z`;
  }

  /** The link's columns, in one of the spellings that the DataMap promises to match. */
  pointing({ column, style, identifier, parent: table }: Link, parent: Row | undefined): Values {
    const { id = null, region = null, ...rest } = parent?.values ?? {};
    if (!parent || table.isPartitioned)
      return { [column]: id, ...(table.isPartitioned && { [`${column}_region`]: region }) };
    const anyCase = (text: string) => this.dice.pick([text, text, text.toUpperCase()]);
    if (identifier === "email") return { [column]: this.dice.pick(["", " "]) + anyCase(String(rest.email)) };
    if (identifier) return { [column]: rest[identifier] };
    // The quantity is someone else's key.
    if (style === "json") return { [column]: { user: { id }, quantity: this.dice.between(1, 3) } };
    return { [column]: style === "text" ? anyCase(String(id)) : id };
  }

  /** Kinds of person have the same numbers, so that mistaking one for another shows. */
  addPerson(table: Table, number: number) {
    const row: Row = { table, values: {}, parents: [] };
    this.names.set(row, table.name + number);
    const id = table.keyType === "int" ? number : `abcdef00-0000-4000-8000-00000000000${number}`;
    row.values = { id, note: this.marker(row), email: `${this.marker(row)}@example.com`, handle: this.marker(row) };
    row.identifiers = [row.values.email, row.values.handle];
    if (table.home) {
      const taken = this.rowsIn(table.home.parent);
      row.home =
        taken.length > 0 && this.dice.chance(0.35)
          ? this.dice.pick(taken)
          : this.add({
              table: table.home.parent,
              values: { id: taken.length + 1, note: this.marker(row) },
              parents: [],
            });
      row.values.home_id = row.home.values.id;
    }
    return this.add(row);
  }

  addChild(table: Table, parents: Row[], more: Values = {}) {
    const row: Row = { table, values: {}, parents };
    const highest = Math.max(
      0,
      ...this.everAdded.filter((each) => each.table === table).map(({ values }) => Number(values.id)),
    );
    row.values = Object.assign(
      { id: highest + 1, note: this.marker(this.ownersOf(row)[0]) },
      table.isPartitioned && { region: this.dice.pick(["north", "south"]) },
      table.seller && { seller: this.dice.pick(this.rowsIn(table.seller)).values.id },
      ...table.links.map((link, index) => this.pointing(link, parents[index])),
      more,
    );
    return this.add(row);
  }

  /** Every version of a row has a marker of its own. */
  update(row: Row, values: Values, relink: Partial<Row> = {}) {
    this.copyToHistory(row);
    Object.assign(row, relink);
    const changed = { ...values, note: this.marker(this.ownersOf(row)[0]) };
    this.statements.push(updateSql(row.table, row.values, changed));
    row.values = { ...row.values, ...changed };
  }

  /** As `update`, for a row that may be a history's. */
  respell(row: Row, values: Values) {
    if (row.table.role !== "history") return this.update(row, values);
    this.statements.push(updateSql(row.table, row.values, values));
    row.values = { ...row.values, ...values };
  }

  remove(row: Row) {
    this.copyToHistory(row);
    this.statements.push(deleteSql(row.table, row.values));
    this.rows = this.rows.filter((each) => each !== row);
  }

  private add(row: Row) {
    this.rows.push(row);
    this.everAdded.push(row);
    this.statements.push(insertSql(row.table, row.values));
    return row;
  }

  private copyToHistory(row: Row) {
    const table = historyOf(this.tables, row.table);
    if (!table) return;
    const values = Object.fromEntries(copiedColumns(table).map(([to, from]) => [to, row.values[from]]));
    this.rows.push({ table, values, parents: table.copies.pointsAtRow ? [row] : row.parents });
  }
}

export function populate(world: World) {
  const { dice, tables } = world;
  for (const table of tables.filter(({ role }) => role === "person"))
    for (const number of [1, 2, 3]) world.addPerson(table, number);
  for (const table of tables.filter(({ role }) => role === "child")) {
    const [first, second] = table.links.map(({ parent }) => world.rowsIn(parent));
    // Most parents get a child, and the last row is nobody's.
    const parents = [...dice.shuffled(first).slice(0, 5), dice.pick(first), undefined];
    for (const parent of parents)
      world.addChild(table, second ? [parent, parent && dice.chance(0.7) ? dice.pick(second) : undefined] : [parent]);
  }
  for (const { copies } of tables)
    for (const row of copies ? world.rowsIn(copies.source) : []) if (dice.chance(0.4)) world.update(row, {});
}
