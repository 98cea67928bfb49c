// An archived row lives on, so an erasure that only clears columns in its table does the same there.

import type { Sql } from "../../../../db/database.ts";
import type { Policy, Rules } from "../../../../rules/rules.ts";
import type { FoundTable } from "../../catalog/renamed.ts";
import { type Cleared, specOf } from "../../plan/plan.ts";
import { prepare } from "../../plan/prepare.ts";
import type { Owners } from "../owners.ts";
import type { Content, CopiedRow } from "./format.ts";

export interface ClearedRow {
  owners: Owners;
  row: CopiedRow;
}

/** Takes the owners whose policies clear out of `owners`. Returns each row that they would change, as it would then be. */
export async function splitOffClearing(
  tx: Sql,
  rules: Rules,
  content: Content,
  tables: readonly FoundTable[][],
  owners: Map<CopiedRow, Owners[number][]>,
): Promise<Map<CopiedRow, ClearedRow>> {
  const clears = new Map<number, readonly Cleared[]>();
  for (const policyId of new Set([...owners.values()].flat().map((owner) => owner.policyId))) {
    const policy = rules.policies.get(policyId) as Policy;
    if (specOf(policy)?.clear) clears.set(policyId, (await prepare(tx, policy, rules, false)).plan.clear);
  }
  const cleared = new Map<CopiedRow, ClearedRow>();
  for (const [row, all] of [...owners]) {
    const { clearing = [], deleting = [] } = Object.groupBy(all, ({ policyId }) =>
      clears.has(policyId) ? "clearing" : "deleting",
    );
    if (deleting.length > 0) owners.set(row, deleting);
    else owners.delete(row);
    const [index, values, subjects] = [row[0], [...row[1]], [...row[2]]];
    // A column whose new value would be computed is emptied.
    for (const { column, value } of clearing
      .flatMap(({ policyId }) => clears.get(policyId) ?? [])
      .filter(({ isStamp }) => !isStamp)) {
      const at = Math.max(
        -1,
        ...(tables[index] ?? []).map(({ columns }) => columns.findIndex((each) => each?.name === column.name)),
      );
      if (at < 0 || values[at] === value) continue;
      values[at] = value;
      // The stored subjects may repeat the value, or another row's.
      for (const [which, type] of content.tables[index]?.subjects.entries() ?? [])
        if (!type.isOwn || `${type.column} `.includes(` ${column.sql} `)) subjects[which] = null;
    }
    if (values.some((value, at) => value !== row[1][at]))
      cleared.set(row, { owners: clearing, row: [index, values, subjects] });
  }
  return cleared;
}
