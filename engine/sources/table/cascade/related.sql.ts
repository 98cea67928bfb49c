import pg from "pg";
import type { Sql } from "../../../db/database.ts";
import type { Direction } from "../catalog/foreignKeys.sql.ts";
import { type Relation, rowsOf } from "../catalog/relations.sql.ts";
import {
  type ForeignKey,
  isTree,
  type MinimumOn,
  type Owner,
  type Ownership,
  type SubjectColumn,
  type TablePlan,
} from "../plan/plan.ts";
import { type SubjectValues, subjectColumns } from "../scan/rows.sql.ts";
import { minimumClock, minimumClocks, refersTo } from "../sql/fragments.sql.ts";
import { isAt, type OidList, oidList, type RowKey, rowKeyOf, rowsIn, unnested } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";

export interface Referrers extends SubjectValues {
  parent: RowKey;
  /** How many rows refer to the parent. Those that another transaction has locked count only here. */
  total: number;
  /** The keys of the locked ones that have these subjects, with spaces between. */
  rows: string | null;
}

/** Locks the rows that refer to these locked parents. If there are more than `most`, it locks none and returns undefined. */
export async function lockReferrers(
  tx: Sql,
  key: ForeignKey,
  subjects: readonly SubjectColumn[],
  parents: readonly RowKey[],
  most: number,
): Promise<Referrers[] | undefined> {
  const parameters = new Parameters();
  const joined = `FROM ${rowsOf(key.to)} p, ${rowsOf(key.from)} r WHERE ${isAt(key.to, "p", parents, parameters)} AND ${refersTo(key, "down")}`;
  const fields = ["parent", ...subjects.map((_, index) => `s${index}`)].join(", ");
  const found = await tx.query<Referrers & { tooMany: boolean }>(
    `WITH seen AS (SELECT parent, count(*)::int AS total FROM (SELECT ${rowKeyOf("p")} AS parent ${joined} LIMIT ${most + 1}) first GROUP BY 1),
          budget AS (SELECT sum(total) > ${most} AS "tooMany" FROM seen),
          locked AS MATERIALIZED (
            SELECT ${rowKeyOf("p")} AS parent, ${rowKeyOf("r")} AS key${subjectColumns(subjects, "r", parameters)}
              ${joined} AND NOT (SELECT "tooMany" FROM budget) FOR UPDATE OF r SKIP LOCKED)
     SELECT * FROM budget, seen LEFT JOIN (SELECT ${fields}, string_agg(key, ' ') AS rows FROM locked GROUP BY ${fields}) grouped USING (parent)`,
    parameters.values,
  );
  return found[0]?.tooMany ? undefined : found;
}

/** Which of these locked parents are referred to: by each of the `candidates`, and by any other row, as a null. */
export function findReferrers(
  tx: Sql,
  key: ForeignKey,
  parents: readonly RowKey[],
  candidates: readonly RowKey[],
): Promise<{ parent: RowKey; row: RowKey | null }[]> {
  const parameters = new Parameters();
  const [isParent, refers] = [isAt(key.to, "p", parents, parameters), refersTo(key, "down")];
  const own = rowsIn(candidates, key.fromOids);
  const list = own.length > 0 && `(SELECT * FROM ${unnested(own, parameters)})`;
  const byOthers = `SELECT ${rowKeyOf("p")} AS parent, NULL AS row FROM ${rowsOf(key.to)} p WHERE ${isParent}
    AND EXISTS (SELECT FROM ${rowsOf(key.from)} r WHERE ${refers} ${list ? `AND (r.tableoid, r.ctid) NOT IN ${list}` : ""})`;
  const byOwn =
    list &&
    `UNION ALL SELECT ${rowKeyOf("p")}, ${rowKeyOf("r")} FROM ${rowsOf(key.to)} p, ${rowsOf(key.from)} r
      WHERE ${isParent} AND ${isAt(key.from, "r", own, parameters)} AND ${refers}`;
  return tx.query(`${byOthers} ${byOwn || ""}`, parameters.values);
}

