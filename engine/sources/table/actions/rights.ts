// What each of a policy's ways to destroy needs of its tables.
import type { Sql } from "../../../db/database.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { findColumn } from "../catalog/columns.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { grantsOf, requireUsable, type Use } from "../catalog/grants.ts";
import { requireReplicable } from "../catalog/publications.sql.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import { Unusable } from "../catalog/unusable.ts";
import { type Partition, type Selection, type TablePlan, tablesIn } from "../plan/plan.ts";
import type { Inspecting } from "../plan/selection.ts";
import { boundedPartitions, isRangePartitionedByClock } from "./dropPartition/bounds.sql.ts";

type Acting = Pick<TablePlan, "table" | "cascade" | "keys" | "clear" | "stamp">;

function useOf(plan: Acting, spec: TableSpec, table: Relation): Use {
  const undoes = spec.undoFor !== undefined;
  if (spec.clear)
    return { deletes: false, inserts: false, updates: [...plan.clear.map(({ column }) => column), ...plan.stamp] };
  const deletes = !plan.cascade.some((listed) => listed.table === table && listed.keepsRows);
  const changed = plan.keys.flatMap(({ from, effect, columns }) =>
    from === table && effect === "change" ? columns : [],
  );
  return {
    deletes,
    inserts: deletes && undoes,
    // Postgres itself changes a referring column. Only a restore has Lapse write it.
    updates: table.columns.filter(({ name }) => undoes && changed.includes(name)),
    lockColumn: findColumn(table, (table === plan.table ? spec.clock?.column : changed[0]) ?? ""),
  };
}

/** Throws unless the role may do all that the policy says. The message has every grant that is missing. */
export function requireRights(plan: Acting, spec: TableSpec, role: string): void {
  const refusals = tablesIn(plan).flatMap((table) => {
    try {
      requireUsable(table, useOf(plan, spec, table), role);
      if (spec.undoFor !== undefined) requireRestorable(table, spec);
      return [];
    } catch (error) {
      return { table, error: error as Unusable };
    }
  });
  const [first, ...others] = refusals;
  if (first?.error.reason === "MissingGrant") {
    const more = others.filter(({ error }) => error.reason === "MissingGrant");
    const grants = more.flatMap(({ table }) => grantsOf(table, useOf(plan, spec, table), role));
    first.error.message += [...new Set(grants)]
      .map((grant) => (first.error.message.includes(grant) ? "" : ` ${grant}`))
      .join("");
  }
  if (first) throw first.error;
}

/** Throws if a publication forbids one of the writes that the policy makes, itself or through a key. */
export async function requireWritable(tx: Sql, plan: Acting): Promise<void> {
  await requireReplicable(tx, plan.table, plan.clear.length > 0 ? "update" : "delete");
  for (const { from, effect } of plan.keys)
    if (effect !== "block") await requireReplicable(tx, from, effect === "change" ? "update" : "delete");
}

function requireRestorable(table: Relation, spec: TableSpec): void {
  if (table.kind === "r" && table.family.length > 1)
    throw new Unusable("NoUndo", `undoFor cannot put rows back into the tables that inherit from ${table.sql}.`);
  if (spec.clear && table.primaryKey.length === 0)
    throw new Unusable("NoUndo", `With clear, undoFor needs a primary key on ${table.sql}, to find each row again.`);
}

/** None while a foreign key refers to the table: Postgres would refuse the drop. */
export async function partitionsOf({ tx, role }: Inspecting, selection: Selection): Promise<Partition[]> {
  const { table, clock } = selection;
  if (!(await isRangePartitionedByClock(tx, selection)))
    throw new Unusable(
      "NotPartitioned",
      `dropPartitions needs ${table.sql} to be partitioned by range on ${clock.column?.sql} alone.`,
    );
  const partitions = await boundedPartitions(tx, selection);
  const owners = new Set(partitions.flatMap(({ owner }) => owner ?? []));
  if (owners.size > 0)
    throw new Unusable(
      "MissingGrant",
      `Only its owner may drop a partition of ${table.sql}. Run: GRANT ${[...owners].join(", ")} TO ${role};`,
    );
  return (await foreignKeysTo(tx, table)).length > 0 ? [] : partitions;
}
