import { one, type Sql } from "../../../../db/database.ts";
import { pinning } from "../../../../db/session.sql.ts";
import { type Column, type Relation, rowsOf } from "../../catalog/relations.sql.ts";
import { OID_EPOCH } from "../../catalog/renamed.ts";
import type { SubjectColumn } from "../../plan/plan.ts";
import { subjectValue } from "../../sql/fragments.sql.ts";
import { isAt, type RowKey, rowKeyOf } from "../../sql/locations.sql.ts";
import { Parameters } from "../../sql/parameters.ts";
import { asCopied, type Texts } from "../copySubjects.ts";
import type { Content, CopiedRow } from "./format.ts";

export type RowTexts = [key: RowKey, values: Texts, subjects: CopiedRow[2]];

export function readSession(tx: Sql): Promise<NonNullable<Content["session"]>> {
  return one(tx, `SELECT ${OID_EPOCH} AS "oidEpoch", current_setting('lc_monetary') AS monetary`);
}

interface Reading {
  table: Relation;
  columns: readonly Column[];
  subjects: readonly SubjectColumn[];
  /** Their values follow the columns'. */
  expressions?: readonly string[];
}

/** Two arguments for `json_build_array`: the values of the row `t` as texts, and its subjects. */
export function rowTexts({ columns, subjects, expressions = [] }: Reading, parameters: Parameters): string {
  const values = [...columns.map(({ sql }) => `t.${sql}`), ...expressions].map((value) => `${value}::text COLLATE "C"`);
  return `ARRAY[${values.join(", ")}], json_build_array(${subjects.map((each) => subjectValue(asCopied(each), "t", parameters)).join(", ")})`;
}

/** Reads these columns of the rows as text. Rows past the limit of `bytes` are left out. */
export async function readTexts(
  tx: Sql,
  reading: Reading,
  rows: readonly RowKey[],
  bytes = Infinity,
): Promise<{ rows: RowTexts[]; bytes: number }> {
  const { table } = reading;
  const parameters = new Parameters();
  const line = `json_build_array(${rowKeyOf("t")}, ${rowTexts(reading, parameters)})::text`;
  const text = `SELECT coalesce(string_agg(line, ','), '') AS lines FROM (
      SELECT line, sum(octet_length(line)) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
        FROM (SELECT ${line} AS line FROM ${rowsOf(table)} t WHERE ${isAt(table, "t", rows, parameters)} OFFSET 0) printed) summed
    WHERE bytes <= ${parameters.add(bytes)}::float8`;
  const { lines } = await one<{ lines: string }>(tx, text, parameters.values);
  return { rows: JSON.parse(`[${lines}]`), bytes: lines.length };
}

/** A column as it now is, and what a copy knows it as. */
export interface CopiedColumn extends Column {
  copiedName: string;
  /** Undefined if the copy does not say, or the type is gone. */
  copiedType: string | undefined;
}

export interface Insertion {
  table: Relation;
  columns: readonly CopiedColumn[];
  rows: readonly Texts[];
}

/** Runs `work` with the settings under which the copy's values were printed. */
export async function inSessionOf<T>(tx: Sql, { session }: Content, work: () => Promise<T>): Promise<T> {
  const ownStyles = ["DateStyle", "IntervalStyle", "bytea_output"].map((name) => `SET LOCAL ${name} TO DEFAULT`);
  if (session) await tx.query("SELECT set_config('lc_monetary', $1, true)", [session.monetary]);
  else await tx.query(ownStyles.join("; "));
  const result = await work();
  await tx.query(`SET LOCAL lc_monetary TO DEFAULT; SELECT ${pinning("transaction")}`);
  return result;
}

export async function existingTypes(sql: Sql, types: readonly string[]): Promise<Set<string>> {
  const text = "SELECT name FROM unnest($1::text[]) name WHERE to_regtype(name) IS NOT NULL";
  const found = await sql.query<{ name: string }>(text, [types]);
  return new Set(found.map(({ name }) => name));
}

/** A copied text as a value of its column. */
function parsed({ declaredSql, type, isArray, copiedType }: CopiedColumn, text: string): string {
  if (copiedType || type !== "timestamptz" || isArray) return `(${text})::${declaredSql}`;
  // Older copies have zone abbreviations, which are ambiguous. This picks the instant that prints as the same text.
  const readings = `(SELECT (${text})::timestamp::timestamptz - shift * interval '30 minutes' AS reading FROM generate_series(0, 4) shift)`;
  return `coalesce((SELECT reading FROM ${readings} local WHERE reading::text = ${text} LIMIT 1), (${text})::timestamptz)::${declaredSql}`;
}

/** Whether the column can hold the value that was copied. It can if the value comes back when it is cast to its old type. */
function fits(column: CopiedColumn, text: string): string {
  const { copiedType, declaredSql, type, isArray } = column;
  if (copiedType === declaredSql) return "true";
  const old = copiedType ?? (/^(numeric|int[248]|float[48])$/.test(type) && !isArray ? "numeric" : "text");
  return `CASE WHEN ${parsed(column, text)}::text COLLATE "C" IS NOT DISTINCT FROM ${text} THEN true
    ELSE to_jsonb(${parsed(column, text)}::${old}) = to_jsonb((${text})::${old}) END`;
}

