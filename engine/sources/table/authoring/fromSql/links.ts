import { fieldsOf, findAll, joinedBy, type Node, partsOf, type Table } from "../../sql/tree.ts";
import type { Cleanup } from "./cleanup.ts";
import { aliasOf, columnOf, isSameTable, operation, qualifierOf, shapeOf } from "./parts.ts";

/** A test that a row refers to a row of another table, which passes further tests. */
export interface Link {
  table: Table;
  /** Each of the row's columns, and the other table's column that it equals. */
  on: Record<string, string>;
  tests: Node[];
}

/** `parent_id IN (SELECT id FROM parent WHERE …)`, or the same with EXISTS or USING, for a row called `alias`. */
export function linkIn(test: Node, alias: string): Link | undefined {
  const { subLinkType, testexpr, operName, subselect } = fieldsOf(test, "SubLink") ?? {};
  const select = fieldsOf(subselect, "SelectStmt") ?? {};
  const { fromClause = [], whereClause, targetList = [], limitOption: _limit, op: _op, ...rest } = select;
  const table = fromClause.length === 1 ? fieldsOf(fromClause[0], "RangeVar") : undefined;
  if (!table?.inh || Object.keys(rest).length > 0 || findAll(targetList, "FuncCall").length > 0) return undefined;

  let tests = joinedBy("AND", whereClause);
  let pairs: (Node | undefined)[][] = [];
  if (subLinkType === "ANY_SUBLINK" && partsOf(operName).every((operator) => operator === "=")) {
    const own = fieldsOf(testexpr, "RowExpr")?.args ?? [testexpr];
    pairs = own.map((column, index) => [column, fieldsOf(targetList[index], "ResTarget")?.val]);
  } else if (subLinkType === "EXISTS_SUBLINK" && aliasOf(table) !== alias) {
    const pairOf = (part: Node): (Node | undefined)[] =>
      [alias, aliasOf(table)].map((name) => operation(part, "=")?.find((side) => qualifierOf(side) === name));
    pairs = tests.map(pairOf).filter((pair) => pair.every(Boolean));
    tests = tests.filter((part) => !pairOf(part).every(Boolean));
  }
  const on = Object.fromEntries(pairs.map((pair) => pair.map(columnOf)));
  const areColumns = pairs.length > 0 && pairs.flat().every((side) => (columnOf(side) ?? "*") !== "*");
  return areColumns && Object.keys(on).length === pairs.length ? { table, on, tests } : undefined;
}

/** Makes a DELETE of the rows that refer to exactly those of a later one its child, and returns the rest. */
export function withChildren(cleanups: readonly Cleanup[]): Cleanup[] {
  const shapes = (tests: Node[], alias: string): string =>
    tests
      .map((test) => shapeOf(test, alias))
      .sort()
      .join();
  const sessionOf = ({ settings }: Cleanup): string => settings.map(({ statement }) => statement.number).join();
  return cleanups.filter((child, index) => {
    const [test, ...others] = child.tests;
    const isPlain = others.length === 0 && !child.write.assignments && !child.batch && child.children.length === 0;
    const link = test && isPlain && child.write.table.inh ? linkIn(test, child.alias) : undefined;
    // The parent's tests would say something else once these rows had gone.
    if (!link || findAll(test, "RangeVar").some((table) => isSameTable(table, child.write.table))) return true;
    const isParent = (each: Cleanup): boolean =>
      !each.write.assignments &&
      isSameTable(each.write.table, link.table) &&
      sessionOf(each) === sessionOf(child) &&
      shapes(each.tests, each.alias) === shapes(link.tests, aliasOf(link.table));
    const parent = cleanups.slice(index + 1).find(isParent);
    parent?.children.push({ cleanup: child, on: link.on });
    return !parent;
  });
}
