import { opaque, type Sql } from "../../../db/database.ts";
import { readCatalog } from "./reading.ts";
import { NAMES_OF, type Relation } from "./relations.sql.ts";

/** One pair of a key's columns, compared as the key's own triggers compare them. */
export interface Comparison {
  /** Each column is quoted, and cast to the operator's type. */
  referred: string;
  operator: string;
  referring: string;
  /** A COLLATE clause where the columns' collations differ. Each suits the index on the side that is looked up. */
  collate: Record<Direction, string>;
}

/** From a row to those that refer to it, or the other way. */
export type Direction = "down" | "up";

export interface KeyConstraint {
  name: string;
  referring: number;
  /** The top of the referring table's partition tree. */
  referringRoot: number;
  /** The relations whose rows it binds: a table with its partitions, and never its children by inheritance. */
  referringOids: number[];
  referredOids: number[];
  referringColumns: string[];
  referredColumns: string[];
  comparisons: Comparison[];
  /** "change" is SET NULL or SET DEFAULT, and "block" is NO ACTION or RESTRICT. */
  onDelete: "delete" | "change" | "block";
  actsOnUpdate: boolean;
  /** It matches by overlap, and another row may cover the same period. */
  hasPeriod: boolean;
  /** The schemas that its comparisons name, and the role may not use. */
  closedSchemas: string[];
  mayShare?: boolean;
}

const WITH_PARTITIONS = (relation: string): string =>
  `to_json(ARRAY(SELECT ${relation}::int8 UNION SELECT relid::oid::int8 FROM pg_partition_tree(${relation}) ORDER BY 1))`;

const CAST = (column: string, type: string): string =>
  `quote_ident(${column}.attname) || CASE WHEN ${column}.atttypid <> ${type} THEN '::' || format_type(${type}, -1) ELSE '' END`;

// Deterministic collations all agree on equality. Otherwise the referred column's decides, and then the referring one's.
const COLLATE = (ofIndex: string): string =>
  `CASE WHEN pc.oid <> fc.oid THEN ' COLLATE ' || (CASE WHEN NOT pc.collisdeterministic THEN pc.oid WHEN NOT fc.collisdeterministic THEN fc.oid
     ELSE ${ofIndex}.oid END)::regcollation ELSE '' END`;

const PAIRS = `
  unnest(confkey, conkey, conpfeqop) WITH ORDINALITY pair (referred, referring, equality, ordinal)
    JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = pair.referred LEFT JOIN pg_collation pc ON pc.oid = p.attcollation
    JOIN pg_attribute f ON f.attrelid = conrelid AND f.attnum = pair.referring LEFT JOIN pg_collation fc ON fc.oid = f.attcollation
    JOIN pg_operator o ON o.oid = equality`;

/** The foreign keys that refer to a table or its partitions. Postgres's repeats for each partition are left out. */
export async function foreignKeysTo(
  sql: Sql,
  { family, hasDeleteTriggers }: Relation,
): Promise<readonly KeyConstraint[]> {
  if (!hasDeleteTriggers) return [];
  // Read through JSON, because the catalog has conenforced and conperiod only from Postgres 18.
  return readCatalog(
    sql,
    `SELECT conname AS name, conrelid AS referring, coalesce(pg_partition_root(conrelid), conrelid)::oid AS "referringRoot",
            ${WITH_PARTITIONS("conrelid")} AS "referringOids", ${WITH_PARTITIONS("confrelid")} AS "referredOids",
            ${NAMES_OF("conrelid", "conkey")} AS "referringColumns", ${NAMES_OF("confrelid", "confkey")} AS "referredColumns",
            CASE WHEN confdeltype = 'c' THEN 'delete' WHEN confdeltype IN ('n', 'd') THEN 'change' ELSE 'block' END AS "onDelete",
            confupdtype IN ('c', 'n', 'd') AS "actsOnUpdate", to_jsonb(k) @> '{"conperiod": true}' AS "hasPeriod",
            (SELECT json_agg(json_build_object(
                      'referred', ${CAST("p", "oprleft")}, 'referring', ${CAST("f", "oprright")},
                      'operator', format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname),
                      'collate', json_build_object('down', ${COLLATE("fc")}, 'up', ${COLLATE("pc")})) ORDER BY ordinal)
               FROM ${PAIRS}) AS comparisons,
            ARRAY(SELECT DISTINCT needed::regnamespace::text
                    FROM ${PAIRS}, unnest(ARRAY[oprnamespace] || CASE WHEN pc.oid <> fc.oid THEN ARRAY[pc.collnamespace, fc.collnamespace] END) needed
                   WHERE NOT has_schema_privilege(needed, 'USAGE')) AS "closedSchemas"
       FROM pg_constraint k
      WHERE contype = 'f' AND confrelid = ANY(${opaque("$1::oid[]")}) AND NOT to_jsonb(k) @> '{"conenforced": false}'
        AND NOT EXISTS (SELECT FROM pg_constraint parent WHERE parent.oid = k.conparentid AND parent.confrelid = ANY(${opaque("$1::oid[]")}))
      ORDER BY conname, conrelid`,
    [family],
  );
}

/** Whether a foreign key passes a change of one of these columns on to other rows. */
export async function isFollowedOnUpdate(sql: Sql, table: Relation, columns: readonly string[]): Promise<boolean> {
  const acting = (await foreignKeysTo(sql, table)).filter(({ actsOnUpdate }) => actsOnUpdate);
  return acting.some(({ referredColumns }) => referredColumns.some((name) => columns.includes(name)));
}

/** A foreign key in brief, between the tops of two partition trees. */
export interface KeyOutline {
  child: number;
  parent: number;
  columns: string[];
  referred: string[];
}

/** Every foreign key of the database. */
export function outlineKeys(sql: Sql): Promise<readonly KeyOutline[]> {
  const root = (relation: string): string => `coalesce(pg_partition_root(${relation}), ${relation})::oid`;
  const text = `SELECT DISTINCT ${root("conrelid")} AS child, ${root("confrelid")} AS parent, ${NAMES_OF("conrelid", "conkey")} AS columns,
    ${NAMES_OF("confrelid", "confkey")} AS referred FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 ORDER BY 1, 2, 3`;
  return readCatalog(sql, text, []);
}
