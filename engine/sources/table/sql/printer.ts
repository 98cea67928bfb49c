import pg from "pg";
import { builtIn, isCallable, requireAllowed, TYPES } from "./allowed.ts";
import { type Printing, type Reference, requireBuiltInType, resolve, type Scope, type Setting } from "./scope.ts";
import { printOrder, printSelect } from "./select.ts";
import { DEEPEST_SQL, type Fields, fieldsOf, type Node, partsOf, SqlProblem } from "./tree.ts";

const COMPOUND = ["A_Expr", "BoolExpr", "BooleanTest", "NullTest", "CollateClause"];
const PATTERN_WORDS: Record<string, string> = { "~~": "LIKE", "!~~": "NOT LIKE", "~~*": "ILIKE", "!~~*": "NOT ILIKE" };
const CLOCK_WORD = /^SVFOP_(CURRENT_DATE|CURRENT_TIMESTAMP|LOCALTIMESTAMP)$/;

/**
 * Turns a parsed expression back into SQL. What it cannot print is refused, so it is also the allow-list.
 * It names pg_catalog wherever SQL lets it, so that no search path can send a name to a user's function.
 */
export class Printer implements Printing {
  readonly setting: Setting;
  readonly references = new Map<Fields<"ColumnRef">, Reference>();
  #aliases = 0;
  #depth = 0;

  constructor(setting: Setting) {
    this.setting = setting;
  }

  get isPlain(): boolean {
    return this.setting.needsQuotes !== undefined;
  }

  name(name: string): string {
    return (this.setting.needsQuotes?.(name) ?? true) ? pg.escapeIdentifier(name) : name;
  }

  aliasFor(name: string): string {
    if (!this.isPlain) return `q${++this.#aliases}`;
    return this.name(name) === this.setting.row.alias ? `other${++this.#aliases}` : this.name(name);
  }

