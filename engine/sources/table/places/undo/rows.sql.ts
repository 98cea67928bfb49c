import { one, type Sql } from "../../../../db/database.ts";
import { type Column, type Relation, rowsOf } from "../../catalog/relations.sql.ts";
import { OID_EPOCH } from "../../catalog/renamed.ts";
import type { SubjectColumn } from "../../plan/plan.ts";
import { subjectValue } from "../../sql/fragments.sql.ts";
import { isAt, type RowKey, rowKeyOf } from "../../sql/locations.sql.ts";
import { Parameters } from "../../sql/parameters.ts";
import type { Content, CopiedRow, Texts } from "./format.ts";

export type RowTexts = [key: RowKey, values: Texts, subjects: CopiedRow[2]];

export function readSession(tx: Sql): Promise<NonNullable<Content["session"]>> {
  return one(tx, `SELECT ${OID_EPOCH} AS "oidEpoch", current_setting('lc_monetary') AS monetary`);
}

/** These columns of the rows as text. It leaves out those past `bytes`. */
export async function readTexts(
  tx: Sql,
  { table, columns, subjects }: { table: Relation; columns: readonly Column[]; subjects: readonly SubjectColumn[] },
  rows: readonly RowKey[],
  bytes = Infinity,
): Promise<{ rows: RowTexts[]; bytes: number }> {
  const parameters = new Parameters();
  const values = `ARRAY[${columns.map(({ sql }) => `t.${sql}::text COLLATE "C"`).join(", ")}]`;
  const line = `json_build_array(${rowKeyOf("t")}, ${values}, json_build_array(${subjects.map((each) => subjectValue(each, "t", parameters)).join(", ")}))::text`;
  const text = `SELECT coalesce(string_agg(line, ','), '') AS lines FROM (
      SELECT line, sum(octet_length(line)) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
        FROM (SELECT ${line} AS line FROM ${rowsOf(table)} t WHERE ${isAt(table, "t", rows, parameters)} OFFSET 0) printed) summed
    WHERE bytes <= ${parameters.add(bytes)}::float8`;
  const { lines } = await one<{ lines: string }>(tx, text, parameters.values);
  return { rows: JSON.parse(`[${lines}]`), bytes: lines.length };
}
