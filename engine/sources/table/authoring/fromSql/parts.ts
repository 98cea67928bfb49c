// The parts of a statement's tests, and which of them a policy can say as fields, so that an index can serve them.

import { DAY, HOUR, MINUTE, SECOND } from "../../../../rules/duration.ts";
import { fieldsOf, findAll, type Node, partsOf, type Table, within } from "../../sql/tree.ts";

export type Constant = string | number | boolean | null;

/** Undefined if it is no constant, or has a cast, which can change its value. */
export function constantOf(node: Node | undefined): Constant | undefined {
  const { ival, fval, sval, boolval, isnull } = fieldsOf(node, "A_Const") ?? {};
  if (ival || boolval) return ival ? (ival.ival ?? 0) : (boolval?.boolval ?? false);
  return isnull ? null : (fval?.fval ?? (sval && (sval.sval ?? "")));
}

export function isNow(node: unknown): boolean {
  const { funcname, funcformat: _format, location: _location, ...rest } = fieldsOf(node as Node, "FuncCall") ?? {};
  const name = Object.keys(rest).length === 0 ? partsOf(funcname).join(".") : "";
  return (
    /^(pg_catalog\.)?(now|(transaction|statement|clock)_timestamp)$/.test(name) ||
    fieldsOf(node as Node, "SQLValueFunction")?.op === "SVFOP_CURRENT_TIMESTAMP"
  );
}

export function columnOf(node: Node | undefined): string | undefined {
  return partsOf(fieldsOf(node, "ColumnRef")?.fields).at(-1);
}

/** The name before the dot, if a column has one. */
export function qualifierOf(node: Node | undefined): string | undefined {
  return partsOf(fieldsOf(node, "ColumnRef")?.fields).at(-2);
}

export function allOf(tests: readonly Node[]): Node | undefined {
  return tests.length > 1 ? { BoolExpr: { boolop: "AND_EXPR", args: [...tests] } } : tests[0];
}

export function aliasOf({ alias, relname = "" }: Table): string {
  return alias?.aliasname ?? relname;
}

/** Once a statement's names are resolved, a table with no schema is in public. */
export function isSameTable(first: Table, second: Table): boolean {
  return first.relname === second.relname && (first.schemaname ?? "public") === (second.schemaname ?? "public");
}

/** Equal for two tests that say the same of a row, whatever each calls it. */
export function shapeOf(test: Node, alias: string): string {
  // In a subquery, a column with no table's name may be another table's.
  const row = findAll(test, "SubLink").length > 0 ? [""] : [];
  return JSON.stringify(test, (key, value) => {
    if (/location$|list_(start|end)$/.test(key)) return undefined;
    const parts = key === "ColumnRef" ? partsOf(value.fields) : undefined;
    return parts?.length === 2 && parts[0] === alias ? [...row, parts[1]] : (parts ?? value);
  });
}

/** The two sides of a test with one of these operators. */
export function operation(node: Node | undefined, ...operators: string[]): (Node | undefined)[] | undefined {
  const { kind, name, lexpr, rexpr } = fieldsOf(node, "A_Expr") ?? {};
  return kind === "AEXPR_OP" && operators.includes(partsOf(name).join()) ? [lexpr, rexpr] : undefined;
}

export interface Age {
  milliseconds: number;
  /** It is in months or years, and `milliseconds` is the least that those can be. */
  isCalendar: boolean;
}

const UNITS: [RegExp, number][] = [
  [/^(y|yrs?|years?)$/, 365 * DAY],
  [/^(mons?|months?)$/, 28 * DAY],
  [/^(w|weeks?)$/, 7 * DAY],
  [/^(d|days?)$/, DAY],
  [/^(h|hrs?|hours?)$/, HOUR],
  [/^(m|mins?|minutes?)$/, MINUTE],
  [/^(s|secs?|seconds?)$/, SECOND],
];

function ageOf(node: Node | undefined): Age | undefined {
  const { arg, typeName } = fieldsOf(node, "TypeCast") ?? {};
  const text = partsOf(typeName?.names).at(-1) === "interval" && !typeName?.typmods ? constantOf(arg) : undefined;
  if (typeof text !== "string" || !/^(\s*\d+\s*[a-z]+)+\s*$/i.test(text)) return undefined;
  const age = { milliseconds: 0, isCalendar: false };
  for (const [, count, word = ""] of text.toLowerCase().matchAll(/(\d+)\s*([a-z]+)/g)) {
    const unit = UNITS.find(([pattern]) => pattern.test(word))?.[1] ?? Number.NaN;
    age.milliseconds += Number(count) * unit;
    age.isCalendar ||= unit > 7 * DAY;
  }
  return Number.isNaN(age.milliseconds) ? undefined : age;
}

const NO_AGE: Age = { milliseconds: 0, isCalendar: false };

/** `clock < now() - age`, in any of its usual spellings. */
export function clockIn(test: Node): { clock: Node; age: Age } | undefined {
  const [earlier, later] = operation(test, "<", "<=") ?? operation(test, ">", ">=")?.toReversed() ?? [];
  const [from, less] = operation(later, "-") ?? [];
  const [start, plus] = operation(earlier, "+") ?? [];
  const readings: [Node | undefined, Age | undefined][] = [
    [earlier, isNow(from) ? ageOf(less) : undefined],
    [less, isNow(from) ? ageOf(earlier) : undefined],
    [start, isNow(later) ? ageOf(plus) : undefined],
    [earlier, isNow(later) ? NO_AGE : undefined],
  ];
  const [clock, age] = readings.find(([, each]) => each) ?? [];
  const isOfRow = findAll(clock, "ColumnRef").length > 0 && findAll(clock, "SubLink").length === 0;
  return clock && age && isOfRow && ![...within(clock)].some(isNow) ? { clock, age } : undefined;
}

/** A test as an entry of `where`. */
export function columnTestIn(test: Node): { column: string; operator: string; values?: Constant[] } | undefined {
  const nullTest = fieldsOf(test, "NullTest");
  const { kind, name, lexpr, rexpr } = fieldsOf(test, "A_Expr") ?? {};
  const column = columnOf(nullTest?.arg ?? lexpr);
  if (column && nullTest) return { column, operator: nullTest.nulltesttype === "IS_NULL" ? "IsNull" : "IsNotNull" };
  const operator = { "=": "In", "<>": "NotIn" }[partsOf(name).join()];
  const items = kind === "AEXPR_IN" ? fieldsOf(rexpr, "List")?.items : kind === "AEXPR_OP" ? [rexpr] : undefined;
  const values = items?.map((item) => (fieldsOf(item, "A_Const")?.fval ? null : (constantOf(item) ?? null)));
  const fits = values?.every((value) => value !== null && String(value).length <= 256) && values.length <= 1000;
  return column && operator && fits ? { column, operator, values } : undefined;
}
