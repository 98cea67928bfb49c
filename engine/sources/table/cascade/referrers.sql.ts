import type { Sql } from "../../../db/database.ts";
import { rowsOf } from "../catalog/relations.sql.ts";
import type { ForeignKey, Ownership, SubjectColumn } from "../plan/plan.ts";
import { type SubjectValues, subjectColumns } from "../scan/rows.sql.ts";
import { refersTo } from "../sql/fragments.sql.ts";
import { isAt, type RowKey, rowKeyOf, rowsIn, unnested } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";

export interface Referrers extends SubjectValues {
  parent: RowKey;
  /** How many rows refer to the parent. Those that another transaction has locked count only here. */
  total: number;
  /** The keys of the locked ones that have these subjects, with spaces between. */
  rows: string | null;
}

/** Locks the rows that refer to these locked parents. If there are more than `most`, it locks none and returns undefined. */
export async function lockReferrers(
  tx: Sql,
  key: ForeignKey,
  subjects: readonly SubjectColumn[],
  parents: readonly RowKey[],
  most: number,
): Promise<Referrers[] | undefined> {
  const parameters = new Parameters();
  const joined = `FROM ${rowsOf(key.to)} p, ${rowsOf(key.from)} r WHERE ${isAt(key.to, "p", parents, parameters)} AND ${refersTo(key, "down")}`;
  const fields = ["parent", ...subjects.map((_, index) => `s${index}`)].join(", ");
  const found = await tx.query<Referrers & { tooMany: boolean }>(
    `WITH seen AS (SELECT parent, count(*)::int AS total FROM (SELECT ${rowKeyOf("p")} AS parent ${joined} LIMIT ${most + 1}) first GROUP BY 1),
          budget AS (SELECT sum(total) > ${most} AS "tooMany" FROM seen),
          locked AS MATERIALIZED (
            SELECT ${rowKeyOf("p")} AS parent, ${rowKeyOf("r")} AS key${subjectColumns(subjects, "r", parameters)}
              ${joined} AND NOT (SELECT "tooMany" FROM budget) FOR UPDATE OF r SKIP LOCKED)
     SELECT * FROM budget, seen LEFT JOIN (SELECT ${fields}, string_agg(key, ' ') AS rows FROM locked GROUP BY ${fields}) grouped USING (parent)`,
    parameters.values,
  );
  return found[0]?.tooMany ? undefined : found;
}

/** Which of these locked parents are referred to: by each of the `candidates`, and by any other row, as a null. */
export function findReferrers(
  tx: Sql,
  key: ForeignKey,
  parents: readonly RowKey[],
  candidates: readonly RowKey[],
): Promise<{ parent: RowKey; row: RowKey | null }[]> {
  const parameters = new Parameters();
  const [isParent, refers] = [isAt(key.to, "p", parents, parameters), refersTo(key, "down")];
  const own = rowsIn(candidates, key.fromOids);
  const list = own.length > 0 && `(SELECT * FROM ${unnested(own, parameters)})`;
  const byOthers = `SELECT ${rowKeyOf("p")} AS parent, NULL AS row FROM ${rowsOf(key.to)} p WHERE ${isParent}
    AND EXISTS (SELECT FROM ${rowsOf(key.from)} r WHERE ${refers} ${list ? `AND (r.tableoid, r.ctid) NOT IN ${list}` : ""})`;
  const byOwn =
    list &&
    `UNION ALL SELECT ${rowKeyOf("p")}, ${rowKeyOf("r")} FROM ${rowsOf(key.to)} p, ${rowsOf(key.from)} r
      WHERE ${isParent} AND ${isAt(key.from, "r", own, parameters)} AND ${refers}`;
  return tx.query(`${byOthers} ${byOwn || ""}`, parameters.values);
}

/** The rows that these locked rows of one table refer to, other than themselves. */
export function findReferred(
  tx: Sql,
  { above, others }: Ownership,
  rows: readonly RowKey[],
): Promise<{ row: RowKey; referred: RowKey; isAbove: boolean }[]> {
  const parameters = new Parameters();
  const selects = [...above, ...others].map(
    (key) => `SELECT ${rowKeyOf("r")} AS row, ${rowKeyOf("p")} AS referred, ${above.includes(key)} AS "isAbove"
      FROM ${rowsOf(key.to)} p, ${rowsOf(key.from)} r WHERE ${isAt(key.from, "r", rows, parameters)} AND ${refersTo(key, "up")}`,
  );
  return tx.query(`SELECT * FROM (${selects.join(" UNION ALL ")}) found WHERE referred <> row`, parameters.values);
}
