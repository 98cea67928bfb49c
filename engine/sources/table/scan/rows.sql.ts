import type { SubjectColumn, TablePlan } from "../plan/plan.ts";
import { clockInstant } from "../sql/clock.sql.ts";
import { minimumClocks, rowIdentity, subjectValue } from "../sql/fragments.sql.ts";
import type { RowLocation } from "../sql/locations.sql.ts";
import type { Parameters } from "../sql/parameters.ts";

/** Subject columns come as `s0`, `s1` and so on. */
export type SubjectValues = Record<`s${number}`, string | string[] | null>;

export interface RawRow extends RowLocation, SubjectValues {
  id: string;
  clock: number | null;
  /** For each minimum on the table. */
  minimums?: (number | null)[];
}

export function subjectColumns(subjects: readonly SubjectColumn[], alias: string, parameters: Parameters): string {
  return subjects.map((subject, index) => `, ${subjectValue(subject, alias, parameters)} AS s${index}`).join("");
}

export function rowColumns(plan: TablePlan, parameters: Parameters, clock = clockInstant(plan)): string {
  const minimums = plan.minimums.length > 0 ? `, ${minimumClocks(plan, plan.table, parameters)} AS minimums` : "";
  return `t.tableoid AS relation, t.ctid, ${rowIdentity(plan)} AS id, ${clock} AS clock${minimums}${subjectColumns(plan.subjects, "t", parameters)}`;
}
