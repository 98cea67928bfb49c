import { IS_BEHIND_CHAIN } from "../audit/totals.ts";
import { one, type Sql } from "../db/database.ts";
import type { Engine } from "../expiry/engine.ts";
import { placesOf } from "../expiry/sources.ts";
import { DUE_KINDS } from "../expiry/tombstones.sql.ts";

/** Whether a worker could find anything to do in a store, in one statement. */
export function hasAnyWork(engine: Engine, sql: Sql): Promise<boolean> {
  const unsealed = "(SELECT true FROM lapse.audit WHERE position IS NULL ORDER BY id LIMIT 1)";
  const upkeep = placesOf(engine).flatMap(({ place }) => place.hasUpkeep ?? []);
  return passesAny(sql, [...sourceTests(engine), ...upkeep, `EXISTS (${DUE_KINDS})`, unsealed, `(${IS_BEHIND_CHAIN})`]);
}

/** The same for records and their copies alone. */
export function hasSourceWork(engine: Engine, sql: Sql): Promise<boolean> {
  return passesAny(sql, sourceTests(engine));
}

function sourceTests(engine: Engine): string[] {
  return placesOf(engine).map(({ place }) => place.hasWork);
}

async function passesAny(sql: Sql, tests: readonly string[]): Promise<boolean> {
  return (await one<{ found: boolean }>(sql, `SELECT (${tests.join(" OR ")}) IS TRUE AS found`)).found;
}
