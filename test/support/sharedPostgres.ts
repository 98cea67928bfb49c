import type { TestProject } from "vitest/node";
import { type PostgresOptions, query, startPostgres } from "./postgres.ts";

declare module "vitest" {
  interface ProvidedContext {
    postgresUrl: string;
    postgresOptions?: PostgresOptions;
  }
}

/** Under a search path that has `trap` before pg_catalog, a statement that finds one of these fails. */
const TRAPS = [
  "now()",
  "clock_timestamp()",
  "lower(text)",
  "btrim(text, text)",
  "date_part(text, timestamptz)",
  "quote_ident(text)",
]
  .map((call) => `CREATE FUNCTION trap.${call} RETURNS point LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped'; END $$;`)
  .join("");

/** Nothing in this server outlives the run. Autovacuum would visit each of its many databases every minute. */
const THROWAWAY = { autovacuum: "off", full_page_writes: "off", update_process_title: "off" };

/** One server for the run. Each test makes a database of its own in it. */
export default async function setup(project: TestProject) {
  const { postgresOptions } = project.getProvidedContext();
  const server = await startPostgres({ ...postgresOptions, settings: { ...THROWAWAY, ...postgresOptions?.settings } });
  if (postgresOptions?.settings?.search_path)
    await query(
      server.url.replace(/postgres$/, "template1"),
      `CREATE SCHEMA trap; GRANT USAGE ON SCHEMA trap TO PUBLIC; CREATE VIEW trap.pg_class AS SELECT; ${TRAPS}`,
    );
  project.provide("postgresUrl", server.url);
  return server.stop;
}
