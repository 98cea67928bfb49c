// An undo copy's content, as records for the verdict.

import type { Sql } from "../../../../db/database.ts";
import type { CopyFacts } from "../../../../rules/facts.ts";
import { copiesReachedAs } from "../../../../rules/reach.ts";
import type { Rules } from "../../../../rules/rules.ts";
import { append } from "../../cascade/removal.ts";
import { foreignKeysTo } from "../../catalog/foreignKeys.sql.ts";
import { type FoundTable, findAgain, readOidEpoch } from "../../catalog/renamed.ts";
import { CopyMatcher, type StoredSubject, type Texts } from "../copySubjects.ts";
import type { File } from "../files.ts";
import { OwnerFinder, type Owners } from "../owners.ts";
import { type ClearedRow, splitOffClearing } from "./clearing.ts";
import type { CopyHead } from "./copy.ts";
import type { Content, CopiedRecord, CopiedRow } from "./format.ts";

/** A destroyed row with all that went with it, or else only those of its dependents or columns that an erasure reaches. */
export interface UndoRecord extends CopyFacts, CopiedRecord {
  /** Set for such a part: the whole record, and what is left of it without them. */
  partOf?: { whole: CopiedRecord; rest: CopiedRecord };
}

type Head = Pick<CopyHead, "policyId" | "neededUntil" | "archive">;

export function subjectsIn(tables: Content["tables"], [table, , values]: CopiedRow): StoredSubject[] {
  return (tables[table]?.subjects ?? []).map((type, index) => ({ ...type, value: values[index] ?? null }));
}

/** Each of a copy's records, with those of the matcher's subjects that it has. */
export function factsOf(
  matcher: CopyMatcher,
  head: Head,
  { tables, records }: Content,
  hasTable = false,
): Promise<UndoRecord[]> {
  const stored = (row: CopiedRow): StoredSubject[] => subjectsIn(tables, row);
  return Array.fromAsync(records, async (record): Promise<UndoRecord> => {
    const all = await matcher.subjectsOn(record.rows.flatMap(stored));
    // While its table is there to say how they compare, the row's own values decide whose it is.
    const accounts = await matcher.ownersOn(
      record.rows
        .slice(0, 1)
        .flatMap(stored)
        .filter(({ isOwn }) => !(isOwn && hasTable)),
    );
    const owners = [{ policyId: head.policyId, accounts }];
    return { ...record, ...all, owners, source: "copy", acceptedAt: null, neededUntil: head.neededUntil };
  });
}

/** A copy's records for the verdict. Dependents that an erasure reaches come as an extra record, after the whole. */
export async function recordsIn(tx: Sql, rules: Rules, head: Head, content: Content): Promise<UndoRecord[]> {
  const finder = await OwnerFinder.of(tx, rules);
  const tables = finder.isIdle ? [] : await tablesNow(tx, content);
  const reachedAs = copiesReachedAs(rules, head.policyId);
  // Only the stored subjects can say whose a deleted policy's rows are.
  const hasTable = reachedAs !== undefined && tables[0]?.some(({ columns }) => !columns.includes(undefined));
  const matcher = CopyMatcher.heldOrErased(tx, rules, [reachedAs]);
  const records = await factsOf(matcher, head, content, hasTable);
  if (finder.isIdle) return records;

  const owners = await ownersIn(finder, content, tables);
  const cleared = head.archive
    ? await splitOffClearing(tx, rules, content, tables, owners)
    : new Map<CopiedRow, ClearedRow>();
  const keys = owners.size > 0 ? await keysAmong(tx, tables) : [];
  return records.flatMap((record) => {
    const [own, ...dependents] = record.rows;
    const whole = { ...record, owners: [...record.owners, ...(owners.get(own as CopiedRow) ?? [])] };
    const erased = dependents.filter((row) => owners.has(row));
    if (owners.has(own as CopiedRow)) return whole;
    if (erased.length === 0) {
      const rows = record.rows.filter((row) => cleared.has(row));
      if (rows.length === 0) return whole;
      const rest = { id: record.id, rows: record.rows.map((row) => cleared.get(row)?.row ?? row) };
      const clearers = rows.flatMap((row) => cleared.get(row)?.owners ?? []);
      return [
        whole,
        {
          ...record,
          id: `columns of ${record.id}`,
          rows,
          owners: clearers,
          neededUntil: Infinity,
          partOf: { whole, rest },
        },
      ];
    }
    const { part, rest } = splitOff(content, record, erased, keys);
    const partOwners = erased.flatMap((row) => owners.get(row) ?? []);
    // The part has the whole record's subjects, since a hold on a row preserves its dependents.
    return [whole, { ...record, ...part, owners: partOwners, neededUntil: Infinity, partOf: { whole, rest } }];
  });
}

