// What only the database can say about whether a policy means the same as a statement.
import pg from "pg";
import { one, type Sql } from "../../../../db/database.ts";
import { type Column, NAMES_OF, type Relation } from "../../catalog/relations.sql.ts";
import type { Cleared } from "../../plan/plan.ts";
import { TYPES } from "../../sql/allowed.ts";
import { fieldsOf, partsOf, SqlProblem } from "../../sql/tree.ts";
import type { JobBatch } from "./batching.ts";
import { type Cleanup, onlyIn } from "./cleanup.ts";
import { valueTextOf } from "./jobText.ts";
import { asJob } from "./session.sql.ts";
import { TIME_TYPE } from "./times.ts";

const LOCATION_COLUMNS = ["tableoid", "ctid"];

/** Throws if the statement takes other rows of its table than those that pass its tests. */
export async function requirePlainWrite(tx: Sql, cleanup: Cleanup, table: Relation): Promise<void> {
  const only = onlyIn(cleanup);
  if (only && (table.kind === "p" || table.family.length > 1))
    throw new SqlProblem(
      `ONLY leaves out the tables below ${table.sql}, and a policy covers them. Take it out, or name one of them.`,
      only,
    );
  if (cleanup.write.assignments ? table.hasUpdateRule : table.hasDeleteRule)
    throw new SqlProblem(
      `A rule on ${table.sql} rewrites it, so Lapse cannot tell what it does. Use a trigger in its place.`,
    );
  if (cleanup.batch) await requireRowKey(tx, cleanup.batch, table);
}

async function requireRowKey(tx: Sql, { key, columns, source }: JobBatch, table: Relation): Promise<void> {
  const refuse = (problem: string): SqlProblem => new SqlProblem(problem, source);
  const columnOf = (name: string): Column | undefined => table.columns.find((each) => each.name === name);
  const unknown = columns.find((name) => !LOCATION_COLUMNS.includes(name) && !columnOf(name));
  if (unknown) throw refuse(`Its batch selects ${unknown}, which is no column of ${table.sql}. Select only the key.`);
  const nullable = key.find((name) => columnOf(name)?.isNotNull === false);
  const isSingle = table.kind === "r" && table.family.length === 1;
  if (key.includes("ctid") && !isSingle && !key.includes("tableoid"))
    throw refuse(
      `Each part of ${table.sql} has the same ctids, so the job also takes rows that are not due. Batch by (tableoid, ctid).`,
    );
  // An index on a parent by inheritance does not bind its children.
  const unique = isSingle || table.kind === "p" ? await uniqueKeysOf(tx, table) : [];
  if (!key.includes("ctid") && !unique.some((index) => index.every((name) => key.includes(name))))
    throw refuse(
      `No index makes ${key.join(", ")} unique in ${table.sql}, so the job also takes each row that shares it with one in the batch. If it only batches, use the primary key or ctid.`,
    );
  if (nullable)
    throw refuse(
      `${nullable} may be NULL, and the job never takes such a row. If it only batches, use the primary key or ctid.`,
    );
}

/** Throws unless the job stores the policy's constants, whatever its casts and its settings make of their text. */
export async function requireSameValues(tx: Sql, cleanup: Cleanup, clear: readonly Cleared[]): Promise<void> {
  for (const assignment of cleanup.write.assignments ?? []) {
    const { column, value = null } = clear.find((each) => each.column.name === assignment.name) ?? {};
    if (!column) continue;
    const text = valueTextOf(cleanup, assignment);
    if (TIME_TYPE.test(column.type) && /\b(now|today|tomorrow|yesterday)\b/i.test(text))
      throw new SqlProblem(`${text.trim()} is another time at each run. Write now(), or a fixed time.`, assignment);
    const type = partsOf(fieldsOf(assignment.val, "TypeCast")?.typeName?.names);
    const isBuiltIn = TYPES.has(type.join(".").replace(/^pg_catalog\./, ""));
    const isSame = await asJob(tx, cleanup.settings, async () => {
      // A cast to any other type could run a function of the user's.
      const mayRun =
        type.length === 0 || isBuiltIn || (await isTypeOf(tx, column, type.map(pg.escapeIdentifier).join(".")));
      return mayRun && storesSame(tx, column, text, value);
    });
    if (!isSame)
      throw new SqlProblem(
        `A policy has only the constant, and a cast or a setting could make the job store something else in ${column.sql}. Write the value as it is stored.`,
        assignment,
      );
  }
}

/** The columns of each unique index that binds every row of the table. */
async function uniqueKeysOf(tx: Sql, { oid }: Relation): Promise<string[][]> {
  const found = await tx.query<{ columns: string[] }>(
    `SELECT ${NAMES_OF("indrelid", "(indkey::int2[])[0:indnkeyatts - 1]")} AS columns FROM pg_index
      WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL`,
    [oid],
  );
  return found.map(({ columns }) => columns);
}

// The rest run in the job's session.

async function isTypeOf(tx: Sql, { typeOid }: Column, quotedName: string): Promise<boolean> {
  const text = "SELECT pg_catalog.to_regtype($1)::pg_catalog.oid AS oid";
  return (await one<{ oid: number | null }>(tx, text, [quotedName])).oid === typeOid;
}

/** Some of the job's text as a value of the column, in a form that any type can be compared in. */
export function asStored(text: string, { declaredSql }: Column): string {
  return `(${text})::${declaredSql}::pg_catalog.text COLLATE pg_catalog."C"`;
}

/** Whether the job's text for a value stores the same as the policy's constant does. */
async function storesSame(tx: Sql, column: Column, text: string, value: string | null): Promise<boolean> {
  const query = `SELECT ${asStored(text, column)} AS job, ${asStored("$1::pg_catalog.text", column)} AS policy`;
  const { job, policy } = await one<{ job: string | null; policy: string | null }>(tx, query, [value]);
  return job === policy;
}
