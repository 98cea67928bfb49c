import { one, opaque, plannedOnce, type Sql } from "../../../db/database.ts";
import { tableReadings } from "../../../rules/sqlName.ts";
import { answersOf, remember } from "./reading.ts";

export const PROTECTED_SCHEMA = /^(pg_.*|information_schema|lapse|lapse_keys|lapse_jobs)$/;

const EVENTS = { insert: 4, delete: 8, update: 16 };

export interface Column {
  name: string;
  /** It stays the same when the column is renamed. */
  number: number;
  /** Quoted where SQL needs it. */
  sql: string;
  /** Its type, or its elements', with any domain looked through. */
  type: string;
  typeOid: number;
  typeSql: string;
  /** The type as the table declares it, with its size. */
  declaredSql: string;
  /** Its operators are Postgres's own, as an enum's are. */
  isBuiltIn: boolean;
  isNotNull: boolean;
  isGenerated: boolean;
  canUpdate: boolean;
  /** The type's own equality. A bare `=` is another type's where this one is off the search path. */
  equals: string;
  /** The type's schema, if the role may not use it. */
  closedSchema: string | null;
  isArray: boolean;
  ignoresCase: boolean;
  /** Its collation is nondeterministic, so only Postgres can say which texts are equal. */
  isCollated: boolean;
  /** Its database is in UTF-8. */
  isUnicode?: boolean;
  /** For JSON: only the value itself counts, or an array's own elements. */
  isFlat?: boolean;
  /** For JSON: the keys that lead to the value that counts. */
  path?: readonly string[] | undefined;
  /** For text in a key: it is compared as it is, so that the key's index serves. */
  isExact?: boolean;
  /** Set if it stands for a key of several columns, whose values it joins with commas. */
  parts?: readonly Column[];
}

/** A table that holds rows itself: a plain table, a partition, or a child by inheritance. */
export interface Leaf {
  oid: number;
  sql: string;
  kind: string;
  bytes: number;
  /** The first column of each B-tree index that has every row with a value. */
  indexed: string[];
  /** The same for hash indexes, which serve a key and not a clock. */
  hashed: string[];
  /** What its indexes on expressions are on. */
  expressions: string[];
}

export interface Relation {
  oid: number;
  name: string;
  schema: string;
  schemaSql: string;
  sql: string;
  kind: string;
  /** Itself and everything below it. */
  family: number[];
  ancestors: number[];
  leaves: Leaf[];
  columns: Column[];
  primaryKey: string[];
  estimatedRows: number;
  canUseSchema: boolean;
  canSelect: boolean;
  canDelete: boolean;
  canInsert: boolean;
  canLock: boolean;
  hidesRows: boolean;
  hasDeleteRule: boolean;
  hasUpdateRule: boolean;
  /** A foreign key that refers to it is a trigger too. */
  hasDeleteTriggers: boolean;
  hasUserTriggers: boolean;
}

/** Whether the two share rows: one is the other, or a partition or child of it. */
export function areKin({ family, ancestors }: Relation, oid: number | undefined): boolean {
  return oid !== undefined && (family.includes(oid) || ancestors.includes(oid));
}

/** The columns of the primary key, in the table's order. */
export function primaryKeyOf({ columns, primaryKey }: Relation): Column[] {
  return columns.filter(({ name }) => primaryKey.includes(name));
}

/**
 * The table for a FROM clause.
 * ONLY keeps out a child that is added during a batch, whose ctids could be mistaken for the parent's.
 */
export function rowsOf({ family, sql }: Relation): string {
  return family.length === 1 ? `ONLY ${sql}` : sql;
}

const NAMED =
  plannedOnce(`SELECT nspname AS schema, relname AS name, c.oid FROM unnest(${opaque("$1::name[]")}, ${opaque("$2::name[]")}) wanted (schema, name)
  JOIN pg_namespace n ON nspname = wanted.schema JOIN pg_class c ON relname = wanted.name AND relnamespace = n.oid`);

/** Looks names up in the catalog itself, which needs no grant and cannot be sent elsewhere by a search path. */
export async function resolveTables(sql: Sql, written: readonly string[]): Promise<(number | undefined)[]> {
  const answers = answersOf(sql);
  const unknown = written.filter((name) => !answers.has(`name ${name}`));
  const wanted = unknown.flatMap(tableReadings);
  const lists = (["schema", "name"] as const).map((part) => wanted.map((each) => each[part].replaceAll("\0", "")));
  const found = wanted.length > 0 ? await sql.query<{ schema: string; name: string; oid: number }>(NAMED, lists) : [];
  const oids = new Map(found.map(({ schema, name, oid }) => [`${schema}\0${name}`, oid]));
  for (const each of unknown)
    answers.set(
      `name ${each}`,
      tableReadings(each).flatMap(({ schema, name }) => oids.get(`${schema}\0${name}`) ?? [])[0],
    );
  return written.map((name) => answers.get(`name ${name}`) as number | undefined);
}

