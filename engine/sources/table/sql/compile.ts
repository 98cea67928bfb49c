import pg from "pg";
import { one, type Sql, sqlState } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import { remember } from "../catalog/reading.ts";
import { areKin, describeRelation, type Relation, resolveTables } from "../catalog/relations.sql.ts";
import { Unusable } from "../catalog/requirements.ts";
import { printField, type SqlField, type Writes } from "./expression.ts";
import { columnsOf, type Setting } from "./scope.ts";
import { findAll, type Node, parseExpression, SqlProblem, type Table } from "./tree.ts";

/** A rule's SQL as Lapse printed it, for a row `t`. */
export interface Expression {
  sql: string;
  type: string;
  /** The tables that its subqueries read. */
  reads: Relation[];
}

export interface Compiling {
  tx: Sql;
  /** The table that the text is about. */
  table: Relation;
  /** What the text calls it, if not by its own name. */
  name?: string | undefined;
  /** The rule has `schemas`, so a name with no schema is never in public. */
  staysInSchema?: boolean;
  writes: Writes;
  /** Throws unless the rule may read this table. */
  requireReadable(table: Relation): Promise<void>;
}

/** Checks a field's text against the allow-list and the catalog. */
export async function compile(compiling: Compiling, field: SqlField, text: string): Promise<Expression> {
  const refuse = (message: string): Unusable => new Unusable("InvalidExpression", `${field}: ${message}`);
  try {
    return await compileTree(compiling, field, await parseExpression(text));
  } catch (error) {
    if (error instanceof SqlProblem) throw refuse(error.in(text));
    // No row has been read, so Postgres can quote only the user's own text.
    if (/^(0A|22|42)/.test(sqlState(error) ?? "")) throw refuse(`Postgres refuses it: ${(error as Error).message}.`);
    throw error;
  }
}

export async function compileTree(compiling: Compiling, field: SqlField, tree: Node): Promise<Expression> {
  const { tx, table, name, writes } = compiling;
  const named = await tablesIn(compiling, tree);
  const setting: Setting = {
    row: { name: name ?? table.name, alias: "t", columns: columnsOf(table), role: "row" },
    tableOf: (written) => ({ relation: named.get(written), isOwn: areKin(table, named.get(written)?.oid) }),
  };
  const sql = printField(field, tree, setting, writes, table);
  const override = await remember(tx, "override", () => findOverride(tx));
  if (override)
    throw new SqlProblem(`The database has its own ${override}, which Postgres could call without being asked.`);
  const type = await withSavepoint(tx, () => typeOfExpression(tx, table, sql));
  if (field === "condition" && type !== "bool")
    throw new SqlProblem(`It must be true or false, and is of type ${type}.`);
  return { sql, type, reads: [...new Set(named.values())] };
}

/** A name with no schema is in public, or beside the rule's own table. */
async function tablesIn(
  { tx, table, staysInSchema, requireReadable }: Compiling,
  tree: Node,
): Promise<Map<Table, Relation>> {
  const named = new Map<Table, Relation>();
  for (const written of findAll(tree, "RangeVar")) {
    const { schemaname, relname = "" } = written;
    const names = (schemaname ? [schemaname] : staysInSchema ? [table.schema] : ["public", table.schema]).map(
      (schema) => `${pg.escapeIdentifier(schema)}.${pg.escapeIdentifier(relname)}`,
    );
    const [oid, other] = new Set((await resolveTables(tx, names)).filter(Boolean));
    if (oid === undefined)
      throw new SqlProblem(`There is no table ${[schemaname ?? [], relname].flat().join(".")}.`, written);
    if (other)
      throw new SqlProblem(`Both public and ${table.schema} have a table ${relname}. Name its schema.`, written);
    const known = [table, ...named.values()].find((each) => each.oid === oid);
    const relation = known ?? (await describeRelation(tx, oid));
    if (!known) await requireReadable(relation);
    named.set(written, relation);
  }
  return named;
}

/** Has Postgres check an expression as a WHERE clause would, and name its type. It reads no row. */
async function typeOfExpression(sql: Sql, table: Relation, expression: string): Promise<string> {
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
async function findOverride(sql: Sql): Promise<string | undefined> {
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
