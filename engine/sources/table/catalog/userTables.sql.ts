import pg from "pg";
import type { Sql } from "../../../db/database.ts";
import { chunks } from "../../../rules/chunks.ts";
import { PROTECTED_SCHEMA } from "./relations.sql.ts";

/** One of the application's tables, or a materialised view, in brief. */
export interface UserTable {
  oid: number;
  table: string;
  name: string;
  schema: number;
  isView: boolean;
  canRead: boolean;
  /** Its columns, each with whether it is text or JSON. */
  columns: { name: string; sql: string; isText: boolean }[];
}

const SAMPLED_ROWS = 200;
const TABLES_AT_ONCE = 50;

/** All but partitions, children by inheritance, and what belongs to Postgres, to an extension or to Lapse. */
export function userTables(sql: Sql, except: readonly number[] = []): Promise<UserTable[]> {
  return sql.query(
    `SELECT c.oid, format('%I.%I', nspname, relname) AS "table", relname AS name, n.oid AS schema, relkind = 'm' AS "isView",
            has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid) AS "canRead",
            (SELECT coalesce(json_agg(json_build_object('name', attname, 'sql', quote_ident(attname), 'isText', typcategory = 'S' OR typname IN ('json', 'jsonb', '_text')) ORDER BY attnum), '[]')
               FROM pg_attribute JOIN pg_type y ON y.oid = atttypid WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns
       FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      WHERE (relkind IN ('r', 'p') OR relkind = 'm' AND relispopulated) AND relpersistence <> 't' AND nspname !~ $1 AND c.oid <> ALL($2::oid[])
        AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
      ORDER BY nspname, relname`,
    [PROTECTED_SCHEMA.source, except],
  );
}

/** By table, the columns in which some of the first rows have an e-mail address: as the whole value, or as one in JSON. No value leaves the database. */
export async function columnsWithAddresses(sql: Sql, tables: readonly UserTable[]): Promise<Map<number, string[]>> {
  const found = new Map<number, string[]>();
  const sampled = tables.filter(({ canRead, columns }) => canRead && columns.some(({ isText }) => isText));
  for (const page of chunks(sampled, TABLES_AT_ONCE)) {
    const selects = page.map(({ oid, table, columns }) => {
      const texts = columns.filter(({ isText }) => isText);
      const tests = texts.map(
        ({ name, sql }) =>
          `CASE WHEN bool_or(left(${sql}::text, 2000) COLLATE "C" ~ $1) THEN ${pg.escapeLiteral(name)} END`,
      );
      return `SELECT ${oid}::oid AS oid, array_remove(ARRAY[${tests.join(", ")}], NULL) AS names
        FROM (SELECT ${texts.map(({ sql }) => sql).join(", ")} FROM ${table} LIMIT ${SAMPLED_ROWS}) first`;
    });
    const address = String.raw`(^\s*|["{,])[^\s@"{,/:]+@[^\s@"},]+\.[A-Za-z]{2,}(\s*$|["},])`;
    for (const { oid, names } of await sql.query<{ oid: number; names: string[] }>(selects.join(" UNION ALL "), [
      address,
    ]))
      found.set(oid, names);
  }
  return found;
}