export const NAMES_OF = (relation: string, numbers: string): string =>
  `ARRAY(SELECT attname::text FROM unnest(${numbers}) WITH ORDINALITY k (number, ordinal)
           JOIN pg_attribute ON attrelid = ${relation} AND attnum = k.number ORDER BY ordinal)`;

const FIRST_COLUMNS = (method: string): string =>
  `ARRAY(SELECT attname FROM pg_index i JOIN pg_class ic ON ic.oid = indexrelid JOIN pg_am am ON am.oid = ic.relam
           JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
          WHERE indrelid = m.oid AND indisvalid AND amname = '${method}'
            AND (indpred IS NULL OR pg_get_expr(indpred, indrelid) = format('(%I IS NOT NULL)', attname)))`;

/** A join would have the planner read all of a catalog for each table. */
const IN_FAMILY = "ANY(ARRAY(TABLE family))";

const LEAVES = `
  SELECT m.oid::int8, format('%I.%I', mn.nspname, m.relname) AS sql, m.relkind AS kind, pg_relation_size(m.oid) AS bytes,
         ${FIRST_COLUMNS("btree")} AS indexed, ${FIRST_COLUMNS("hash")} AS hashed,
         ARRAY(SELECT pg_get_expr(indexprs, indrelid) FROM pg_index WHERE indrelid = m.oid AND indisvalid AND indexprs IS NOT NULL) AS expressions
    FROM pg_class m JOIN pg_namespace mn ON mn.oid = m.relnamespace
   WHERE m.oid = ${IN_FAMILY} AND m.relkind <> 'p' ORDER BY 2`;

const COLUMNS = `
  SELECT attname AS name, attnum AS number, quote_ident(attname) AS sql, base.typname AS type, base.oid::int8 AS "typeOid", base.is_array AS "isArray",
         format_type(base.oid, -1) AS "typeSql", base.typname = 'citext' OR collated AS "ignoresCase", collated AS "isCollated", getdatabaseencoding() = 'UTF8' AS "isUnicode",
         format_type(atttypid, atttypmod) AS "declaredSql", base.oid < 16384 OR base.typcategory = 'E' AS "isBuiltIn", attnotnull AS "isNotNull",
         attgenerated <> '' AS "isGenerated", has_column_privilege(attrelid, attnum, 'UPDATE') AS "canUpdate",
         format('OPERATOR(%s.=)', coalesce((SELECT oprnamespace FROM pg_operator WHERE oprname = '=' AND oprleft = base.oid
           AND oprright = base.oid AND oprnamespace = typnamespace)::regnamespace, 'pg_catalog')) AS equals,
         CASE WHEN NOT has_schema_privilege(typnamespace, 'USAGE') THEN typnamespace::regnamespace END AS "closedSchema"
    FROM pg_attribute, LATERAL (
      WITH RECURSIVE under AS (
        SELECT oid, typname, typnamespace, typbasetype, typelem, typcategory, false AS is_array, 0 AS depth FROM pg_type WHERE oid = atttypid
        UNION ALL
        SELECT t.oid, t.typname, t.typnamespace, t.typbasetype, t.typelem, t.typcategory, u.is_array OR u.typbasetype = 0, depth + 1
          FROM under u JOIN pg_type t ON t.oid = CASE WHEN u.typbasetype <> 0 THEN u.typbasetype WHEN u.typcategory = 'A' THEN u.typelem END)
      SELECT * FROM under ORDER BY depth DESC LIMIT 1) base,
      LATERAL (SELECT EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic) AS collated) c
   WHERE attrelid = asked AND attnum > 0 AND NOT attisdropped ORDER BY attnum`;

