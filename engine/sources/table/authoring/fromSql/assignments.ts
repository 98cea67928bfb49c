// What an UPDATE sets, and what tests then say of its rows.
import { type Fields, fieldsOf, joinedBy, type Node, SqlProblem } from "../../sql/tree.ts";
import { type Constant, columnOf, columnTestIn, constantOf, isNow } from "./parts.ts";

export type Assignment = Fields<"ResTarget">;

/** The columns whose values are known. `STAMPED` is some time. */
export type Values = ReadonlyMap<string, Constant | typeof STAMPED>;
const STAMPED = Symbol("stamped");

/** The constant under a cast. A database has to confirm that the cast leaves it as it is. */
function constantIn({ val }: Assignment): Constant | undefined {
  return constantOf(fieldsOf(val, "TypeCast")?.arg ?? val);
}

export type Clearing = { clear: Record<string, Constant | object>; stamp?: string[] };

export function clearingIn(assignments: readonly Assignment[]): Clearing {
  const [clear, stamp]: [Record<string, Constant | object>, string[]] = [{}, []];
  for (const assignment of assignments) {
    const { name = "", val, indirection } = assignment;
    const value = constantIn(assignment);
    if (isNow(val) && !indirection) stamp.push(name);
    else if (value === undefined || indirection)
      throw new SqlProblem(`A policy can set ${name} only to a constant or to now().`, assignment);
    // `kubectl apply` can drop a null.
    else clear[name] = value ?? {};
  }
  if (Object.keys(clear).length === 0)
    throw new SqlProblem(
      "A policy has to set some column to a constant, by which it knows that a row is done.",
      assignments,
    );
  return { clear, ...(stamp.length > 0 && { stamp }) };
}

export function valuesAfter(assignments: readonly Assignment[]): Values {
  clearingIn(assignments);
  return new Map(assignments.map((each) => [each.name ?? "", isNow(each.val) ? STAMPED : (constantIn(each) ?? null)]));
}

export function isDoneAfter(tests: readonly Node[], assignments: readonly Assignment[]): boolean {
  return tests.some((test) => passes(test, valuesAfter(assignments)) === false);
}

/** Whether a row with these values passes a test. Undefined if they do not settle it. */
export function passes(test: Node, values: Values): boolean | undefined {
  for (const word of ["AND", "OR"] as const) {
    const decisive = word === "OR";
    const parts = joinedBy(word, test);
    if (parts.length < 2) continue;
    const results = parts.map((part) => passes(part, values));
    return results.includes(decisive) ? decisive : results.includes(undefined) ? undefined : !decisive;
  }
  const { column = "", operator, values: list = [], passesNull = false } = simpleTestIn(test) ?? {};
  const value = values.get(column);
  if (value === undefined) return undefined;
  if (operator === "IsNull" || operator === "IsNotNull") return (value === null) === (operator === "IsNull");
  if (value === null) return passesNull;
  if (value === STAMPED) return undefined;
  if (list.includes(value)) return operator === "In";
  // Postgres may find 1 and '1' equal, or 'a' and 'A'.
  const differs = (other: Constant): boolean =>
    typeof other === typeof value && String(other).toLowerCase() !== String(value).toLowerCase();
  return list.every(differs) ? operator === "NotIn" : undefined;
}

/** Whether no row can pass both lists of tests. */
export function areDisjoint(first: readonly Node[], second: readonly Node[]): boolean {
  const excludes = (tests: readonly Node[], others: readonly Node[]): boolean =>
    tests.some((test) => {
      const { column = "", operator, values = [] } = simpleTestIn(test) ?? {};
      const options = operator === "IsNull" ? [null] : operator === "In" ? values : [];
      const fails = (value: Constant): boolean =>
        others.some((other) => passes(other, new Map([[column, value]])) === false);
      return options.length > 0 && options.every(fails);
    });
  return excludes(first, second) || excludes(second, first);
}

type SimpleTest = NonNullable<ReturnType<typeof columnTestIn>> & { passesNull?: boolean };

/** A test of one column against constants. */
function simpleTestIn(test: Node): SimpleTest | undefined {
  const { boolop, args } = fieldsOf(test, "BoolExpr") ?? {};
  const { arg, booltesttype: type = "" } = fieldsOf(test, "BooleanTest") ?? {};
  const flag = columnOf(boolop === "NOT_EXPR" ? args?.[0] : (arg ?? test));
  if (flag && !type.endsWith("UNKNOWN")) {
    const passesNull = type.includes("NOT");
    const values = [!boolop && !type.endsWith("FALSE")];
    return { column: flag, operator: passesNull ? "NotIn" : "In", values, passesNull };
  }
  const { kind, lexpr, rexpr } = fieldsOf(test, "A_Expr") ?? {};
  const [column, value] = [columnOf(lexpr), constantOf(rexpr) ?? null];
  if (kind === "AEXPR_DISTINCT" && column && value !== null)
    return { column, operator: "NotIn", values: [value], passesNull: true };
  return columnTestIn(test);
}
