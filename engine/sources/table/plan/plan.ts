import { isDeepStrictEqual } from "node:util";
import type { Erase } from "../../../rules/dataMap.ts";
import type { SubjectKind } from "../../../rules/hold.ts";
import { currentVersion, type Policy } from "../../../rules/rules.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import type { Comparison, Direction } from "../catalog/foreignKeys.sql.ts";
import type { Column, Relation } from "../catalog/relations.sql.ts";
import type { Unusable } from "../catalog/requirements.ts";
import type { Expression } from "../sql/compile.ts";

/** Which subjects a column takes. With none of these, it takes every account, and the value by which any person is named. */
export interface Matching {
  /** It takes the pins that have one of these names for their table. */
  pinsOf?: string[] | undefined;
  /** It has this identifier of the map, or the key of this kind of person. */
  identifier?: string | undefined;
  /** It takes plain accounts too. Any identifier takes those that are e-mail addresses or UUIDs. */
  isAccount?: boolean | undefined;
  /** It is in the person's own row, so a value that was only found in someone's row would make them another person too. */
  isNamedOnly?: boolean | undefined;
  /** It takes a person only by an e-mail address or a UUID. */
  takesLess?: boolean | undefined;
  /** If set: whether it takes only e-mail addresses and UUIDs, or only other values. */
  identifiersOnly?: boolean | undefined;
}

/** One step from a row to those of another table. */
export interface Hop {
  table: Relation;
  comparisons: Comparison[];
  /** In place of `comparisons`: the two columns have a value in common, in any letter case. */
  sharing?: { ours: Column; theirs: Column };
}

export interface SubjectColumn extends Matching {
  kind: SubjectKind;
  column: Column;
  /** For a collated column: the values to report wherever Postgres finds them equal to the row's. With `sharing`: the only ones to look for. */
  named?: readonly string[] | undefined;
  /** For a column of another table: the foreign key between the two, and our columns in it. */
  via?: Hop & {
    /** The tables on the way to it, nearest first. */
    between?: Hop[];
    refersToUs: boolean;
    columns: string[];
    missingIndexes: string[];
  };
}

/** A foreign key, and what it means for a policy. */
export interface ForeignKey {
  name: string;
  /** The tables to read the referring and the referred rows through. */
  from: Relation;
  to: Relation;
  /** The relations within those whose rows it binds. */
  fromOids: number[];
  toOids: number[];
  columns: string[];
  comparisons: Comparison[];
  /** Deleting a row deletes those that refer to it, changes their key, or cannot happen while they exist. */
  effect: "delete" | "change" | "block";
  /** It is from `children`, and nothing makes its parent's columns unique. */
  mayShare?: boolean;
  /** It is ON DELETE CASCADE. Set only where some key has an `ownership`. */
  isCascade?: boolean;
  /** Set on a key to a dependent, where the referring row may belong to a row that stays. */
  ownership?: Ownership;
}

/** The keys of one table, by which its rows belong to others. */
export interface Ownership {
  /** Those that lead towards the policy's table. A row belongs to all that it refers to through them. */
  above: ForeignKey[];
  /** Those to its own table, or to one below it. They count only for a row that refers to nothing above. */
  others: ForeignKey[];
}

/** A governed table whose held rows protect, from every policy, the rows that refer to them through `preserving`. */
export interface Owner {
  table: Relation;
  subjects: SubjectColumn[];
  preserving: ForeignKey[];
}

/** How the clock's index can be read. */
export interface ClockIndex {
  /** It is partial, or starts with a column that `where` fixes. */
  needsWhere: boolean;
  /** It gives rows in the clock's order, which BRIN does not. */
  ordered: boolean;
  /** There is none, so the table is read in the order of its pages. */
  absent?: boolean;
}

export interface Clock {
  /** For a row `t`. A policy with no clock has a constant one. */
  sql: string;
  type: string;
  column?: Column;
  expression?: Expression;
  timeZone: string | undefined;
  /** Milliseconds in one of an integer's units. */
  unit: number;
  /** Set for an integer that counts from another time than 1970, or has other bits below its time. */
  packing?: { epoch: number; shift: number } | undefined;
}

/** A column, and what a policy sets it to. */
export interface Cleared {
  column: Column;
  value: string | null;
  /** In place of `value`: SQL for the row `t`, of the column's type. */
  expression?: string;
  /** It is a soft delete's stamp, so only the policy's condition says that a row is done. */
  isStamp?: boolean;
}

