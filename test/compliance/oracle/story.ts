// Generates all that happens in a seed, and what must come of it, before Lapse sees any of it.

import { dice as diceFor } from "../../support/dice.ts";
import { CHANGES, catchUp, FIRST_CHANGE } from "./application.ts";
import { clearedValues, mapOf } from "./map.ts";
import { generateTables, historyOf, isDeclared, isLeaf, type Table } from "./schemas.ts";
import { createSql, type Values } from "./sql.ts";
import { markersIn, populate, type Row, World } from "./world.ts";

/** Every table's rows, by its name. */
export type Contents = Record<string, Values[]>;

export type Story = ReturnType<typeof generateStory>;

const PLOTS = { hold: 6, plain: 3, undo: 2, unmapped: 2, unmappedHistory: 2, nearMatch: 1, nobody: 1 };
const MOST_DRAWS = 50;

/** Draws schemas until one lends itself to the plot. */
function setScene(seed: number, plot: string) {
  for (let draw = 1; ; draw++) {
    const dice = diceFor(seed, `people ${draw}`);
    const world = new World(seed, dice, generateTables(dice));
    populate(world);
    const people = world.rows.filter(({ table }) => table.role === "person");
    const person = dice.pick(people);
    const markers = new Set(markersOf(world.rowsOf(person)));
    const hasNearMatch = plot === "nearMatch" && addNearMatch(world, person);
    const undo = plot === "undo" ? expireSome(world) : undefined;
    const unmapped = { unmapped: personalLeaf, unmappedHistory: ownHistory }[plot]?.(world, person) as
      | Table
      | undefined;
    if (hasNearMatch || undo || unmapped || ["hold", "plain", "nobody"].includes(plot) || draw === MOST_DRAWS)
      return { world, people, person, markers, hasNearMatch, undo, unmapped };
  }
}

export function generateStory(seed: number) {
  const schema = `seed${seed}`;
  const plot = diceFor(seed, "plot").pick(Object.entries(PLOTS).flatMap(([name, weight]) => Array(weight).fill(name)));
  const { world, people, person, markers, hasNearMatch, undo, unmapped } = setScene(seed, plot);
  const { dice, tables } = world;
  const remember = () => {
    for (const marker of markersOf(world.rowsOf(person))) markers.add(marker);
  };
  const sql = [...tables.flatMap((table) => createSql(table, schema)), ...world.takeSql()];
  const held = dice.chance(0.6) ? person : dice.pick(people);
  const hold = plot === "hold" ? changeUnderHold(world, held, remember) : undefined;

  const own = plot === "nobody" ? [] : world.rowsOf(person);
  const isShared = (row: Row) => row.table.role === "home" && world.ownersOf(row).length > 1;
  const taken = own.filter((row) => row.table.erase !== "keep" && !isShared(row));
  const heldRows = world.rowsOf(held);
  return {
    seed,
    schema,
    sql,
    map: mapOf(tables, schema),
    unmapped: unmapped && {
      table: `${schema}.${unmapped.name}`,
      map: mapOf(
        tables.filter((table) => table !== unmapped),
        schema,
      ),
    },
    undo,
    archive: undo || unmapped ? undefined : archiveSome(world, seed, hold ? heldRows : []),
    hold: hold && {
      ...hold,
      rows: contentsOf(tables, heldRows),
      stopsErasure: taken.some((row) => heldRows.includes(row)),
    },
    subject: plot === "nobody" ? { email: "nobody@example.com" } : subjectFor(world, person),
    state: plot === "nobody" ? "NoMatch" : hasNearMatch ? "NearMatches" : "Complete",
    /** The note of each row that is the person's when they ask. */
    notes: own.map(({ values }) => values.note).sort(),
    /** All that the person's rows have ever had. */
    markers: [...markers],
    /** What the held person's identifiers are, or were. A row that two people share has those of both. */
    heldIdentifiers: hold ? markersIn(held.identifiers) : [],
    erasesNothing: tables.every(({ erase }) => erase === "keep"),
    before: contentsOf(tables, world.rows),
    after: contentsOf(
      tables,
      world.rows.flatMap((row) => (taken.includes(row) ? erased(row) : row)),
    ),
    /** The person's rows that stay as they are, which the certificate has to count. */
    left: contentsOf(
      tables,
      own.filter((row) => !taken.includes(row)),
    ),
  };
}

const markersOf = (rows: Row[]) => markersIn(rows.map(({ values }) => values));

function contentsOf(tables: Table[], rows: Row[]): Contents {
  const valuesIn = (table: Table) => rows.filter((row) => row.table === table).map(({ values }) => values);
  return Object.fromEntries(tables.map((table) => [table.name, valuesIn(table)]));
}

