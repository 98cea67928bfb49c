import { one, type Sql } from "../database.ts";
import { isAt, Parameters, type Place, pathJoin, refersTo } from "./expressions.ts";
import { type Dependent, dependentPaths, type Layout, type Owner, type Reference } from "./layout.ts";
import { type SubjectValues, subjectColumns } from "./rows.ts";

function dependentsOf(
  layout: Layout,
  path: readonly Dependent[],
  rows: readonly Place[],
  parameters: Parameters,
): string {
  const { tables, on } = pathJoin(path);
  return `FROM ${layout.table.sql} t, ${tables.join(", ")} WHERE ${on} AND ${isAt(layout, "t", rows, parameters)}`;
}

/** How many rows would go with these, counted no further than just past `most`. */
export async function countDependents(tx: Sql, layout: Layout, rows: readonly Place[], most: number): Promise<number> {
  const parameters = new Parameters();
  const selects = dependentPaths(layout.dependents).map(
    (path) => `SELECT ${dependentsOf(layout, path, rows, parameters)}`,
  );
  return (
    await one<{ rows: number }>(
      tx,
      `SELECT count(*)::int AS rows FROM (${selects.join(" UNION ALL ")} LIMIT ${most + 1}) found`,
      parameters.values,
    )
  ).rows;
}

/** Locks the dependents along a path, and returns each parent with the distinct subjects found under it. */
export function lockDependents(
  tx: Sql,
  layout: Layout,
  path: readonly Dependent[],
  rows: readonly Place[],
): Promise<(Place & SubjectValues)[]> {
  const parameters = new Parameters();
  return tx.query(
    `SELECT DISTINCT * FROM (
       SELECT t.tableoid AS relation, t.ctid::text AS ctid${subjectColumns(path.at(-1)?.subjects ?? [], "d")} ${dependentsOf(layout, path, rows, parameters)} FOR UPDATE OF d) locked`,
    parameters.values,
  );
}

/** Each row, with the distinct subjects of the owner's rows that share what lies at the end of `path`, or the row itself. */
export function otherParents(
  tx: Sql,
  layout: Layout,
  path: readonly Dependent[],
  owner: Owner,
  rows: readonly Place[],
): Promise<(Place & SubjectValues)[]> {
  const parameters = new Parameters();
  const down = pathJoin(path);
  const up = pathJoin(owner.path, "o", path.length > 0 ? "d" : "t");
  const tables = [`${layout.table.sql} t`, ...down.tables, `${owner.table.sql} o`, ...up.tables.slice(0, -1)];
  return tx.query(
    `SELECT DISTINCT t.tableoid AS relation, t.ctid::text AS ctid${subjectColumns(owner.subjects, "o")}
       FROM ${tables.join(", ")} WHERE ${down.on || "true"} AND ${up.on} AND ${isAt(layout, "t", rows, parameters)}`,
    parameters.values,
  );
}

/** Those of the rows that something outside them still refers to. */
export function stillReferred(tx: Sql, layout: Layout, reference: Reference, rows: readonly Place[]): Promise<Place[]> {
  const parameters = new Parameters();
  const outside = reference.from.oid === layout.table.oid ? `AND NOT (${isAt(layout, "r", rows, parameters)})` : "";
  return tx.query(
    `SELECT t.tableoid AS relation, t.ctid FROM ${layout.table.sql} t
      WHERE ${isAt(layout, "t", rows, parameters)} AND EXISTS (SELECT FROM ${reference.from.sql} r WHERE ${refersTo(reference, "r", "t")} ${outside})`,
    parameters.values,
  );
}

async function deleted(tx: Sql, statement: string, parameters: Parameters): Promise<number> {
  return (
    await one<{ rows: number }>(
      tx,
      `WITH gone AS (${statement} RETURNING true) SELECT count(*)::int AS rows FROM gone`,
      parameters.values,
    )
  ).rows;
}

/** Deletes locked rows, their dependents first, and returns how many of each went. */
export async function deleteRows(
  tx: Sql,
  layout: Layout,
  rows: readonly Place[],
): Promise<{ rows: number; dependents: number }> {
  let dependents = 0;
  for (const path of dependentPaths(layout.dependents).reverse()) {
    const parameters = new Parameters();
    const { tables, on } = pathJoin(path);
    const using = [`${layout.table.sql} t`, ...tables.slice(0, -1)].join(", ");
    dependents += await deleted(
      tx,
      `DELETE FROM ${tables.at(-1)} USING ${using} WHERE ${on} AND ${isAt(layout, "t", rows, parameters)}`,
      parameters,
    );
  }
  const parameters = new Parameters();
  return {
    rows: await deleted(
      tx,
      `DELETE FROM ${layout.table.sql} t WHERE ${isAt(layout, "t", rows, parameters)}`,
      parameters,
    ),
    dependents,
  };
}

/** Runs `work` so that its failure undoes only itself. Deferred constraints are checked before it counts as done. */
export async function attempt<T>(tx: Sql, work: () => Promise<T>): Promise<T> {
  await tx.query("SAVEPOINT attempt");
  try {
    const result = await work();
    await tx.query("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED; RELEASE SAVEPOINT attempt");
    return result;
  } catch (error) {
    await tx.query("ROLLBACK TO SAVEPOINT attempt; RELEASE SAVEPOINT attempt");
    throw error;
  }
}
