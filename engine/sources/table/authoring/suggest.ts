import type { Sql } from "../../../db/database.ts";
import { bytesOf, type Column, describeRelation, PROTECTED_SCHEMA, type Relation } from "../catalog/relations.sql.ts";
import { grantsFor, shardedKind } from "../catalog/requirements.ts";
import { plainIndexesFor } from "../plan/indexes.ts";
import { INTEGER_TYPES } from "../sql/fragments.sql.ts";
import { archiveName, completeArchive } from "./archives.ts";
import { rowSecurityNeeds, surroundingsOf } from "./fromSql/surroundings.ts";

const TABLES_CONSIDERED = 200;
const DEADLINE_NAME = /expir|valid_?until|delete_?(at|after)|purge_?(at|after)/i;
const BIRTH_NAME = /creat|insert|sent|issued|occur|logged|receiv|record|^(ts|time|timestamp|at)$/i;
const TIME_NAME = /(_at|_on|_ts|_ms|date|time|timestamp|[a-z]At)$|^ts$/;
/** Times that say nothing of a row's age. */
const MISLEADING_NAME = /birth|dob|updat|modif|last_?(seen|login)/i;
const ACCOUNT_NAME = /^(customer|user|account|owner|member|sender|recipient|author)_?id$/i;
const CONVERSATION_NAME = /^(conversation|thread|channel|room)_?id$/i;

export interface Suggestion {
  table: string;
  rows: number;
  bytes: number;
  /** A dry run's `spec.table`. */
  spec: Record<string, unknown>;
  /** What to check before trusting it. */
  notes: string[];
  statements: string[];
}

function plausibility(table: Relation, { name, type, isArray }: Column): number {
  const isTime = ["timestamptz", "timestamp", "date"].includes(type);
  if (isArray || MISLEADING_NAME.test(name) || !(isTime || (INTEGER_TYPES.includes(type) && TIME_NAME.test(name))))
    return 0;
  const isIndexed = table.leaves.some(({ indexed }) => indexed.includes(name));
  return 1 + (DEADLINE_NAME.test(name) ? 8 : BIRTH_NAME.test(name) ? 4 : 0) + (isIndexed ? 2 : 0) + (isTime ? 1 : 0);
}

/** The largest tables that have a plausible clock, each with a policy to start from and what it needs. With `archiveIn`, each moves its rows to that schema. */
export async function suggest(sql: Sql, role: string, limit: number, archiveIn?: string): Promise<Suggestion[]> {
  const suggestions: Suggestion[] = [];
  for (const oid of await largestTables(sql, TABLES_CONSIDERED)) {
    const table = await describeRelation(sql, oid);
    const [clock] = table.columns
      .filter((column) => plausibility(table, column) > 0)
      .sort((first, second) => plausibility(table, second) - plausibility(table, first));
    const isArchive = archiveIn !== undefined && table.name.endsWith("_archive");
    if (clock && !isArchive && !(await shardedKind(sql, table)))
      suggestions.push(await suggestFor(sql, table, clock, role, archiveIn));
    if (suggestions.length === limit) break;
  }
  return suggestions;
}

async function suggestFor(
  sql: Sql,
  table: Relation,
  clock: Column,
  role: string,
  archiveIn?: string,
): Promise<Suggestion> {
  const isDeadline = DEADLINE_NAME.test(clock.name);
  const notes = isDeadline ? [] : ["maxAge is a placeholder: set your own."];
  const statements = [...grantsFor(table, clock, role), ...plainIndexesFor(table, clock.name)];
  let clockFields = {};
  if (INTEGER_TYPES.includes(clock.type)) {
    const sample = table.canUseSchema && table.canSelect ? await sampleValue(sql, table, clock) : undefined;
    clockFields = { unit: (sample ?? 0) > 1e11 ? "ms" : "s" };
    notes.push("clock.unit is a guess: check it.");
  } else if (clock.type !== "timestamptz") {
    clockFields = { timeZone: "UTC" };
    notes.push(`${clock.name} has no zone: set the one that the application writes in.`);
  }

  const around = await surroundingsOf(sql, table, role);
  const security = await rowSecurityNeeds(sql, [table, ...around.keys.map(({ from }) => from)], role);
  const subjects = likelySubjects(table);
  const archiving = { table, keys: around.keys, accounts: subjects.accounts ?? [], role };
  const { archive, statements: forArchive = [] } =
    archiveIn === undefined ? {} : await completeArchive(sql, archiving, { table: archiveName(table.name, archiveIn) });
  return {
    table: table.sql,
    rows: table.estimatedRows,
    bytes: bytesOf(table),
    spec: {
      name: table.sql,
      clock: { column: clock.name, ...clockFields },
      maxAge: isDeadline ? "0s" : "365d",
      subjects,
      ...around.fields,
      ...(archive && { archive }),
    },
    notes: [...new Set([...notes, ...around.notes, ...security.notes])],
    statements: [...new Set([...statements, ...around.statements, ...security.statements, ...forArchive])],
  };
}

export function likelySubjects(table: Relation): Record<string, string[]> {
  const named = (pattern: RegExp): string[] =>
    table.columns.filter(({ name }) => pattern.test(name)).map(({ name }) => name);
  const subjects = {
    accounts: named(ACCOUNT_NAME),
    conversations: named(CONVERSATION_NAME),
    records: table.primaryKey.length === 1 ? table.primaryKey : [],
  };
  return Object.fromEntries(Object.entries(subjects).filter(([, columns]) => columns.length > 0));
}

/** Users' own tables, largest first. A partitioned table is listed once. */
async function largestTables(sql: Sql, limit: number): Promise<number[]> {
  const rows = await sql.query<{ oid: number }>(
    `SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ $2
      ORDER BY coalesce((SELECT sum(pg_relation_size(relid)) FROM pg_partition_tree(c.oid)), pg_relation_size(c.oid)) DESC LIMIT $1`,
    [limit, PROTECTED_SCHEMA.source],
  );
  return rows.map(({ oid }) => oid);
}

/** The largest of an integer column's first values. */
async function sampleValue(sql: Sql, table: Relation, column: Column): Promise<number | undefined> {
  const text = `SELECT max(value)::float8 AS value FROM (SELECT ${column.sql} AS value FROM ${table.sql} LIMIT 1000) first`;
  return (await sql.query<{ value: number | null }>(text))[0]?.value ?? undefined;
}
