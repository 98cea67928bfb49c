import type { Sql } from "../../../../db/database.ts";
import { EARLIEST_CLOCK } from "../../../../rules/verdict.ts";
import type { Partition, Selection } from "../../plan/plan.ts";
import { clockInstant } from "../../sql/fragments.sql.ts";

export async function isRangePartitionedByClock(sql: Sql, { table, clock }: Selection): Promise<boolean> {
  const text = `SELECT FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0]
    WHERE partrelid = $1 AND partstrat = 'r' AND partnatts = 1 AND attname = $2`;
  return (await sql.query(text, [table.oid, clock.column?.name])).length > 0;
}

/** The partitions that have an upper bound, each with its owner if the role may not drop it. */
export function boundedPartitions(
  sql: Sql,
  { table, clock }: Selection,
): Promise<(Partition & { owner: string | null })[]> {
  const bound = (index: number): string =>
    `nullif(btrim(bounds[${index}], chr(39)), 'MINVALUE')::${clock.column?.typeSql}`;
  const instant = (value: string): string => clockInstant({ clock: { ...clock, sql: value } });
  // The upper bound is not in the partition. Only for a date does that make more than a moment's difference.
  const last = clock.type === "date" ? `(${bound(2)} - 1)` : `(${bound(2)})`;
  return sql.query(
    `SELECT c.oid, ${instant(last)} AS "lastClock", coalesce(${instant(`(${bound(1)})`)} < ${EARLIEST_CLOCK}, true) AS "reachesBefore1971",
            CASE WHEN NOT pg_has_role(relowner, 'USAGE') THEN relowner::regrole::text END AS owner
       FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid,
            regexp_match(pg_get_expr(relpartbound, c.oid), 'FROM [(](.*)[)] TO [(](.*)[)]') bounds
      WHERE inhparent = $1 AND bounds[2] <> 'MAXVALUE' AND NOT inhdetachpending ORDER BY 2`,
    [table.oid],
  );
}
