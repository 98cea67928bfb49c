import { one, type Sql } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { bytesOf, type Column, type Leaf, type Relation } from "../catalog/relations.sql.ts";
import { requireColumn } from "../catalog/requirements.ts";
import { clockBetween, positionAt } from "../sql/clock.sql.ts";
import { foldedText, passesWhere } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import type { ClockIndex, TablePlan } from "./plan.ts";

/** A table up to this size may be scanned. */
const SMALL_BYTES = 4 * 1024 * 1024;

export const PLAIN_INDEX: ClockIndex = { needsWhere: false, ordered: true };
const NO_INDEX: ClockIndex = { needsWhere: false, ordered: false, absent: true };

/** The statements that give these parts of a table an index, unless they are small. A partitioned parent refuses CONCURRENTLY. */
function indexesFor(table: Relation, keys: readonly string[], lacking: Leaf[]): string[] {
  if (bytesOf({ ...table, leaves: lacking }) <= SMALL_BYTES) return [];
  const list = `(${keys.join(", ")});`;
  // The last adopts the partitions' indexes without building anything, and covers partitions made later.
  return [
    ...lacking.map(({ sql }) => `CREATE INDEX CONCURRENTLY ON ${sql} ${list}`),
    ...(table.kind === "p" ? [`CREATE INDEX ON ${table.sql} ${list}`] : []),
  ];
}

/** What a table needs for Postgres and Lapse to find the rows that refer to one. */
export function keyIndexesFor(table: Relation, columns: readonly string[]): string[] {
  const lacking = table.leaves.filter(
    ({ indexed, hashed }) => !columns.some((name) => indexed.includes(name) || hashed.includes(name)),
  );
  const keys = columns.map((name) => requireColumn(table, name, "An index").sql);
  return indexesFor(table, keys, lacking);
}

/** The same for text, which is looked up trimmed and in lower case. */
export function textIndexesFor(table: Relation, column: Column): string[] {
  const lacking = table.leaves.filter(
    ({ expressions }) => !expressions.some((each) => each.includes("btrim(lower(") && each.includes(column.name)),
  );
  return indexesFor(table, [`(${foldedText(column)})`], lacking);
}

/** What a table needs for a policy on this clock, whatever its `where`. */
export function plainIndexesFor(table: Relation, clock: string): string[] {
  const lacking = table.leaves.filter(({ indexed }) => !indexed.includes(clock));
  return indexesFor(table, [requireColumn(table, clock, "An index").sql], lacking);
}

/** How the policy's candidates can be found without reading the table, or else the indexes to make. */
export async function findClockIndex(
  tx: Sql,
  plan: TablePlan,
  spec: TableSpec,
): Promise<{ index: ClockIndex; missing: string[] }> {
  const { table, clock } = plan;
  const { column, expression } = clock;
  let missing = column ? plainIndexesFor(table, column.name) : [];
  if (column && missing.length === 0) return { index: PLAIN_INDEX, missing };
  for (const inOrder of column || expression ? [true, false] : []) {
    const { scans, sorts } = await planScan(tx, plan, inOrder);
    const unserved = new Set(scans.filter((scan) => !searchesByClock(scan, plan)).map(({ relation }) => relation));
    const lacking = table.leaves.filter(
      ({ oid, indexed }) => unserved.has(oid) && !indexed.includes(column?.name ?? ""),
    );
    missing = indexesFor(table, [column?.sql ?? `(${spec.clock?.expression})`], lacking);
    // An expression with no index may fail on some row, which only a scan in physical order can step over.
    const isServed = column ? missing.length === 0 : lacking.length === 0;
    if (isServed) return { index: { needsWhere: true, ordered: inOrder && !sorts }, missing };
  }
  return { index: NO_INDEX, missing };
}

export function isSmall(table: Relation): boolean {
  return bytesOf(table) <= SMALL_BYTES;
}

/** The planner also "uses" a B-tree by reading all of it. A search needs every column before the clock to be fixed. */
function searchesByClock({ indexes }: PlannedScan, { clock, where }: TablePlan): boolean {
  const isFixed = (name: string | null): boolean =>
    where.some(({ column, operator }) => column.name === name && (operator === "In" || operator === "IsNull"));
  return indexes.some(({ method, columns }) => {
    const index = columns.indexOf(clock.column?.name ?? null);
    return index >= 0 && (method !== "btree" || columns.slice(0, index).every(isFixed));
  });
}

interface PlanNode {
  "Node Type": string;
  Schema?: string;
  "Relation Name"?: string;
  "Index Name"?: string;
  "Index Cond"?: string;
  Plans?: PlanNode[];
}

/** How the planner would read one table or partition. */
export interface PlannedScan {
  relation: number;
  /** The indexes that it would search. An expression has no name. */
  indexes: { method: string; columns: (string | null)[] }[];
}

function nodesOf(node: PlanNode): PlanNode[] {
  return [node, ...(node.Plans ?? []).flatMap(nodesOf)];
}

/** Asks the planner how it would find a policy's candidates. A partition that `where` rules out is not in the answer. */
async function planScan(tx: Sql, plan: TablePlan, inOrder: boolean): Promise<{ scans: PlannedScan[]; sorts: boolean }> {
  const parameters = new Parameters();
  const text = `EXPLAIN (VERBOSE, FORMAT JSON) SELECT t.ctid FROM ${plan.table.sql} t
    WHERE ${clockBetween(plan, 0, positionAt(plan, Date.UTC(2038, 0, 1), 0))} AND ${passesWhere(plan, parameters)}
    ${inOrder ? `ORDER BY ${plan.clock.sql} LIMIT 1` : ""}`;
  const explain = async (): Promise<PlanNode> => {
    await tx.query("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off");
    return (await one<{ "QUERY PLAN": [{ Plan: PlanNode }] }>(tx, text, parameters.values))["QUERY PLAN"][0].Plan;
  };
  const nodes = nodesOf(await withSavepoint(tx, explain, "undo"));
  const read = nodes
    .filter((node) => node["Relation Name"])
    .map((node) => ({
      schema: node.Schema,
      name: node["Relation Name"],
      indexes: nodesOf(node).flatMap((below) => (below["Index Cond"] ? below["Index Name"] : [])),
    }));
  const scans = await tx.query<PlannedScan>(
    `SELECT c.oid AS relation, (
              SELECT coalesce(json_agg(json_build_object('method', amname, 'columns', ARRAY(
                       SELECT attname FROM unnest(indkey[:indnkeyatts - 1]) WITH ORDINALITY k (number, ordinal)
                         LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = k.number ORDER BY ordinal))), '[]')
                FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am am ON am.oid = i.relam
               WHERE indrelid = c.oid AND i.relname = ANY(read.indexes)) AS indexes
       FROM json_to_recordset($1) read (schema name, name name, indexes name[])
       JOIN pg_namespace n ON nspname = read.schema JOIN pg_class c ON relnamespace = n.oid AND c.relname = read.name`,
    [JSON.stringify(read)],
  );
  return { scans, sorts: nodes.some((node) => node["Node Type"].endsWith("Sort")) };
}
