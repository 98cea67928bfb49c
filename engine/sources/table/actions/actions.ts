import type { ActionInWords } from "../../../expiry/reporting.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import type { Action, Actions } from "./action.ts";
import { archiveAction } from "./archive/action.ts";
import { attachPartitionAction } from "./attachPartition/action.ts";
import { clearAction } from "./clear/action.ts";
import { deleteAction } from "./delete/action.ts";
import { dropPartitionAction } from "./dropPartition/action.ts";
import { keepAction } from "./keep/action.ts";

const ACTIONS: readonly Action[] = [archiveAction, keepAction, dropPartitionAction, attachPartitionAction];

/** For a spec that asks for no other row-by-row action. */
const DEFAULTS = [deleteAction, clearAction];

/** It throws rather than guess, since the wrong action would destroy rows. */
export function actionsOf(spec: TableSpec, actions = ACTIONS): Actions {
  const isAsked = (action: Action): boolean => action.isAskedBy(spec);
  const { byRow = DEFAULTS.filter(isAsked), inBulk = [] } = Object.groupBy(actions.filter(isAsked), ({ lockWhole }) =>
    lockWhole ? "inBulk" : "byRow",
  );
  const [action] = byRow;
  if (!action || byRow.length > 1 || inBulk.length > 1)
    throw new Error("A spec asks for two actions that exclude each other.");
  // Scans, the guard, undo and reports all tell a row that stays by `clear`.
  if ((action.write === "update") !== (spec.clear !== undefined))
    throw new Error("A spec must have clear if its action updates rows, and only then.");
  return inBulk[0] ? [action, inBulk[0]] : [action];
}

/** Whether an edit drops something that was done for each row, such as archiving it. */
export function dropsAction(before: TableSpec, after: TableSpec): boolean {
  // One archive may take another's place.
  if (before.archive) return !after.archive;
  const [[was], [is]] = [actionsOf(before), actionsOf(after)];
  return was !== is && !DEFAULTS.includes(was);
}

export function actionsInWords(spec: TableSpec): ActionInWords {
  const words = actionsOf(spec).map((action) => action.describe(spec));
  return { fate: words[0]?.fate ?? "", details: words.flatMap(({ details = [] }) => details) };
}
