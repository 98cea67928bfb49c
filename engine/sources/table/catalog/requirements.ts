import type { Sql } from "../../../db/database.ts";
import type { Objection } from "../../../expiry/reporting.ts";
import { readingsOf } from "../../../rules/sqlName.ts";
import { type Column, PROTECTED_SCHEMA, type Relation, resolveTables } from "./relations.sql.ts";

/** A table that a policy cannot be applied to as it is. The message names the fix. */
export class Unusable extends Error implements Objection {
  readonly reason: string;

  constructor(reason: string, message: string) {
    super(message);
    this.reason = reason;
  }
}

/** For `catch`: an unusable table as a value, and anything else thrown on. */
export function asUnusable(error: unknown): Unusable {
  if (error instanceof Unusable) return error;
  throw error;
}

export function findColumn(table: Relation, written: string): Column | undefined {
  const names = [written, ...readingsOf(written.trim())];
  return names.flatMap((name) => table.columns.filter((column) => column.name === name))[0];
}

export function requireColumn(table: Relation, written: string, field: string): Column {
  const column = findColumn(table, written);
  if (column) return column;
  throw new Unusable(
    "NoSuchColumn",
    `${field} names ${written}, which is not a column of ${table.sql}. It has: ${table.columns.map(({ name }) => name).join(", ")}.`,
  );
}

/** What a role needs on a table that it deletes from. Postgres asks for UPDATE on some column to lock a row. */
export function grantsFor(table: Relation, lockColumn: Column | undefined, role: string): string[] {
  return grantsOf(table, { deletes: true, updates: [], inserts: false, lockColumn }, role);
}

/** What a policy does to one table. */
export interface Use {
  deletes: boolean;
  updates: readonly Column[];
  inserts: boolean;
  /** The column to ask for UPDATE on, if it updates none. */
  lockColumn?: Column | undefined;
}

export function grantsOf(table: Relation, { deletes, updates, inserts, lockColumn }: Use, role: string): string[] {
  const columns = updates.length > 0 ? updates : [lockColumn ?? table.columns[0]];
  const update = `UPDATE (${columns.map((each) => each?.sql).join(", ")})`;
  const rights = ["SELECT", inserts && "INSERT", deletes && "DELETE", update].filter(Boolean);
  return [...schemaGrants([table.schemaSql], role), `GRANT ${rights.join(", ")} ON ${table.sql} TO ${role};`];
}

export function readGrants(table: Relation, role: string): string[] {
  return [...schemaGrants([table.schemaSql], role), `GRANT SELECT ON ${table.sql} TO ${role};`];
}

export function schemaGrants(schemas: readonly string[], role: string): string[] {
  return schemas.map((schema) => `GRANT USAGE ON SCHEMA ${schema} TO ${role};`);
}

/** Throws unless `closed` is empty. It lists schemas that the role may not use, and that comparing `what` needs. */
export function requireSchemas(closed: readonly string[], what: string, role: string): void {
  if (closed.length === 0) return;
  const fix = schemaGrants(closed, role).join(" ");
  throw new Unusable("MissingGrant", `Lapse's role may not use the schema that ${what} is compared by. Run: ${fix}`);
}

/** Throws unless this is a kind of table that a rule may name. */
export async function requireOrdinary(sql: Sql, table: Relation): Promise<void> {
  if (PROTECTED_SCHEMA.test(table.schema))
    throw new Unusable("ProtectedTable", `${table.sql} belongs to Lapse or to Postgres itself.`);
  const sharded = await shardedKind(sql, table);
  if (sharded)
    throw new Unusable(
      "UnsupportedTable",
      `${table.sql} is ${sharded}, whose rows Lapse cannot lock and delete by their place. Use that extension's own retention, which knows nothing of holds.`,
    );
  if (!["r", "p"].includes(table.kind) || table.leaves.some(({ kind }) => kind !== "r")) {
    throw new Unusable(
      "NotATable",
      `${table.sql} is not an ordinary or partitioned table, or has a foreign partition. Name the table that holds the rows.`,
    );
  }
}

/** Extensions that keep a table's rows where a scan by ctid does not find them, and the catalog that lists their tables. */
const SHARDING_EXTENSIONS = [
  {
    what: "a TimescaleDB hypertable",
    catalog: "_timescaledb_catalog.hypertable",
    lists: "schema_name = nspname AND table_name = relname",
  },
  { what: "a Citus table", catalog: "pg_catalog.pg_dist_partition", lists: "logicalrelid = c.oid" },
];

/** Says what the table is, if it or an ancestor belongs to one of those extensions. */
export async function shardedKind(sql: Sql, { oid, ancestors }: Relation): Promise<string | undefined> {
  const names = SHARDING_EXTENSIONS.map(({ catalog }) => catalog);
  const catalogs = await resolveTables(sql, names);
  for (const { what, catalog, lists } of SHARDING_EXTENSIONS.filter((_, index) => catalogs[index] !== undefined)) {
    const text = `SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN ${catalog} ON ${lists} WHERE c.oid = ANY($1::oid[])`;
    if ((await sql.query(text, [[oid, ...ancestors]])).length > 0) return what;
  }
  return undefined;
}

export function requireSelectable(table: Relation, role: string): void {
  if (!(table.canUseSchema && table.canSelect)) {
    const fix = readGrants(table, role).join(" ");
    throw new Unusable("MissingGrant", `Lapse's role may not read ${table.sql}. Run: ${fix}`);
  }
  if (table.hidesRows)
    throw new Unusable(
      "RowSecurity",
      `Row-level security may hide rows of ${table.sql} from Lapse. Run: ALTER ROLE ${role} BYPASSRLS;`,
    );
}

/** Throws unless the role sees all the table's rows, and Postgres will let it do this to them. */
export function requireUsable(table: Relation, use: Use, role: string): void {
  const canWrite = (table.canDelete || !use.deletes) && (table.canInsert || !use.inserts);
  const canUpdate = table.canLock && use.updates.every((each) => each.canUpdate);
  if (!(table.canUseSchema && table.canSelect && canUpdate && canWrite)) {
    const what = `${use.deletes ? "delete from" : "change"}${use.inserts ? ", and restore," : ""}`;
    throw new Unusable(
      "MissingGrant",
      `Lapse's role may not ${what} ${table.sql}. Run: ${grantsOf(table, use, role).join(" ")}`,
    );
  }
  requireSelectable(table, role);
  if (use.deletes ? table.hasDeleteRule : table.hasUpdateRule)
    throw new Unusable(
      "DeleteRule",
      `A rule rewrites ${use.deletes ? "deletes" : "updates"} on ${table.sql}, so Lapse cannot tell what one would do. Use a trigger in its place.`,
    );
}
