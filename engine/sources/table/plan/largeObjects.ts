import pg from "pg";
import type { Sql } from "../../../db/database.ts";
import { copyPeriod, type TableSpec } from "../../../rules/tablePolicy.ts";
import {
  type Column,
  describeRelation,
  PROTECTED_SCHEMA,
  type Relation,
  type Trigger,
  triggersOn,
} from "../catalog/relations.sql.ts";
import { requireColumn, Unusable } from "../catalog/requirements.ts";
import { keyIndexesFor } from "./indexes.ts";
import type { Cleared } from "./plan.ts";

/**
 * Whether destroying in these tables drops the names of large objects, and why it must not as things are.
 * Only an object's owner may unlink it, so that is left to a trigger of theirs.
 */
export async function checkLargeObjects(
  tx: Sql,
  spec: TableSpec,
  tables: readonly Relation[],
  clear: readonly Cleared[],
): Promise<{ hasLargeObjects: boolean; obstacle?: Unusable }> {
  const named = tables.flatMap((table) => {
    const columns = spec.clear ? clear.map(({ column }) => column) : table.columns;
    return columns.filter(({ type }) => type === "oid").map((column) => ({ table, column }));
  });
  const [first] = named;
  const isInUse = first && (await tx.query("SELECT FROM pg_largeobject_metadata LIMIT 1")).length > 0;
  if (!isInUse) return { hasLargeObjects: false };
  if (copyPeriod(spec) !== undefined) {
    const field = spec.archive ? "archive" : "undoFor";
    const message = `${field} cannot keep the large objects that ${first.table.sql}.${first.column.sql} may name. Remove ${field}.`;
    return { hasLargeObjects: true, obstacle: new Unusable("NoUndo", message) };
  }
  if (spec.archive?.table) {
    const message = `An archived row would name large objects that nothing then keeps or removes: see ${first.table.sql}.${first.column.sql}. Remove archive.`;
    return { hasLargeObjects: true, obstacle: new Unusable("ArchiveUnfit", message) };
  }
  const left: typeof named = [];
  for (const each of named) {
    const triggers = await triggersOn(tx, each.table, spec.clear ? "update" : "delete");
    if (!triggers.some((trigger) => unlinks(trigger, each.column))) left.push(each);
  }
  return { hasLargeObjects: true, ...(left.length > 0 && { obstacle: await withFix(tx, left) }) };
}

type TableColumn = { table: Relation; column: Column };

async function withFix(tx: Sql, left: readonly TableColumn[]): Promise<Unusable> {
  const naming = await Array.fromAsync(await oidColumns(tx), async ({ oid, name }) => {
    const table = await describeRelation(tx, oid);
    return { table, column: requireColumn(table, name, "A large object") };
  });
  const statements = [
    ...naming.flatMap(({ table, column }) => (column.isArray ? [] : keyIndexesFor(table, [column.name]))),
    ...left.flatMap(({ table, column }) => unlinkingTrigger(table, column, naming)),
  ];
  const columns = left.map(({ table, column }) => `${table.sql}.${column.sql}`).join(", ");
  return new Unusable(
    "LargeObjects",
    `${columns} may name large objects, whose content would outlive the row. As their owner, run these, one at a time: ${statements.join("\n")}`,
  );
}

/** Every column of the application's that could name a large object, as vacuumlo finds them. */
function oidColumns(sql: Sql): Promise<{ oid: number; name: string }[]> {
  return sql.query(
    `SELECT c.oid, attname AS name FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
       JOIN pg_type y ON y.oid = atttypid
      WHERE 'oid'::regtype IN (y.oid, typbasetype, typelem) AND attnum > 0 AND relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ $1
      ORDER BY 1, attnum`,
    [PROTECTED_SCHEMA.source],
  );
}

/** A trigger that unlinks a column's object once none of `naming` has it. The application's own writes do not fire it. */
function unlinkingTrigger(table: Relation, column: Column, naming: readonly TableColumn[]): string[] {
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

function unlinks({ unlinking }: Trigger, { name, sql }: Column): boolean {
  const mentions = (unlinking ?? "").toLowerCase().matchAll(/\bold\.("[^"]+"|[\p{L}\d_$]+)/gu);
  const fields = [...mentions].map(([, field]) => field);
  return [name, sql].some((spelling) => fields.includes(spelling.toLowerCase()));
}
