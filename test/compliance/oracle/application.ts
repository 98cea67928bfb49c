// What the application does to a held person's rows.

import { historyOf, IDENTIFIERS, isLeaf } from "./schemas.ts";
import type { Row, World } from "./world.ts";

type Change = (world: World, person: Row) => void;

const childrenOf = (world: World, person: Row) => world.rowsOf(person).filter(({ table }) => table.role === "child");

/** Other tables keep the old value for now, so only the hold's memory of it finds their rows. */
const changeIdentifier: Change = (world, person) => {
  const identifier = world.dice.pick(IDENTIFIERS);
  world.update(person, { [identifier]: world.marker(person) + (identifier === "email" ? "@example.org" : "") });
  person.identifiers.push(person.values[identifier]);
};

const rewrite: Change = (world, person) => {
  world.update(world.dice.pick(world.rowsOf(person).filter(({ table }) => table.role !== "history")), {});
};

const addRow: Change = (world, person) => {
  const own = world.rowsOf(person);
  const places = world.tables.flatMap((table) =>
    table.role === "child"
      ? own.filter((row) => row.table === table.links[0].parent).map((row) => ({ table, row }))
      : [],
  );
  const place = world.dice.pick(places);
  if (place) world.addChild(place.table, [place.row]);
};

const giveAway: Change = (world, person) => {
  const row = world.dice.pick(childrenOf(world, person));
  if (!row) return;
  const [link] = row.table.links;
  const parent = world.dice.pick(world.rowsIn(link.parent).filter((each) => !world.ownersOf(each).includes(person)));
  world.update(row, world.pointing(link, parent), { parents: [parent, ...row.parents.slice(1)] });
};

const movePartition: Change = (world, person) => {
  const movable = childrenOf(world, person).filter(({ table }) => table.isPartitioned && isLeaf(world.tables, table));
  const row = world.dice.pick(movable);
  if (row) world.update(row, { region: row.values.region === "north" ? "south" : "north" });
};

const moveOut: Change = (world, person) => {
  if (person.home) world.update(person, { home_id: null }, { home: undefined });
};

/** Deletes a row with all below it, unless a trigger would leave copies that point at nothing: no map can find those. */
const deleteRows: Change = (world, person) => {
  const top = world.dice.pick(childrenOf(world, person));
  if (!top) return;
  const isBelow = (row: Row) => row === top || row.parents.some((parent) => parent && isBelow(parent));
  const rows = world.rows.filter(isBelow);
  const leavesOrphan = (row: Row) => {
    const history = historyOf(world.tables, row.table);
    return history && (row !== top || history.copies.pointsAtRow);
  };
  if (rows.some(leavesOrphan)) return;
  const depth = ({ table }: Row) => world.tables.indexOf(table);
  for (const row of rows.sort((first, second) => depth(second) - depth(first))) world.remove(row);
};

export const CHANGES = [
  changeIdentifier,
  rewrite,
  addRow,
  addRow,
  giveAway,
  movePartition,
  moveOut,
  deleteRows,
  deleteRows,
];
export const FIRST_CHANGE = changeIdentifier;

/** Puts the new identifiers wherever the old ones are. An erasure that comes later cannot know the old ones. */
export function catchUp(world: World, person: Row): string[] {
  return world.tables.flatMap((table) =>
    table.links.flatMap((link, index) => {
      if (!link.identifier) return [];
      const value = String(person.values[link.identifier]);
      // A trigger's copy of the update has the old value too, and its table comes later.
      for (const row of world.rowsIn(table).filter(({ parents }) => parents[index] === person))
        if (String(row.values[link.column]).trim().toLowerCase() !== value)
          world.respell(row, { [link.column]: value });
      return world.takeSql();
    }),
  );
}
