// When a store forgets a move, it gets those rows back in their table or in a copy, and archives them again.

import { PATIENT_LIMITS, type Sql } from "../../../../db/database.ts";
import type { Snapshot } from "../../../../db/store.ts";
import type { Engine } from "../../../../expiry/engine.ts";
import { type Column, rowsOf } from "../../catalog/relations.sql.ts";
import type { FoundTable } from "../../catalog/renamed.ts";
import { archivedCopies, type CopyHead } from "../undo/copy.ts";
import type { Content, CopiedRecord, CopiedRow } from "../undo/format.ts";
import { tablesNow } from "../undo/records.ts";
import { bundlesSharingRows } from "./bundles.sql.ts";
import { TEXT, typesOf } from "./columnTypes.ts";
import { DamagedFile, readBundle } from "./files.ts";
import { hashesOf } from "./search.ts";

/**
 * The records that are not also, value for value, in their tables or in the policy's archive. It looks in the order in
 * which rows move. One that it misses is archived twice, which loses nothing. The store has forgotten nothing before `since`.
 */
export async function notElsewhere(
  engine: Engine,
  snapshot: Snapshot,
  head: CopyHead,
  content: Content,
  since: number,
): Promise<CopiedRecord[]> {
  const { database } = snapshot.store;
  // A table may be closed to Lapse by now, or have other types.
  const live = await database.transaction((tx) => liveRows(tx, content), PATIENT_LIMITS).catch(() => new Set());
  const left = Map.groupBy(
    content.records.filter(({ rows }) => !rows.every((row) => live.has(row))),
    printerFor(content),
  );
  const strikeOut = (other: Content): void => {
    for (const printed of other.records.map(printerFor(other))) left.get(printed)?.pop();
  };
  for await (const copy of archivedCopies({ ...snapshot, engine, tx: database }, [head.policyId]))
    strikeOut(copy.content);
  const ids = content.records.map(({ id }) => id);
  for (const bundle of await bundlesSharingRows(database, head, hashesOf(engine.keyring(), ids), since))
    await readBundle(engine, bundle).then(strikeOut, (error) => error instanceof DamagedFile || Promise.reject(error));
  return [...left.values()].flat();
}

/** Prints a record the same from a file as from a copy, which may spell a time or a float in another way. */
function printerFor({ tables }: Content): (record: CopiedRecord) => string {
  const types = tables.map(typesOf);
  const printed = ([table, texts]: CopiedRow): string => {
    const values = texts.map((text, at) => {
      const { parse, print } = types[table]?.[at] ?? TEXT;
      const value = text === null ? undefined : parse(text);
      return value === undefined ? text : print(value as never);
    });
    return JSON.stringify([tables[table]?.name, values]);
  };
  return ({ rows }) => String(rows.map(printed).sort());
}

async function liveRows(tx: Sql, content: Content): Promise<Set<CopiedRow>> {
  const found = await tablesNow(tx, content);
  // With no key, one row in the table could pass for several that are alike.
  if (!found[0]?.[0]?.table.primaryKey.length) return new Set();
  const all = content.records.flatMap(({ rows }) => rows);
  const live: CopiedRow[][] = [];
  for (const [index, rows] of Map.groupBy(all, ([table]) => table)) {
    const now = found[index]?.[0];
    // A column that has since been made narrower would round the file's value to the table's.
    const types = content.tables[index]?.catalog?.types;
    if (now?.columns.every((column, at) => column?.declaredSql === types?.[at]))
      live.push(await presentIn(tx, now, rows));
  }
  return new Set(live.flat());
}

async function presentIn(tx: Sql, { table, columns }: FoundTable, rows: readonly CopiedRow[]): Promise<CopiedRow[]> {
  const tests = (columns as Column[]).map(({ sql, name, equals, declaredSql }, at) => {
    const value = `(lapse_row->>${at})::${declaredSql}`;
    const isSame = `ARRAY[t.${sql}::text COLLATE "C"] = ARRAY[${value}::text COLLATE "C"]`;
    return table.primaryKey.includes(name) ? `t.${sql} ${equals} ${value} AND ${isSame}` : isSame;
  });
  const present = await tx.query<{ at: number }>(
    `SELECT lapse_place::int - 1 AS at FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY given (lapse_row, lapse_place)
      WHERE EXISTS (SELECT FROM ${rowsOf(table)} t WHERE ${tests.join(" AND ")})`,
    [JSON.stringify(rows.map(([, values]) => values))],
  );
  return present.map(({ at }) => rows[at] as CopiedRow);
}
