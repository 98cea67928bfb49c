import pg from "pg";
import { EARLIEST_CLOCK } from "../../../rules/verdict.ts";
import type { Comparison, Direction } from "../catalog/foreignKeys.sql.ts";
import type { Column, Relation } from "../catalog/relations.sql.ts";
import type { Cleared, ForeignKey, Hop, MinimumOn, Selection, SubjectColumn, TablePlan } from "../plan/plan.ts";
import { clockInstant } from "./clock.sql.ts";
import { type OidList, oidList } from "./locations.sql.ts";
import type { Parameters } from "./parameters.ts";

// In these statements the policy's table is always `t`. Names come quoted from the catalog, and values are parameters.

const INTEGER_BITS: Record<string, number> = { int2: 16, int4: 32, int8: 64 };
export const INTEGER_TYPES = Object.keys(INTEGER_BITS);

/** The rule's `where`, for rows that are not cleared yet. Postgres reads each list as values of its column's type. */
export function passesWhere({ where, clear }: Pick<Selection, "where" | "clear">, parameters: Parameters): string {
  const tests = where.map(({ column, operator, values }) => {
    if (operator === "IsNull" || operator === "IsNotNull")
      return `t.${column.sql} ${operator === "IsNull" ? "IS NULL" : "IS NOT NULL"}`;
    return `${operator === "In" ? "" : "NOT "}t.${column.sql}::${column.typeSql} ${column.equals} ANY(${parameters.add(values)})`;
  });
  return `(${[...tests, isUncleared(clear)].join(" AND ")})`;
}

/** Compares texts, since not every type has an equality. */
export function isUncleared(clear: readonly Cleared[]): string {
  const tests = clear.map(({ column, value, expression, isStamp }) => {
    if (isStamp) return "true";
    const text = expression ? `${expression}::text` : value === null ? null : pg.escapeLiteral(value);
    return text === null
      ? `t.${column.sql} IS DISTINCT FROM NULL`
      : `t.${column.sql}::text COLLATE "C" IS DISTINCT FROM ${text}`;
  });
  return `(${tests.join(" OR ") || "true"})`;
}

/** The rule's `where` and its `condition`. */
export function passes(selection: Selection, parameters: Parameters): string {
  return `(${passesWhere(selection, parameters)} AND ${selection.condition?.sql ?? "true"})`;
}

/** What a minimum counts the row's age from: NULL if it does not cover the row, and infinity where there is any doubt. */
export function minimumClock(minimum: MinimumOn, parameters: Parameters): string {
  const tests = [
    passesWhere(minimum, parameters),
    `${minimum.condition?.sql ?? "true"} IS NOT FALSE`,
    minimum.only ? `t.tableoid = ANY(${oidList(minimum.only)})` : "true",
  ];
  const instant = clockInstant(minimum);
  return `CASE WHEN ${tests.join(" AND ")} THEN CASE WHEN ${instant} >= ${EARLIEST_CLOCK} THEN ${instant} ELSE 'infinity' END END`;
}

/** A list of those, for each minimum on one of the plan's tables. */
export function minimumClocks({ minimums }: TablePlan, table: Relation, parameters: Parameters): string {
  const own = minimums.filter((minimum) => minimum.table === table);
  return `ARRAY[${own.map((minimum) => minimumClock(minimum, parameters)).join(", ")}]::float8[]`;
}

/** Whether a minimum would keep the row at `now`. It only saves locking such rows to ask the verdict. */
export function isRetained(plan: Pick<TablePlan, "minimums" | "table">, now: number, parameters: Parameters): string {
  const own = plan.minimums.filter((minimum) => minimum.table === plan.table);
  const tests = own.map((minimum) => `${minimumClock(minimum, parameters)} > ${now - minimum.minAge}`);
  return `((${tests.join(" OR ") || "false"}) IS TRUE)`;
}

/** The policy's `where`, if the index needs it. Leaving it out lets a LIMIT bound the index entries read. */
export function inIndex(plan: TablePlan, parameters: Parameters): string {
  return plan.index.needsWhere ? passesWhere(plan, parameters) : "true";
}

/** Integers and uuids print one way only, so they compare as they are, through an index if there is one. */
export function comparesDirectly({ type }: Column): boolean {
  return type === "uuid" || INTEGER_TYPES.includes(type);
}

function isExactText({ isExact, ignoresCase }: Column): boolean {
  return isExact === true && !ignoresCase;
}

function valueOfColumn({ sql, parts }: Column, alias: string): string {
  return parts
    ? `btrim(ROW(${parts.map((part) => `${alias}.${part.sql}`).join(", ")})::text, '()')`
    : `${alias}.${sql}`;
}

