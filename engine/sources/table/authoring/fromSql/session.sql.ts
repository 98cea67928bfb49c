import { one, type Sql } from "../../../../db/database.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import { textOf } from "./script.ts";
import type { Setting } from "./settings.ts";

/** A job's session starts with the role's and the database's values of these, whatever Lapse's connection has. */
const JOB_DEFAULTS = [
  "search_path",
  "TimeZone",
  "DateStyle",
  "IntervalStyle",
  "bytea_output",
  "extra_float_digits",
  "standard_conforming_strings",
  "array_nulls",
];

export interface SessionFacts {
  TimeZone: string;
  DateStyle: string;
  IntervalStyle: string;
  /** The zone is set for this role or this connection, so another role may have another. */
  hasOwnZone: boolean;
  /** The search path, with pg_catalog in its place. */
  schemas: string[];
  /** standard_conforming_strings is off. */
  escapesStrings: boolean;
  /** session_replication_role is replica. */
  skipsKeys: boolean;
}

/** Starts the transaction again with the same settings, so that it only reads and every statement sees the same rows. */
export async function beginSnapshot(tx: Sql): Promise<void> {
  const own = await tx.query(
    "SELECT name, setting FROM pg_settings WHERE source = 'session' AND name !~ '^transaction_'",
  );
  await tx.query("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
  // With row_security off, a query fails rather than miss rows.
  await tx.query("SELECT set_config(name, setting, true) FROM json_to_recordset($1) AS own (name text, setting text)", [
    JSON.stringify([...own, { name: "row_security", setting: "off" }]),
  ]);
}

/** Gives the transaction the settings that the job has at a statement. A savepoint has to take them back. */
export async function applySettings(tx: Sql, settings: readonly Setting[]): Promise<void> {
  await tx.query(JOB_DEFAULTS.map((name) => `SET LOCAL ${name} TO DEFAULT`).join("; "));
  for (const { name, values = [], statement } of settings) {
    if ("VariableSetStmt" in statement.tree) await tx.query(textOf(statement.tokens));
    else await tx.query("SELECT pg_catalog.set_config($1, $2, true)", [name, values[0]]);
  }
}

export function asJob<T>(tx: Sql, settings: readonly Setting[], work: () => Promise<T>): Promise<T> {
  return withSavepoint(tx, () => applySettings(tx, settings).then(work), "undo");
}

// These two run on the job's search path, so they name pg_catalog throughout.

export function sessionFacts(tx: Sql): Promise<SessionFacts> {
  const values = ["TimeZone", "DateStyle", "IntervalStyle"].map(
    (name) => `pg_catalog.current_setting('${name}') AS "${name}"`,
  );
  return one(
    tx,
    `SELECT ${values.join(", ")}, pg_catalog.to_json(pg_catalog.current_schemas(true)) AS schemas,
            source OPERATOR(pg_catalog.~) 'user|client' AS "hasOwnZone",
            pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica' AS "skipsKeys",
            NOT pg_catalog.current_setting('standard_conforming_strings')::pg_catalog.bool AS "escapesStrings"
       FROM pg_catalog.pg_settings WHERE name OPERATOR(pg_catalog.=) 'TimeZone'`,
  );
}

/** The table that a quoted name means to this session, and whether row security binds it there. */
export function findTable(tx: Sql, name: string): Promise<{ oid: number | null; hidesRows: boolean | null }> {
  return one(
    tx,
    `SELECT found::pg_catalog.oid AS oid, pg_catalog.row_security_active(found) AS "hidesRows" FROM pg_catalog.to_regclass($1) found`,
    [name],
  );
}
