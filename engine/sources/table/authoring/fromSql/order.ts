// A job runs its statements in order, and policies run side by side. A draft is refused where that could matter.

import type { Relation } from "../../catalog/relations.sql.ts";
import { Printer } from "../../sql/printer.ts";
import { SelfReading } from "../../sql/selfReading.ts";
import { findAll, type Node, partsOf, SqlProblem, type Table } from "../../sql/tree.ts";
import { areDisjoint, passes, type Values, valuesAfter } from "./assignments.ts";
import { type Cleanup, withItsChildren } from "./cleanup.ts";
import { type Link, linkIn } from "./links.ts";
import { aliasOf } from "./parts.ts";
import type { MetKey } from "./surroundings.ts";

/** A statement, and the keys that its deletes meet. With no database it has none. */
export interface Acting {
  cleanup: Cleanup;
  keys: readonly MetKey[];
}

/** The tables that hold a table's rows, as a partition holds some of its parent's. */
export type Leaves = (table: Table | Relation) => readonly string[];

/** Columns that an UPDATE sets, or that a key sets when its parent goes. */
interface Change {
  table: Table | Relation;
  columns: string[];
}

const WAY_OUT =
  "Policies run in no order, so other rows could go. Write tests that hold in either order, or keep both in the job.";

/** Throws if the rows that `own` takes depend on whether `other` has run. Otherwise, whether `other` adds to them. */
export function gainsFrom(own: Acting, other: Acting, leavesOf: Leaves): boolean {
  requireApartFromMoves(own, other, leavesOf);
  const { table, assignments } = other.cleanup.write;
  const changes = [
    ...(assignments ? [{ table, columns: assignments.map(({ name = "" }) => name) }] : []),
    ...other.keys.filter(({ effect }) => effect === "change").map(({ from, columns }) => ({ table: from, columns })),
  ];
  const parts = [own, ...own.cleanup.children.map(({ cleanup }) => ({ cleanup, keys: [] }))];
  const gains = changes.flatMap((each) => parts.map((part) => gainsFromChange(part, other.cleanup, each, leavesOf)));
  return gainsFromDeletes(own.cleanup, other, leavesOf) || gains.includes(true);
}

/** Where one statement archives rows that another deletes or changes, their order decides what the archive gets. */
function requireApartFromMoves(own: Acting, other: Acting, leavesOf: Leaves): void {
  const [first, second] = [own.cleanup, other.cleanup];
  const [ours, theirs] = [first.write.copy?.table, second.write.copy?.table];
  if (!ours && !theirs) return;
  const isOneTable = overlap(leavesOf, first.write.table, second.write.table);
  if (isOneTable && ((ours && theirs && overlap(leavesOf, ours, theirs)) || areDisjoint(first.tests, second.tests)))
    return;
  const writtenBy = ({ cleanup, keys }: Acting): (Table | Relation)[] => [
    ...withItsChildren(cleanup).map(({ write }) => write.table),
    ...keys.filter(({ effect }) => effect === "delete").map(({ from }) => from),
  ];
  if (writtenBy(own).some((table) => writtenBy(other).some((each) => overlap(leavesOf, table, each))))
    throw new SqlProblem(
      `It and statement ${second.statement.number} may take the same rows, and one of them archives. ${WAY_OUT}`,
    );
}

function overlap(leavesOf: Leaves, first: Table | Relation, second: Table | Relation): boolean {
  return leavesOf(first).some((leaf) => leavesOf(second).includes(leaf));
}

