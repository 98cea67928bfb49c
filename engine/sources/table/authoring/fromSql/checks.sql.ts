import { one, type Sql } from "../../../../db/database.ts";
import { type Column, NAMES_OF, type Relation } from "../../catalog/relations.sql.ts";
import { isUsableType } from "../../sql/probes.sql.ts";

/** The columns of each unique index that binds every row of the table. */
export async function uniqueKeysOf(tx: Sql, { oid }: Relation): Promise<string[][]> {
  const found = await tx.query<{ columns: string[] }>(
    `SELECT ${NAMES_OF("indrelid", "(indkey::int2[])[0:indnkeyatts - 1]")} AS columns FROM pg_index
      WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL`,
    [oid],
  );
  return found.map(({ columns }) => columns);
}

/** The names that a statement writes with no schema. */
export interface BareNames {
  functions: string[];
  operators: string[];
  types: string[];
}

/** A function, operator or type of the user's that one of these names could mean on this search path. */
export async function findNamesake(tx: Sql, names: BareNames, schemas: readonly string[]): Promise<string | undefined> {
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

// The rest run in the job's session.

export async function isTypeOf(tx: Sql, { typeOid }: Column, quotedName: string): Promise<boolean> {
  const text = "SELECT pg_catalog.to_regtype($1)::pg_catalog.oid AS oid";
  return (await one<{ oid: number | null }>(tx, text, [quotedName])).oid === typeOid;
}

/** Some of the job's text as a value of the column, in a form that any type can be compared in. */
export function asStored(text: string, { declaredSql }: Column): string {
  return `(${text})::${declaredSql}::pg_catalog.text COLLATE pg_catalog."C"`;
}

/** Whether the job's text for a value stores the same as the policy's constant does. */
export async function storesSame(tx: Sql, column: Column, text: string, value: string | null): Promise<boolean> {
  const query = `SELECT ${asStored(text, column)} AS job, ${asStored("$1::pg_catalog.text", column)} AS policy`;
  const { job, policy } = await one<{ job: string | null; policy: string | null }>(tx, query, [value]);
  return job === policy;
}

/** In epoch milliseconds. */
export async function instantOf(tx: Sql, literal: string): Promise<number> {
  const text = "SELECT pg_catalog.date_part('epoch', $1::pg_catalog.timestamptz) AS seconds";
  return (await one<{ seconds: number }>(tx, text, [literal])).seconds * 1000;
}