  nested<T>(about: unknown, print: () => T): T {
    if (++this.#depth > DEEPEST_SQL)
      throw new SqlProblem(`It is nested deeper than the limit of ${DEEPEST_SQL} levels.`, about);
    const result = print();
    this.#depth--;
    return result;
  }

  /** `asText` where the value is only cast to text or tested for NULL, which any type allows. */
  print(node: Node | undefined, scope: Scope = [[this.setting.row]], asText = false): string {
    const [kind = "", fields = {}] = Object.entries(node ?? {})[0] ?? [];
    requireAllowed(kind, fields);
    return this.nested(fields, () => this.#print(node as Node, scope, asText));
  }

  list(nodes: readonly Node[] | undefined, scope: Scope): string {
    return (nodes ?? []).map((node) => this.print(node, scope)).join(", ");
  }

  #print(node: Node, scope: Scope, asText: boolean): string {
    if ("A_Const" in node) return constant(node.A_Const);
    if ("ColumnRef" in node) return this.#column(node.ColumnRef, scope, asText);
    if ("A_Expr" in node) return this.#operation(node.A_Expr, scope);
    if ("FuncCall" in node) return this.#call(node.FuncCall, scope);
    if ("TypeCast" in node) return this.#cast(node.TypeCast, scope);
    if ("SubLink" in node) return this.#subquery(node.SubLink, scope);
    if ("BoolExpr" in node) {
      const { boolop, args = [] } = node.BoolExpr;
      if (boolop === "NOT_EXPR") return `NOT ${this.#operand(args[0], scope)}`;
      const needsBrackets = (part: Node): boolean => "BoolExpr" in part && part.BoolExpr.boolop !== "NOT_EXPR";
      const parts = args.map((part) => (needsBrackets(part) ? this.#operand(part, scope) : this.print(part, scope)));
      return parts.join(boolop === "AND_EXPR" ? " AND " : " OR ");
    }
    if ("NullTest" in node)
      return `${this.#operand(node.NullTest.arg, scope, true)} ${spaced(node.NullTest.nulltesttype)}`;
    if ("BooleanTest" in node)
      return `${this.#operand(node.BooleanTest.arg, scope)} ${spaced(node.BooleanTest.booltesttype)}`;
    if ("CoalesceExpr" in node) return `coalesce(${this.list(node.CoalesceExpr.args, scope)})`;
    if ("MinMaxExpr" in node)
      return `${node.MinMaxExpr.op === "IS_LEAST" ? "least" : "greatest"}(${this.list(node.MinMaxExpr.args, scope)})`;
    if ("A_ArrayExpr" in node) return `ARRAY[${this.list(node.A_ArrayExpr.elements, scope)}]`;
    if ("RowExpr" in node) return `ROW(${this.list(node.RowExpr.args, scope)})`;
    if ("NamedArgExpr" in node)
      return `${this.name(node.NamedArgExpr.name ?? "")} => ${this.print(node.NamedArgExpr.arg, scope)}`;
    if ("CaseExpr" in node) return this.#case(node.CaseExpr, scope);
    if ("A_Indirection" in node) return this.#subscripts(node.A_Indirection, scope);
    if ("CollateClause" in node) {
      const name = builtIn("collation", partsOf(node.CollateClause.collname), Boolean, node);
      return `${this.#operand(node.CollateClause.arg, scope)} COLLATE ${this.#qualified(name)}`;
    }
    const [, word] = CLOCK_WORD.exec(fieldsOf(node, "SQLValueFunction")?.op ?? "") ?? [];
    if (word) return word;
    throw new SqlProblem("This kind of SQL is not allowed.", node);
  }

  #operand(node: Node | undefined, scope: Scope, asText = false): string {
    const text = this.print(node, scope, asText);
    const isCompound = COMPOUND.some((kind) => node && kind in node) || fieldsOf(node, "SubLink")?.testexpr;
    return isCompound || text.startsWith("-") ? `(${text})` : text;
  }

  #qualified(name: string): string {
    return this.isPlain ? this.name(name) : `pg_catalog.${pg.escapeIdentifier(name)}`;
  }

  #operator(name: Node[] | undefined, about: unknown): string {
    const symbol = builtIn("operator", partsOf(name), (text) => /^[-+*/<>=~!@#%^&|`?]+$/.test(text), about);
    return this.isPlain ? (PATTERN_WORDS[symbol] ?? symbol) : `OPERATOR(pg_catalog.${symbol})`;
  }

  #column(written: Fields<"ColumnRef">, scope: Scope, asText: boolean): string {
    const reference = resolve(written, scope);
    if (!asText) requireBuiltInType(reference, written);
    this.references.set(written, reference);
    const isBare = reference.ranges.length > 1 || (this.isPlain && written.fields?.length === 1);
    return `${isBare ? "" : `${reference.ranges[0]?.alias}.`}${this.name(reference.column)}`;
  }

  #operation(operation: Fields<"A_Expr">, scope: Scope): string {
    const { kind = "", name, lexpr, rexpr } = operation;
    if (kind === "AEXPR_NULLIF") return `nullif(${this.print(lexpr, scope)}, ${this.print(rexpr, scope)})`;
    const left = lexpr ? `${this.#operand(lexpr, scope)} ` : "";
    const items = fieldsOf(rexpr, "List")?.items;
    if (kind === "AEXPR_IN") return `${left}${partsOf(name)[0] === "=" ? "IN" : "NOT IN"} (${this.list(items, scope)})`;
    if (kind.includes("BETWEEN"))
      return `${left}${partsOf(name)[0]} ${items?.map((bound) => this.#operand(bound, scope)).join(" AND ")}`;
    if (kind.endsWith("DISTINCT")) return `${left}IS ${spaced(kind.slice(6))} FROM ${this.#operand(rexpr, scope)}`;
    const operator = this.#operator(name, operation);
    if (kind.startsWith("AEXPR_OP_")) return `${left}${operator} ${kind.slice(-3)} (${this.print(rexpr, scope)})`;
    return `${left}${operator} ${this.#operand(rexpr, scope)}`;
  }

