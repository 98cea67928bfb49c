import { one, type Sql } from "../../../db/database.ts";
import { type Column, describeRelation, type Relation, resolveTables } from "./relations.sql.ts";

/** A table that was noted earlier, as it now is. */
export interface FoundTable {
  table: Relation;
  /** For each noted column. Undefined for one that has been dropped. */
  columns: (Column | undefined)[];
}

/** A restore from a dump gives every table a new oid, and this a new value. */
export const OID_EPOCH = "(SELECT concat_ws(' ', tableoid, xmin) FROM lapse.identity)";

export async function readOidEpoch(sql: Sql): Promise<string> {
  return (await one<{ epoch: string }>(sql, `SELECT ${OID_EPOCH} AS epoch`)).epoch;
}

/** The table that now has a name, and then the one that had it, if that is `known` and has been renamed. */
export async function findAgain(
  sql: Sql,
  name: string,
  columnNames: readonly string[],
  known?: { oid: number; numbers: readonly number[] },
): Promise<FoundTable[]> {
  const [named] = await resolveTables(sql, [name]);
  const oids = [...new Set([named, known && (await tableExists(sql, known.oid)) ? known.oid : undefined])];
  const found: FoundTable[] = [];
  for (const oid of oids.filter((each) => each !== undefined)) {
    const table = await describeRelation(sql, oid);
    const numbers = oid === known?.oid ? known.numbers : [];
    // A renamed column keeps its number. One that was replaced by a new one keeps its name.
    const columns = columnNames.map(
      (noted, index) =>
        table.columns.find(({ number }) => number === numbers[index]) ??
        table.columns.find((each) => each.name === noted && !numbers.includes(each.number)),
    );
    found.push({ table, columns });
  }
  return found;
}

async function tableExists(sql: Sql, oid: number): Promise<boolean> {
  return (await sql.query("SELECT FROM pg_class WHERE oid = $1 AND relkind IN ('r', 'p')", [oid])).length > 0;
}
