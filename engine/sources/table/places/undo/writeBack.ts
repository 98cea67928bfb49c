// Each of these writes some of a copy's rows, and checks that they then have the copied values, and that nothing else changed.
import type { Sql } from "../../../../db/database.ts";
import { checkDeferred } from "../../../../db/transactions.sql.ts";
import { type Relation, triggersOn } from "../../catalog/relations.sql.ts";
import { type RowKey, rowsIn } from "../../sql/locations.sql.ts";
import type { CopiedRow } from "./format.ts";
import {
  type CopiedColumn,
  countWrites,
  expectedTexts,
  insertRows,
  readTexts,
  reverseChanges,
  type TableWrites,
} from "./rows.sql.ts";

/** Where each row now is, or why it is not as it was. */
export type Results = Map<CopiedRow, { key: RowKey } | { cause: string }>;

/** Where a copy's rows go back to. */
export interface Target {
  table: Relation;
  columns: CopiedColumn[];
  stamps: string[];
}

export interface WritingBack {
  tx: Sql;
  targets: readonly Target[];
  allowed: readonly number[];
}

export async function reinsert(writing: WritingBack, rows: readonly CopiedRow[]): Promise<Results> {
  const { tx, targets, allowed } = writing;
  const groups = [...Map.groupBy(rows, ([table]) => targets[table] as Target)];
  const results: Results = new Map();
  await withoutSideEffects(tx, { tables: groups.map(([{ table }]) => table), write: "insert", allowed }, async () => {
    const insertions = groups.map(([target, own]) => ({ ...target, rows: own.map(([, values]) => values) }));
    const keys = await insertRows(tx, insertions);
    for (const [index, [target, own]] of groups.entries()) {
      const given = target.columns.filter(({ isGenerated }) => !isGenerated);
      await verify(tx, { ...target, write: "insert" }, given, own, keys[index] ?? [], results);
    }
    return keys.flat();
  });
  return results;
}

/** Restores rows that were changed and not deleted. They must all have the same columns changed. */
export async function reverse({ tx, targets, allowed }: WritingBack, rows: readonly CopiedRow[]): Promise<Results> {
  const [index = 0, , , left = {}] = rows[0] ?? [];
  const target = targets[index] as Target;
  const { table, columns, stamps } = target;
  const changed = columns.filter(({ copiedName }) => copiedName in left);
  const written = columns.filter(({ copiedName }) => copiedName in left || stamps.includes(copiedName));
  const key = columns.filter(({ name }) => table.primaryKey.includes(name));
  const cause = "Its row is gone, or has been written since it was cleared.";
  const results: Results = new Map(rows.map((row) => [row, { cause }]));
  if (key.length === 0 || key.length < table.primaryKey.length) return results;
  await withoutSideEffects(tx, { tables: [table], write: "update", allowed }, async () => {
    const [values, lefts] = [rows.map((row) => row[1]), rows.map((row) => row[3] ?? {})];
    const found = await reverseChanges(tx, { ...target, rows: values, written, left: lefts });
    const keys = found.map((each) => each.key);
    const reversed = found.map((each) => rows[each.index] as CopiedRow);
    // A stamp is often the column that a trigger sets on every update, so it is not checked.
    await verify(tx, { ...target, write: "update" }, [...key, ...changed], reversed, keys, results);
    return keys;
  });
  return results;
}

async function verify(
  tx: Sql,
  target: Target & Pick<Writing, "write">,
  columns: readonly CopiedColumn[],
  rows: readonly CopiedRow[],
  keys: readonly RowKey[],
  results: Results,
): Promise<void> {
  const { table, write } = target;
  const expected = await expectedTexts(tx, { ...target, rows: rows.map(([, values]) => values) }, columns);
  const actual = await readTexts(tx, { table, columns, subjects: [] }, keys);
  const found = Map.groupBy(actual.rows, ([, values]) => JSON.stringify(values));
  let triggers: string | undefined;
  for (const [index, { texts, misfit }] of expected.entries()) {
    const [row, column] = [rows[index] as CopiedRow, columns[misfit ?? -1]];
    const [key] = found.get(JSON.stringify(texts))?.pop() ?? [];
    if (column) {
      const cause = `Its value does not fit ${table.sql}.${column.sql}, which is now ${column.declaredSql}.`;
      results.set(row, { cause });
    } else if (key) results.set(row, { key });
    else {
      triggers ??= await triggersIn(tx, [table], write);
      const cause = `One of these triggers would alter its row: ${triggers}. Disable it for the restore.`;
      results.set(row, { cause });
    }
  }
}

/** The transaction has changed more than the rows that it put back. */
export class SideEffect extends Error {}

export interface Writing {
  tables: readonly Relation[];
  write: "insert" | "update";
  /** The tables to which the user lets triggers write. */
  allowed: readonly number[];
}

/** Runs `work`, which returns the rows that it wrote. Throws if Postgres has counted any other write meanwhile. */
async function withoutSideEffects(tx: Sql, writing: Writing, work: () => Promise<RowKey[]>): Promise<void> {
  const { tables, write, allowed } = writing;
  const before = new Map((await countWrites(tx)).map((counts) => [counts.relation, counts]));
  const rows = await work();
  await checkDeferred(tx);
  const byTable = Map.groupBy(await countWrites(tx), ({ root }) => root);
  const written: string[] = [];
  for (const [root, parts] of byTable) {
    const added = (field: keyof Pick<TableWrites, "inserted" | "updated" | "deleted" | "isRewritten">): number =>
      parts.reduce((sum, part) => sum + Number(part[field]) - Number(before.get(part.relation)?.[field] ?? 0), 0);
    const relations = parts.map(({ relation }) => relation);
    const own = rowsIn(rows, relations).length;
    // An update that moves a row to another partition counts as a delete and an insert.
    const moved = write === "update" ? added("inserted") : 0;
    const isOwn = added("inserted") + added("updated") <= own && added("deleted") === moved && !added("isRewritten");
    if (!isOwn && !allowed.includes(root)) written.push(parts[0]?.name ?? "");
  }
  const isUncounted = rows.length > 0 && byTable.size === 0 && tables.some(({ hasUserTriggers }) => hasUserTriggers);
  if (written.length === 0 && !isUncounted) return;
  const names = await triggersIn(tx, tables, write);
  throw new SideEffect(
    isUncounted
      ? `With track_counts off, Lapse cannot see what these triggers would change: ${names}. Disable them for the restore.`
      : `One of these triggers would also change ${written.join(", ")}: ${names}. Disable it for the restore, or pass --allow-writes-to ${written.join(" ")}`,
  );
}

async function triggersIn(tx: Sql, tables: readonly Relation[], write: Writing["write"]): Promise<string> {
  const names = await Array.fromAsync(tables, async (table) =>
    (await triggersOn(tx, table, write)).map(({ name }) => `${name} on ${table.sql}`),
  );
  return [...new Set(names.flat())].join(", ") || "none that Lapse can see";
}
