import { one, type Sql } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import type { TablePlan } from "../plan/plan.ts";
import { clockBetween, passesWhere, positionAt } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";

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
export async function planScan(
  tx: Sql,
  plan: TablePlan,
  inOrder: boolean,
): Promise<{ scans: PlannedScan[]; sorts: boolean }> {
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