/** For each row: the texts to expect once it is restored, and the index of the first column that no longer fits. */
export function expectedTexts(
  tx: Sql,
  { columns, rows }: Insertion,
  written: readonly CopiedColumn[],
): Promise<{ texts: Texts; misfit: number | null }[]> {
  const text = (column: CopiedColumn): string => `(copied->>${columns.indexOf(column)})`;
  return tx.query(
    `SELECT ARRAY[${written.map((column) => `${parsed(column, text(column))}::text COLLATE "C"`).join(", ")}] AS texts,
            array_position(ARRAY[${written.map((column) => fits(column, text(column))).join(", ")}], false) - 1 AS misfit
       FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY given (copied, ordinal) ORDER BY ordinal`,
    [JSON.stringify(rows)],
  );
}

/** One statement, so that Postgres checks keys only once every row is back. Returns where each table's rows are. */
export async function insertRows(tx: Sql, insertions: readonly Insertion[]): Promise<RowKey[][]> {
  if (insertions.length === 0) return [];
  const parameters = new Parameters();
  const inserts = insertions.map(({ table, columns, rows }, index) => {
    const given = [...columns.entries()].filter(([, { isGenerated }]) => !isGenerated);
    return `back${index} AS (INSERT INTO ${table.sql} AS t (${given.map(([, { sql }]) => sql).join(", ")}) OVERRIDING SYSTEM VALUE
      SELECT ${given.map(([at, column]) => parsed(column, `(copied->>${at})`)).join(", ")}
        FROM jsonb_array_elements(${parameters.add(JSON.stringify(rows))}::jsonb) copied RETURNING ${rowKeyOf("t")} AS key)`;
  });
  const text = `WITH ${inserts.join(", ")} SELECT json_build_array(${insertions.map((_, index) => `ARRAY(TABLE back${index})`).join(", ")}) AS keys`;
  return (await one<{ keys: RowKey[][] }>(tx, text, parameters.values)).keys;
}

export interface Reversal extends Insertion {
  /** The columns to put back, and for each row what Lapse left in those of them that must not have changed since. */
  written: readonly CopiedColumn[];
  left: readonly Record<string, string | null>[];
}

/**
 * Restores changed columns of rows that were not deleted, found by primary key.
 * Returns the index and new location of each row written.
 */
export function reverseChanges(tx: Sql, reversal: Reversal): Promise<{ index: number; key: RowKey }[]> {
  const { table, columns, rows, written, left } = reversal;
  const parameters = new Parameters();
  const copied = (column: CopiedColumn): string => parsed(column, `(lapse_copied->>${columns.indexOf(column)})`);
  const isSameKey = (column: CopiedColumn): string => `t.${column.sql} ${column.equals} ${copied(column)}`;
  const isAsLeft = (column: CopiedColumn): string =>
    `t.${column.sql}::text COLLATE "C" IS NOT DISTINCT FROM ${parsed(column, `lapse_left->>${parameters.add(column.copiedName)}::text`)}::text`;
  const tests = [
    ...columns.filter(({ name }) => table.primaryKey.includes(name)).map(isSameKey),
    ...written.filter(({ copiedName }) => copiedName in (left[0] ?? {})).map(isAsLeft),
  ];
  return tx.query(
    `UPDATE ${table.sql} t SET ${written.map((column) => `${column.sql} = ${copied(column)}`).join(", ")}
       FROM ROWS FROM (jsonb_array_elements(${parameters.add(JSON.stringify(rows))}::jsonb), jsonb_array_elements(${parameters.add(JSON.stringify(left))}::jsonb))
            WITH ORDINALITY lapse_copy (lapse_copied, lapse_left, lapse_ordinal)
      WHERE ${tests.join(" AND ")} RETURNING lapse_ordinal::int - 1 AS index, ${rowKeyOf("t")} AS key`,
    parameters.values,
  );
}

export interface TableWrites {
  relation: number;
  /** The top of its partition tree. */
  root: number;
  name: string;
  inserted: number;
  updated: number;
  deleted: number;
  /** A TRUNCATE or an ALTER shows only by its lock. */
  isRewritten: boolean;
}

/** Postgres's own running counts of what this transaction has done to each of the application's tables. */
export function countWrites(tx: Sql): Promise<TableWrites[]> {
  return tx.query(
    `SELECT relation, root, (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = root) AS name,
            inserted, updated, deleted, "isRewritten" FROM (
       SELECT oid AS relation, CASE WHEN relispartition THEN pg_partition_root(oid)::oid ELSE oid END AS root,
              pg_stat_get_xact_tuples_inserted(oid)::float8 AS inserted, pg_stat_get_xact_tuples_updated(oid)::float8 AS updated,
              pg_stat_get_xact_tuples_deleted(oid)::float8 AS deleted,
              oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock') IS TRUE AS "isRewritten"
         FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't' AND relnamespace::regnamespace::text !~ '^(pg_catalog|lapse|lapse_keys)$') counted
      WHERE inserted + updated + deleted > 0 OR "isRewritten"`,
  );
}