/** The rows that these locked rows of one table refer to, other than themselves. */
export function findReferred(
  tx: Sql,
  { above, others }: Ownership,
  rows: readonly RowKey[],
): Promise<{ row: RowKey; referred: RowKey; isAbove: boolean }[]> {
  const parameters = new Parameters();
  const selects = [...above, ...others].map(
    (key) => `SELECT ${rowKeyOf("r")} AS row, ${rowKeyOf("p")} AS referred, ${above.includes(key)} AS "isAbove"
      FROM ${rowsOf(key.to)} p, ${rowsOf(key.from)} r WHERE ${isAt(key.from, "r", rows, parameters)} AND ${refersTo(key, "up")}`,
  );
  return tx.query(`SELECT * FROM (${selects.join(" UNION ALL ")}) found WHERE referred <> row`, parameters.values);
}

// The queries below follow keys without locks.
// Each is one statement, because a ctid names the same row only within a snapshot.

function isReached(alias: string, relations: readonly number[], list: OidList = oidList): string {
  return `reached.relation = ANY(${list(relations)}) AND ${alias}.tableoid = reached.relation AND ${alias}.ctid = reached.place`;
}

interface Walk {
  direction: Direction;
  list?: OidList;
  /** A further test on the referring row `r`. */
  follows?(key: ForeignKey): string;
}

/** Defines `reached (origin, relation, place)`: the rows in `start`, and all that the keys lead to from each. */
function withReached(start: string, keys: readonly ForeignKey[], { direction, list, follows }: Walk): string {
  const steps = keys.map((key) => {
    const [near, far] =
      direction === "down" ? [isReached("p", key.toOids, list), "r"] : [isReached("r", key.fromOids, list), "p"];
    return `(SELECT ${far}.tableoid, ${far}.ctid FROM ${rowsOf(key.to)} p, ${rowsOf(key.from)} r
      WHERE ${near} AND ${refersTo(key, direction, list)} AND ${follows?.(key) ?? "true"} OFFSET 0)`;
  });
  return `WITH RECURSIVE reached (origin, relation, place) AS (
    ${start} UNION SELECT origin, step.* FROM reached, LATERAL (${steps.join(" UNION ALL ")}) step)`;
}

const FROM_ROW = "SELECT 0, t.tableoid, t.ctid";
const BELOW_ROW = "reached WHERE (relation, place) <> (t.tableoid, t.ctid)";

/** The rows that would be deleted with `t`: counts by relation, or their keys where two parents can share one. */
export function countedDependents({ table, keys }: TablePlan): string {
  const deleting = keys.filter(({ effect }) => effect === "delete");
  if (deleting.length === 0) return "NULL::json";
  const result = isTree(table, deleting)
    ? `json_object_agg(relation, rows) FROM (SELECT relation, count(*) AS rows FROM ${BELOW_ROW} GROUP BY 1) counted`
    : `coalesce(json_agg(relation::text || place::text), '[]') FROM ${BELOW_ROW}`;
  return `(${withReached(FROM_ROW, deleting, { direction: "down", follows: (key) => isCountedBy(key, table) })} SELECT ${result})`;
}

/**
 * A row that belongs to a higher table is counted through that one, so that the count leaves out the dependents of
 * live rows.
 */
function isCountedBy({ ownership, isCascade, from, to }: ForeignKey, table: Relation): string {
  if (!ownership || isCascade) return "true";
  if (from === table) return "false";
  const isAbove = ownership.above.some((key) => key.to === to);
  const tests = ownership.above
    .filter((key) => key.effect === "delete" && (key.to === table || !isAbove))
    .map((key) => `NOT EXISTS (SELECT FROM ${rowsOf(key.to)} p WHERE ${refersTo(key, "up")})`);
  return tests.join(" AND ") || "true";
}

/** Every column as text, which keeps a bigint or a numeric exact. */
export function asTexts(alias: string): string {
  return `lapse.texts_of(to_json(${alias}.*))`;
}

