import type { Batch } from "../../../../expiry/engine.ts";
import { type Doomed, only, recordsOf } from "../../../../expiry/judge.ts";
import type { ActionInWords } from "../../../../expiry/reporting.ts";
import type { Destruction } from "../../../../expiry/work.ts";
import { isOptedIn } from "../../../../rules/reach.ts";
import { policiesOf } from "../../../../rules/rules.ts";
import { namesInWords } from "../../../../rules/sqlName.ts";
import { dependentTables } from "../../../../rules/tablePolicy.ts";
import { movedBy, type TablePlan } from "../../plan/plan.ts";
import { rowsOnLists } from "../../scan/erasureList.sql.ts";
import type { Row } from "../../scan/row.ts";
import { type RowKey, rowKey } from "../../sql/locations.sql.ts";
import type { Action, ActionPlan } from "../action.ts";
import { deleteAction } from "../delete/action.ts";
import { applyByHalves } from "../halving.ts";
import { moveExactly } from "./move.sql.ts";
import { planMoves } from "./moves.ts";

export const archiveAction: Action = {
  isAskedBy: ({ archive }) => archive?.table !== undefined,
  write: "delete",
  async check(checking, spec): Promise<ActionPlan> {
    const { keys = [], missingIndexes } = await deleteAction.check(checking, spec);
    return { keys, missingIndexes, archive: await planMoves(checking, spec, keys) };
  },
  grants: deleteAction.grants,
  apply,
  describe(spec): ActionInWords {
    const { table = "", dependents = {} } = spec.archive ?? {};
    const details = Object.entries(dependents).map(
      ([from, to]) => `Rows of ${namesInWords([from])} that refer to it are moved to ${namesInWords([to])}.`,
    );
    if (details.length === 0 && dependentTables(spec).length > 0)
      details.push(
        `Rows of ${namesInWords(dependentTables(spec))} that refer to it go with it, or lose the reference.`,
      );
    details.push(...(deleteAction.describe({ ...spec, cascade: [], children: [] }).details ?? []));
    details.push("It stays in the archive until a policy on that table, or an erasure request, takes it.");
    return { fate: `is moved to the archive table ${namesInWords([table])}`, details };
  },
};

async function apply(batch: Batch, plan: TablePlan, doomed: Doomed<Row>): Promise<Destruction<Row>> {
  const erased = new Set(recordsOf(doomed.filter(({ verdict }) => verdict.erasures.length > 0)));
  // Any other row of an erasure's batch is left to the next scan.
  if (erased.size > 0)
    return deleteAction.apply(
      batch,
      plan,
      only(doomed, (row) => erased.has(row)),
    );
  const listed = await awaitingErasure(batch, plan, doomed);
  const isListed = (row: Row): boolean => listed.has(rowKey(row));
  // An archive that does not fit stops every scan but an erasure's.
  const moving = only(doomed, (row) => !isListed(row) && !plan.archive?.trouble);
  const done = await applyByHalves(batch.tx, moving, (effects) => moveExactly(batch.tx, plan, effects));
  const waiting = recordsOf(only(doomed, isListed)).map((row) => [row, "Erasing"] as const);
  return { ...done, blocked: new Map([...(done.blocked ?? []), ...waiting]), moved: movedBy(plan) };
}

/** The rows that an erasure is about to take, under any policy. A scan by age does not know of them. */
async function awaitingErasure({ tx, rules }: Batch, plan: TablePlan, doomed: Doomed<Row>): Promise<Set<RowKey>> {
  const erasureIds = rules.erasures.erasures.map(({ id }) => id);
  if (erasureIds.length === 0) return new Set();
  const policyIds = policiesOf(rules, "table").flatMap((policy) => (isOptedIn(policy) ? policy.id : []));
  return new Set(await rowsOnLists(tx, plan, recordsOf(doomed).map(rowKey), { erasureIds, policyIds }));
}
