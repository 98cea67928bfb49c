// Reads what is really there, with plain SQL, pg_dump and DuckDB.

import { execFile } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { duck, filesUnder, parquet } from "../../sources/table/archives.ts";
import { asSuperuser, query } from "../../support/postgres.ts";
import type { Values } from "./sql.ts";
import type { Contents } from "./story.ts";

/** One sorted line for each row, so that two states can be compared. */
export function linesOf(contents: Contents): string[] {
  const sorted = (_key: string, value: unknown) =>
    value && typeof value === "object" ? Object.fromEntries(Object.entries(value as Values).sort()) : value;
  return Object.entries(contents)
    .flatMap(([table, rows]) => rows.map((row) => `${table} ${JSON.stringify(row, sorted)}`))
    .sort();
}

/** It leaves out the columns that Postgres fills in. An archive's rows count as its table's. */
export async function readLines(url: string, schema: string, tables: string[]): Promise<string[]> {
  const selects = tables.map(
    (name) =>
      `SELECT '${name.replace(/_archive$/, "")}' AS name, to_jsonb(t) - 'at' - 'seq' AS row FROM ${schema}.${name} t`,
  );
  const rows = await query(url, selects.join(" UNION ALL "));
  return rows.flatMap(({ name, row }) => linesOf({ [name]: [row] })).sort();
}

/** The rows of every Parquet file in a folder, whether or not Lapse lists it. JSON is text there. */
export function readFiles(folder: string, table: string): string[] {
  const files = existsSync(folder) ? filesUnder(folder).filter((file) => file.endsWith(".parquet")) : [];
  const parsed = ([column, value]) => [column, String(value).startsWith("{") ? JSON.parse(value) : value];
  const rows = files.length > 0 ? duck(`SELECT * EXCLUDE ("at") FROM ${parquet(files)}`) : [];
  return linesOf({ [table]: rows.map((row) => Object.fromEntries(Object.entries(row).map(parsed))) });
}

/** Each row is a line that starts with the name of its table. */
export async function dump(urls: string[]): Promise<string> {
  const dumps = await Array.fromAsync(urls, (url) =>
    promisify(execFile)("pg_dump", ["--data-only", asSuperuser(url)], { maxBuffer: 2 ** 29 }),
  );
  const named = (_all: string, table: string, rows: string) => rows.replace(/^(?=.)/gm, `${table} `);
  return dumps.map(({ stdout }) => stdout.replace(/^COPY (\S+) [^\n]*\n(.*?)^\\\.$/gms, named)).join("\n");
}

/** The records alone: the manifest names the hold's subjects, which would pass for their rows. */
export function readExport(folder: string): string {
  const files = readdirSync(folder).filter((name) => /^records-.*\.jsonl$/.test(name));
  return files.map((name) => readFileSync(join(folder, name), "utf8")).join("\n");
}

/** The lines that have a marker, as text or as the hex of a bytea, in either letter case. */
export function linesWith(text: string, marker: string): string[] {
  const hex = [marker, marker.toUpperCase()].map((each) => Buffer.from(each).toString("hex"));
  const pattern = new RegExp([marker, ...hex].join("|"), "i");
  return pattern.test(text) ? text.split("\n").filter((line) => pattern.test(line)) : [];
}
