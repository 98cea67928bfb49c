// A policy judges one row at a time, so the tables that a statement joins to its own become an EXISTS.
import { type Fields, fieldsOf, findAll, joinedBy, type Node, partsOf, SqlProblem } from "../../sql/tree.ts";
import { aliasOf, allOf, qualifierOf } from "./parts.ts";

/** Stands in for the judged row on the left of an outer join. */
const ONE_ROW: Node = { RangeSubselect: { subquery: { SelectStmt: {} }, alias: { aliasname: "this_row" } } };

/** The tests on a row called `alias` that say what the joined tables and their tests do. */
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
export function joinedIn(item: Node | undefined): Fields<"RangeVar">[] {
  const join = fieldsOf(item, "JoinExpr");
  return join ? [...joinedIn(join.larg), ...joinedIn(join.rarg)] : [fieldsOf(item, "RangeVar") ?? []].flat();
}

/** Takes one table out of a FROM clause. What is left may refer to it. */
export function without(own: Fields<"RangeVar">, items: readonly Node[]): { from: Node[]; tests: Node[] } {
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

function withOneRowFor(own: Fields<"RangeVar">, item: Node | undefined): Node {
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