export function textArray(texts: readonly string[]): string {
  return `ARRAY[${texts.map((text) => pg.escapeLiteral(text)).join(", ")}]::text[]`;
}

/** What is trimmed. Pasted text brings no-break spaces and byte order marks, which another encoding may not be able to spell. */
function spacesIn({ isUnicode }: Column): string {
  return String.raw`E' \t\r\n${isUnicode ? String.raw`\u00a0\u202f\u3000\ufeff` : ""}'`;
}

/** A value as text, spelt the same for all values that are equal. */
function canonical(column: Column, value: string): string {
  if (comparesDirectly(column)) return `${value}::text`;
  if (isExactText(column)) return `${value}::text COLLATE "C"`;
  let text = `${value}::text`;
  if (column.type === "numeric") text = `trim_scale(${value})::text`;
  if (column.type.startsWith("json")) text = `${value} #>> '{}'`;
  return `btrim(${column.ignoresCase ? `lower((${text}) COLLATE "default")` : text}, ${spacesIn(column)}) COLLATE "C"`;
}

/** What an index has to be on, for a text column that is compared in any letter case. */
export function foldedText(column: Column): string {
  return canonical({ ...column, ignoresCase: true }, column.sql);
}

/** Matches the escapes that json accepts and jsonb rejects. Group 1 has those to keep: `\\` and surrogate pairs. */
const ESCAPES = String.raw`(\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..)|\\u(?:0000|[dD][89a-fA-F]..)`;

function asJsonb({ type }: Column, value: string): string {
  if (type === "jsonb") return `to_jsonb(${value})`;
  return `regexp_replace(to_json(${value})::text, ${pg.escapeLiteral(ESCAPES)}, E'\\\\1', 'g')::jsonb`;
}

/** The rows of an array's elements, or of every string and number in JSON. Undefined for a column with one value. */
function elementsOf(column: Column, value: string): string | undefined {
  if (column.type.startsWith("json"))
    return `jsonb_path_query(${asJsonb(column, value)}${column.path ? ` #> ${textArray(column.path)}` : ""}, '${column.isFlat ? "lax $[*]" : "strict $.**"} ? (@.type() == "string" || @.type() == "number")') element`;
  return column.isArray ? `unnest(${value}) element` : undefined;
}

/** Trims a text and keeps the column's own collation. */
function trimmed(column: Column, value: string): string {
  return `btrim(${value}::text, ${spacesIn(column)})`;
}

/** Whether the row `child` refers to the row `parent`. `direction` says which of the two is looked up. */
export function joins(comparisons: readonly Comparison[], parent: string, child: string, direction: Direction): string {
  return comparisons
    .map(
      ({ referred, operator, referring, collate }) =>
        `${parent}.${referred}${collate[direction]} ${operator} ${child}.${referring}`,
    )
    .join(" AND ");
}

function shares({ ours, theirs }: NonNullable<Hop["sharing"]>, parent: string, child: string): string {
  const folded = (column: Column, value: string): string => canonical({ ...column, ignoresCase: true }, value);
  const [their, our] = [`${parent}.${theirs.sql}`, `${child}.${ours.sql}`];
  const [theirElements, ourElements] = [elementsOf(theirs, their), elementsOf(ours, our)];
  const own = ourElements ? `ANY(ARRAY(SELECT ${folded(ours, "element")} FROM ${ourElements}))` : folded(ours, our);
  return theirElements
    ? `EXISTS (SELECT FROM ${theirElements} WHERE ${folded(theirs, "element")} = ${own})`
    : `${folded(theirs, their)} = ${own}`;
}

/** The rows of another table that keys join to this one, as `linked`. */
export function linkedRows(via: NonNullable<SubjectColumn["via"]>, alias: string): string {
  if (via.refersToUs) return `FROM ${via.table.sql} linked WHERE ${joins(via.comparisons, alias, "linked", "down")}`;
  const hops = [...(via.between ?? []), via];
  const aliasOf = (at: number): string => (at < 0 ? alias : at === hops.length - 1 ? "linked" : `hop${at}`);
  const tables = hops.map(({ table }, at) => `${table.sql} ${aliasOf(at)}`);
  const tests = hops.map(({ comparisons, sharing }, at) =>
    sharing ? shares(sharing, aliasOf(at), aliasOf(at - 1)) : joins(comparisons, aliasOf(at), aliasOf(at - 1), "up"),
  );
  return `FROM ${tables.join(", ")} WHERE ${tests.join(" AND ")}`;
}