/** The rows that `t` preserves, each once, as a JSON list. */
export function wholeDependents(keys: readonly ForeignKey[], list: OidList = oidList): string {
  if (keys.length === 0) return "'[]'::jsonb";
  const tableOf = new Map(keys.flatMap(({ from, fromOids }) => fromOids.map((oid): [number, Relation] => [oid, from])));
  const lists = [...Map.groupBy(tableOf.keys(), (oid) => tableOf.get(oid) as Relation)].map(([table, oids]) => {
    const entry = `SELECT jsonb_build_object('table', ${pg.escapeLiteral(table.sql)}, 'row', ${asTexts("d")}) FROM ${rowsOf(table)} d WHERE ${isReached("d", oids, list)}`;
    return `(SELECT coalesce(jsonb_agg((${entry})), '[]') FROM ${BELOW_ROW} AND relation = ANY(${list(oids)}))`;
  });
  return `(${withReached(FROM_ROW, keys, { direction: "down", list })} SELECT ${lists.join(" || ")})`;
}

/** The distinct subjects of the owner's rows that lie above these, each with the rows that it lies above. */
export function subjectsAbove(
  tx: Sql,
  { table, subjects, preserving }: Owner,
  rows: readonly RowKey[],
): Promise<(SubjectValues & { rows: string })[]> {
  const parameters = new Parameters();
  const start = `SELECT relation::text || place::text, relation, place FROM ${unnested(rows, parameters)} given (relation, place)`;
  const fields = subjects.map((_, index) => `s${index}`).join(", ");
  return tx.query(
    `${withReached(start, preserving, { direction: "up" })}
     SELECT ${fields}, string_agg(origin, ' ') AS rows FROM reached, LATERAL (
       SELECT true${subjectColumns(subjects, "o", parameters)} FROM ${rowsOf(table)} o WHERE ${isReached("o", table.family)} OFFSET 0) above
      GROUP BY ${fields}`,
    parameters.values,
  );
}

/** The start of a query on the owner's rows that lie above the row `t`. Within it, `t` is the owner's row. */
export function aboveRow({ table, preserving }: Owner, selected: string, list: OidList): string {
  return `${withReached(FROM_ROW, preserving, { direction: "up", list })} SELECT above.* FROM reached,
    LATERAL (SELECT ${selected} FROM ${rowsOf(table)} t WHERE ${isReached("t", table.family, list)} OFFSET 0) above`;
}

/** The clocks of locked rows under the minimums on their table. */
export function readMinimumClocks(
  tx: Sql,
  plan: TablePlan,
  table: Relation,
  rows: readonly RowKey[],
): Promise<{ key: RowKey; clocks: (number | null)[] }[]> {
  const parameters = new Parameters();
  const text = `SELECT ${rowKeyOf("t")} AS key, ${minimumClocks(plan, table, parameters)} AS clocks
    FROM ${rowsOf(table)} t WHERE ${isAt(table, "t", rows, parameters)}`;
  return tx.query(text, parameters.values);
}

/** For each of these rows, the latest clock among the rows of another table that a minimum covers, and its keys lead to. */
export function readClocksThrough(
  tx: Sql,
  minimum: MinimumOn,
  rows: readonly RowKey[],
): Promise<{ key: RowKey; clock: number }[]> {
  const { keys = [], direction = "up" } = minimum.through ?? {};
  const parameters = new Parameters();
  const start = `SELECT relation::text || place::text, relation, place FROM ${unnested(rows, parameters)} given (relation, place)`;
  return tx.query(
    `${withReached(start, keys, { direction })} SELECT origin AS key, max(clock) AS clock FROM reached, LATERAL (
       SELECT ${minimumClock(minimum, parameters)} AS clock FROM ${rowsOf(minimum.table)} t WHERE ${isReached("t", minimum.table.family)} OFFSET 0) kept
      WHERE clock IS NOT NULL GROUP BY 1`,
    parameters.values,
  );
}
