// `id IN (SELECT id FROM the same table WHERE … LIMIT 100)`, run until it finds nothing, takes what its WHERE does.
// That holds only for a constant limit, on a key that names one row.

import { words } from "../../sql/allowed.ts";
import type { Select, Table } from "../../sql/tree.ts";
import { type Fields, fieldsOf, findAll, joinedBy, type Node, partsOf, SqlProblem } from "../../sql/tree.ts";
import { aliasOf, allOf, columnOf, constantOf, isSameTable, operation, qualifierOf, shapeOf } from "./parts.ts";
import { requireInert, type Write } from "./statements.ts";

/** Stands in for the judged row on the left of an outer join. */
const ONE_ROW: Node = { RangeSubselect: { subquery: { SelectStmt: {} }, alias: { aliasname: "this_row" } } };

export interface JobBatch {
  /** The batch's own mention of the table. */
  source: Table;
  key: string[];
  /** All that it selects. */
  columns: string[];
  /** From the outermost to the one that reads the table. */
  selects: Select[];
  tests: Node[];
}

/** Where a statement matches its table's `key` with some `outputs` of a query, by their places or their names. */
interface Match {
  key: (string | undefined)[];
  outputs: (string | number | undefined)[];
  query: Node | undefined;
  tests: Node[];
}

const CLAUSES = words(`targetList fromClause whereClause distinctClause sortClause
  limitCount limitOffset limitOption lockingClause op`);

export function batchIn(write: Write): JobBatch | undefined {
  for (const match of write.from.length > 0 ? joinMatches(write) : write.tests.flatMap(listMatches)) {
    const batch = follow(write.table, match);
    if (!batch) continue;
    batch.selects.forEach(requirePlainLimit);
    const inner = batch.tests.map((test) => shapeOf(test, aliasOf(batch.source)));
    const isRepeated = (test: Node): boolean => inner.includes(shapeOf(test, aliasOf(write.table)));
    const outside = write.tests.find((test) => !match.tests.includes(test) && !isRepeated(test));
    if (outside)
      throw new SqlProblem(
        "Rows that fail this test stay, so the job can pick the same batch for ever. Move the test into the batch.",
        outside,
      );
    return batch;
  }
  return undefined;
}

/** `key IN (SELECT …)` and `key = ANY (ARRAY(SELECT …))`. */
function listMatches(test: Node): Match[] {
  const { lexpr, rexpr, kind, name } = fieldsOf(test, "A_Expr") ?? {};
  const link = fieldsOf(kind === "AEXPR_OP_ANY" ? rexpr : test, "SubLink");
  const isEquality = partsOf(name ?? link?.operName).every((operator) => operator === "=");
  if (!isEquality || link?.subLinkType !== (kind ? "ARRAY_SUBLINK" : "ANY_SUBLINK")) return [];
  const key = fieldsOf(link.testexpr, "RowExpr")?.args ?? [lexpr ?? link.testexpr];
  return [{ key: key.map(columnOf), outputs: [...key.keys()], query: link.subselect, tests: [test] }];
}

/** `USING (SELECT …) batch WHERE key = batch.key`. */
function joinMatches({ from, tests }: Write): Match[] {
  const { subquery, alias } = (from.length === 1 && fieldsOf(from[0], "RangeSubselect")) || {};
  if (!alias || alias.colnames?.length) return [];
  const pairs = tests.flatMap((test) => {
    const sides = operation(test, "=") ?? [];
    const [theirs, own] = [true, false].map((is) =>
      sides.find((side) => (qualifierOf(side) === alias.aliasname) === is),
    );
    return columnOf(theirs) && columnOf(own) ? { test, own: columnOf(own), theirs: columnOf(theirs) } : [];
  });
  const [key, outputs] = [pairs.map(({ own }) => own), pairs.map(({ theirs }) => theirs)];
  return pairs.length > 0 ? [{ key, outputs, query: subquery, tests: pairs.map(({ test }) => test) }] : [];
}

/** Follows the outputs down through plain subqueries. It is a batch if they are the same columns of the same table. */
function follow(table: Table, match: Match, above: Select[] = []): JobBatch | undefined {
  const select = fieldsOf(match.query, "SelectStmt") ?? {};
  const { fromClause = [], whereClause } = select;
  const targets = (select.targetList ?? []).map((target) => fieldsOf(target, "ResTarget") ?? {});
  const columns = targets.flatMap(({ val }) => columnOf(val) ?? []);
  if (columns.length < targets.length || Object.keys(select).some((clause) => !CLAUSES.has(clause))) return undefined;
  const isStar = columns.join() === "*";
  const picked = match.outputs.map((output) =>
    isStar
      ? targets[0]
      : targets.find(({ name, val }, index) => output === index || output === (name ?? columnOf(val))),
  );
  const outputs = isStar ? match.outputs : picked.map((target) => columnOf(target?.val));
  const selects = [...above, select];

  const { subquery, alias } = (fromClause.length === 1 && fieldsOf(fromClause[0], "RangeSubselect")) || {};
  const onlyPassesOn = !whereClause && !alias?.colnames?.length && (isStar || targets.length === outputs.length);
  if (subquery && onlyPassesOn) return follow(table, { ...match, outputs, query: subquery }, selects);

  const key = match.key.flatMap((column, index) => (column && column === outputs[index] ? column : []));
  const [source, ...others] = fromClause
    .flatMap(joinedIn)
    .filter((each) => isSameTable(each, table) && !each.alias?.colnames)
    .filter((each) => targets.every(({ val }) => [undefined, aliasOf(each)].includes(qualifierOf(val))));
  const isBounded = selects.some((each) => each.limitCount || each.limitOffset || each.lockingClause);
  if (!source || others.length > 0 || key.length < outputs.length || !(isBounded || key.includes("ctid")))
    return undefined;
  const joined = without(source, fromClause);
  const tests = asRowTests(aliasOf(source), joined.from, [...joined.tests, ...joinedBy("AND", whereClause)]);
  return { source, key, columns: isStar ? key : columns, selects, tests };
}

