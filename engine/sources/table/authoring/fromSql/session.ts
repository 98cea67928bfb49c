import { type Fields, fieldsOf } from "../../sql/tree.ts";
import { quoted, type Statement } from "./script.ts";
import { hiddenSettingsIn, inForce, loneCallOf, modesOf, type Setting, settingsIn } from "./settings.ts";

/** A statement that may change rows. */
export interface Step {
  statement: Statement;
  /** Those that it runs under. */
  settings: Setting[];
  /** Why it cannot be drafted, whatever it says. */
  problem?: string | undefined;
  isUndone?: boolean;
}

/** None of these can change a row, or which rows another statement takes. */
const HOUSEKEEPING = [
  "VacuumStmt",
  "ReindexStmt",
  "CheckPointStmt",
  "LockStmt",
  "ConstraintsSetStmt",
  "VariableShowStmt",
];

const LOCAL_IN_DOUBT =
  "Outside a transaction, whether that holds depends on how the script is sent. Put BEGIN and COMMIT around both.";

/** What a rollback goes back to. */
interface Mark {
  savepoint?: string | undefined;
  steps: number;
  changes: number;
}

export function stepsOf(statements: readonly Statement[]): Step[] {
  const session = new Session();
  for (const statement of statements) session.run(statement);
  return session.end();
}

class Session {
  readonly #steps: Step[] = [];
  #changes: Setting[] = [];
  /** A script that is sent as one query is in a transaction from its start, and again after each COMMIT. */
  #start: Mark = { steps: 0, changes: 0 };
  #savepoints: Mark[] = [];
  #hasBegun = false;

  run(statement: Statement): void {
    const { tree } = statement;
    const control = fieldsOf(tree, "TransactionStmt");
    const settings = settingsIn(statement);
    if (control) this.#control(statement, control);
    else if (settings) this.#changes.push(...settings.map((setting) => this.#unlessInDoubt(setting)));
    else if (!HOUSEKEEPING.some((kind) => kind in tree) && !loneCallOf(tree, "pg_sleep")) this.#step(statement);
  }

  end(): Step[] {
    if (this.#hasBegun) this.#undo(this.#start, "Its transaction has no COMMIT, so it may take no rows. Add one.");
    return this.#steps;
  }

  #unlessInDoubt(setting: Setting): Setting {
    const isInDoubt = setting.isLocal && !this.#hasBegun && !setting.problem;
    const changesNothing = !setting.values && !inForce(this.#changes).some(({ name }) => name === setting.name);
    return isInDoubt && !changesNothing ? { ...setting, values: [], problem: LOCAL_IN_DOUBT } : setting;
  }

  #step(statement: Statement): void {
    const settings = inForce(this.#changes);
    const bad = settings.find(({ problem }) => problem);
    const problem =
      bad && `It runs after statement ${bad.statement.number}, ${quoted(bad.statement.tokens)}. ${bad.problem}`;
    this.#steps.push({ statement, settings, problem });
    this.#changes.push(...hiddenSettingsIn(statement));
  }

  #control(statement: Statement, { kind, options, savepoint_name: name, chain }: Fields<"TransactionStmt">): void {
    const undone = `The ROLLBACK in statement ${statement.number} undoes it, so it takes no rows. Take one of the two out.`;
    const index = this.#savepoints.findLastIndex(({ savepoint }) => savepoint === name);
    const savepoint = this.#savepoints[index];
    if (kind === "TRANS_STMT_BEGIN" || kind === "TRANS_STMT_START") {
      if (!this.#hasBegun) this.#start = this.#mark();
      this.#hasBegun = true;
      this.#changes.push(...modesOf(statement, options));
    } else if (kind === "TRANS_STMT_SAVEPOINT" && this.#hasBegun) this.#savepoints.push(this.#mark(name));
    else if (kind === "TRANS_STMT_RELEASE" && savepoint) this.#savepoints.length = index;
    else if (kind === "TRANS_STMT_ROLLBACK_TO" && savepoint) {
      this.#undo(savepoint, undone);
      this.#savepoints.length = index + 1;
    } else if (kind === "TRANS_STMT_COMMIT" || kind === "TRANS_STMT_ROLLBACK") {
      const modes = chain ? this.#changes.filter((each) => each.name === "transaction_read_only") : [];
      if (kind === "TRANS_STMT_ROLLBACK") this.#undo(this.#start, undone);
      this.#changes = [...this.#changes.filter(({ isLocal }) => !isLocal), ...modes];
      [this.#start, this.#savepoints, this.#hasBegun] = [this.#mark(), [], chain ?? false];
    } else {
      const problem = "Lapse cannot tell whether that transaction commits. Use BEGIN and COMMIT.";
      this.#undo(this.#start, `It shares a transaction with statement ${statement.number}. ${problem}`);
      this.#steps.push({ statement, settings: [], problem });
      this.#changes.push({ name: "", values: [], isLocal: true, statement, problem });
    }
  }

  #mark(savepoint?: string): Mark {
    return { savepoint, steps: this.#steps.length, changes: this.#changes.length };
  }

  #undo({ steps, changes }: Mark, problem: string): void {
    for (const step of this.#steps.slice(steps)) if (!step.isUndone) Object.assign(step, { problem, isUndone: true });
    this.#changes.length = changes;
  }
}