  #call(call: Fields<"FuncCall">, scope: Scope): string {
    const name = builtIn("function", partsOf(call.funcname), isCallable, call);
    const values = call.agg_star ? "*" : `${call.agg_distinct ? "DISTINCT " : ""}${this.list(call.args, scope)}`;
    const filter = call.agg_filter ? ` FILTER (WHERE ${this.print(call.agg_filter, scope)})` : "";
    return `${this.#qualified(name)}(${values}${printOrder(this, call.agg_order, scope)})${filter}`;
  }

  #cast({ arg, typeName = {} }: Fields<"TypeCast">, scope: Scope): string {
    requireAllowed("TypeName", typeName);
    const name = builtIn("type", partsOf(typeName.names), (each) => TYPES.has(each), typeName);
    const sizes = typeName.typmods?.map((size) => fieldsOf(size, "A_Const")?.ival);
    if (sizes?.includes(undefined)) throw new SqlProblem("A type's size must be a whole number.", typeName);
    const suffix = `${sizes ? `(${sizes.map((size) => size?.ival ?? 0).join(", ")})` : ""}${typeName.arrayBounds ? "[]" : ""}`;
    const value = this.#operand(arg, scope, name === "text" && suffix === "");
    if (!this.isPlain || sizes) return `${value}::pg_catalog."${name}"${suffix}`;
    return name === "interval" && !suffix && fieldsOf(arg, "A_Const")?.sval
      ? `interval ${value}`
      : `${value}::${name}${suffix}`;
  }

  #case({ arg, args = [], defresult }: Fields<"CaseExpr">, scope: Scope): string {
    const branches = args.map((branch) => {
      const { expr, result } = fieldsOf(branch, "CaseWhen") ?? {};
      return ` WHEN ${this.print(expr, scope)} THEN ${this.print(result, scope)}`;
    });
    const otherwise = defresult ? ` ELSE ${this.print(defresult, scope)}` : "";
    return `CASE${arg ? ` ${this.print(arg, scope)}` : ""}${branches.join("")}${otherwise} END`;
  }

  #subscripts(access: Fields<"A_Indirection">, scope: Scope): string {
    const bound = (node: Node | undefined): string => (node ? this.print(node, scope) : "");
    const steps = (access.indirection ?? []).map((step) => {
      const index = fieldsOf(step, "A_Indices");
      if (!index) throw new SqlProblem("A field of a value is not allowed.", access);
      return `[${index.is_slice ? `${bound(index.lidx)}:` : ""}${bound(index.uidx)}]`;
    });
    return `(${this.print(access.arg, scope)})${steps.join("")}`;
  }

  #subquery(link: Fields<"SubLink">, scope: Scope): string {
    const { subLinkType: type, testexpr, operName, subselect } = link;
    const query = `(${printSelect(this, fieldsOf(subselect, "SelectStmt") ?? {}, scope, type === "EXISTS_SUBLINK").sql})`;
    if (type === "EXPR_SUBLINK") return query;
    if (type === "EXISTS_SUBLINK") return `EXISTS ${query}`;
    if (type === "ARRAY_SUBLINK") return `ARRAY${query}`;
    const test = operName ? `${this.#operator(operName, link)} ${type === "ALL_SUBLINK" ? "ALL" : "ANY"}` : "IN";
    return `${this.#operand(testexpr, scope)} ${test} ${query}`;
  }
}

function spaced(word = ""): string {
  return word.replaceAll("_", " ");
}

function constant({ ival, fval, sval, boolval }: Fields<"A_Const">): string {
  if (sval) return pg.escapeLiteral(sval.sval ?? "").trim();
  if (boolval) return String(boolval.boolval ?? false);
  return fval?.fval ?? (ival ? String(ival.ival ?? 0) : "NULL");
}
