// An undo copy's content, as records for the verdict.

import type { Sql } from "../../../../db/database.ts";
import { subjectsNamedBy } from "../../../../rules/coverage.ts";
import type { CopyFacts } from "../../../../rules/facts.ts";
import type { Subjects } from "../../../../rules/hold.ts";
import type { Rules } from "../../../../rules/rules.ts";
import { foreignKeysTo } from "../../catalog/foreignKeys.sql.ts";
import { type FoundTable, findAgain, readOidEpoch } from "../../catalog/renamed.ts";
import { CopyMatcher, OwnerFinder, type Owners, type StoredSubject, type Texts } from "../copySubjects.ts";
import type { File } from "../files.ts";
import type { CopyHead } from "./copy.ts";
import type { Content, CopiedRecord, CopiedRow } from "./format.ts";

/** A destroyed row with all that went with it, or else only those of its dependents that an erasure reaches. */
export interface UndoRecord extends CopyFacts, CopiedRecord {
  /** For such dependents: the record that they are part of, and what is left of it without them. */
  partOf?: { whole: CopiedRecord; rest: CopiedRecord };
}

function subjectsThatMatter({ holds, erasures }: Rules, policyId: number): Subjects {
  const held = subjectsNamedBy(holds.holds);
  return { ...held, accounts: [...held.accounts, ...erasures.accountsIn(policyId)] };
}

/** Each of a copy's records, with those of the matcher's subjects that it has. */
export function factsOf(
  matcher: CopyMatcher,
  { policyId, neededUntil }: Pick<CopyHead, "policyId" | "neededUntil">,
  { tables, records }: Content,
): Promise<UndoRecord[]> {
  const stored = ([table, , values]: CopiedRow): StoredSubject[] =>
    (tables[table]?.subjects ?? []).map((type, index) => ({ ...type, value: values[index] ?? null }));
  return Array.fromAsync(records, async (record): Promise<UndoRecord> => {
    const own = await matcher.subjectsOn(record.rows.slice(0, 1).flatMap(stored));
    const all = record.rows.length > 1 ? await matcher.subjectsOn(record.rows.flatMap(stored)) : own;
    return {
      ...record,
      ...all,
      owners: [{ policyId, accounts: own.accounts }],
      source: "copy",
      acceptedAt: null,
      neededUntil,
    };
  });
}

/** The same under a namespace's rules. A record is followed by the part of it that is an erased account's, if it has one. */
export async function recordsIn(
  tx: Sql,
  rules: Rules,
  head: Pick<CopyHead, "policyId" | "neededUntil">,
  content: Content,
): Promise<UndoRecord[]> {
  const records = await factsOf(new CopyMatcher(tx, subjectsThatMatter(rules, head.policyId)), head, content);
  const finder = await OwnerFinder.of(tx, rules);
  if (finder.isIdle) return records;

  const tables = await tablesNow(tx, content);
  const owners = new Map<CopiedRow, Owners>();
  for (const [index, rows] of Map.groupBy(
    records.flatMap((record) => record.rows),
    ([table]) => table,
  )) {
    for (const { table, columns } of tables[index] ?? []) {
      const textsOf = (name: string): Texts => {
        const at = columns.findIndex((column) => column?.name === name);
        return rows.map(([, values]) => values[at] ?? null);
      };
      for (const [at, found] of (await finder.ownersOf(table, rows.length, textsOf)).entries())
        if (found.length > 0)
          owners.set(rows[at] as CopiedRow, [...(owners.get(rows[at] as CopiedRow) ?? []), ...found]);
    }
  }
  const keys = owners.size > 0 ? await keysAmong(tx, tables) : [];
  return records.flatMap((record) => {
    const [own, ...dependents] = record.rows;
    const whole = { ...record, owners: [...record.owners, ...(owners.get(own as CopiedRow) ?? [])] };
    const erased = dependents.filter((row) => owners.has(row));
    if (erased.length === 0 || owners.has(own as CopiedRow)) return whole;
    const { part, rest } = splitOff(content, record, erased, keys);
    // It has the whole record's subjects, since a hold on a row preserves its dependents.
    return [
      whole,
      {
        ...record,
        ...part,
        owners: erased.flatMap((row) => owners.get(row) ?? []),
        neededUntil: Infinity,
        partOf: { whole, rest },
      },
    ];
  });
}

/** Each of a copy's tables as it now is. After a rename there may be two: the one with its name, and the one that it was. */
export async function tablesNow(tx: Sql, { session, tables }: Content): Promise<FoundTable[][]> {
  const hasSameOids = session?.oidEpoch === (await readOidEpoch(tx));
  return Array.fromAsync(tables, ({ name, columns, catalog }) =>
    findAgain(tx, name, columns, hasSameOids ? catalog : undefined),
  );
}

/** A foreign key between two of a copy's tables, by the places of the tables and columns in the copy. */
interface CopiedKey {
  from: number;
  referring: number[];
  to: number;
  referred: number[];
  setsNull: boolean;
}

async function keysAmong(tx: Sql, tables: readonly FoundTable[][]): Promise<CopiedKey[]> {
  const placesOf = ({ columns }: FoundTable, names: readonly string[]): number[] =>
    names.map((name) => columns.findIndex((column) => column?.name === name));
  const keys: CopiedKey[] = [];
  for (const [to, [parent]] of tables.entries()) {
    for (const key of parent ? await foreignKeysTo(tx, parent.table) : []) {
      for (const [from, [child]] of tables.entries())
        if (parent && child?.table.family.includes(key.referring))
          keys.push({
            from,
            to,
            referring: placesOf(child, key.referringColumns),
            referred: placesOf(parent, key.referredColumns),
            setsNull: key.onDelete === "change",
          });
    }
  }
  return keys;
}

/** Takes rows out of a record as a delete would have: what refers to them goes too, or loses the reference. So the rest can still be restored. */
function splitOff(
  content: Content,
  { id, rows, files = [] }: CopiedRecord,
  erased: readonly CopiedRow[],
  keys: readonly CopiedKey[],
): { part: CopiedRecord; rest: CopiedRecord } {
  const valuesAt = ([, values]: CopiedRow, columns: readonly number[]): string =>
    JSON.stringify(columns.map((at) => values[at]));
  const referrers = keys.map((key) =>
    Map.groupBy(
      rows.filter(([table]) => table === key.from),
      (row) => valuesAt(row, key.referring),
    ),
  );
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
  const staying = rows
    .filter((row) => !going.has(row))
    .map(
      (row) =>
        row.with(
          1,
          row[1].map((value, at) => (nulled.get(row)?.includes(at) ? null : value)),
        ) as CopiedRow,
    );
  const isIn = (some: readonly CopiedRow[], [origin, file]: File): boolean =>
    some.some(
      ([table, values]) =>
        values[content.tables[table]?.columns.indexOf(content.purges[origin]?.column ?? "") ?? -1] === file,
    );
  const { own = [], others = [] } = Object.groupBy(files, (file) =>
    isIn([...going], file) && !isIn(staying, file) ? "own" : "others",
  );
  return {
    part: { id: `dependents of ${id}`, rows: [...going], files: own },
    rest: { id, rows: staying, files: others },
  };
}
