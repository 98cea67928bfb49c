import { EARLIEST_CLOCK } from "../../rules/verdict.ts";
import { one, type Sql } from "../database.ts";
import type { Column } from "./catalog.ts";
import {
  clockBetween,
  clockCompared,
  clockInstant,
  clockPosition,
  comparesDirectly,
  hasSubject,
  isAt,
  Parameters,
  type Place,
  passesWhere,
  pathJoin,
  refersTo,
  rowIdentity,
  subjectValue,
} from "./expressions.ts";
import { type Dependent, dependentPaths, type Layout, type Reference, type SubjectColumn, tablesIn } from "./layout.ts";

/** Subject columns come as `s0`, `s1` and so on. */
export type SubjectValues = Record<`s${number}`, string | string[] | null>;

export interface RawRow extends Place, SubjectValues {
  id: string;
  clock: number | null;
}

export interface LockedRow extends RawRow {
  position: number;
}

/** Advisory locks on windows are numbered from here, by policy. */
const WINDOW_LOCKS = 1279400000;

export function subjectColumns(subjects: readonly SubjectColumn[], alias: string): string {
  return subjects.map((subject, index) => `, ${subjectValue(subject, alias)} AS s${index}`).join("");
}

export function rowColumns(layout: Layout, clock = clockInstant(layout)): string {
  return `t.tableoid AS relation, t.ctid, ${rowIdentity(layout)} AS id, ${clock} AS clock${subjectColumns(layout.subjects, "t")}`;
}

export function isBlocked(policyId: number, condition = "true"): string {
  return `EXISTS (SELECT FROM lapse.blocked_rows b WHERE b.policy_id = ${policyId} AND b.relation = t.tableoid AND b.place = t.ctid AND ${condition})`;
}

/** Keeps the tables' shape as it is until the batch ends, and gives way quickly to the application's own locks. */
export async function lockTables(tx: Sql, layout: Layout): Promise<void> {
  await tx.query(
    `SET LOCAL lock_timeout = 500; LOCK TABLE ${tablesIn(layout)
      .map(({ sql }) => sql)
      .join(", ")} IN ROW EXCLUSIVE MODE`,
  );
}

/** The position that lies `rows` index entries after `from`, if there are that many before `to`. */
export async function positionAfter(
  tx: Sql,
  layout: Layout,
  from: number,
  to: number,
  rows: number,
): Promise<number | undefined> {
  const text = `SELECT ${clockPosition(layout)} AS position FROM (
    SELECT t.${layout.clock.column.sql} FROM ${layout.table.sql} t WHERE ${clockBetween(layout, from, to)} ORDER BY 1 OFFSET ${rows} LIMIT 1) t`;
  return (await tx.query<{ position: number }>(text))[0]?.position;
}

export interface Window {
  from: number;
  to: number;
  /** The latest instant that is due. */
  cutoff: number;
  /** For each subject column, values known to be held. */
  held: readonly (readonly string[])[];
  /** The policy whose blocked rows to step over, if it has any. */
  blockedFor: number | undefined;
  limit: number;
}

/** Locks the first candidates in a window of the clock's index. A row that changes meanwhile is tested again as it now is. */
export async function lockRows(
  tx: Sql,
  layout: Layout,
  { from, to, cutoff, held, blockedFor, limit }: Window,
): Promise<LockedRow[]> {
  const parameters = new Parameters();
  const { table, clock, subjects, identity } = layout;
  const needed = new Set(
    [clock.column, ...identity, ...subjects.map(({ column }) => column)].map(({ sql }) => `t.${sql}`),
  );
  const isLocal = clock.timeZone !== undefined;
  const lists = [
    listOf("t.ctid", true),
    listOf(
      rowIdentity(layout),
      identity.length > 0 &&
        identity.every((column) => printsPlainly(column) && table.primaryKey.includes(column.name)),
    ),
    listOf(`(${clockInstant(layout)})::int8`, true),
    table.family.length > 1 ? listOf("t.tableoid", true) : "NULL",
    isLocal ? listOf(`(${clockPosition(layout)})::int8`, true) : "NULL",
    ...subjects.map((subject) => listOf(subjectValue(subject, "t"), printsPlainly(subject.column))),
  ];
  const found = await one<Record<string, string | string[] | null>>(
    tx,
    `SELECT ${lists.map((list, index) => `${list} AS list${index}`).join(", ")} FROM (
       SELECT t.tableoid, t.ctid, ${[...needed].join(", ")} FROM ${table.sql} t
        WHERE ${clockBetween(layout, from, to)} ${isLocal ? `AND ${clockInstant(layout)} BETWEEN ${EARLIEST_CLOCK} AND ${cutoff}` : ""}
          AND ${passesWhere(layout, parameters)} AND ${hasSubject(layout, held, parameters)} IS NOT TRUE
          ${blockedFor === undefined ? "" : `AND NOT ${isBlocked(blockedFor, "b.retry_at > now()")}`}
        ORDER BY t.${clock.column.sql} LIMIT ${limit} FOR UPDATE OF t SKIP LOCKED) t`,
    parameters.values,
  );
  const [ctids, ids, clocks, relations, positions, ...values] = Object.values(found).map((list) =>
    typeof list === "string" ? list.split(" ") : list,
  );
  const fields = subjects.map((_, index) => `s${index}` as const);
  return (ctids ?? []).map((ctid, at) => {
    const instant = Number(clocks?.[at]);
    // An instant is rounded up, and a position must not lie past its row.
    const position = positions ? Number(positions[at]) : instant / clock.unit - 2;
    const row: LockedRow = {
      relation: relations ? Number(relations[at]) : table.oid,
      ctid,
      id: ids?.[at] ?? "",
      clock: instant,
      position,
    };
    for (let index = 0; index < fields.length; index++)
      row[fields[index] as `s${number}`] = values[index]?.[at] ?? null;
    return row;
  });
}

