import { one, type Sql } from "../../../../db/database.ts";
import { checkDeferred } from "../../../../db/transactions.sql.ts";
import type { ActionInWords } from "../../../../expiry/reporting.ts";
import { namesInWords } from "../../../../rules/sqlName.ts";
import type { Taken } from "../../cascade/doomedRows.ts";
import { rowsOf } from "../../catalog/relations.sql.ts";
import type { Use } from "../../catalog/requirements.ts";
import { clearingOf } from "../../plan/clearing.ts";
import type { TablePlan } from "../../plan/plan.ts";
import { isUncleared } from "../../sql/fragments.sql.ts";
import { isAt } from "../../sql/locations.sql.ts";
import { Parameters } from "../../sql/parameters.ts";
import type { Action } from "../action.ts";
import { applyByHalves, RowsMissed, StillDue } from "../halving.ts";

export const clearAction: Action = {
  isAskedBy: ({ clear }) => clear !== undefined,
  write: "update",
  check: ({ tx, table }, spec) => clearingOf(tx, table, spec),
  grants({ clear, stamp }): Use {
    return { deletes: false, inserts: false, updates: [...new Set([...clear.map(({ column }) => column), ...stamp])] };
  },
  apply: ({ tx }, plan, doomed) => applyByHalves(tx, doomed, ({ taken }) => clearRows(tx, plan, taken)),
  describe({ clear = {}, stamp }): ActionInWords {
    const columns = Object.keys(clear);
    if (columns.length === 0) return { fate: `stays, and has the time written to ${namesInWords(stamp)}`, details: [] };
    return {
      fate: `stays, and its ${namesInWords(columns)} ${columns.length > 1 ? "are" : "is"} cleared`,
      details: stamp.length > 0 ? [`The time of clearing is written to ${namesInWords(stamp)}.`] : [],
    };
  },
};

/** Sets the columns that the policy clears. It throws unless every row is then done. */
async function clearRows(tx: Sql, { table, clear, stamp, condition }: TablePlan, rows: Taken): Promise<number> {
  const values = clear.filter(({ isStamp }) => !isStamp);
  const parameters = new Parameters();
  const settings = [
    ...values.map(
      ({ column, value, expression }) =>
        `${column.sql} = ${expression ?? `${parameters.add(value)}::text::${column.declaredSql}`}`,
    ),
    ...stamp.map(({ sql }) => `${sql} = now()`),
  ];
  const text = `WITH cleared AS (UPDATE ${rowsOf(table)} t SET ${settings.join(", ")} WHERE ${isAt(table, "t", rows, parameters)}
    RETURNING ${values.length > 0 ? isUncleared(clear) : `${condition?.sql} IS TRUE`} AS is_left) SELECT count(*)::int AS cleared FROM cleared WHERE NOT is_left`;
  const { cleared } = await one<{ cleared: number }>(tx, text, parameters.values);
  if (cleared !== rows.length) throw values.length > 0 ? new RowsMissed() : new StillDue();
  await checkDeferred(tx);
  return cleared;
}