export type Where = { column: Column; operator: TableSpec["where"][number]["operator"]; values: string[] }[];

/** The rows that a rule means, and where their age comes from. */
export interface Selection {
  table: Relation;
  clock: Clock;
  where: Where;
  condition: Expression | undefined;
  /** Empty unless the rule clears. A row that has all these values is done. */
  clear: Cleared[];
}

/** A minimum, as it bears on one of a policy's tables. */
export interface MinimumOn extends Selection {
  name: string;
  minAge: number;
  /** The partitions that it is on, if it is not on the whole table. */
  only: number[] | undefined;
  /** If it is on another table: the keys that lead from the policy's rows to those that it keeps. */
  through?: { keys: ForeignKey[]; direction: Direction };
}

/** A range partition on the clock. */
export interface Partition extends Pick<Relation, "oid" | "sql" | "estimatedRows"> {
  /** The latest instant that a row of it could have. */
  lastClock: number;
  /** It could have a clock that is taken for unset. */
  reachesBefore1971: boolean;
}

/** A policy's `purgeId`, as it bears on the rows that this or another policy destroys. */
export interface FileColumn extends Pick<Selection, "table" | "where" | "clear"> {
  policy: string;
  column: Column;
  targets: string[];
  /** The one of our tables through which its rows are read. */
  through: Relation;
  /** The `where` of the table's other policies. A row that only those select has no file here. */
  rivals: Where[];
}

/** A table whose rows go to an archive. */
export interface Move {
  from: Relation;
  to: Relation;
  columns: Column[];
  /** The archive has a trigger, a foreign key or a deferrable constraint. */
  hasTriggers: boolean;
}

export interface Archiving {
  /** The policy's own table comes first. */
  moves: Move[];
  /** Why no row may be moved. It stops neither an erasure nor an export. */
  trouble?: Unusable;
}

/** A table policy resolved against the catalog: all that its statements are built from. */
export interface TablePlan extends Owner, Selection {
  /** What its action does to a row. */
  write: "delete" | "update" | "none";
  /** The policy's own account columns, as an erasure compares them. */
  accounts: SubjectColumn[];
  /** The same as a hold does, which matches more. */
  nearAccounts: SubjectColumn[];
  stamp: Column[];
  /** From every policy on one of its tables, in the order in which their tables are locked. */
  files: FileColumn[];
  /** Some table has a column that names large objects. */
  hasLargeObjects: boolean;
  /** Those that may be dropped whole, oldest first. */
  partitions: Partition[];
  /** Set if the policy has an archive table. */
  archive?: Archiving | undefined;
  minimums: MinimumOn[];
  /** Where expressions have failed on some row: the SQLSTATE of the failure on `t`, or NULL. */
  failure?: string;
  index: ClockIndex;
  /** The columns that identify a row in receipts. If there are none, its ctid does. */
  identity: Column[];
  /** The tables in `cascade`, `children` and `setNull`, and the columns through which holds reach each. */
  cascade: (Pick<Owner, "table" | "subjects"> & { keepsRows?: boolean })[];
  /** The keys to the tables that it deletes from. One that blocks is left to Postgres if Lapse cannot read its table. */
  keys: ForeignKey[];
  owners: Owner[];
  /** Set if the policy stands for a table of the map. */
  mapped?: MappedTable | undefined;
}

/** A table of the map whose rows are people's. */
export interface MappedTable {
  /** As the map spells it. */
  name: string;
  table: Relation;
  /** The table that had its name before a rename counts as it too. */
  formerOids: number[];
  erase: Erase;
  clear: Cleared[];
  /** Set if each row is a person. */
  person?: { key: SubjectColumn; identifiers: SubjectColumn[] } | undefined;
  links: Belonging[];
  /** Where a link is `referencedBy`: all that can refer to a row, and so share it. */
  sharers: (Hop & { mapped: MappedTable | undefined })[];
  /** An erasure takes the rows of lower ranks first. Those are the tables that refer to this one. */
  rank: number;
}

/** One `belongsTo`. */
export interface Belonging {
  column: Column;
  /** The identifier that the column has, if it refers to no table. */
  identifier?: string | undefined;
  /** The tables of people who have that identifier, each with its column. */
  people?: { mapped: MappedTable; column: Column }[];
  parent?: {
    mapped: MappedTable;
    column: Column;
    /** Undefined for an array, and for JSON with no path. */
    comparisons: Comparison[] | undefined;
    /** The two columns are compared as they are, through any index. */
    isPlain: boolean;
  };
  /** It is the parent that refers to this row. */
  isReversed: boolean;
}

