// What each of a policy's ways to destroy needs of its tables.

import type { Sql } from "../../../db/database.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { grantsOf, requireUsable, type Use } from "../catalog/grants.ts";
import { requireReplicable } from "../catalog/publications.sql.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import { Unusable } from "../catalog/unusable.ts";
import { tablesIn } from "../plan/plan.ts";
import type { Acting } from "./action.ts";
import { actionsOf } from "./actions.ts";

/** Throws unless the role may do all that the policy says. The message has every grant that is missing. */
export function requireRights(plan: Acting, spec: TableSpec, role: string): void {
  const useOf = (table: Relation): Use => actionsOf(spec)[0].grants(plan, spec, table);
  const refusals = tablesIn(plan).flatMap((table) => {
    try {
      requireUsable(table, useOf(table), role);
      if (spec.undoFor !== undefined) requireRestorable(table, spec);
      return [];
    } catch (error) {
      return { table, error: error as Unusable };
    }
  });
  const [first, ...others] = refusals;
  if (first?.error.reason === "MissingGrant") {
    const more = others.filter(({ error }) => error.reason === "MissingGrant");
    const grants = more.flatMap(({ table }) => grantsOf(table, useOf(table), role));
    first.error.message += [...new Set(grants)]
      .map((grant) => (first.error.message.includes(grant) ? "" : ` ${grant}`))
      .join("");
  }
  if (first) throw first.error;
}

/** Throws if a publication forbids one of the writes that the policy makes, itself or through a key. */
export async function requireWritable(tx: Sql, plan: Acting): Promise<void> {
  await requireReplicable(tx, plan.table, plan.write);
  for (const { from, effect } of plan.keys)
    if (effect !== "block") await requireReplicable(tx, from, effect === "change" ? "update" : "delete");
}

function requireRestorable(table: Relation, spec: TableSpec): void {
  if (table.kind === "r" && table.family.length > 1)
    throw new Unusable("NoUndo", `undoFor cannot put rows back into the tables that inherit from ${table.sql}.`);
  if (spec.clear && table.primaryKey.length === 0)
    throw new Unusable("NoUndo", `With clear, undoFor needs a primary key on ${table.sql}, to find each row again.`);
}
