import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { query } from "./postgres.ts";

const run = promisify(execFile);

/** The schema `trap` is in every database of a server with odd settings. */
export async function dump(url: string) {
  return (await run("pg_dump", ["--no-owner", "--exclude-schema=trap", url], { maxBuffer: 1 << 28 })).stdout;
}

/** Replaces Lapse's schemas with those of a dump. */
export async function restore(url: string, dumped: string) {
  await query(url, "DROP SCHEMA IF EXISTS lapse, lapse_jobs, lapse_keys CASCADE");
  const restoring = run("psql", [
    "--quiet",
    "--no-psqlrc",
    "--single-transaction",
    "-v",
    "ON_ERROR_STOP=1",
    "-f",
    "-",
    url,
  ]);
  restoring.child.stdin.end(dumped);
  await restoring;
}
