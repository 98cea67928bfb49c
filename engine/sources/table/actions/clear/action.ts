import { one, type Sql } from "../../../../db/database.ts";
import { checkDeferred } from "../../../../db/transactions.sql.ts";
import type { ActionInWords } from "../../../../expiry/reporting.ts";
import { namesInWords } from "../../../../rules/sqlName.ts";
import type { Taken } from "../../cascade/doomedRows.ts";
import { rowsOf } from "../../catalog/relations.sql.ts";
import type { Use } from "../../catalog/requirements.ts";
import type { TablePlan } from "../../plan/plan.ts";
import { clearingOf } from "../../plan/selection.ts";
import { isUncleared } from "../../sql/fragments.sql.ts";
import { isAt } from "../../sql/locations.sql.ts";
import { Parameters } from "../../sql/parameters.ts";
import type { Action } from "../action.ts";
import { applyByHalves, RowsMissed } from "../halving.ts";

export const clearAction: Action = {
  isAskedBy: ({ clear }) => clear !== undefined,
  write: "update",
  check: ({ tx, table }, spec) => clearingOf(tx, table, spec),
  grants({ clear, stamp }): Use {
    return { deletes: false, inserts: false, updates: [...clear.map(({ column }) => column), ...stamp] };
  },
  apply: ({ tx }, plan, doomed) => applyByHalves(tx, doomed, ({ taken }) => clearRows(tx, plan, taken)),
  describe({ clear = {}, stamp }): ActionInWords {
    const columns = Object.keys(clear);
    return {
      fate: `stays, and its ${namesInWords(columns)} ${columns.length > 1 ? "are" : "is"} cleared`,
      details: stamp.length > 0 ? [`The time of clearing is written to ${namesInWords(stamp)}.`] : [],
    };
  },
};

/** Sets the columns that the policy clears. It throws unless every row then has those values. */
async function clearRows(tx: Sql, { table, clear, stamp }: TablePlan, rows: Taken): Promise<number> {
  const parameters = new Parameters();
  const settings = [
    ...clear.map(({ column, value }) => `${column.sql} = ${parameters.add(value)}::text::${column.declaredSql}`),
    ...stamp.map(({ sql }) => `${sql} = now()`),
  ];
  const text = `WITH cleared AS (UPDATE ${rowsOf(table)} t SET ${settings.join(", ")} WHERE ${isAt(table, "t", rows, parameters)}
    RETURNING ${isUncleared(clear)} AS is_left) SELECT count(*)::int AS cleared FROM cleared WHERE NOT is_left`;
  const { cleared } = await one<{ cleared: number }>(tx, text, parameters.values);
  if (cleared !== rows.length) throw new RowsMissed();
  await checkDeferred(tx);
  return cleared;
}
