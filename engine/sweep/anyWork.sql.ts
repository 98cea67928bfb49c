import { IS_BEHIND_CHAIN } from "../audit/totals.sql.ts";
import { one, type Sql } from "../db/database.ts";
import type { Engine } from "../expiry/engine.ts";
import { DUE_KINDS } from "../expiry/tombstones.sql.ts";

/** Whether a worker could find anything to do in a store, in one statement. */
export async function hasAnyWork({ sources }: Engine, sql: Sql): Promise<boolean> {
  const tests = [
    ...Object.values(sources).map(({ hasWork }) => hasWork),
    `EXISTS (${DUE_KINDS})`,
    "(SELECT true FROM lapse.audit WHERE position IS NULL ORDER BY id LIMIT 1)",
    `(${IS_BEHIND_CHAIN})`,
  ];
  return (await one<{ found: boolean }>(sql, `SELECT (${tests.join(" OR ")}) IS TRUE AS found`)).found;
}

/** The same for records and their copies alone. */
export async function hasSourceWork({ sources }: Engine, sql: Sql): Promise<boolean> {
  const tests = Object.values(sources).map(({ hasWork }) => hasWork);
  return (await one<{ found: boolean }>(sql, `SELECT (${tests.join(" OR ")}) IS TRUE AS found`)).found;
}
