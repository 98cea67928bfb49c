import { expect, test } from "vitest";
import { tableSpec } from "../../../engine/rules/tablePolicy.ts";
import { actionsOf } from "../../../engine/sources/table/actions/actions.ts";
import { clearAction } from "../../../engine/sources/table/actions/clear/action.ts";
import { deleteAction } from "../../../engine/sources/table/actions/delete/action.ts";

const specWith = (fields = {}) => tableSpec.parse({ name: "item", clock: { column: "at" }, maxAge: "1d", ...fields });
const [deleting, clearing] = [specWith(), specWith({ clear: { note: "" } })];
const like = (action, isAsked = true) => ({ ...action, isAskedBy: () => isAsked });

test.each([
  ["delete", deleteAction, deleting],
  ["clear", clearAction, clearing],
])("an action that a spec asks for takes the place of %s, with no edit to that", (_name, usual, spec) => {
  const added = like(usual);
  expect(actionsOf(spec, [added])).toEqual([added]);
  expect(actionsOf(spec, [like(usual, false)])).toEqual([usual]);
});

test("no action is chosen where two are asked for, or where the spec and the action differ on whether a row stays", () => {
  expect(() => actionsOf(deleting, [like(deleteAction), like(deleteAction)])).toThrow("two actions");
  expect(() => actionsOf(deleting, [like(clearAction)])).toThrow("must have clear");
  expect(() => actionsOf(clearing, [like(deleteAction)])).toThrow("must have clear");
});
