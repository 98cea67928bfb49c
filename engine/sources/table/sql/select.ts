import { builtIn, ROW_FUNCTIONS, requireAllowed } from "./allowed.ts";
import { columnsOf, type Printing, type Range, requireBuiltInType, resolve, type Scope } from "./scope.ts";
import { type Fields, fieldsOf, type Node, partsOf, type Select, SqlProblem } from "./tree.ts";

/** A subquery as SQL, and the names of its columns. Only under EXISTS may it select `*`. */
export function printSelect(printer: Printing, select: Select, outer: Scope, mayStar = false): Omit<Body, "scope"> {
  requireAllowed("SelectStmt", select);
  if (select.limitOption === "LIMIT_OPTION_WITH_TIES")
    throw new SqlProblem("WITH TIES is not allowed.", select.limitCount);
  return printer.nested(select, () => {
    const { sql, names, scope } = select.larg
      ? combined(printer, select, outer)
      : simple(printer, select, outer, mayStar);
    const limit = select.limitCount ? ` LIMIT ${printer.print(select.limitCount, scope)}` : "";
    const offset = select.limitOffset ? ` OFFSET (${printer.print(select.limitOffset, scope)})` : "";
    return { sql: `${sql}${printOrder(printer, select.sortClause, scope, names)}${limit}${offset}`, names };
  });
}

/** A bare name in ORDER BY means one of the query's own `outputs` first. */
export function printOrder(printer: Printing, keys: Node[] | undefined, scope: Scope, outputs: string[] = []): string {
  const printed = keys?.map((key) => {
    const sort = fieldsOf(key, "SortBy") ?? {};
    requireAllowed("SortBy", sort);
    const direction = sort.sortby_dir === "SORTBY_DESC" ? " DESC" : "";
    const nulls = /FIRST|LAST/.exec(sort.sortby_nulls ?? "");
    return `${outputOrValue(printer, sort.node, scope, outputs)}${direction}${nulls ? ` NULLS ${nulls[0]}` : ""}`;
  });
  return printed ? ` ORDER BY ${printed.join(", ")}` : "";
}

function outputOrValue(printer: Printing, node: Node | undefined, scope: Scope, outputs: string[]): string {
  const [name = "", ...rest] = partsOf(fieldsOf(node, "ColumnRef")?.fields);
  return rest.length === 0 && outputs.includes(name) ? printer.name(name) : printer.print(node, scope);
}

interface Body {
  sql: string;
  names: string[];
  scope: Scope;
}

function combined(printer: Printing, { larg = {}, rarg = {}, op = "SETOP_UNION", all }: Select, outer: Scope): Body {
  const [left, right] = [printSelect(printer, larg, outer), printSelect(printer, rarg, outer)];
  return { sql: `(${left.sql}) ${op.slice(6)}${all ? " ALL" : ""} (${right.sql})`, names: left.names, scope: outer };
}

function simple(printer: Printing, select: Select, outer: Scope, mayStar: boolean): Body {
  const ranges: Range[] = [];
  const from = select.fromClause?.map((item) => printFrom(printer, item, ranges, outer));
  const scope = [ranges, ...outer];
  const targets = (select.targetList ?? []).map((target) => fieldsOf(target, "ResTarget") ?? {});
  const names = targets.map(({ name, val }) => name ?? nameOf(val));
  const outputs = targets.map(({ name, val }, index) => {
    if (mayStar && partsOf(fieldsOf(val, "ColumnRef")?.fields).join() === "*") return " *";
    const alias = printer.isPlain ? name : names[index];
    return ` ${printer.print(val, scope)}${alias ? ` AS ${printer.name(alias)}` : ""}`;
  });
  const list = (nodes: Node[], known: string[]): string =>
    nodes.map((node) => outputOrValue(printer, node, scope, known)).join(", ");
  const on = select.distinctClause?.filter((key) => Object.keys(key).length > 0);
  // In GROUP BY, a bare name means a table's column first.
  const ungrouped = names.filter((name) => !ranges.some(({ columns }) => columns?.has(name)));
  const clauses = [
    `SELECT${on ? " DISTINCT" : ""}${on?.length ? ` ON (${list(on, names)})` : ""}${outputs.join(",")}`,
    from && `FROM ${from.join(", ")}`,
    select.whereClause && `WHERE ${printer.print(select.whereClause, scope)}`,
    select.groupClause && `GROUP BY ${list(select.groupClause, ungrouped)}`,
    select.havingClause && `HAVING ${printer.print(select.havingClause, scope)}`,
  ];
  return { sql: clauses.filter(Boolean).join(" "), names, scope };
}

