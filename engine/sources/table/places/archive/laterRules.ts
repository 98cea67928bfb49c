// Rows stay in an archive for years, so rules come that did not exist when they were moved.

import { isDeepStrictEqual } from "node:util";
import { canonicalJson } from "../../../../crypto/hashes.ts";
import type { Sql } from "../../../../db/database.ts";
import type { Rules } from "../../../../rules/rules.ts";
import { readingCatalogOnce } from "../../catalog/reading.ts";
import { areKin, type Relation } from "../../catalog/relations.sql.ts";
import type { FoundTable } from "../../catalog/renamed.ts";
import { HoldReach } from "../../plan/holdReach.ts";
import { Inheritance } from "../../plan/inheritance.ts";
import { despiteMoves, minimumsOn } from "../../plan/minimums.ts";
import { type MinimumOn, type SubjectColumn, specOf } from "../../plan/plan.ts";
import { beginInspecting, type Inspecting } from "../../plan/selection.ts";
import { type SubjectValues, subjectColumns } from "../../scan/rows.sql.ts";
import { minimumClock } from "../../sql/fragments.sql.ts";
import { Parameters } from "../../sql/parameters.ts";
import { archivedSubjectOf, asCopied } from "../copySubjects.ts";
import type { CopyHead } from "../undo/copy.ts";
import type { Content, CopiedRecord, CopiedRow } from "../undo/format.ts";
import { tablesNow } from "../undo/records.ts";
import { LONGEST_SPAN } from "./bundles.sql.ts";

/** How today's rules reach the tables of some archived rows. */
export async function reachNow(
  sql: Sql,
  rules: Rules,
  tables: readonly Relation[],
): Promise<{ inspecting: Inspecting; reach: HoldReach }> {
  const inspecting = await beginInspecting(readingCatalogOnce(sql), rules.namespace);
  const nothing = { oid: 0, subjects: { accounts: [], conversations: [], records: [] }, undoFor: 1 };
  return {
    inspecting,
    reach: await HoldReach.around(
      inspecting,
      rules,
      { name: "" },
      nothing,
      await Inheritance.around(inspecting, rules, tables),
    ),
  };
}

/**
 * An archive's copy with all that today's rules need to know of it: the subject columns that have been named since, the
 * clocks of minimums, and a longer `keepFor`. A shorter one does not reach back, since the guard has not counted these rows.
 */