/** A batch's values as one list, which costs both ends far less than a row each. `plain` values never contain a space. */
function listOf(expression: string, plain: boolean): string {
  return plain ? `string_agg(coalesce((${expression})::text, ''), ' ')` : `json_agg(${expression})`;
}

function printsPlainly(column: Column): boolean {
  return comparesDirectly(column) && !column.isArray;
}

/** Claims the window that starts at a position, until the transaction ends. False if another batch has it. */
export async function claimWindow(tx: Sql, policyId: number, from: number): Promise<boolean> {
  const text = "SELECT pg_try_advisory_xact_lock($1, hashfloat8($2)) AS claimed";
  return (await one<{ claimed: boolean }>(tx, text, [WINDOW_LOCKS + policyId, from])).claimed;
}

/** The instant of the first clock at or after a position. */
export async function nextClock(tx: Sql, layout: Layout, from: number): Promise<number | undefined> {
  const text = `SELECT ${clockInstant(layout)} AS clock FROM ${layout.table.sql} t WHERE ${clockCompared(layout, ">=", from)} ORDER BY t.${layout.clock.column.sql} LIMIT 1`;
  return (await tx.query<{ clock: number }>(text))[0]?.clock;
}

function dependentsOf(
  layout: Layout,
  path: readonly Dependent[],
  rows: readonly Place[],
  parameters: Parameters,
): string {
  const { tables, on } = pathJoin(path);
  return `FROM ${layout.table.sql} t, ${tables.join(", ")} WHERE ${on} AND ${isAt(layout, "t", rows, parameters)}`;
}

/** How many rows would go with these, counted no further than just past `most`. */
export async function countDependents(tx: Sql, layout: Layout, rows: readonly Place[], most: number): Promise<number> {
  const parameters = new Parameters();
  const selects = dependentPaths(layout.dependents).map(
    (path) => `SELECT ${dependentsOf(layout, path, rows, parameters)}`,
  );
  return (
    await one<{ rows: number }>(
      tx,
      `SELECT count(*)::int AS rows FROM (${selects.join(" UNION ALL ")} LIMIT ${most + 1}) found`,
      parameters.values,
    )
  ).rows;
}

/** Locks the dependents along a path, and returns each parent with the distinct subjects found under it. */
export function lockDependents(
  tx: Sql,
  layout: Layout,
  path: readonly Dependent[],
  rows: readonly Place[],
): Promise<(Place & SubjectValues)[]> {
  const parameters = new Parameters();
  return tx.query(
    `SELECT DISTINCT * FROM (
       SELECT t.tableoid AS relation, t.ctid::text AS ctid${subjectColumns(path.at(-1)?.subjects ?? [], "d")} ${dependentsOf(layout, path, rows, parameters)} FOR UPDATE OF d) locked`,
    parameters.values,
  );
}

/** Those of the rows that something outside them still refers to. */
export function stillReferred(tx: Sql, layout: Layout, reference: Reference, rows: readonly Place[]): Promise<Place[]> {
  const parameters = new Parameters();
  const outside = reference.from.oid === layout.table.oid ? `AND NOT (${isAt(layout, "r", rows, parameters)})` : "";
  return tx.query(
    `SELECT t.tableoid AS relation, t.ctid FROM ${layout.table.sql} t
      WHERE ${isAt(layout, "t", rows, parameters)} AND EXISTS (SELECT FROM ${reference.from.sql} r WHERE ${refersTo(reference, "r", "t")} ${outside})`,
    parameters.values,
  );
}

async function deleted(tx: Sql, statement: string, parameters: Parameters): Promise<number> {
  return (
    await one<{ rows: number }>(
      tx,
      `WITH gone AS (${statement} RETURNING true) SELECT count(*)::int AS rows FROM gone`,
      parameters.values,
    )
  ).rows;
}

/** Deletes locked rows, their dependents first, and returns how many of each went. */
export async function deleteRows(
  tx: Sql,
  layout: Layout,
  rows: readonly Place[],
): Promise<{ rows: number; dependents: number }> {
  let dependents = 0;
  for (const path of dependentPaths(layout.dependents).reverse()) {
    const parameters = new Parameters();
    const { tables, on } = pathJoin(path);
    const using = [`${layout.table.sql} t`, ...tables.slice(0, -1)].join(", ");
    dependents += await deleted(
      tx,
      `DELETE FROM ${tables.at(-1)} USING ${using} WHERE ${on} AND ${isAt(layout, "t", rows, parameters)}`,
      parameters,
    );
  }
  const parameters = new Parameters();
  return {
    rows: await deleted(
      tx,
      `DELETE FROM ${layout.table.sql} t WHERE ${isAt(layout, "t", rows, parameters)}`,
      parameters,
    ),
    dependents,
  };
}

/** Runs `work` so that its failure undoes only itself. Deferred constraints are checked before it counts as done. */
export async function attempt<T>(tx: Sql, work: () => Promise<T>): Promise<T> {
  await tx.query("SAVEPOINT attempt");
  try {
    const result = await work();
    await tx.query("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED; RELEASE SAVEPOINT attempt");
    return result;
  } catch (error) {
    await tx.query("ROLLBACK TO SAVEPOINT attempt; RELEASE SAVEPOINT attempt");
    throw error;
  }
}
