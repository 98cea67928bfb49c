import { setTimeout as sleep } from "node:timers/promises";
import { one, PATIENT_LIMITS } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import { PIN, personIn } from "../../../rules/people.ts";
import { describeRelation } from "../catalog/relations.sql.ts";
import { userTables } from "../catalog/userTables.sql.ts";
import { tablesOfOthers } from "../plan/claims.ts";
import { extentOf } from "../scan/windows.ts";

const PAGES_AT_ONCE = 1000;
/** A shorter value, or a number, would be found inside all sorts of text. */
const SHORTEST = 5;

export interface Mentions {
  /** The values that were looked for. */
  values: number;
  found: { table: string; column: string; rows: number }[];
  unreadable: string[];
}

/** Looks for people's identifiers inside every text and JSON column. It rests for as long as it reads. */
export async function findEverywhere(
  { store: { database }, rules }: Snapshot,
  accounts: readonly string[],
): Promise<Mentions> {
  const texts = accounts
    .filter((account) => account[0] !== PIN)
    .map((account) => (personIn(account)?.value ?? account).toLowerCase());
  const values = [...new Set(texts)].filter((text) => text.length >= SHORTEST && !/^\d{1,8}$/.test(text));
  const mentions: Mentions = { values: values.length, found: [], unreadable: [] };
  const tables = values.length > 0 ? await userTables(database, await tablesOfOthers(database, rules.namespace)) : [];
  for (const { oid, table, canRead, columns: all } of tables) {
    const columns = all.filter(({ isText }) => isText);
    if (columns.length === 0) continue;
    if (!canRead) {
      mentions.unreadable.push(table);
      continue;
    }
    const counts = columns.map(
      ({ sql }) =>
        `count(*) FILTER (WHERE EXISTS (SELECT FROM unnest($1::text[]) value WHERE strpos(lower(t.${sql}::text COLLATE "default"), value) > 0))`,
    );
    const { pages } = await extentOf(database, await describeRelation(database, oid), 0);
    const totals = columns.map(() => 0);
    for (let first = 0; first < pages; first += PAGES_AT_ONCE) {
      const text = `SELECT to_json(ARRAY[${counts.join(", ")}]) AS found FROM ${table} t WHERE t.ctid >= '(${first},0)' AND t.ctid < '(${first + PAGES_AT_ONCE},0)'`;
      const startedAt = performance.now();
      const { found } = await database.transaction(
        (tx) => one<{ found: number[] }>(tx, text, [values]),
        PATIENT_LIMITS,
      );
      for (const [at, rows] of found.entries()) totals[at] = (totals[at] ?? 0) + rows;
      await sleep(performance.now() - startedAt);
    }
    for (const [at, { name }] of columns.entries())
      if (totals[at]) mentions.found.push({ table, column: name, rows: totals[at] });
  }
  return mentions;
}
