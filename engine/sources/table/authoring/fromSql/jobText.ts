// The job's own text, cut so that it selects the rows that it would take. Nothing here is printed from the tree.
import { fieldsOf } from "../../sql/tree.ts";
import type { Assignment } from "./assignments.ts";
import type { Cleanup } from "./cleanup.ts";
import { aliasOf } from "./parts.ts";
import { indexAt, nextOf, quoted, type Token, textOf } from "./script.ts";

const BATCH_CLAUSES = ["ORDER", "LIMIT", "FETCH", "FOR"];

export interface JobText {
  /** The WITH clauses around the statement and on it. Either may be empty. */
  outerWith: string;
  ownWith: string;
  /** The table, and those that are joined to it. */
  from: string;
  alias: string;
  where: string;
}

export function jobTextOf(cleanup: Cleanup): JobText {
  const { statement, write } = cleanup;
  const cut = new Set(batchClausesOf(cleanup).flat());
  const tokens = statement.tokens.filter((token) => !cut.has(token));
  const text = (from: number, to: number): string => textOf(tokens.slice(from, to));

  const query = write.queryLocation === undefined ? 0 : indexAt(tokens, write.queryLocation);
  const start = query && nextOf(tokens, nextOf(tokens, query + 1, "AS"), "(") + 1;
  const name = indexAt(tokens, write.table.location);
  const verb = tokens.findLastIndex(({ word }, index) => index < name && ["DELETE", "UPDATE"].includes(word));
  const table = verb + (write.assignments ? 1 : 2);
  const afterName = tokens[name - 1]?.word === "(" ? name + 2 : name + 1;
  const tableEnd = nextOf(tokens, afterName, "SET", "USING", "WHERE", "RETURNING");
  const joined = nextOf(tokens, tableEnd, "USING", "FROM", "WHERE", "RETURNING");
  const where = nextOf(tokens, joined, "WHERE", "RETURNING");
  return {
    outerWith: query > 1 ? text(0, query - 1) : "",
    ownWith: text(start, verb),
    from: [text(table, tableEnd), text(joined + 1, where)].filter(Boolean).join(", "),
    alias: aliasOf(write.table),
    where: tokens[where]?.word === "WHERE" ? text(where + 1, nextOf(tokens, where, "RETURNING")) : "true",
  };
}

/** The ORDER BY, LIMIT and lock of each of a batch's queries. */
function batchClausesOf({ statement: { tokens }, batch }: Cleanup): Token[][] {
  return (batch?.selects ?? []).flatMap(({ targetList = [] }) => {
    // `TABLE batch` has no list in the text.
    const first = indexAt(tokens, fieldsOf(targetList[0], "ResTarget")?.location);
    if (first < 0) return [];
    let from = nextOf(tokens, first, ...BATCH_CLAUSES);
    // (SELECT …) LIMIT 100
    if (tokens[from]?.word === ")" && BATCH_CLAUSES.includes(tokens[from + 1]?.word ?? "")) from++;
    return [tokens.slice(from, nextOf(tokens, from))];
  });
}

/** What the count of a batched statement leaves out of its text. */
export function leftOutOf(cleanup: Cleanup): string[] {
  return batchClausesOf(cleanup).map(quoted).filter(Boolean);
}

export function valueTextOf({ statement: { tokens } }: Cleanup, { location }: Assignment): string {
  const from = nextOf(tokens, indexAt(tokens, location), "=") + 1;
  return textOf(tokens.slice(from, nextOf(tokens, from, ",", "FROM", "WHERE", "RETURNING")));
}
