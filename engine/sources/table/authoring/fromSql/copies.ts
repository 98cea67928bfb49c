// A job that copies rows to another table as it deletes them is a policy with an archive.

import type { Relation } from "../../catalog/relations.sql.ts";
import {
  type Fields,
  fieldsOf,
  findAll,
  joinedBy,
  type Node,
  partsOf,
  SqlProblem,
  type Table,
} from "../../sql/tree.ts";
import { aliasOf, columnOf, qualifierOf, shapeOf } from "./parts.ts";
import type { Statement } from "./script.ts";
import type { Step } from "./session.ts";

/** The INSERT that keeps what a DELETE takes. */
export interface Copy {
  table: Table;
  /** The columns that it writes, if it names them, and those that it reads, unless it reads all. */
  written: string[] | undefined;
  read: string[] | undefined;
  /** Set if it is a statement of its own. */
  step?: Step;
}

type Insert = Fields<"InsertStmt">;

/** The one table that an INSERT selects from, with its tests and its list. Undefined if it does anything else. */
function sourceOf({ selectStmt }: Insert): { table: Table; tests: Node[]; list: Node[] } | undefined {
  const select = fieldsOf(selectStmt, "SelectStmt") ?? {};
  const { fromClause = [], whereClause, targetList = [], limitOption: _limit, op: _op, ...rest } = select;
  const table = fromClause.length === 1 ? fieldsOf(fromClause[0], "RangeVar") : undefined;
  if (!table || table.alias?.colnames || Object.keys(rest).length > 0) return undefined;
  return { table, tests: joinedBy("AND", whereClause), list: targetList };
}

/** The names in a list of one table's columns. Undefined for all of them. */
function columnsIn(list: readonly Node[], alias: string): string[] | undefined {
  const names = list.map((item) => {
    const { name, val } = fieldsOf(item, "ResTarget") ?? {};
    const column = columnOf(val);
    const isPlain = column && (name ?? column) === column && (qualifierOf(val) ?? alias) === alias;
    if (isPlain && (column !== "*" || list.length === 1)) return column;
    throw new SqlProblem(
      "An archive gets each column as it is. Take this out of the INSERT, and give the archive's column a default, such as now().",
      item,
    );
  });
  return names[0] === "*" ? undefined : names;
}

function copyOf(insert: Insert, read: string[] | undefined): Copy {
  const { relation: table = {}, cols, onConflictClause, returningClause, override } = insert;
  const other = onConflictClause ?? returningClause ?? findAll(cols, "ResTarget").find((each) => each.indirection);
  if (other || override === "OVERRIDING_USER_VALUE")
    throw new SqlProblem(
      "An archive gets every row as it is, and one that it refuses stays in its table. Write a plain INSERT, with no ON CONFLICT, RETURNING or OVERRIDING USER VALUE.",
      other,
    );
  const written = cols?.map((column) => fieldsOf(column, "ResTarget")?.name ?? "");
  if (written && read && written.join() !== read.join()) throw byName(table);
  return { table, written, read };
}

function byName(table: Table): SqlProblem {
  return new SqlProblem(
    `A policy copies every column, each to the one of its own name, and this INSERT into ${table.relname} does not. Give the archive the same columns, or keep the job.`,
    table,
  );
}

/** For `WITH moved AS (DELETE … RETURNING *) INSERT …`: its copy, and the statement with a SELECT in place of the INSERT. */
export function moveIn(statement: Statement): { statement: Statement; copy: Copy } | undefined {
  const insert = fieldsOf(statement.tree, "InsertStmt");
  const source = insert && sourceOf(insert);
  const query = findAll(insert?.withClause, "CommonTableExpr").find(({ ctename }) => ctename === source?.table.relname);
  const { relation = {}, returningClause, usingClause } = fieldsOf(query?.ctequery, "DeleteStmt") ?? {};
  if (!insert || !source || !returningClause || source.table.schemaname || query?.aliascolnames) return undefined;
  if (source.tests.length > 0)
    throw new SqlProblem("It keeps only some of the rows that it deletes. Write one statement for each.", source.tests);
  const { exprs = [] } = returningClause;
  if (usingClause && findAll(exprs, "ColumnRef").some(({ fields }) => partsOf(fields).join() === "*"))
    throw new SqlProblem(`With USING, * has the other table's columns too. Write ${aliasOf(relation)}.*`, exprs);
  const returned = columnsIn(exprs, aliasOf(relation));
  const copy = copyOf(insert, columnsIn(source.list, aliasOf(source.table)) ?? returned);
  const tree = { SelectStmt: { ...fieldsOf(insert.selectStmt, "SelectStmt"), withClause: insert.withClause } };
  return { statement: { ...statement, tree }, copy };
}

/** By a DELETE: the earlier `INSERT … SELECT` of exactly its rows. Between the two, only other tables may be copied or deleted from. */
export function copyingSteps(steps: readonly Step[]): Map<Step, Step> {
  const sessionOf = ({ settings }: Step): string => settings.map(({ statement }) => statement.number).join();
  const rowsOf = (table: Table, tests: readonly Node[]): string =>
    JSON.stringify([
      table.schemaname,
      table.relname,
      table.inh,
      tests.map((test) => shapeOf(test, aliasOf(table))).sort(),
    ]);
  const pairs = new Map<Step, Step>();
  for (const [index, step] of steps.entries()) {
    const insert = fieldsOf(step.statement.tree, "InsertStmt");
    const source = insert && !insert.withClause && !step.problem && sourceOf(insert);
    if (!source) continue;
    const isApart = ({ statement: { tree } }: Step): boolean => {
      const { relation, withClause } = fieldsOf(tree, "InsertStmt") ?? fieldsOf(tree, "DeleteStmt") ?? {};
      return relation !== undefined && !withClause && relation.relname !== source.table.relname;
    };
    const next = steps.slice(index + 1).find((later) => !isApart(later));
    const { relation, whereClause, usingClause, withClause } = fieldsOf(next?.statement.tree, "DeleteStmt") ?? {};
    if (!next || !relation || usingClause || withClause || sessionOf(next) !== sessionOf(step) || pairs.has(next))
      continue;
    if (rowsOf(relation, joinedBy("AND", whereClause)) === rowsOf(source.table, source.tests)) pairs.set(next, step);
  }
  return pairs;
}

/** The copy that one of `copyingSteps` makes. */
export function copyIn(step: Step): Copy {
  const insert = fieldsOf(step.statement.tree, "InsertStmt") as Insert;
  const { table = {}, list = [] } = sourceOf(insert) ?? {};
  return { ...copyOf(insert, columnsIn(list, aliasOf(table))), step };
}

/** Throws unless the job's INSERT, which goes by position, does what one by name would. */
export function requireSameColumns({ table, written, read }: Copy, source: Relation, archive: Relation): void {
  const namesOf = ({ columns }: Relation): string[] => columns.map(({ name }) => name);
  const from = read ?? namesOf(source);
  const to = written ?? namesOf(archive).slice(0, from.length);
  if (from.join() !== to.join() || namesOf(source).some((name) => !from.includes(name))) throw byName(table);
}
