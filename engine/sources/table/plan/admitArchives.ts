import type { Sql } from "../../../db/database.ts";
import type { Proposal } from "../../../expiry/reporting.ts";
import { isDerived, withArchives } from "../../../rules/derivedPolicies.ts";
import { policiesOf } from "../../../rules/rules.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { whyNotAttached } from "../actions/attachPartition/action.ts";
import { triggersOn } from "../catalog/relations.sql.ts";
import { asUnusable, Unusable } from "../catalog/requirements.ts";
import { inspect } from "./inspect.ts";
import { deriveArchives } from "./lineage.ts";
import { specOf, type TablePlan } from "./plan.ts";

/** Why an erasure could not take rows from the archives that a proposed policy would fill. */
export async function unerasableArchive(tx: Sql, proposal: Proposal, plan: TablePlan): Promise<Unusable | undefined> {
  const { rules, proposed, now } = proposal;
  // For each of many schemas, this would read all the others again.
  if (!plan.archive || proposal.tx || proposed.schema !== undefined) return undefined;
  const changed = { ...rules, policies: new Map(rules.policies).set(proposed.id, proposed) };
  const after = withArchives(changed, await deriveArchives(tx, changed), now);
  for (const policy of policiesOf(after, "table").filter((each) => isDerived(each) && !each.deleted)) {
    const spec = specOf(policy) as TableSpec;
    if (!plan.archive.moves.some(({ to }) => to.sql === spec.name)) continue;
    const found = await inspect(tx, policy, spec, after).catch(asUnusable);
    if (found instanceof Unusable)
      return new Unusable(found.reason, `Holds and erasures have to reach ${spec.name}. ${found.message}`);
  }
  return undefined;
}

export async function archiveWarnings(tx: Sql, { archive, table }: TablePlan, spec: TableSpec): Promise<string[]> {
  const warnings: string[] = [];
  for (const { to } of archive?.moves ?? []) {
    const names = (await triggersOn(tx, to, "insert")).map(({ name }) => name).join(", ");
    if (names) warnings.push(`Each insert into ${to.sql} runs these triggers, which may change the row: ${names}.`);
  }
  const why = archive && spec.dropPartitions && (await whyNotAttached(tx, table, spec));
  return why ? [...warnings, `Rows of ${table.sql} are moved one by one, and its partitions stay: ${why}.`] : warnings;
}
