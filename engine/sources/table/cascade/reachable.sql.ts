import pg from "pg";
import type { Sql } from "../../../db/database.ts";
import type { Direction } from "../catalog/foreignKeys.sql.ts";
import { type Relation, rowsOf } from "../catalog/relations.sql.ts";
import { type ForeignKey, isTree, type Owner, type TablePlan } from "../plan/plan.ts";
import { type SubjectValues, subjectColumns } from "../scan/rows.sql.ts";
import { refersTo } from "../sql/fragments.sql.ts";
import { type OidList, oidList, type RowKey, unnested } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";

// These follow keys without locks, so each is one statement: only within a snapshot does a ctid go on naming its row.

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

/** A row that a higher key ties to its owner is counted with that, so a count does not run on into live rows' dependents. */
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