export async function underLaterRules<Head extends CopyHead>(
  tx: Sql,
  rules: Rules,
  stored: Head,
  original: Content,
): Promise<{ head: Head; content: Content }> {
  const policy = rules.policies.get(stored.policyId);
  if (!stored.archive || !policy) return { head: stored, content: original };
  const head = {
    ...stored,
    neededUntil: Math.max(stored.neededUntil, stored.destroyedAt + (specOf(policy)?.archive?.keepFor ?? 0)),
  };
  if (rules.holds.holds.length + rules.erasures.erasures.length + rules.minimums.length === 0)
    return { head, content: original };

  const content = structuredClone(original);
  const found = await tablesNow(tx, content);
  const tables = found.flat().map(({ table }) => table);
  if (tables.length === 0) return { head, content };
  const { inspecting, reach } = await reachNow(tx, rules, tables);
  const { minimums, lost } = await minimumsOn(inspecting, rules, { tables, reach, own: [], clear: [] });
  const rows = content.records.flatMap((record) => record.rows.map((row) => ({ record, row })));
  const keep = ({ record }: (typeof rows)[number], name: string, clock: number): void => {
    record.minimumClocks = {
      ...record.minimumClocks,
      [name]: Math.max(clock, record.minimumClocks?.[name] ?? -Infinity),
    };
  };
  for (const [index, copied] of content.tables.entries()) {
    const own = rows.filter(({ row }) => row[0] === index);
    for (const now of found[index] ?? []) {
      const known = copied.subjects.map(canonicalJson);
      const columnOf = (subject: SubjectColumn): number => known.indexOf(canonicalJson(archivedSubjectOf(subject)));
      // A subject in another table is read again, since that row may have passed to someone else.
      const subjects = reach.subjectsOf(now.table, []).filter((each) => each.via || columnOf(each) < 0);
      // Any table that a minimum reads may have rows in files too.
      const direct = minimums
        .filter(({ table, through }) => table === now.table && !through)
        .map((each) => despiteMoves(each, () => true));
      if (subjects.length + direct.length === 0) continue;
      const columns = subjects.map((each) =>
        columnOf(each) < 0 ? copied.subjects.push(archivedSubjectOf(each)) - 1 : columnOf(each),
      );
      const read = await evaluate(
        tx,
        now,
        own.map(({ row }) => row),
        subjects,
        direct,
      );
      for (const [at, each] of own.entries()) {
        for (const [which, column] of columns.entries()) {
          const live = read[at]?.[`s${which}`] ?? null;
          const value = live?.length
            ? live
            : (inParent(content, found, each.record, subjects[which] as SubjectColumn) ?? live);
          // Where that row has gone, the owner that it had still counts.
          if (value?.length || column >= known.length) each.row[2][column] = value;
        }
        for (const [which, clock] of read[at]?.clocks.entries() ?? [])
          if (clock !== null) keep(each, direct[which]?.name ?? "", clock);
      }
    }
  }
  // A minimum on another table keeps rows through keys, which cannot be followed from a file. If it is newer than
  // the move, it counts from the move.
  const text = `SELECT name FROM lapse.minimums WHERE namespace = $1 AND released_at IS NULL AND coalesce(effective_at, 'infinity') > lapse.at($2)`;
  const newer = await tx.query<{ name: string }>(text, [rules.namespace, head.destroyedAt - LONGEST_SPAN]);
  for (const { name } of newer.filter(({ name }) => minimums.some((each) => each.through && each.name === name)))
    for (const each of rows) keep(each, name, head.destroyedAt);
  if (lost ?? reach.lost) throw lost ?? reach.lost;
  return { head, content };
}

/** A map's subject whose way leads through a row that was archived with this one has the values that it has there. */
function inParent(
  { tables }: Content,
  found: readonly FoundTable[][],
  { rows }: CopiedRecord,
  { via, identifier }: SubjectColumn,
): string[] | undefined {
  const next = via && (via.between?.[0] ?? via).table.oid;
  const parents = identifier ? rows.filter(([index]) => found[index]?.some(({ table }) => areKin(table, next))) : [];
  const [first, ...others] = parents.map(([index, , values]) =>
    values.flatMap((value, at) => (tables[index]?.subjects[at]?.identifier === identifier ? (value ?? []) : [])),
  );
  return others.every((values) => isDeepStrictEqual(values, first)) ? first : undefined;
}

/** Reads subjects and minimums' clocks from rows that are no longer in their table, as a scan would if they were. */
function evaluate(
  tx: Sql,
  { table, columns }: FoundTable,
  rows: readonly CopiedRow[],
  subjects: readonly SubjectColumn[],
  minimums: readonly MinimumOn[],
): Promise<(SubjectValues & { clocks: (number | null)[] })[]> {
  const parameters = new Parameters();
  const typed = table.columns.map((column) => {
    const at = columns.indexOf(column);
    return `${at < 0 ? "NULL" : `(lapse_row->>${at})`}::${column.declaredSql} AS ${column.sql}`;
  });
  // A row no longer has a partition, so a minimum on any of them counts.
  const clocks = minimums.map((minimum) => minimumClock({ ...minimum, only: undefined }, parameters));
  return tx.query(
    `SELECT ARRAY[${clocks.join(", ")}]::float8[] AS clocks${subjectColumns(subjects.map(asCopied), "t", parameters)} FROM (
       SELECT lapse_place, ${typed.join(", ")}
         FROM jsonb_array_elements(${parameters.add(JSON.stringify(rows.map(([, values]) => values)))}::jsonb) WITH ORDINALITY given (lapse_row, lapse_place)) t
      ORDER BY lapse_place`,
    parameters.values,
  );
}
