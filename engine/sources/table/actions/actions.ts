import type { ActionInWords } from "../../../expiry/reporting.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import type { Action, Actions } from "./action.ts";
import { archiveAction } from "./archive/action.ts";
import { attachPartitionAction } from "./attachPartition/action.ts";
import { clearAction } from "./clear/action.ts";
import { deleteAction } from "./delete/action.ts";
import { dropPartitionAction } from "./dropPartition/action.ts";
import { keepAction } from "./keep/action.ts";

const ACTIONS: readonly Action[] = [
  deleteAction,
  archiveAction,
  clearAction,
  keepAction,
  dropPartitionAction,
  attachPartitionAction,
];

/** The spec's schema ensures one row-by-row action, and at most one bulk action. */
export function actionsOf(spec: TableSpec): Actions {
  const { byRow = [], inBulk = [] } = Object.groupBy(
    ACTIONS.filter((action) => action.isAskedBy(spec)),
    ({ lockWhole }) => (lockWhole ? "inBulk" : "byRow"),
  );
  return [...byRow, ...inBulk] as readonly Action[] as Actions;
}

export function actionsInWords(spec: TableSpec): ActionInWords {
  const words = actionsOf(spec).map((action) => action.describe(spec));
  return { fate: words[0]?.fate ?? "", details: words.flatMap(({ details = [] }) => details) };
}
