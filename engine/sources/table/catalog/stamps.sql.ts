import { one, opaque, plannedOnce, type Sql } from "../../../db/database.ts";

const CHANGES = (catalog: string, test: string): string =>
  `(SELECT count(*) || '/' || sum(xmin::text::int8) FROM ${catalog} WHERE ${test})`;

/** A number for each of these relations. It changes with the relation's name, columns, indexes, triggers, rules, foreign keys, partitions or grants. */
const STAMPS = (
  oids: string,
): string => `SELECT c.oid, hashtextextended(format('%s %s %s %s %s %s %s %s', c.oid, c.xmin, n.xmin,
    (SELECT sum(indexrelid::int8) FROM pg_index WHERE indrelid = c.oid AND indisvalid), ${CHANGES("pg_attribute", "attrelid = c.oid AND attnum > 0")},
    ${CHANGES("pg_trigger", "tgrelid = c.oid")}, ${CHANGES("pg_rewrite", "ev_class = c.oid")}, ${CHANGES("pg_inherits", "inhparent = c.oid")}), 0) AS stamp
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY(${oids})`;

const SUM = (oids: string): string => `(SELECT coalesce(sum(stamp), 0)::text FROM (${STAMPS(oids)}) stamps)`;

const [EACH, ALL] = [
  plannedOnce(STAMPS(opaque("$1::oid[]"))),
  plannedOnce(`SELECT ${SUM(opaque("$1::oid[]"))} AS stamp`),
];

/** One stamp for all these relations: the sum of theirs. */
export async function shapeStamp(sql: Sql, oids: readonly number[]): Promise<string> {
  return (await one<{ stamp: string }>(sql, ALL, [oids])).stamp;
}

/** The same as an expression. */
export function shapeStampOf(oids: readonly number[]): string {
  return SUM(`'{${oids.join()}}'::oid[]`);
}

/** Stamps these relations now. The function gives what `shapeStamp` then was for any of them. */
export async function stampEach(sql: Sql, oids: readonly number[]): Promise<(some: readonly number[]) => string> {
  const rows = await sql.query<{ oid: number; stamp: string }>(EACH, [oids]);
  const stamps = new Map(rows.map(({ oid, stamp }) => [oid, BigInt(stamp)]));
  return (some) => String([...new Set(some)].reduce((sum, oid) => sum + (stamps.get(oid) ?? 0n), 0n));
}
