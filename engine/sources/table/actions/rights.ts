// Checks that Postgres will allow the writes of a policy's actions.

import { type Sql, sqlState } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import { copyPeriod, type TableSpec } from "../../../rules/tablePolicy.ts";
import { readCatalog } from "../catalog/reading.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import { grantsOf, requireUsable, Unusable, type Use } from "../catalog/requirements.ts";
import { tablesIn } from "../plan/plan.ts";
import type { Acting } from "./action.ts";
import { actionsOf } from "./actions.ts";

const BAD_PUBLICATION = "42P10";

/** Throws unless the role may do all that the policy says. The message has every grant that is missing. */
export function requireRights(plan: Acting, spec: TableSpec, role: string): void {
  if (plan.write === "none") return;
  const useOf = (table: Relation): Use => actionsOf(spec)[0].grants(plan, spec, table);
  const refusals = tablesIn(plan).flatMap((table) => {
    try {
      requireUsable(table, useOf(table), role);
      if (copyPeriod(spec) !== undefined) requireRestorable(table, spec);
      return [];
    } catch (error) {
      return { table, error: error as Unusable };
    }
  });
  const [first, ...others] = refusals;
  if (first?.error.reason === "MissingGrant") {
    const more = others.filter(({ error }) => error.reason === "MissingGrant");
    const grants = more.flatMap(({ table }) => grantsOf(table, useOf(table), role));
    const unmentioned = [...new Set(grants)].filter((grant) => !first.error.message.includes(grant));
    first.error.message = [first.error.message, ...unmentioned].join(" ");
  }
  if (first) throw first.error;
}

/** Throws if a publication forbids one of the writes that the policy makes, itself or through a key. */
export async function requireWritable(tx: Sql, plan: Acting): Promise<void> {
  if (plan.write !== "none") await requireReplicable(tx, plan.table, plan.write);
  for (const { from, effect } of plan.keys)
    if (effect !== "block") await requireReplicable(tx, from, effect === "change" ? "update" : "delete");
}

function requireRestorable(table: Relation, spec: TableSpec): void {
  if (table.kind === "r" && table.family.length > 1)
    throw new Unusable(
      "NoUndo",
      `${spec.archive ? "archive" : "undoFor"} cannot put rows back into the tables that inherit from ${table.sql}.`,
    );
  if (spec.clear && table.primaryKey.length === 0)
    throw new Unusable("NoUndo", `With clear, undoFor needs a primary key on ${table.sql}, to find each row again.`);
}

/** Throws if a publication would have Postgres refuse this write to the table. */
async function requireReplicable(tx: Sql, table: Relation, write: "update" | "delete"): Promise<void> {
  const leaves = await publishedLeaves(tx, table, write);
  if (leaves.length === 0) return;
  const lacking = leaves.filter(({ lacksIdentity }) => lacksIdentity);
  const fixes = lacking.map(({ sql }) => `ALTER TABLE ${sql} REPLICA IDENTITY FULL;`);
  if (fixes.length > 0)
    throw new Unusable(
      "NoReplicaIdentity",
      `${table.sql} is published for ${write}s and has no replica identity. Add a primary key, or run: ${fixes.join(" ")}`,
    );
  // Postgres checks a publication's row filter and column list when it sets a write up, even one that it only explains.
  const column = table.columns.find(({ canUpdate }) => canUpdate)?.sql;
  const statement = write === "delete" ? `DELETE FROM ${table.sql}` : `UPDATE ${table.sql} SET ${column} = DEFAULT`;
  await withSavepoint(tx, () => tx.query(`EXPLAIN ${statement}`), "undo").catch((error) => {
    if (sqlState(error) !== BAD_PUBLICATION) throw error;
    throw new Unusable(
      "NoReplicaIdentity",
      `Postgres refuses every ${write} of ${table.sql}. ${error.detail} Change that publication, or the table's REPLICA IDENTITY.`,
    );
  });
}

/** The parts of a table for which a publication carries this write. Postgres refuses it there unless it can name the row. */
async function publishedLeaves(
  tx: Sql,
  { leaves }: Relation,
  write: "update" | "delete",
): Promise<{ sql: string; lacksIdentity: boolean }[]> {
  // Most databases have none, and the query below takes long to plan.
  if ((await readCatalog(tx, "SELECT FROM pg_publication LIMIT 1")).length === 0) return [];
  return tx.query(
    `SELECT leaf.sql, relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = m.oid AND indimmediate
              AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) AS "lacksIdentity"
       FROM unnest($1::oid[], $2::text[]) leaf (oid, sql) JOIN pg_class m USING (oid)
      WHERE relpersistence = 'p' AND EXISTS (
              SELECT FROM pg_publication JOIN pg_publication_tables pt USING (pubname)
                JOIN pg_class pc ON pc.relname = pt.tablename JOIN pg_namespace pn ON pn.oid = pc.relnamespace AND pn.nspname = pt.schemaname
               WHERE pub${write} AND (pc.oid = m.oid OR pc.oid IN (SELECT relid FROM pg_partition_ancestors(m.oid)))) ORDER BY 1`,
    [leaves.map(({ oid }) => oid), leaves.map(({ sql }) => sql)],
  );
}