function erased(row: Row): Row[] {
  const { table, values } = row;
  return table.erase === "clear" ? [{ ...row, values: { ...values, ...clearedValues(table, values.id) } }] : [];
}

function subjectFor({ dice }: World, { table, values }: Row) {
  return dice.pick([
    { [table.name]: String(values.id) },
    { email: String(values.email).toUpperCase() },
    { handle: values.handle },
  ]);
}

/** A handle in another letter case may be someone else's. */
function addNearMatch(world: World, person: Row): boolean {
  const table = world.tables.find(
    ({ role, links: [link], erase }) => role === "child" && erase !== "keep" && link.identifier === "handle",
  );
  if (table) world.addChild(table, [], { target: String(person.values.handle).toUpperCase() });
  return table !== undefined;
}

/** Only its values look personal, and it may have none until the erasure itself fills it. */
function ownHistory({ tables }: World, { table }: Row): Table | undefined {
  return table.erase === "keep" ? undefined : historyOf(tables, table);
}

/** A table that looks personal, and whose absence from the map blocks no delete. */
function personalLeaf({ tables, dice }: World): Table | undefined {
  const looksPersonal = ({ links }: Table) =>
    links.some(
      (link) =>
        isDeclared(link) ||
        link.identifier === "email" ||
        (link.parent.role === "person" && link.column === `${link.parent.name}_id`),
    );
  const others = tables.filter(
    (table) =>
      table.role === "child" &&
      isLeaf(tables, table) &&
      looksPersonal(table) &&
      !historyOf(tables, table) &&
      !table.links.some((link) => isDeclared(link) && link.parent.erase === "delete"),
  );
  return dice.pick(others);
}

/** A policy takes some rows first, and keeps copies of them. */
function expireSome(world: World) {
  const { tables, dice } = world;
  const table = dice.pick(
    tables.filter(
      (each) => each.role === "child" && each.erase === "delete" && isLeaf(tables, each) && !historyOf(tables, each),
    ),
  );
  if (!table) return undefined;
  const rows = dice.shuffled(world.rowsIn(table)).slice(1);
  world.rows = world.rows.filter((row) => !rows.includes(row));
  const ids = rows.map(({ values }) => values.id);
  return { table: table.name, sql: `UPDATE ${table.name} SET at = now() - interval '100 days' WHERE id IN (${ids});` };
}

/** A policy moves some rows to files, or to an archive table that the map does not name. They count as their table's still. */
function archiveSome(world: World, seed: number, held: Row[]) {
  const [{ tables }, dice] = [world, diceFor(seed, "archive")];
  const isReferredTo = (table: Table) =>
    tables.some(({ links }) => links.some((link) => link.parent === table && isDeclared(link)));
  const table = dice.pick(
    tables.filter((each) => each.role === "child" && !isReferredTo(each) && !historyOf(tables, each)),
  );
  if (!table || dice.chance(0.4)) return undefined;
  // A held row would be moved on its release, while the certificate counts it.
  const rows = world.rowsIn(table).filter((row) => !held.includes(row) && dice.chance(0.7));
  const { name, hasPrimaryKey } = table;
  // A row in a file is no parent to those that stay behind.
  const toFiles = isLeaf(tables, table) && dice.chance(0.6);
  return {
    table: name,
    rows: rows.length,
    toFiles,
    sql: `${toFiles ? "" : `CREATE TABLE ${name}_archive (LIKE ${name}${hasPrimaryKey ? " INCLUDING INDEXES" : ""});`}
      UPDATE ${name} SET at = now() - interval '100 days' WHERE note = ANY('{${rows.map(({ values }) => values.note)}}');`,
  };
}

function changeUnderHold(world: World, person: Row, afterChange: () => void) {
  const subject = subjectFor(world, person);
  const atStart = world.rows.map(({ values }) => String(values.note));
  const markers = new Set(markersOf(world.rowsOf(person)));
  const others = Array.from({ length: world.dice.between(2, 6) }, () => world.dice.pick(CHANGES));
  for (const change of world.dice.shuffled([FIRST_CHANGE, ...others])) {
    change(world, person);
    for (const marker of markersOf(world.rowsOf(person))) markers.add(marker);
    afterChange();
  }
  const changes = world.takeSql();
  const catchingUp = catchUp(world, person);
  afterChange();
  return {
    subject,
    changes,
    catchingUp,
    markers: [...markers],
    strangers: atStart.filter((marker) => !markers.has(marker)),
  };
}
