import { sqlState } from "../../../../db/database.ts";
import { Refusal } from "../../../../rules/refusal.ts";
import { Unusable } from "../../catalog/requirements.ts";
import { isCallable } from "../../sql/allowed.ts";
import { findAll, partsOf, SqlProblem, within } from "../../sql/tree.ts";
import { quoted } from "./script.ts";
import type { Step } from "./session.ts";

/** A statement that has no draft. */
export interface Refused {
  number: number;
  /** Names the statement, the cause and the way out. */
  refusal: string;
}

/** The statements of a script that are refused, which stop no other. */
export class Refusals {
  readonly #script: string;
  readonly #causes = new Map<Step, string>();

  constructor(script: string) {
    this.#script = script;
  }

  /** Runs work for these statements. If it finds fault with them, they are refused and there is no result. */
  async attempt<T>(steps: readonly Step[], work: () => Promise<T>): Promise<T[]> {
    try {
      return [await work()];
    } catch (error) {
      const cause = this.#causeOf(error);
      const [first, ...others] = steps;
      if (first) this.#causes.set(first, cause);
      for (const other of others)
        this.#causes.set(other, `It belongs in the policy of statement ${first?.statement.number}, which is refused.`);
      return [];
    }
  }

  all(): Refused[] {
    return [...this.#causes].map(([{ statement }, cause]) => ({
      number: statement.number,
      refusal: `Statement ${statement.number}, line ${statement.line} (${quoted(statement.tokens)}): ${cause}`,
    }));
  }

  /** The numbers of the refused statements that may read or change one of these tables. */
  touching(tables: readonly string[]): number[] {
    return [...this.#causes.keys()]
      .filter((step) => mayTouch(step, tables))
      .map(({ statement }) => statement.number)
      .sort((first, second) => first - second);
  }

  #causeOf(error: unknown): string {
    if (error instanceof SqlProblem) return error.in(this.#script, "");
    if (error instanceof Refusal || error instanceof Unusable) return error.message;
    // No row has been read, so Postgres can quote only the user's own text.
    if (/^(0A|22|3F|42)/.test(sqlState(error) ?? ""))
      return `Postgres refuses it, or a setting before it: ${(error as Error).message}.`;
    throw error;
  }
}

function mayTouch({ statement: { tree }, isUndone }: Step, tables: readonly string[]): boolean {
  const isPlain = ["SelectStmt", "InsertStmt", "UpdateStmt", "DeleteStmt", "TruncateStmt"].some((kind) => kind in tree);
  const called = findAll(tree, "FuncCall").map(({ funcname }) => partsOf(funcname).join("."));
  const runsCode = called.some((name) => !isCallable(name.replace(/^pg_catalog\./, "")));
  const namesOne = [...within(tree)].some(({ relname }) => tables.includes(relname as string));
  return !isUndone && (!isPlain || runsCode || namesOne);
}
