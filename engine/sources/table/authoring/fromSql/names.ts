// What a statement's names mean in the job's session.

import pg from "pg";
import type { Sql } from "../../../../db/database.ts";
import { describeRelation, type Relation } from "../../catalog/relations.sql.ts";
import { requireOrdinary, requireSelectable } from "../../catalog/requirements.ts";
import { TYPES } from "../../sql/allowed.ts";
import { isUsableType } from "../../sql/compile.ts";
import { findAll, type Node, partsOf, SqlProblem, type Table } from "../../sql/tree.ts";
import { textOf } from "./script.ts";
import { asJob, findTable, type SessionFacts, sessionFacts } from "./session.sql.ts";
import type { Step } from "./session.ts";
import { tablesIn, type Write } from "./statements.ts";

/** From each mention of a table to what it means. */
export type Relations = Map<Table, Relation>;

/** Has Postgres look the statement's tables up as the job would, and writes their schemas into its tree. */
export async function resolveNames(tx: Sql, step: Step, write: Write): Promise<Relations> {
  const tables = tablesIn(write);
  const found = await asJob(tx, step.settings, () =>
    Array.fromAsync(tables, (table) => findTable(tx, asWritten(table))),
  );
  // Until the savepoint ends, the catalog then names each type with its schema, so that any search path finds it.
  await tx.query("SET LOCAL search_path = pg_catalog");
  const relations: Relations = new Map();
  for (const [index, table] of tables.entries()) {
    const { oid, hidesRows } = found[index] ?? {};
    if (!oid)
      throw new SqlProblem(
        `The database has no table ${asWritten(table, String)}. If it is off the search_path, name its schema in the statement.`,
        table,
      );
    const relation = [...relations.values()].find((each) => each.oid === oid) ?? (await describeRelation(tx, oid));
    if (hidesRows)
      throw new SqlProblem(
        `Row security may hide rows of ${relation.sql} from this role, and a policy would see them all. Put its rule in the WHERE, and draft that as the table's owner or a role with BYPASSRLS.`,
        table,
      );
    await requireOrdinary(tx, relation);
    requireSelectable(relation, "CURRENT_USER");
    relations.set(table, relation);
  }
  nameSchemas(write, (table) => relations.get(table)?.schema ?? "public");
  return relations;
}

/** With no database, a name has a meaning only where the search path has one schema. */
export function assumeNames({ settings }: Step, write: Write): void {
  const path = settings.findLast(({ name }) => name === "search_path");
  const written =
    path && !("VariableSetStmt" in path.statement.tree) ? path.values?.[0]?.match(/^[a-z_][a-z0-9_]*$/) : path?.values;
  const schemas = path ? (written ?? []).filter((name) => name !== "pg_catalog") : ["public"];
  nameSchemas(write, (table) => {
    const schema = table.schemaname ?? (schemas.length === 1 ? schemas[0] : undefined);
    if (schema && schema !== "$user") return schema;
    throw new SqlProblem(
      `Only the database knows where its search_path finds ${table.relname}. Pass --database-url.`,
      table,
    );
  });
}

/** A policy's SQL may leave public unsaid only if its own table is there too. */
function nameSchemas(write: Write, schemaOf: (table: Table) => string): void {
  const schemas = new Map(tablesIn(write).map((table) => [table, schemaOf(table)]));
  for (const [table, schema] of schemas) {
    if (table.catalogname) throw new SqlProblem("Write the table's name without its database's.", table);
    if (schema === "public" && schemas.get(write.table) === "public") delete table.schemaname;
    else table.schemaname = schema;
  }
}

function asWritten({ schemaname, relname = "" }: Table, quote: (name: string) => string = pg.escapeIdentifier): string {
  return schemaname === undefined ? quote(relname) : `${quote(schemaname)}.${quote(relname)}`;
}

