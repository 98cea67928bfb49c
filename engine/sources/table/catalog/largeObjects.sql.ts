import pg from "pg";
import type { Sql } from "../../../db/database.ts";
import { type Column, PROTECTED_SCHEMA, type Relation } from "./relations.sql.ts";

export async function hasLargeObjects(sql: Sql): Promise<boolean> {
  return (await sql.query("SELECT FROM pg_largeobject_metadata LIMIT 1")).length > 0;
}

/** Every column of the application's that could name a large object, as vacuumlo finds them. */
export function oidColumns(sql: Sql): Promise<{ oid: number; name: string }[]> {
  return sql.query(
    `SELECT c.oid, attname AS name FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
       JOIN pg_type y ON y.oid = atttypid
      WHERE 'oid'::regtype IN (y.oid, typbasetype, typelem) AND attnum > 0 AND relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ $1
      ORDER BY 1, attnum`,
    [PROTECTED_SCHEMA.source],
  );
}

/** A trigger that unlinks a column's object once none of `naming` has it. The application's own writes do not fire it. */
export function unlinkingTrigger(
  table: Relation,
  column: Column,
  naming: readonly { table: Relation; column: Column }[],
): string[] {
  const name = pg.escapeIdentifier(`lapse_unlink_${table.name}_${column.name}`);
  const tests = naming.map(
    (each) =>
      `NOT EXISTS (SELECT FROM ${each.table.sql} t WHERE object.oid = ${each.column.isArray ? "ANY" : ""}(t.${each.column.sql}))`,
  );
  // Without the lock, two batches that each took one of an object's rows would each leave it to the other.
  const body = `BEGIN PERFORM pg_advisory_xact_lock('pg_largeobject'::regclass::oid::int8); PERFORM lo_unlink(object.oid) FROM pg_largeobject_metadata object WHERE object.oid = ${column.isArray ? "ANY" : ""}(OLD.${column.sql}) AND ${tests.join(" AND ")}; RETURN NULL; END`;
  const call = `${table.schemaSql}.${name}()`;
  return [
    `CREATE OR REPLACE FUNCTION ${call} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS ${pg.escapeLiteral(body).trim()};`,
    `REVOKE EXECUTE ON FUNCTION ${call} FROM PUBLIC;`,
    ...(table.kind === "p" ? [table] : table.leaves).map(
      ({ sql }) =>
        `CREATE OR REPLACE TRIGGER ${name} AFTER DELETE OR UPDATE OF ${column.sql} ON ${sql} FOR EACH ROW WHEN (current_setting('lapse.session', true) = 'on') EXECUTE FUNCTION ${call};`,
    ),
  ];
}
