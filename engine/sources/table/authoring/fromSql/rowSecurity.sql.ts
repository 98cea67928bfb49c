import type { Sql } from "../../../../db/database.ts";
import type { Relation } from "../../catalog/relations.sql.ts";

/** Those whose row security binds the role, which is quoted and need not exist yet. */
export async function tablesHidingRows(sql: Sql, tables: readonly Relation[], role: string): Promise<string[]> {
  const found = await sql.query<{ oid: number }>(
    `SELECT c.oid FROM pg_class c LEFT JOIN pg_roles r ON r.oid = to_regrole($2)
      WHERE c.oid = ANY($1::oid[]) AND relrowsecurity
        AND (rolsuper OR rolbypassrls OR (pg_has_role(r.oid, relowner, 'USAGE') AND NOT relforcerowsecurity)) IS NOT TRUE`,
    [tables.map(({ oid }) => oid), role],
  );
  return [...new Set(tables.filter(({ oid }) => found.some((each) => each.oid === oid)).map((table) => table.sql))];
}