/** A subject column's canonical text, or where it has many a JSON list of them. */
export function subjectValue(subject: SubjectColumn, alias: string, parameters: Parameters): string {
  const { column, named = [], via } = subject;
  if (via) {
    // The people's identifier may have no index, and their key has one.
    const isNarrowed = via.sharing && subject.named;
    if (isNarrowed && named.length === 0) return "'[]'::jsonb";
    const among = isNarrowed ? ` AND ${hasValue(column, named, parameters, "linked")}` : "";
    const each = `to_jsonb(${subjectValue({ kind: "accounts", column, named }, "linked", parameters)})`;
    return `(SELECT jsonb_path_query_array(coalesce(jsonb_agg(${each}), '[]'), 'lax $[*][*] ? (@ != null)') ${linkedRows(via, alias)}${among})`;
  }
  const value = valueOfColumn(column, alias);
  const elements = elementsOf(column, value) ?? (column.isCollated && `(SELECT ${value}) single (element)`);
  if (!elements) return canonical(column, value);
  const equal = column.isCollated
    ? `UNION ALL SELECT named COLLATE "C" FROM ${elements}, unnest(${parameters.add(named)}::text[]) named WHERE named = ${trimmed(column, "element")}`
    : "";
  return `to_jsonb(ARRAY(SELECT ${canonical(column, "element")} FROM ${elements} ${equal}))`;
}

export function fitsInteger({ type }: Pick<Column, "type">, value: bigint): boolean {
  return BigInt.asIntN(INTEGER_BITS[type] ?? 0, value) === value;
}

/** Whether a column has one of these canonical values. Null where the column is. */
export function hasValue(column: Column, values: readonly string[], parameters: Parameters, alias = "t"): string {
  // An instant prints by the session's zone, and the application's session runs this too.
  const direct = comparesDirectly(column) || column.type === "timestamptz";
  // Postgres hashes a list only if it has the column's own type. Otherwise each row is compared with every value.
  const list = `${parameters.add(values)}::${direct ? column.type : "text"}[]`;
  const test = (value: string): string =>
    `(${direct || isExactText(column) ? value : canonical(column, value)} = ANY(${list})${column.isCollated ? ` OR ${trimmed(column, value)} = ANY(${list})` : ""})`;
  const elements = elementsOf(column, `${alias}.${column.sql}`);
  if (elements) return `EXISTS (SELECT FROM ${elements} WHERE ${test("element")})`;
  // For a key of several columns, a test of each lets its index serve. A part in quotes may have a comma in it.
  const parts = values.some((value) => value.includes('"')) ? [] : (column.parts ?? []);
  const byPart = parts.flatMap((part, at) =>
    comparesDirectly(part)
      ? hasValue(
          part,
          values.map((value) => value.split(",")[at] ?? ""),
          parameters,
          alias,
        )
      : [],
  );
  return `(${[...byPart, test(valueOfColumn(column, alias))].join(" AND ")})`;
}

/** A list of canonical values for each subject column. */
export type ValueLists = readonly (readonly string[])[];

/** Whether any subject column has one of its values. */
export function hasSubject(
  { subjects }: Pick<TablePlan, "subjects">,
  values: ValueLists,
  parameters: Parameters,
): string {
  const tests = subjects.flatMap(({ column, via }, index) => {
    if (!values[index]?.length) return [];
    const test = hasValue(column, values[index], parameters, via ? "linked" : "t");
    return via ? `EXISTS (SELECT ${linkedRows(via, "t")} AND ${test})` : test;
  });
  return `(${tests.join(" OR ") || "false"})`;
}

export function rowIdentity({ identity, table }: Pick<TablePlan, "identity" | "table">): string {
  const fallback = `${pg.escapeLiteral(table.sql)} || ${table.family.length > 1 ? "'/' || t.tableoid || " : ""}t.ctid::text`;
  return identity.length === 0
    ? fallback
    : `coalesce(${identity.map((column) => `t.${column.sql}::text`).join(" || ',' || ")}, ${fallback})`;
}

/** Whether the row `r` refers to the row `p` through the key. */
export function refersTo(key: ForeignKey, direction: Direction, list: OidList = oidList): string {
  const { from, fromOids, to, toOids, comparisons } = key;
  return [
    joins(comparisons, "p", "r", direction),
    ...(from.family.length > 1 ? [`r.tableoid = ANY(${list(fromOids)})`] : []),
    ...(to.family.length > 1 ? [`p.tableoid = ANY(${list(toOids)})`] : []),
  ].join(" AND ");
}
