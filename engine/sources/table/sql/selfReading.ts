// One DELETE judges every row by the table as it was. Lapse judges each batch by what earlier ones have left. So a
// condition may read its own table only in ways that no delete can turn from "keep" into "due".

import { AGGREGATES } from "./allowed.ts";
import type { Printer } from "./printer.ts";
import { fieldsOf, findAll, joinedBy, type Node, partsOf, type Select, SqlProblem } from "./tree.ts";

const WAY_OUT = `Deleting some rows could then make others due, which one DELETE would have kept. To keep the newest ten, write (SELECT count(*) FROM the_table newer WHERE newer.id > the_table.id) >= 10.`;

/** Which way each aggregate can move as rows go: 1 is down. */
const FALLS: Record<string, number> = { count: 1, max: 1, min: -1 };

export class SelfReading {
  readonly #printer: Printer;
  readonly #primaryKey: readonly string[] | undefined;

  /** `printer` has printed the expression. Without a database there is no key to know. */
  constructor(printer: Printer, primaryKey: readonly string[] | undefined) {
    this.#printer = printer;
    this.#primaryKey = primaryKey;
  }

  reads(tree: unknown): boolean {
    return findAll(tree, "RangeVar").some((table) => this.#printer.setting.tableOf(table).isOwn);
  }

  requireSafe(condition: Node): void {
    const unsafe = joinedBy("AND", condition).find((test) => !this.#never(true, test) && !this.#sparesFixedRows(test));
    if (unsafe) throw new SqlProblem(`This reads the policy's own table. ${WAY_OUT}`, unsafe);
  }

  /** Whether a row that passes the test goes on passing it, whichever rows are deleted. */
  staysTrue(test: Node): boolean {
    return this.#never(false, test);
  }

  /** Whether deleting rows can never make the test become `value`. */
  #never(value: boolean, test: Node | undefined): boolean {
    if (!this.reads(test)) return true;
    const { boolop, args } = fieldsOf(test, "BoolExpr") ?? {};
    if (args) return args.every((part) => this.#never(boolop === "NOT_EXPR" ? !value : value, part));

    const { subLinkType: type, testexpr, subselect } = fieldsOf(test, "SubLink") ?? {};
    if (type) {
      const select = fieldsOf(subselect, "SelectStmt") ?? {};
      if (this.reads(testexpr) || !this.#onlyLosesRows(select) || aggregatesIn(select.targetList)) return false;
      if (type === "EXISTS_SUBLINK") return value && !this.reads([select.limitCount, select.limitOffset]);
      return type === (value ? "ANY_SUBLINK" : "ALL_SUBLINK") && !select.limitCount && !select.limitOffset;
    }

    const { kind, name, lexpr, rexpr } = fieldsOf(test, "A_Expr") ?? {};
    const order = { ">": 1, ">=": 1, "<": -1, "<=": -1 }[partsOf(name).join()];
    if (kind !== "AEXPR_OP" || !order || (this.reads(lexpr) && this.reads(rexpr))) return false;
    const falls = this.reads(lexpr) ? this.#falls(lexpr) : -this.#falls(rexpr);
    return falls * order === (value ? 1 : -1);
  }

  #onlyLosesRows(select: Select): boolean {
    const { fromClause = [], whereClause, targetList, distinctClause = [], sortClause } = select;
    const isInner = (item: Node | undefined): boolean => {
      const join = fieldsOf(item, "JoinExpr");
      if (!join || !this.reads(item)) return fieldsOf(item, "RangeVar") !== undefined || !this.reads(item);
      if (join.jointype !== "JOIN_INNER") return false;
      return isInner(join.larg) && isInner(join.rarg) && this.#never(true, join.quals);
    };
    const isGrouped = select.groupClause || select.havingClause || distinctClause.some((on) => Object.keys(on).length);
    if (select.larg || isGrouped || aggregatesIn(sortClause) || this.reads([targetList, sortClause])) return false;
    return fromClause.every(isInner) && this.#never(true, whereClause);
  }

  #falls(node: Node | undefined): number {
    const select = fieldsOf(fieldsOf(node, "SubLink")?.subselect, "SelectStmt");
    const isScalar = fieldsOf(node, "SubLink")?.subLinkType === "EXPR_SUBLINK";
    if (!isScalar || !select || !this.#onlyLosesRows(select) || select.limitCount || select.limitOffset) return 0;
    return FALLS[partsOf(fieldsOf(targetOf(select), "FuncCall")?.funcname).at(-1) ?? ""] ?? 0;
  }

  /** `id NOT IN (the newest ten)`, or `NOT IN (each group's greatest)`: the rows that it names never go, so they never change. */
  #sparesFixedRows(test: Node): boolean {
    const negated = fieldsOf(test, "BoolExpr");
    const link = fieldsOf(negated?.boolop === "NOT_EXPR" ? negated.args?.[0] : undefined, "SubLink");
    const select = fieldsOf(link?.subselect, "SelectStmt");
    const column = this.#columnOf("row", link?.testexpr);
    if (!select || !column || link?.subLinkType !== "ANY_SUBLINK" || link.operName) return false;
    const { fromClause = [], ...clauses } = select;
    const [table, ...others] = fromClause;
    if (!fieldsOf(table, "RangeVar") || others.length > 0 || this.reads(clauses)) return false;
    if (select.limitOffset || select.havingClause || select.distinctClause) return false;

    // It may look at the judged row only to stay within that row's group.
    const loose = joinedBy("AND", select.whereClause).filter((part) => !this.#isSameGroup(part));
    const isCorrelated = findAll({ ...clauses, whereClause: loose }, "ColumnRef").some(
      (each) => this.#printer.references.get(each)?.ranges[0]?.role === "row",
    );
    if (isCorrelated) return false;

    const { funcname, args } = fieldsOf(targetOf(select), "FuncCall") ?? {};
    if (/^(max|min)$/.test(partsOf(funcname).join()))
      return !select.limitCount && this.#columnOf("own", args?.[0]) === column;
    if (select.groupClause || this.#columnOf("own", targetOf(select)) !== column) return false;
    // Among rows that tie, each batch could spare others.
    const sorted = (select.sortClause ?? []).map((key) => {
      const parts = partsOf(fieldsOf(fieldsOf(key, "SortBy")?.node, "ColumnRef")?.fields);
      const isRenamed = parts.length === 1 && parts[0] === fieldsOf(select.targetList?.[0], "ResTarget")?.name;
      return isRenamed ? column : parts.at(-1);
    });
    const key = this.#primaryKey;
    return !select.limitCount || key === undefined || (key.length > 0 && key.every((name) => sorted.includes(name)));
  }

  #isSameGroup(test: Node): boolean {
    const { kind, name, lexpr, rexpr } = fieldsOf(test, "A_Expr") ?? {};
    const column = this.#columnOf("own", lexpr) ?? this.#columnOf("own", rexpr);
    const isEquality = (kind === "AEXPR_OP" || kind === "AEXPR_NOT_DISTINCT") && partsOf(name).join() === "=";
    const ofRow = this.#columnOf("row", lexpr) ?? this.#columnOf("row", rexpr);
    return isEquality && column !== undefined && column === ofRow;
  }

  #columnOf(role: "row" | "own", node: Node | undefined): string | undefined {
    const reference = this.#printer.references.get(fieldsOf(node, "ColumnRef") ?? {});
    return reference?.ranges[0]?.role === role ? reference.column : undefined;
  }
}

function targetOf({ targetList = [] }: Select): Node | undefined {
  return targetList.length === 1 ? fieldsOf(targetList[0], "ResTarget")?.val : undefined;
}

function aggregatesIn(tree: unknown): boolean {
  return findAll(tree, "FuncCall").some(({ funcname }) => AGGREGATES.has(partsOf(funcname).at(-1) ?? ""));
}
