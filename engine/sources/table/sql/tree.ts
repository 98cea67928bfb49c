import { setFlagsFromString } from "node:v8";
import type { Node, RawStmt } from "libpg-query";
import { LONGEST_SQL } from "../../../rules/tablePolicy.ts";

export type { Node };

type KeysOf<Union> = Union extends unknown ? keyof Union : never;
export type NodeKind = KeysOf<Node>;
export type Fields<Kind extends NodeKind> = Extract<Node, Record<Kind, unknown>>[Kind];

export type Select = Fields<"SelectStmt">;
/** A table as a statement names it. */
export type Table = Fields<"RangeVar">;

export const DEEPEST_SQL = 64;
/** Makes a statement of an expression. */
const LEAD = "SELECT WHERE ";

/** Something in a user's SQL that Lapse does not take. */
export class SqlProblem extends Error {
  /** In bytes, within the text that was parsed. */
  readonly location: number | undefined;

  constructor(message: string, about?: unknown) {
    super(message);
    const locations = [...within(about)].map(({ location }) => location as number).filter((at) => at >= 0);
    this.location = locations.length > 0 ? Math.min(...locations) : undefined;
  }

  /** The message with its position in `text`, which was parsed after `lead`. */
  in(text: string, lead = LEAD): string {
    if (this.location === undefined) return this.message;
    const before = Buffer.from(lead + text).toString("utf8", lead.length, this.location);
    return `${this.message.replace(/\.$/, "")} (at character ${[...before].length + 1}).`;
  }
}

export function fieldsOf<Kind extends NodeKind>(node: Node | undefined, kind: Kind): Fields<Kind> | undefined {
  return (node as Record<string, unknown> | undefined)?.[kind] as Fields<Kind> | undefined;
}

/** Every object in a tree. */
export function* within(tree: unknown): Iterable<Record<string, unknown>> {
  for (const pending = [tree]; pending.length > 0; ) {
    const next = pending.pop();
    if (typeof next !== "object" || next === null) continue;
    pending.push(...Object.values(next));
    yield next as Record<string, unknown>;
  }
}

export function findAll<Kind extends NodeKind>(tree: unknown, kind: Kind): Fields<Kind>[] {
  return [...within(tree)].flatMap((node) => fieldsOf(node as Node, kind) ?? []) as Fields<Kind>[];
}

/** The parts of a dotted name, with `*` for a star. */
export function partsOf(name: readonly Node[] = []): string[] {
  return name.map((part) => fieldsOf(part, "String")?.sval ?? "*");
}

/** The tests that an expression joins with this word, or the expression itself. */
export function joinedBy(word: "AND" | "OR", node: Node | undefined): Node[] {
  const joined = fieldsOf(node, "BoolExpr");
  if (joined?.boolop === `${word}_EXPR`) return (joined.args ?? []).flatMap((part) => joinedBy(word, part));
  return node ? [node] : [];
}

type Parser = typeof import("libpg-query");

let loading: Promise<Parser> | undefined;

/** Postgres's own grammar, as WebAssembly. It loads when it is first needed. */
export function loadParser(): Promise<Parser> {
  if (!loading) {
    // V8 would optimise the grammar after a few uses, and take 600 MiB to do it.
    setFlagsFromString("--no-wasm-tier-up --no-wasm-dynamic-tiering");
    loading = import("libpg-query");
  }
  return loading;
}

/** Each statement's tree, and where its text lies in bytes. */
export async function parseStatements(text: string): Promise<RawStmt[]> {
  let depth = 0;
  for (const bracket of text.match(/[()]/g) ?? []) {
    depth += bracket === "(" ? 1 : -1;
    if (depth > DEEPEST_SQL) throw new SqlProblem(`It is nested deeper than the limit of ${DEEPEST_SQL} levels.`);
  }
  if (text.includes("\0")) throw new SqlProblem("It has a NUL character.");
  const { parse, hasSqlDetails } = await loadParser();
  try {
    return (await parse(text)).stmts ?? [];
  } catch (error) {
    const cursor = hasSqlDetails(error) ? error.sqlDetails?.cursorPosition : undefined;
    const location = cursor === undefined ? -1 : Buffer.byteLength([...text].slice(0, cursor).join(""));
    const slip = text.includes("\u00a0")
      ? " It has a no-break space, which SQL takes for a letter."
      : /^\s*\\/m.test(text)
        ? " A line that starts with a backslash is for psql, and is no SQL. Take it out, and write in any variable that it sets."
        : "";
    throw new SqlProblem(`It cannot be parsed: ${(error as Error).message}.${slip}`, { location });
  }
}

export async function parseExpression(text: string): Promise<Node> {
  if (text.length > LONGEST_SQL) throw new SqlProblem(`It is longer than the limit of ${LONGEST_SQL} characters.`);
  const [first, second] = (await parseStatements(LEAD + text)).map(({ stmt }) => stmt);
  if (second) throw new SqlProblem("It has a second statement.", second);
  const { whereClause, limitOption: _limit, op: _op, ...rest } = fieldsOf(first, "SelectStmt") ?? {};
  if (whereClause && Object.keys(rest).length === 0) return whereClause;
  throw new SqlProblem("It must be one expression, with no clause after it.", rest.rarg ?? rest);
}
