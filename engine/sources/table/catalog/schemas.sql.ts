import type { Sql } from "../../../db/database.ts";
import { tableReadings } from "../../../rules/sqlName.ts";
import type { RowSelection } from "../../../rules/tablePolicy.ts";
import { readCatalog } from "./reading.ts";
import { PROTECTED_SCHEMA } from "./relations.sql.ts";

/** The application's schemas that a rule's pattern matches, in order, each with the rule's table if it has one. */
export function matchingSchemas(
  sql: Sql,
  { name, schemas }: Pick<RowSelection, "name" | "schemas">,
): Promise<readonly { schema: string; oid: number | null }[]> {
  return readCatalog(
    sql,
    `SELECT nspname AS schema, (SELECT oid FROM pg_class WHERE relname = ANY($2::name[]) AND relnamespace = n.oid
                                 ORDER BY array_position($2::name[], relname) LIMIT 1)
       FROM pg_namespace n WHERE nspname LIKE $1 AND nspname !~ $3 ORDER BY 1`,
    [
      schemas?.like.replaceAll("\0", ""),
      tableReadings(name).map((each) => each.name.replaceAll("\0", "")),
      PROTECTED_SCHEMA.source,
    ],
  );
}
