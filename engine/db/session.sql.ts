import pg from "pg";

/**
 * What a role, a database or a URL could set to change how values print, or how Lapse's statements are read.
 * The time zone stays, and so does the order of day and month: a policy's expressions read times as a cron job would.
 */
const PINNED = {
  DateStyle: "ISO",
  IntervalStyle: "postgres",
  bytea_output: "hex",
  extra_float_digits: "3",
  xmloption: "content",
  array_nulls: "on",
  standard_conforming_strings: "on",
  quote_all_identifiers: "off",
  // The planner overrates recursive and catalog queries, and would spend a second compiling one that takes a millisecond.
  jit: "off",
  // By this a user's trigger can tell Lapse's writes from the application's.
  "lapse.session": "on",
};

/** Users' triggers need the rest of the path. Where it does not name pg_catalog, Postgres looks there first. */
const CATALOG_FIRST = `pg_catalog.regexp_replace(pg_catalog.current_setting('search_path'), ', *"?pg_catalog"? *(?=,|$)', '', 'gi')`;

/** A select list that pins those settings, and these. */
export function pinning(scope: "session" | "transaction", more: Record<string, string | number> = {}): string {
  const values = Object.entries({ ...PINNED, ...more }).map(([name, value]) => [name, pg.escapeLiteral(String(value))]);
  return [...values, ["search_path", CATALOG_FIRST]]
    .map(([name, value]) => `pg_catalog.set_config('${name}', ${value}, ${scope === "transaction"})`)
    .join(", ");
}