/** The rows of a copy that are an erased account's, each with its owners. With `loosely`, those that only nearly match too. */
export async function ownersIn(
  finder: OwnerFinder,
  content: Content,
  tables: readonly FoundTable[][],
  loosely = false,
): Promise<Map<CopiedRow, Owners[number][]>> {
  const owners = new Map<CopiedRow, Owners[number][]>();
  const allRows = content.records.flatMap((record) => record.rows);
  for (const [index, rows] of Map.groupBy(allRows, ([table]) => table)) {
    for (const { table, columns } of tables[index] ?? []) {
      const textsOf = (name: string): Texts => {
        const at = columns.findIndex((column) => column?.name === name);
        return rows.map(([, values]) => values[at] ?? null);
      };
      for (const [at, found] of (await finder.ownersOf(table, rows.length, textsOf, loosely)).entries())
        for (const owner of found) append(owners, rows[at] as CopiedRow, owner);
      for (const row of rows)
        for (const owner of await finder.earlierOwnersOf(table, subjectsIn(content.tables, row), loosely))
          append(owners, row, owner);
    }
  }
  return owners;
}

/** Each of a copy's tables as it now is. After a rename there may be two: the one with its name, and the one that it was. */
export async function tablesNow(
  tx: Sql,
  { session, tables }: Pick<Content, "session" | "tables">,
): Promise<FoundTable[][]> {
  const hasSameOids = session?.oidEpoch === (await readOidEpoch(tx));
  return Array.fromAsync(tables, ({ name, columns, catalog }) =>
    findAgain(tx, name, columns, hasSameOids ? catalog : undefined),
  );
}

/** A foreign key between two of a copy's tables. The numbers are indexes into the copy's tables and columns. */
interface CopiedKey {
  from: number;
  referring: number[];
  to: number;
  referred: number[];
  setsNull: boolean;
}

async function keysAmong(tx: Sql, tables: readonly FoundTable[][]): Promise<CopiedKey[]> {
  const indexesOf = ({ columns }: FoundTable, names: readonly string[]): number[] =>
    names.map((name) => columns.findIndex((column) => column?.name === name));
  const keys: CopiedKey[] = [];
  for (const [to, [parent]] of tables.entries()) {
    if (!parent) continue;
    for (const key of await foreignKeysTo(tx, parent.table)) {
      for (const [from, [child]] of tables.entries()) {
        if (!child?.table.family.includes(key.referring)) continue;
        const referring = indexesOf(child, key.referringColumns);
        const referred = indexesOf(parent, key.referredColumns);
        keys.push({ from, to, referring, referred, setsNull: key.onDelete === "change" });
      }
    }
  }
  return keys;
}

/**
 * Takes rows out of a record as a delete would: rows that refer to them go too, or lose the reference.
 * The rest can then still be restored.
 */
function splitOff(
  content: Content,
  { id, rows, files = [] }: CopiedRecord,
  erased: readonly CopiedRow[],
  keys: readonly CopiedKey[],
): { part: CopiedRecord; rest: CopiedRecord } {
  const valuesAt = ([, values]: CopiedRow, columns: readonly number[]): string =>
    JSON.stringify(columns.map((at) => values[at]));
  const byTable = Map.groupBy(rows, ([table]) => table);
  const referrers = keys.map((key) => Map.groupBy(byTable.get(key.from) ?? [], (row) => valuesAt(row, key.referring)));
  const going = new Set(erased);
  const nulled = new Map<CopiedRow, number[]>();
  for (const parent of going) {
    for (const [index, { to, referred, referring, setsNull }] of keys.entries()) {
      if (parent[0] !== to || referred.some((at) => (parent[1][at] ?? null) === null)) continue;
      for (const row of referrers[index]?.get(valuesAt(parent, referred)) ?? []) {
        if (setsNull) nulled.set(row, [...(nulled.get(row) ?? []), ...referring]);
        else if (row !== rows[0]) going.add(row);
      }
    }
  }
  const valuesLeft = (row: CopiedRow): Texts =>
    row[1].map((value, at) => (nulled.get(row)?.includes(at) ? null : value));
  const staying = rows.filter((row) => !going.has(row)).map((row) => row.with(1, valuesLeft(row)) as CopiedRow);
  const isIn = (some: readonly CopiedRow[], [origin, file]: File): boolean => {
    const column = content.purges[origin]?.column ?? "";
    return some.some(([table, values]) => values[content.tables[table]?.columns.indexOf(column) ?? -1] === file);
  };
  const { own = [], others = [] } = Object.groupBy(files, (file) =>
    isIn([...going], file) && !isIn(staying, file) ? "own" : "others",
  );
  return {
    part: { id: `dependents of ${id}`, rows: [...going], files: own },
    rest: { id, rows: staying, files: others },
  };
}
