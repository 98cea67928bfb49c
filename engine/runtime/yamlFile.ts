import { readFileSync, statSync } from "node:fs";
import {
  type Document,
  isMap,
  isNode,
  isScalar,
  Lexer,
  LineCounter,
  parseAllDocuments,
  visit,
  type YAMLError,
} from "yaml";
import type { FieldProblem } from "../rules/problems.ts";

const MAX_BYTES = 4 * 1024 * 1024;
const MAX_DEPTH = 64;
const MAX_TOKENS = 500_000;

export interface FileProblem {
  file: string;
  line: number;
  message: string;
}

export interface YamlDocument {
  value: unknown;
  locate(problem: FieldProblem): FileProblem;
}

type YamlFile = { documents: YamlDocument[]; problems: FileProblem[] };

export function formatProblem({ file, line, message }: FileProblem): string {
  return `${file}:${line}: ${message}`;
}

/** Reads a pipe to its end, or until it is over the limit. A synchronous read fails whenever the writer is slower. */
export async function readPiped(pipe: AsyncIterable<Uint8Array>, limit = MAX_BYTES): Promise<Uint8Array> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of pipe) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > limit) break;
  }
  return Buffer.concat(chunks);
}

/** Reads a YAML or JSON file, or `piped` in its place. Empty documents are left out. */
export function readYamlFile(file: string, piped?: Uint8Array): YamlFile {
  const refuse = (message: string): YamlFile => ({ documents: [], problems: [{ file, line: 1, message }] });
  if ((piped?.length ?? statSync(file).size) > MAX_BYTES)
    return refuse("The file is larger than the limit of 4 MiB. Split it.");
  const text = new TextDecoder().decode(piped ?? readFileSync(file));
  const cause = /[\0\uFFFD]/.test(text) ? "The file is not UTF-8 text. Save it as UTF-8." : beyondLimits(text);
  if (cause) return refuse(cause);

  const lines = text.split(/\r\n?|\n/);
  const lineCounter = new LineCounter();
  const documents: YamlDocument[] = [];
  const problems: FileProblem[] = [];
  const lineAt = (offset: number): number => lineCounter.linePos(offset).line;
  const at = (offset: number, message: string): FileProblem => ({ file, line: lineAt(offset), message });

  for (const document of parseAllDocuments(lines.join("\n"), { lineCounter, merge: true, prettyErrors: false })) {
    const slip = pastingSlip(file, lines, lineAt(document.range[0]), lineAt(document.range[2]));
    const found = document.errors.slice(0, 3).map((error) => at(error.pos[0], describeError(document, error)));
    // The parser's own words for it would only mislead.
    if (slip && (found.length > 0 || hasSpacedKey(document))) found.splice(0, 3, slip);
    const locate = ({ path, message }: FieldProblem): FileProblem =>
      at(offsetOf(document, path), slip ? `${message} See line ${slip.line}. ${slip.message}` : message);
    try {
      if (found.length === 0) found.push(...misreadNumbers(document).map(({ offset, message }) => at(offset, message)));
      const value: unknown = found.length === 0 ? document.toJS({ maxAliasCount: 1000 }) : null;
      if (value !== null) documents.push({ value, locate });
    } catch (error) {
      found.push(at(document.range[0], `${(error as Error).message}.`));
    }
    problems.push(...found);
  }
  return { documents, problems };
}

function describeError({ contents }: Document, { code, message, pos }: YAMLError): string {
  let repeated: string | undefined;
  if (code === "DUPLICATE_KEY")
    visit(contents, {
      Pair(_, { key }) {
        if (isScalar(key) && key.range?.[0] === pos[0]) repeated = key.source;
      },
    });
  if (repeated === undefined) return `${message}.`;
  const advice = ["apiVersion", "kind"].includes(repeated) ? "Put a line of --- between resources." : "Keep one.";
  return `${JSON.stringify(repeated)} is given twice. ${advice}`;
}

/** What pasting from a page or a chat leaves behind, and the parser reports as something else. */
const SLIPS: [RegExp, string][] = [
  [/^ *(```|~~~)/, "This line is a Markdown fence, which is not YAML. Remove it."],
  [/^ *\t/, "This line is indented with a tab, and YAML needs plain spaces."],
  [/^[ -]*\u00a0|:\u00a0/, "This line has a no-break space where YAML needs a plain one."],
];

function pastingSlip(file: string, lines: readonly string[], first: number, last: number): FileProblem | undefined {
  for (let line = first; line <= last; line++) {
    const [, message] = SLIPS.find(([pattern]) => pattern.test(lines[line - 1] ?? "")) ?? [];
    if (message) return { file, line, message };
  }
  return undefined;
}

/** Indenting with no-break spaces is no syntax error: they become part of a key, at the wrong level. */
function hasSpacedKey({ contents }: Document): boolean {
  let found = false;
  visit(contents, {
    Pair(_, { key }) {
      found ||= isScalar(key) && key.type === "PLAIN" && /^-?\u00a0/.test(key.source ?? "");
    },
  });
  return found;
}

/** Checked on the tokens, since building the tree is what takes the time and the stack. */
function beyondLimits(text: string): string | undefined {
  let tokens = 0;
  let brackets = 0;
  let dashes = 0;
  let indents: number[] = [];
  let atLineStart = true;
  for (const token of new Lexer().lex(text)) {
    if (token === "[" || token === "{") brackets++;
    else if (token === "]" || token === "}") brackets--;
    else if (token === "-" || token === "?") dashes++;
    else if (token.endsWith("\n") || token === "\r") dashes = 0;
    if (atLineStart && brackets === 0) {
      const indent = /^ +$/.test(token) ? token.length : 0;
      if (indent > 0 || !/^[\s#]/.test(token)) indents = [...indents.filter((outer) => outer < indent), indent];
    }
    atLineStart = token.endsWith("\n");
    if (brackets + dashes + indents.length > MAX_DEPTH)
      return `The file is nested deeper than the limit of ${MAX_DEPTH} levels.`;
    if (++tokens > MAX_TOKENS) return `The file has more than the limit of ${MAX_TOKENS} tokens. Split it.`;
  }
  return undefined;
}

/** `007`, `1e3` and a 20-digit id all read as other numbers. As a hold's subject, that would hold the wrong record. */
function misreadNumbers(document: Document): { offset: number; message: string }[] {
  const found: { offset: number; message: string }[] = [];
  visit(document, {
    Scalar(key, { value, source, range }) {
      // A field may be 25.0 per cent. In a list, which is where ids are, 12.0 is not 12.
      const isDecimalField = key === "value" && /^-?\d+\.\d+$/.test(source ?? "");
      if (typeof value !== "number" || String(value) === source || isDecimalField) return;
      const message = `${source} reads as the number ${value}. Put it in quotes if it is text.`;
      found.push({ offset: range?.[0] ?? 0, message });
    },
  });
  return found;
}

/** Where a field is, or else the nearest field around it. */
function offsetOf(document: Document, path: readonly PropertyKey[]): number {
  if (path.length === 0) return document.contents?.range?.[0] ?? 0;
  const parent = document.getIn(path.slice(0, -1), true);
  const node = isMap(parent)
    ? parent.items.find(({ key }) => isScalar(key) && key.value === path.at(-1))?.key
    : document.getIn(path, true);
  return isNode(node) && node.range ? node.range[0] : offsetOf(document, path.slice(0, -1));
}
