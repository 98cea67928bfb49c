import { one, type Sql } from "../../../db/database.ts";
import type { Relation } from "../catalog/relations.sql.ts";

/** Has Postgres check an expression as a WHERE clause would, and name its type. It reads no row. */
export async function typeOfExpression(sql: Sql, table: Relation, expression: string): Promise<string> {
  const text = `SELECT coalesce(base.typname, own.typname) AS type FROM pg_type own LEFT JOIN pg_type base ON base.oid = own.typbasetype
    WHERE own.oid = pg_typeof((SELECT ${expression} FROM ${table.sql} t WHERE ${expression} IS NULL AND false))`;
  return (await one<{ type: string }>(sql, text)).type;
}

/** Whether a value in an allowed expression can have this type. */
export function isUsableType(type: string): string {
  return `EXISTS (SELECT FROM pg_type y LEFT JOIN pg_type element ON element.oid = y.typelem
                   WHERE y.oid = ${type} AND (y.oid < 16384 OR coalesce(element.typtype, y.typtype) IN ('e', 'd')))`;
}

/**
 * A user's operator or cast that Postgres could choose unasked, between types that an expression may have.
 * IN, BETWEEN, CASE and USING give no way to name an operator's schema, and no cast has one.
 */
export async function findOverride(sql: Sql): Promise<string | undefined> {
  const [found] = await sql.query<{ name: string }>(
    `SELECT 'operator ' || o.oid::regoperator AS name FROM pg_operator o
      WHERE o.oid >= 16384 AND oprname IN ('=', '<>', '<', '<=', '>', '>=') AND pg_operator_is_visible(o.oid)
        AND ${isUsableType("oprleft")} AND ${isUsableType("oprright")}
     UNION ALL
     SELECT format('cast from %s to %s', castsource::regtype, casttarget::regtype) FROM pg_cast
      WHERE oid >= 16384 AND castfunc >= 16384 AND ${isUsableType("castsource")} AND ${isUsableType("casttarget")} LIMIT 1`,
  );
  return found?.name;
}
