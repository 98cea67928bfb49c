import type { Sql } from "../../../db/database.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { foreignKeysTo } from "../catalog/foreignKeys.sql.ts";
import { type Trigger, triggersOn } from "../catalog/triggers.sql.ts";
import type { TablePlan } from "./plan.ts";

/** What a policy does, or leaves behind, that its author may not expect. None of it stops the policy. */
export async function warningsFor(sql: Sql, plan: TablePlan, name: string, spec: TableSpec): Promise<string[]> {
  const warnings = plan.files
    .filter(({ policy }) => policy !== name)
    .map(
      ({ policy, through, column, targets }) =>
        `The files in ${through.sql}.${column.sql} go too, from ${targets.join(", ")}: policy ${policy} names them in purgeId.`,
    );
  if (spec.clear)
    return [
      ...warnings,
      ...triggerWarnings(await triggersOn(sql, plan.table, "update"), `clearing in ${plan.table.sql}`),
    ];
  const deleting = plan.keys.filter(({ effect }) => effect === "delete");
  const deletedFrom = new Set([plan.table, ...deleting.map(({ from }) => from)]);
  for (const table of deletedFrom)
    warnings.push(...triggerWarnings(await triggersOn(sql, table, "delete"), `delete from ${table.sql}`));
  for (const { table } of plan.cascade.filter(({ keepsRows }) => !keepsRows)) {
    const direct = deleting.filter(({ from, to }) => from === table && to === plan.table);
    const columns = [...new Set(direct.map((key) => key.columns.join(", ")))];
    if (columns.length > 1)
      warnings.push(
        `A row of ${table.sql} goes with any row that it refers to by ${columns.join(" or by ")}, even if the other stays. Where a key does not say whose the row is, make it ON DELETE SET NULL.`,
      );
    const bound = new Set(deleting.flatMap(({ from, fromOids }) => (from === table ? fromOids : [])));
    const keyless = table.leaves.filter(({ oid }) => !bound.has(oid)).map((leaf) => leaf.sql);
    if (bound.size === 0)
      warnings.push(
        `No row of ${table.sql} is deleted with its parent: a key on the way to it is SET NULL or SET DEFAULT, which Lapse lets act. To delete those rows, make the key ON DELETE CASCADE.`,
      );
    else if (keyless.length > 0)
      warnings.push(
        `Rows of ${keyless.join(", ")} stay when their parent goes: unlike the rest of ${table.sql}, they have no foreign key to it. Add the key there.`,
      );
  }
  if (spec.dropPartitions && (await foreignKeysTo(sql, plan.table)).length > 0)
    warnings.push(
      `A foreign key refers to ${plan.table.sql}, so its partitions are emptied row by row and not dropped.`,
    );
  return warnings;
}

function triggerWarnings(triggers: readonly Trigger[], write: string): string[] {
  const names = triggers.filter(({ unlinking }) => unlinking === null).map(({ name }) => name);
  return names.length > 0
    ? [`Each ${write} runs these triggers, and Lapse cannot see what they copy or change: ${names.join(", ")}.`]
    : [];
}