/** Describes the job's session. Throws if it could read the statement unlike a policy, which calls only built-ins. */
export async function checkedSession(tx: Sql, { statement, settings }: Step): Promise<SessionFacts> {
  const { tree, tokens } = statement;
  const session = await asJob(tx, settings, () => sessionFacts(tx));
  if (session.escapesStrings && textOf(tokens).includes("\\"))
    throw new SqlProblem("With standard_conforming_strings off, its backslashes are escapes. Turn that setting on.");
  if (session.skipsKeys)
    throw new SqlProblem(
      "This role has session_replication_role = replica, so its statements fire no foreign key, and a policy's do. Connect as another role.",
    );
  const bare = (names: (Node[] | undefined)[]): string[] =>
    names.flatMap((name) => (name?.length === 1 ? partsOf(name) : []));
  const operators = [
    ...findAll(tree, "A_Expr").map(({ name }) => name),
    ...findAll(tree, "SubLink").map(({ operName }) => operName),
  ];
  const names = {
    functions: bare(findAll(tree, "FuncCall").map(({ funcname }) => funcname)),
    // IN, BETWEEN, CASE and USING compare without naming an operator.
    operators: [...bare(operators), "=", "<>", "<", "<=", ">", ">="],
    types: bare(findAll(tree, "TypeCast").map(({ typeName }) => typeName?.names)).filter((name) => TYPES.has(name)),
  };
  const namesake = await findNamesake(tx, names, session.schemas);
  if (namesake)
    throw new SqlProblem(
      `On its search_path it could use your own ${namesake}, and a policy only the built-in one. If it means that one, write pg_catalog before the name, or take the schema off the path.`,
    );
  return session;
}

/** The names that a statement writes with no schema. */
type BareNames = Record<"functions" | "operators" | "types", string[]>;

/** A function, operator or type of the user's that one of these names could mean on this search path. */
async function findNamesake(tx: Sql, names: BareNames, schemas: readonly string[]): Promise<string | undefined> {
  const category = (type: string): string => `(SELECT typcategory FROM pg_type WHERE oid = ${type})`;
  const [found] = await tx.query<{ name: string }>(
    `WITH path AS (
       SELECT n.oid, nspname, array_position($1::name[], nspname) < array_position($1::name[], 'pg_catalog') AS is_ahead
         FROM pg_namespace n WHERE nspname = ANY($1::name[]) AND nspname <> 'pg_catalog')
     SELECT format('function %I.%I(%s)', nspname, proname, oidvectortypes(proargtypes)) AS name
       FROM pg_proc f JOIN path ON path.oid = pronamespace
      WHERE proname = ANY($2::name[]) AND NOT EXISTS (SELECT FROM unnest(proargtypes) a (type) WHERE NOT ${isUsableType("a.type")})
        AND (is_ahead OR NOT EXISTS (SELECT FROM pg_proc b WHERE b.oid < 16384 AND b.proname = f.proname AND b.proargtypes = f.proargtypes))
     UNION ALL
     SELECT format('operator %I.%s(%s, %s)', nspname, oprname, oprleft::regtype, oprright::regtype)
       FROM pg_operator o JOIN path ON path.oid = oprnamespace
      WHERE oprname = ANY($3::name[]) AND (oprleft = 0 OR ${isUsableType("o.oprleft")}) AND ${isUsableType("o.oprright")}
        AND EXISTS (SELECT FROM pg_operator b WHERE b.oid < 16384 AND b.oprname = o.oprname
                       AND (${category("b.oprleft")} IN (${category("o.oprleft")}, 'P') OR ${category("b.oprright")} IN (${category("o.oprright")}, 'P')))
     UNION ALL
     SELECT format('type %I.%I', nspname, typname) FROM pg_type JOIN path ON path.oid = typnamespace
      WHERE typname = ANY($4::name[]) AND is_ahead LIMIT 1`,
    [schemas, names.functions, names.operators, names.types],
  );
  return found?.name;
}