function requirePlainLimit({ limitCount, limitOffset, distinctClause = [], sortClause }: Select): void {
  const keepNewest =
    "To keep the newest ten, write (SELECT count(*) FROM the_table newer WHERE newer.id > the_table.id) >= 10.";
  if (limitOffset)
    throw new SqlProblem(`OFFSET spares rows, so this is more than batching. ${keepNewest}`, limitOffset);
  const limit = limitCount ? constantOf(limitCount) : null;
  if (limit !== null && !(typeof limit === "number" && limit > 0))
    throw new SqlProblem(`Only a LIMIT that is a whole number above 0 is batching. ${keepNewest}`, limitCount);
  if (distinctClause.some((key) => Object.keys(key).length > 0))
    throw new SqlProblem("DISTINCT ON picks among rows, so this is more than batching. Take it out.", distinctClause);
  requireInert(sortClause, "A batch's ORDER BY");
}

/** A policy judges one row at a time, so the tables joined to the row `alias` become an EXISTS among its tests. */
export function asRowTests(alias: string, from: readonly Node[], tests: readonly Node[]): Node[] {
  if (from.length === 0) return [...tests];
  // Only a test that names the table's own columns in full can stay outside.
  const isOwn = (test: Node): boolean =>
    findAll(test, "SubLink").length === 0 &&
    findAll(test, "ColumnRef").every((column) => qualifierOf({ ColumnRef: column }) === alias);
  const whereClause = allOf(tests.filter((test) => !isOwn(test)));
  const subselect = { SelectStmt: { fromClause: [...from], ...(whereClause && { whereClause }) } };
  return [...tests.filter(isOwn), { SubLink: { subLinkType: "EXISTS_SUBLINK", subselect } }];
}

/** The tables that a FROM item joins, without those in its subqueries. */
function joinedIn(item: Node | undefined): Table[] {
  const join = fieldsOf(item, "JoinExpr");
  return join ? [...joinedIn(join.larg), ...joinedIn(join.rarg)] : [fieldsOf(item, "RangeVar") ?? []].flat();
}

/** Takes one table out of a FROM clause. What is left may refer to it. */
function without(own: Table, items: readonly Node[]): { from: Node[]; tests: Node[] } {
  const [from, tests]: [Node[], Node[]] = [[], []];
  const take = (item: Node | undefined): void => {
    const join = fieldsOf(item, "JoinExpr");
    if (!item || fieldsOf(item, "RangeVar") === own) return;
    if (!join || !joinedIn(item).includes(own)) from.push(item);
    else if (join.jointype !== "JOIN_INNER") from.push(withOneRowFor(own, item));
    else {
      take(join.larg);
      take(join.rarg);
      tests.push(...joinedBy("AND", conditionOf(join)));
    }
  };
  items.forEach(take);
  return { from, tests };
}

function withOneRowFor(own: Table, item: Node | undefined): Node {
  const join = fieldsOf(item, "JoinExpr");
  if (!join) return ONE_ROW;
  const { jointype = "", larg, rarg } = join;
  if (!["JOIN_INNER", "JOIN_LEFT"].includes(jointype) || !joinedIn(larg).includes(own))
    throw new SqlProblem(
      `In a batch with an outer join, ${own.relname} must come first, with LEFT JOIN after it.`,
      join,
    );
  const quals = conditionOf(join);
  return { JoinExpr: { jointype: join.jointype, larg: withOneRowFor(own, larg), rarg, ...(quals && { quals }) } };
}

function conditionOf(join: Fields<"JoinExpr">): Node | undefined {
  const { larg, rarg, quals, usingClause, isNatural, alias, join_using_alias: usingAlias } = join;
  const sides = [larg, rarg].flatMap((side) => fieldsOf(side, "RangeVar") ?? []);
  // After an outer join, a USING column's bare name would come to mean the side that may be NULL.
  const isSimple = sides.length === 2 && join.jointype === "JOIN_INNER";
  if (isNatural || alias || usingAlias || (usingClause && !isSimple))
    throw new SqlProblem("Write the batch's join with ON, and with no name of its own.", join);
  const equalities = partsOf(usingClause).map((column): Node => {
    const [lexpr, rexpr] = sides.map((side) => ({
      ColumnRef: { fields: [aliasOf(side), column].map((sval) => ({ String: { sval } })) },
    }));
    return { A_Expr: { kind: "AEXPR_OP", name: [{ String: { sval: "=" } }], lexpr, rexpr } };
  });
  return quals ?? allOf(equalities);
}
