import { loadParser, type Node, parseStatements } from "../../sql/tree.ts";

const LONGEST_QUOTE = 60;

export interface Token {
  /** In bytes, as the tree's locations are. */
  start: number;
  /** As it was written, with the space that follows it. */
  text: string;
  /** In upper case. A keyword that follows a dot is a name, and has none. */
  word: string;
}

export interface Statement {
  /** Both count from 1. */
  number: number;
  line: number;
  tree: Node;
  /** Without comments. */
  tokens: Token[];
}

export async function statementsOf(script: string): Promise<Statement[]> {
  const parsed = await parseStatements(script);
  if (parsed.length === 0) return [];
  const bytes = Buffer.from(script);
  const scanned = (await loadParser()).scanSync(script).tokens;
  const tokens = scanned.flatMap(({ start, tokenName }, index): Token[] => {
    if (tokenName.endsWith("_COMMENT")) return [];
    const next = scanned[index + 1];
    const text = bytes.toString("utf8", start, next?.start) + (next?.tokenName.endsWith("_COMMENT") ? " " : "");
    return [{ start, text, word: scanned[index - 1]?.text === "." ? "" : text.trim().toUpperCase() }];
  });
  return parsed.map(({ stmt, stmt_location: from = 0, stmt_len: length = bytes.length }, index) => {
    const own = tokens.filter(({ start }) => start >= from && start < from + length);
    const line = bytes.toString("utf8", 0, own[0]?.start).split("\n").length;
    return { number: index + 1, line, tree: stmt as Node, tokens: own };
  });
}

export function textOf(tokens: readonly Token[]): string {
  return tokens.map(({ text }) => text).join("");
}

/** The start of some SQL, on one line. */
export function quoted(tokens: readonly Token[]): string {
  const text = textOf(tokens).replace(/\s+/g, " ").trim();
  return text.length > LONGEST_QUOTE ? `${text.slice(0, LONGEST_QUOTE).trimEnd()} …` : text;
}

export function indexAt(tokens: readonly Token[], location: number | undefined): number {
  return tokens.findIndex(({ start }) => start === location);
}

/** The index of the next of these words outside brackets, or else of the end of the brackets that `from` is in. */
export function nextOf(tokens: readonly Token[], from: number, ...words: string[]): number {
  let depth = 0;
  for (let index = from; index < tokens.length; index++) {
    const word = tokens[index]?.word ?? "";
    if (depth === 0 && (word === ")" || words.includes(word))) return index;
    depth += Number(word === "(" || word === "[") - Number(word === ")" || word === "]");
  }
  return tokens.length;
}
