// What Lapse's own tables mean for the backups and the publications of the database that they are in.
import pg from "pg";
import { one, type Sql } from "./database.ts";

export interface Publication {
  name: string;
  isForAllTables: boolean;
  /** The statements that have it publish as much as now, less Lapse's schemas. */
  fix: string;
}

/** The publications that have a table in these schemas, or would have any that was made there. */
export function publicationsOf(sql: Sql, schemas: readonly string[]): Promise<Publication[]> {
  return sql.query(
    `SELECT pubname AS name, puballtables AS "isForAllTables", CASE
         WHEN puballtables THEN format(
           'BEGIN; DROP PUBLICATION %1$I; CREATE PUBLICATION %1$I FOR TABLES IN SCHEMA %s WITH (publish = %L, publish_via_partition_root = %s%s); COMMIT;', pubname,
           (SELECT string_agg(quote_ident(nspname), ', ' ORDER BY nspname) FROM pg_namespace WHERE nspname !~ '^(pg_.*|information_schema|lapse(_jobs|_keys)?)$'),
           concat_ws(', ', CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END, CASE WHEN pubdelete THEN 'delete' END,
                     CASE WHEN pubtruncate THEN 'truncate' END), pubviaroot::text,
           CASE WHEN to_jsonb(p) @> '{"pubgencols": "s"}' THEN ', publish_generated_columns = stored' END)
         ELSE format('ALTER PUBLICATION %I DROP %s;', pubname, array_to_string(own, ', ')) END AS fix
       FROM pg_publication p, LATERAL (SELECT ARRAY(
         SELECT 'TABLES IN SCHEMA ' || nspname FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid WHERE pnpubid = p.oid AND nspname = ANY($1)
         UNION ALL
         SELECT format('TABLE %I.%I', nspname, relname) FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
          WHERE prpubid = p.oid AND nspname = ANY($1)) AS own) listed
      WHERE puballtables OR own <> '{}' ORDER BY 1`,
    [schemas],
  );
}

export interface Reader {
  name: string;
  /** It can read whatever Lapse's role makes. */
  readsAll: boolean;
  /** It can read all that is in the schemas now. */
  readsExisting: boolean;
}

/** A role, or else the database's owner. Undefined if there is no such role. `maker` is Lapse's, or else the session's. */
export async function describeReader(
  sql: Sql,
  role: string | undefined,
  schemas: readonly string[],
  maker?: string,
): Promise<Reader | undefined> {
  const [reader] = await sql.query<Reader>(
    `SELECT rolname AS name, rolsuper OR pg_has_role(r.oid, 'pg_read_all_data', 'USAGE')
              OR EXISTS (SELECT FROM pg_roles m WHERE m.rolname = coalesce($3, current_user) AND pg_has_role(r.oid, m.oid, 'USAGE')) AS "readsAll",
            NOT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ANY($2) AND relkind IN ('r', 'p', 'S')
                           AND NOT (has_schema_privilege(r.oid, n.oid, 'USAGE') AND has_table_privilege(r.oid, c.oid, 'SELECT'))) AS "readsExisting"
       FROM pg_roles r WHERE coalesce(rolname = $1, r.oid = (SELECT datdba FROM pg_database WHERE datname = current_database()))`,
    [role ?? null, schemas, maker ?? null],
  );
  return reader;
}

/** Lets the role dump the schema as it now is, or with "REVOKE" no longer. */
export async function letRead(
  tx: Sql,
  schema: string,
  role: string,
  verb: "GRANT" | "REVOKE" = "GRANT",
): Promise<void> {
  const whom = `${verb === "GRANT" ? "TO" : "FROM"} ${pg.escapeIdentifier(role)}`;
  // USAGE stays: the owner of a protected table needs it too, and it opens nothing.
  await tx.query(`GRANT USAGE ON SCHEMA ${schema} TO ${pg.escapeIdentifier(role)};
    ${verb} SELECT ON ALL TABLES IN SCHEMA ${schema} ${whom}; ${verb} SELECT ON ALL SEQUENCES IN SCHEMA ${schema} ${whom}`);
}

/** It asks the catalog, which needs no right on the schema. */
export async function tablesIn(sql: Sql, schema: string): Promise<string[]> {
  const text = `SELECT ARRAY(SELECT relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relkind IN ('r', 'p')) AS names`;
  return (await one<{ names: string[] }>(sql, text, [schema])).names;
}