// Whoever can read a policy can read these messages, so they name no hold.

export function specOf(policy: Policy): TableSpec | undefined {
  return currentVersion(policy)?.spec.table;
}

/** The table, and all in its `cascade`. */
export function tablesIn({ table, cascade }: Pick<TablePlan, "table" | "cascade">): Relation[] {
  return [...new Set([table, ...cascade.map((listed) => listed.table)])];
}

/** Whether no row can be reached from two of the table's rows, or be one of them. */
export function isTree({ family }: Relation, keys: readonly ForeignKey[]): boolean {
  const reached = [...family, ...keys.flatMap(({ fromOids }) => fromOids)];
  return new Set(reached).size === reached.length && !keys.some(({ mayShare }) => mayShare);
}

/** Keys that differ only in their names and referring partitions, as one. */
export function mergeKeys(keys: readonly ForeignKey[]): ForeignKey[] {
  const alike = Map.groupBy(keys, ({ from, toOids, comparisons, effect, isCascade }) =>
    JSON.stringify([from.oid, toOids, comparisons, effect, isCascade]),
  );
  return [...alike.values()].map((group) => ({
    ...(group[0] as ForeignKey),
    fromOids: [...new Set(group.flatMap(({ fromOids }) => fromOids))],
  }));
}

/** The tables that the policy destroys rows of. */
export function tablesEmptiedBy({ table, cascade }: TablePlan): Relation[] {
  return tablesIn({ table, cascade: cascade.filter(({ keepsRows }) => !keepsRows) });
}

export function expressionsOf({ clock, condition }: Selection): Expression[] {
  return [clock.expression ?? [], condition ?? []].flat();
}

function tablesAround({ links, sharers }: MappedTable): Relation[] {
  const parents = links.flatMap(({ parent }) => parent?.mapped ?? []);
  return [...[...parents, ...sharers].map(({ table }) => table), ...parents.flatMap(tablesAround)];
}

/** The real columns behind one that may stand for several. */
export function partsOfKey(column: Column): readonly Column[] {
  return column.parts ?? [column];
}

/** For the receipts of rows that the policy has moved to its archive table. */
export function movedBy({ archive }: TablePlan): { to: string; has(): boolean } | undefined {
  const to = archive?.moves[0]?.to.sql;
  return to === undefined ? undefined : { to, has: () => true };
}

/** The other tables that its statements read or insert into. */
export function tablesReadBy(plan: TablePlan): Relation[] {
  const subjects = [plan, ...plan.cascade, ...plan.owners].flatMap((each) => each.subjects);
  return [
    ...(plan.archive?.moves.map(({ to }) => to) ?? []),
    ...plan.files.map(({ table }) => table),
    ...plan.minimums.flatMap(({ through }) => through?.keys.flatMap(({ from, to }) => [from, to]) ?? []),
    ...[plan, ...plan.minimums].flatMap(expressionsOf).flatMap(({ reads }) => reads),
    ...subjects.flatMap(({ via }) => (via ? [via, ...(via.between ?? [])] : [])).map(({ table }) => table),
    ...(plan.mapped ? tablesAround(plan.mapped) : []),
  ];
}

/** How old a row must be before it is worth locking: a minimum on every row, by the same clock, raises the policy's age. */
export function ageOfScan({ table, clock, minimums }: TablePlan, maxAge: number): number {
  const isSame = (other: Clock): boolean =>
    other.sql === clock.sql &&
    other.timeZone === clock.timeZone &&
    other.unit === clock.unit &&
    isDeepStrictEqual(other.packing, clock.packing);
  const coversAll = ({ only, condition, where }: MinimumOn): boolean => !only && !condition && where.length === 0;
  const raising = minimums.filter((each) => each.table === table && coversAll(each) && isSame(each.clock));
  return Math.max(maxAge, ...raising.map(({ minAge }) => minAge));
}

/** Whether deleting a row touches nothing else, and the row itself says all that the verdict needs. */
export function standsAlone(plan: TablePlan): boolean {
  const { write, table, keys, owners, minimums, files, subjects } = plan;
  return (
    write === "delete" &&
    keys.length + owners.length + minimums.length + files.length === 0 &&
    !(table.hasDeleteTriggers || plan.hasLargeObjects) &&
    !plan.archive?.moves.some(({ hasTriggers }) => hasTriggers) &&
    !subjects.some(({ via }) => via) &&
    expressionsOf(plan).every(({ reads }) => reads.length === 0)
  );
}