const DESCRIPTIONS = plannedOnce(`SELECT described.* FROM unnest(${opaque("$1::oid[]")}) asked, LATERAL (
     WITH RECURSIVE family AS (SELECT asked AS oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid),
          ancestors AS (SELECT inhparent AS oid FROM pg_inherits WHERE inhrelid = asked UNION SELECT inhparent FROM pg_inherits JOIN ancestors ON inhrelid = ancestors.oid)
     SELECT c.oid, relname AS name, nspname AS schema, quote_ident(nspname) AS "schemaSql", format('%I.%I', nspname, relname) AS sql, relkind AS kind,
            to_json(ARRAY(SELECT oid::int8 FROM family)) AS family, to_json(ARRAY(SELECT oid::int8 FROM ancestors)) AS ancestors,
            (SELECT coalesce(json_agg(leaf), '[]') FROM (${LEAVES}) leaf) AS leaves,
            (SELECT coalesce(json_agg(col), '[]') FROM (${COLUMNS}) col) AS columns,
            coalesce((SELECT ${NAMES_OF("conrelid", "conkey")} FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'), '{}') AS "primaryKey",
            (SELECT coalesce(sum(greatest(m.reltuples, 0)), 0)::float8 FROM pg_class m WHERE m.oid = ${IN_FAMILY} AND m.relkind = 'r') AS "estimatedRows",
            has_schema_privilege(n.oid, 'USAGE') AS "canUseSchema", has_table_privilege(c.oid, 'SELECT') AS "canSelect",
            has_table_privilege(c.oid, 'DELETE') AS "canDelete", has_any_column_privilege(c.oid, 'UPDATE') AS "canLock",
            has_table_privilege(c.oid, 'INSERT') AS "canInsert", EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '2') AS "hasUpdateRule",
            row_security_active(c.oid) AS "hidesRows", EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '4') AS "hasDeleteRule",
            EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ${IN_FAMILY} AND tgtype & ${EVENTS.delete} <> 0) AS "hasDeleteTriggers",
            EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ${IN_FAMILY} AND NOT tgisinternal AND tgname NOT LIKE 'lapse\\_protect%') AS "hasUserTriggers"
       FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = asked) described`);

/** Describes many tables in one statement, for `describeRelation` to find. */
export async function describeAhead(sql: Sql, oids: readonly number[]): Promise<void> {
  const answers = answersOf(sql);
  for (const relation of await sql.query<Relation>(DESCRIPTIONS, [oids])) answers.set(relation.oid, relation);
}

/** Each call gives an object of its own, since plans tell their tables apart by that. */
export async function describeRelation(sql: Sql, oid: number): Promise<Relation> {
  const relation = await remember(sql, oid, async () => (await sql.query<Relation>(DESCRIPTIONS, [[oid]]))[0]);
  if (!relation) throw new Error("A table was dropped while Lapse was reading the catalog.");
  return { ...relation };
}

/** These tables, with their partitions and children. */
export async function familiesOf(sql: Sql, oids: readonly number[]): Promise<number[]> {
  const text = `WITH RECURSIVE family AS (SELECT unnest($1::oid[]) AS oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
    SELECT oid FROM family`;
  return (await sql.query<{ oid: number }>(text, [oids])).map(({ oid }) => oid);
}

export async function currentRole(sql: Sql): Promise<string> {
  return (await remember(sql, "role", () => one<{ role: string }>(sql, "SELECT quote_ident(current_user) AS role")))
    .role;
}

export function bytesOf({ leaves }: Relation): number {
  return leaves.reduce((sum, { bytes }) => sum + bytes, 0);
}

export const EXACT_COUNT = 1_000_000;

/** Exact up to `most` rows, and the planner's estimate beyond. */
export async function countRows(tx: Sql, table: Relation, most = EXACT_COUNT): Promise<number> {
  const text = `SELECT count(*)::int AS rows FROM (SELECT FROM ${table.sql} LIMIT ${most}) counted`;
  const { rows } = await one<{ rows: number }>(tx, text);
  return rows < most ? rows : Math.max(rows, table.estimatedRows);
}

export interface Trigger {
  name: string;
  /** For one that unlinks large objects: the lo extension's argument, or else the function's source. */
  unlinking: string | null;
}

/** The user's triggers that a write fires, on the table or its partitions. */
export async function triggersOn(
  sql: Sql,
  { family, hasUserTriggers }: Relation,
  write: keyof typeof EVENTS,
): Promise<Trigger[]> {
  if (!hasUserTriggers) return [];
  return sql.query(
    `SELECT DISTINCT tgname AS name,
            CASE WHEN proname = 'lo_manage' THEN 'OLD.' || convert_from(rtrim(tgargs, '\\x00'), current_setting('server_encoding'))
                 WHEN prosrc ILIKE '%lo\\_unlink%' THEN prosrc END AS unlinking
       FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid
      WHERE tgrelid = ANY($1::oid[]) AND NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgtype & $2 <> 0
        AND pronamespace::regnamespace::text <> 'lapse' ORDER BY 1`,
    [family, EVENTS[write]],
  );
}