/** What Postgres calls a column that has no AS. */
function nameOf(node: Node | undefined): string {
  const name = fieldsOf(node, "ColumnRef")?.fields ?? fieldsOf(node, "FuncCall")?.funcname;
  const inner = fieldsOf(node, "TypeCast")?.arg;
  return inner ? nameOf(inner) : (partsOf(name).at(-1) ?? "?column?");
}

/** Prints one item of a FROM clause, and adds what it names to `ranges`. */
function printFrom(printer: Printing, item: Node | undefined, ranges: Range[], outer: Scope): string {
  const [kind = "", fields = {}] = Object.entries(item ?? {})[0] ?? [];
  requireAllowed(kind, fields);
  const join = fieldsOf(item, "JoinExpr");
  if (join) return printer.nested(join, () => printJoin(printer, join, ranges, outer));

  const { alias: written, lateral } = fields as Fields<"RangeSubselect">;
  const renamed = partsOf(written?.colnames);
  const add = (name: string, columns: Range["columns"], role: Range["role"] = "other"): string => {
    const alias = printer.aliasFor(name);
    ranges.push({ name, alias, columns, role });
    return alias;
  };
  const table = fieldsOf(item, "RangeVar");
  if (table) {
    if (renamed.length > 0) throw new SqlProblem("Renaming a table's columns is not allowed.", table);
    const { relation, isOwn } = printer.setting.tableOf(table);
    const parts = [table.schemaname ?? [], table.relname ?? ""].flat().map((part) => printer.name(part));
    const alias = add(written?.aliasname ?? table.relname ?? "", columnsOf(relation), isOwn ? "own" : "other");
    return `${table.inh ? "" : "ONLY "}${relation?.sql ?? parts.join(".")}${alias === parts.at(-1) && !relation ? "" : ` ${alias}`}`;
  }
  const subquery = fieldsOf(fieldsOf(item, "RangeSubselect")?.subquery, "SelectStmt");
  if (subquery) {
    const { sql, names } = printSelect(printer, subquery, lateral ? [[...ranges], ...outer] : outer);
    const columns = new Map([...renamed, ...names.slice(renamed.length)].map((name) => [name, { name }]));
    const list = renamed.length > 0 ? ` (${renamed.map((name) => printer.name(name)).join(", ")})` : "";
    return `${lateral ? "LATERAL " : ""}(${sql}) ${add(written?.aliasname ?? "subquery", columns)}${list}`;
  }
  const call = fieldsOf(fieldsOf(fieldsOf(item, "RangeFunction")?.functions?.[0], "List")?.items?.[0], "FuncCall");
  const { funcname, args, funcformat: _format, location: _location, ...rest } = call ?? {};
  const called = builtIn("function", partsOf(funcname), (name) => ROW_FUNCTIONS.has(name), item);
  if (args?.length !== 1 || Object.keys(rest).length > 0) throw new SqlProblem(`${called} takes one value.`, item);
  const value = printer.list(args, [[...ranges], ...outer]);
  const [name, own] = [written?.aliasname ?? called, ROW_FUNCTIONS.get(called) ?? []];
  const names = (own.length > 0 ? own : [name]).map((each, index) => renamed[index] ?? each);
  const columns = new Map(names.map((each) => [each, { name: each }]));
  if (names.length === 1) columns.set(name, { name: names[0] as string });
  const list = names.map((each) => printer.name(each)).join(", ");
  return `${printer.isPlain ? "" : "pg_catalog."}${called}(${value}) ${add(name, columns)} (${list})`;
}

function printJoin(printer: Printing, join: Fields<"JoinExpr">, ranges: Range[], outer: Scope): string {
  const before = ranges.length;
  const left = printFrom(printer, join.larg, ranges, outer);
  const inner = printFrom(printer, join.rarg, ranges, outer);
  const right = fieldsOf(join.rarg, "JoinExpr") ? `(${inner})` : inner;
  const joined = ranges.slice(before);
  if (!join.quals && !join.usingClause) return `${left} CROSS JOIN ${right}`;
  for (const column of join.usingClause ?? []) requireBuiltInType(resolve({ fields: [column] }, [joined]), join);
  const using = partsOf(join.usingClause).map((name) => printer.name(name));
  const test = join.quals ? `ON ${printer.print(join.quals, [joined, ...outer])}` : `USING (${using.join(", ")})`;
  return `${left} ${join.jointype === "JOIN_INNER" ? "" : `${join.jointype?.slice(5)} `}JOIN ${right} ${test}`;
}
