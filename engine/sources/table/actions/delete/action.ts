import type { ActionInWords } from "../../../../expiry/reporting.ts";
import type { Destruction } from "../../../../expiry/work.ts";
import { namesInWords } from "../../../../rules/sqlName.ts";
import { dependentTables } from "../../../../rules/tablePolicy.ts";
import { DoomedRows } from "../../cascade/doomedRows.ts";
import { findColumn } from "../../catalog/columns.ts";
import type { Use } from "../../catalog/grants.ts";
import { tablesIn } from "../../plan/plan.ts";
import type { Row } from "../../scan/row.ts";
import type { Action } from "../action.ts";
import { applyByHalves, RowsMissed } from "../halving.ts";
import { deleteExactly } from "./deleteExactly.ts";
import { deleteRows } from "./deletes.sql.ts";

export const deleteAction: Action = {
  isAskedBy: ({ clear }) => !clear,
  write: "delete",
  check: ({ graph, role }) => graph.deletingKeys(role),
  grants(plan, spec, table): Use {
    const undoes = spec.undoFor !== undefined;
    const deletes = !plan.cascade.some((listed) => listed.table === table && listed.keepsRows);
    const changed = plan.keys.flatMap(({ from, effect, columns }) =>
      from === table && effect === "change" ? columns : [],
    );
    return {
      deletes,
      inserts: deletes && undoes,
      // Postgres itself changes a referring column. Only a restore has Lapse write it.
      updates: table.columns.filter(({ name }) => undoes && changed.includes(name)),
      lockColumn: findColumn(table, (table === plan.table ? spec.clock?.column : changed[0]) ?? ""),
    };
  },
  async apply({ tx }, plan, doomed): Promise<Destruction<Row>> {
    if (plan.keys.length > 0 || tablesIn(plan).some((table) => table.hasTriggers))
      return applyByHalves(tx, doomed, (effects) => deleteExactly(tx, plan, effects));
    // Nothing can refuse these, or go with them.
    const { taken } = new DoomedRows(doomed).effects();
    if ((await deleteRows(tx, [{ table: plan.table, rows: taken }])) !== taken.length) throw new RowsMissed();
    return { gone: doomed };
  },
  describe(spec): ActionInWords {
    const dependents = dependentTables(spec);
    return {
      fate: "is deleted",
      details: [
        ...(dependents.length > 0
          ? [`Rows of ${namesInWords(dependents)} that refer to it go with it, or lose the reference.`]
          : []),
        ...(spec.setNull.length > 0
          ? [`Rows of ${namesInWords(spec.setNull)} stay, and lose their reference to it.`]
          : []),
      ],
    };
  },
};
