import type { Node } from "libpg-query";
import type { Relation } from "../catalog/relations.sql.ts";
import { type Fields, partsOf, SqlProblem, type Table } from "./tree.ts";

/** Something in a FROM clause, or the row that is being judged. */
export interface Range {
  /** What the user's text calls it, and what the printed text does. */
  name: string;
  alias: string;
  /** From each name that the text may use to its column. Undefined without a database, where any name is taken. */
  columns: ReadonlyMap<string, { name: string; foreignType?: string | undefined }> | undefined;
  /** "row" is the row that is being judged, and "own" is its table in a subquery. */
  role: "row" | "own" | "other";
}

/** The ranges of each query that an expression is inside, the innermost first. */
export type Scope = readonly (readonly Range[])[];

export interface Reference {
  /** More than one for a column of a USING join. Postgres refuses any other such name. */
  ranges: Range[];
  column: string;
  /** A type from an extension or the user, whose operators are not Postgres's own. */
  foreignType: string | undefined;
}

export function columnsOf(table: Relation | undefined): Range["columns"] {
  const entries = table?.columns.map(({ name, type, isBuiltIn }) => ({
    name,
    foreignType: isBuiltIn ? undefined : type,
  }));
  return entries && new Map(entries.map((column) => [column.name, column]));
}

/** Only a column will do: Postgres would also read `media.archive` as a call of any function archive(media). */
export function resolve(reference: Fields<"ColumnRef">, scope: Scope): Reference {
  const parts = partsOf(reference.fields);
  const [name = "", table] = parts.toReversed();
  if (parts.length > 2 || name === "*")
    throw new SqlProblem(`${parts.join(".")} must be written as column or table.column.`, reference);
  for (const level of scope) {
    const ranges = level.filter((range) => (table ? range.name === table : (range.columns?.has(name) ?? true)));
    if (ranges.length === 0) continue;
    const columns = ranges.map((range) => (range.columns ? range.columns.get(name) : { name, foreignType: undefined }));
    if (!columns[0]) throw new SqlProblem(`${table} has no column ${name}.`, reference);
    if (table && ranges.length > 1) throw new SqlProblem(`Two tables here are called ${table}.`, reference);
    return { ranges, column: columns[0].name, foreignType: columns.find((each) => each?.foreignType)?.foreignType };
  }
  const own = scope.at(-1)?.[0]?.name;
  if (!table) throw new SqlProblem(`There is no column ${name}.`, reference);
  throw new SqlProblem(`No table here is called ${table}. The policy's own is ${own}.`, reference);
}

export function requireBuiltInType({ column, foreignType }: Reference, about: unknown): void {
  if (!foreignType) return;
  const message = `${column} is of type ${foreignType}, whose operators are not built in. Cast it first: ${column}::text.`;
  throw new SqlProblem(message, about);
}

export interface Setting {
  row: Range;
  /** Without a database there is no relation. */
  tableOf(name: Table): { relation: Relation | undefined; isOwn: boolean };
  /** Prints for people, who get it as a policy's text. It says which names need quotes. */
  needsQuotes?(name: string): boolean;
}

/** What printing a query needs of the printer of expressions, which in turn prints subqueries. */
export interface Printing {
  readonly setting: Setting;
  readonly isPlain: boolean;
  name(name: string): string;
  aliasFor(name: string): string;
  nested<T>(about: unknown, print: () => T): T;
  print(node: Node | undefined, scope?: Scope, asText?: boolean): string;
  list(nodes: readonly Node[] | undefined, scope: Scope): string;
}
