// Finds a statement's DELETE or UPDATE, and refuses whatever else the statement does.

import { builtIn, FUNCTIONS, isCallable, requireAllowed } from "../../sql/allowed.ts";
import type { Table } from "../../sql/tree.ts";
import { type Fields, fieldsOf, findAll, joinedBy, type Node, partsOf, SqlProblem, within } from "../../sql/tree.ts";
import { type Copy, moveIn } from "./copies.ts";
import { isNow } from "./parts.ts";
import { indexAt, type Statement } from "./script.ts";

/** A DELETE or UPDATE, with its WITH queries written out where they are used. */
export interface Write {
  table: Table;
  from: Node[];
  tests: Node[];
  /** An UPDATE's columns and their values. */
  assignments: Fields<"ResTarget">[] | undefined;
  returning: string[];
  /** Where its name stands, if it is itself a WITH query. */
  queryLocation: number | undefined;
  copy: Copy | undefined;
}

type WriteFields = Fields<"DeleteStmt"> & Fields<"UpdateStmt">;
type Query = Fields<"CommonTableExpr">;

const ONE_WRITE = "Each statement must have exactly one DELETE or UPDATE.";
/** What a list of results, or a batch's order, may be made of. */
const INERT = ["ResTarget", "SortBy", "ColumnRef", "String", "A_Star", "A_Const", "CoalesceExpr", "FuncCall"];

export function writeIn(written: Statement, copied?: Copy): Write {
  const { statement = written, copy = copied } = moveIn(written) ?? {};
  const { tree } = statement;
  requireOnlyWrite(statement);
  // The names in FOR UPDATE OF would be mistaken for tables.
  for (const lock of findAll(tree, "LockingClause")) delete lock.lockedRels;
  readClocksAsNow(statement);
  const { withClause, ...outer } = fieldsOf(tree, "SelectStmt") ?? {};
  const queries = queriesOf(withClause);
  const own = queries.find(({ ctequery }) => writeOf(ctequery));
  const write = writeOf(own?.ctequery ?? tree);
  if (!write) throw new SqlProblem("Its DELETE or UPDATE must be the statement itself, or in its first WITH.", tree);
  if (own) requireOnlyReports(outer, own);

  const { relation: table = {}, withClause: inner, returningClause, ...clauses } = write;
  const visible = [...queries.slice(0, own && queries.indexOf(own)), ...queriesOf(inner)];
  const used = new Set([
    ...visible.flatMap(({ ctequery }, index) => inline(ctequery, visible.slice(0, index))),
    ...inline(clauses, visible),
  ]);
  const idle = [...queries, ...visible].find((query) => query !== own && !used.has(query));
  if (idle) throw new SqlProblem(`The WITH query ${idle.ctename} has no part in choosing rows. Take it out.`, idle);
  requireInert(returningClause?.exprs, "RETURNING");
  return {
    table,
    from: clauses.usingClause ?? clauses.fromClause ?? [],
    tests: joinedBy("AND", clauses.whereClause),
    assignments: clauses.targetList?.flatMap((target) => fieldsOf(target, "ResTarget") ?? []),
    returning: findAll(copy ? [] : returningClause, "ColumnRef").flatMap(({ fields }) => partsOf(fields).slice(-1)),
    queryLocation: own?.location,
    copy,
  };
}

function writeOf(node: Node | undefined): WriteFields | undefined {
  return fieldsOf(node, "DeleteStmt") ?? fieldsOf(node, "UpdateStmt");
}

function requireOnlyWrite({ tree, tokens }: Statement): void {
  if ("DropStmt" in tree)
    throw new SqlProblem("To drop old partitions, write a policy on their parent table with dropPartitions: true.");
  const [insert] = findAll(tree, "InsertStmt");
  if (insert)
    throw new SqlProblem(
      `No policy can do its INSERT into ${insert.relation?.relname}. To become an archive, it has to select just what a DELETE returns, or what the next DELETE from that table takes. Otherwise keep the job.`,
    );
  const other =
    findAll(tree, "MergeStmt").length > 0 ? "MERGE" : !writeOf(tree) && !("SelectStmt" in tree) && tokens[0]?.word;
  if (other)
    throw new SqlProblem(
      `Only a DELETE or UPDATE can become a policy, and this is ${other}. Keep it in a job, or take it out.`,
    );
  if ([...within(tree)].filter((node) => writeOf(node as Node)).length !== 1) throw new SqlProblem(ONE_WRITE);
}

/** A policy has one clock, so the tree and the text both get now() for the others. */
function readClocksAsNow({ tree, tokens }: Statement): void {
  for (const call of findAll(tree, "FuncCall").filter((each) => isNow({ FuncCall: each }))) {
    const parts = call.funcname ?? [];
    const token = tokens[indexAt(tokens, call.location) + 2 * (parts.length - 1)];
    if (!token || FUNCTIONS.has(partsOf(parts).at(-1) ?? "")) continue;
    token.text = "now";
    parts[parts.length - 1] = { String: { sval: "now" } };
  }
}

function queriesOf(clause: Fields<"WithClause"> | undefined): Query[] {
  if (clause?.recursive) throw new SqlProblem("A policy cannot say WITH RECURSIVE.", clause);
  return (clause?.ctes ?? []).flatMap((query) => fieldsOf(query, "CommonTableExpr") ?? []);
}

/** `WITH gone AS (DELETE …) SELECT count(*) FROM gone` may only report. */
function requireOnlyReports(select: Fields<"SelectStmt">, write: Query): void {
  requireAllowed("SelectStmt", select);
  const { fromClause = [], limitOption: _limit, op: _op, ...clauses } = select;
  const other = fromClause.find(
    (item) => fieldsOf(item, "RangeVar")?.schemaname || fieldsOf(item, "RangeVar")?.relname !== write.ctename,
  );
  if (other) throw new SqlProblem(`The SELECT around it may read only ${write.ctename}. Take the rest out.`, other);
  requireInert(clauses, "The SELECT around it");
}

/** Throws unless leaving this out loses nothing but output or order. */
export function requireInert(tree: unknown, what: string): void {
  for (const call of findAll(tree, "FuncCall")) builtIn("function", partsOf(call.funcname), isCallable, call);
  const other = [...within(tree)].find((node) =>
    Object.keys(node).some((kind) => /^[A-Z]/.test(kind) && !INERT.includes(kind)),
  );
  if (other)
    throw new SqlProblem(`${what} may have only columns, constants and built-in functions. Take the rest out.`, other);
}

/** Writes each WITH query out where it is used, and returns those that were. */
function inline(tree: unknown, visible: readonly Query[]): Query[] {
  return [...within(tree)].flatMap((node) => {
    const { schemaname, relname, alias } = fieldsOf(node as Node, "RangeVar") ?? {};
    const query = visible.findLast(({ ctename }) => !schemaname && ctename === relname);
    if (!query) return [];
    const renamed = alias?.colnames ?? [];
    const colnames = [...renamed, ...(query.aliascolnames ?? []).slice(renamed.length)];
    delete node.RangeVar;
    node.RangeSubselect = { subquery: query.ctequery, alias: { aliasname: alias?.aliasname ?? relname, colnames } };
    return query;
  });
}

/** The tables that it writes to, and each that it reads. */
export function tablesIn({ table, from, tests, copy }: Write): Table[] {
  return [table, ...(copy ? [copy.table] : []), ...findAll([from, tests], "RangeVar")];
}