function gainsFromDeletes(own: Cleanup, { cleanup: other, keys }: Acting, leavesOf: Leaves): boolean {
  if (other.write.assignments) return false;
  const deleted = [
    ...withItsChildren(other).map(({ write }) => write.table),
    ...keys.filter(({ effect }) => effect === "delete").map(({ from }) => from),
  ];
  const isDeleted = (table: Table): boolean => deleted.some((each) => overlap(leavesOf, each, table));
  const reading = readingOf(isDeleted);
  // Under a foreign key, the row that is read stays for as long as the row that refers to it.
  const followsKeys = (test: Node, from: Table, alias: string): boolean => {
    const link = linkIn(test, alias);
    if (!link || !keys.some((key) => isKeyOf(link, from, key, leavesOf))) return false;
    return link.tests.every((part) => reading.staysTrue(part) || followsKeys(part, link.table, aliasOf(link.table)));
  };
  // A row that the other policy takes goes without the children that only this one knows of.
  const children = isDeleted(own.write.table) ? own.children.map(({ cleanup }) => cleanup) : [];
  const dependent = [own, ...children].flatMap(({ tests, write, alias }) =>
    tests.filter((test) => reading.reads(test) && !followsKeys(test, write.table, alias)),
  );
  const lost = dependent.find((test) => !reading.staysTrue(test));
  if (lost) throw new SqlProblem(`It reads rows that statement ${other.statement.number} deletes. ${WAY_OUT}`, lost);
  return dependent.length > 0;
}

function isKeyOf({ table, on }: Link, from: Table, key: MetKey, leavesOf: Leaves): boolean {
  const bound = key.from.leaves.filter(({ oid }) => key.fromOids.includes(oid)).map(({ sql }) => sql);
  return (
    key.effect !== "change" &&
    key.columns.length === Object.keys(on).length &&
    key.columns.every((column, index) => on[column] === key.referredColumns[index]) &&
    leavesOf(from).every((leaf) => bound.includes(leaf)) &&
    overlap(leavesOf, key.to, table)
  );
}

function gainsFromChange({ cleanup: own, keys }: Acting, other: Cleanup, change: Change, leavesOf: Leaves): boolean {
  const refuse = (what: string, about?: Node): SqlProblem =>
    new SqlProblem(`It ${what}, which statement ${other.statement.number} changes. ${WAY_OUT}`, about);
  const isChanged = (table: Table | Relation): boolean => overlap(leavesOf, table, change.table);
  const changed = (names: readonly string[]): string | undefined => change.columns.find((name) => names.includes(name));
  const { assignments } = other.write;
  const values: Values = assignments ? valuesAfter(assignments) : new Map();
  const isApart = assignments !== undefined && areDisjoint(own.tests, other.tests);

  const taking = keys.filter(({ policyEffect, from }) => policyEffect === "delete" && isChanged(from));
  const spared = assignments && changed(taking.flatMap(({ columns }) => columns));
  if (spared) throw refuse(`deletes rows through ${spared}`);
  const set = own.write.assignments && isChanged(own.write.table) && !isApart ? valuesAfter(own.write.assignments) : [];
  const [rival] = [...set].find(([name, value]) => changed([name]) && values.get(name) !== value) ?? [];
  if (rival) throw refuse(`sets ${rival}`);

  const gains = own.tests.map((test) => {
    const readsOthers = findAll(test, "RangeVar").some(isChanged);
    const column = readsOthers || isChanged(own.write.table) ? changed(columnsIn(test)) : undefined;
    // The change may bring a row within a test, and never take one out.
    if (column && (readsOthers || !(isApart || passes(test, values)))) throw refuse(`reads ${column}`, test);
    return column !== undefined;
  });
  return gains.includes(true);
}

function columnsIn(test: Node): string[] {
  const names = [
    ...findAll(test, "ColumnRef").map(({ fields }) => fields),
    ...findAll(test, "JoinExpr").map(({ usingClause }) => usingClause),
  ];
  return names.flatMap((name) => partsOf(name));
}

function readingOf(isDeleted: (table: Table) => boolean): SelfReading {
  const printer = new Printer({
    row: { name: "", alias: "", columns: undefined, role: "row" },
    tableOf: (table) => ({ relation: undefined, isOwn: isDeleted(table) }),
  });
  return new SelfReading(printer, undefined);
}
