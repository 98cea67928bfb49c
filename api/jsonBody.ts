import { Refusal } from "../engine/rules/refusal.ts";

const MAX_DEPTH = 32;
const [QUOTE, BACKSLASH] = [0x22, 0x5c];

/** Reads a request's body as JSON, whatever its Content-Type says. An empty one is an empty object. */
export function parseJsonBody(bytes: Buffer): unknown {
  if (isTooDeep(bytes))
    throw new Refusal("invalid", `The body is nested deeper than the limit of ${MAX_DEPTH} levels.`);
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes).trim() || "{}");
  } catch {
    // The parser's own message would quote the content.
    throw new Refusal("malformed", "The body is not JSON in UTF-8.");
  }
}

/** Checked before parsing, which would build every level. */
function isTooDeep(bytes: Buffer): boolean {
  let depth = 0;
  let inString = false;
  for (let at = 0; at < bytes.length && depth <= MAX_DEPTH; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) inString = !inString;
    else if (inString) at += byte === BACKSLASH ? 1 : 0;
    else if (byte === 0x5b || byte === 0x7b) depth++;
    else if (byte === 0x5d || byte === 0x7d) depth--;
  }
  return depth > MAX_DEPTH;
}
