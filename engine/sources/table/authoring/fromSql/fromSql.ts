import { type Database, PATIENT_LIMITS } from "../../../../db/database.ts";
import { Refusal } from "../../../../rules/refusal.ts";
import { SqlProblem } from "../../sql/tree.ts";
import { Drafter } from "./draft.ts";
import { Refusals, type Refused } from "./refusals.ts";
import { statementsOf } from "./script.ts";
import { stepsOf } from "./session.ts";
import { type Translation, translateOffline, translateWith } from "./translate.ts";

export const LONGEST_SCRIPT = 65_536;

/**
 * For each statement of a clean-up script, the policy that means the same, or why there is none. With a database they
 * are fitted to it, and checked against it. Throws if no statement has a policy.
 */
export async function translateSql(
  script: string,
  target?: { database: Database; role: string },
): Promise<(Translation | Refused)[]> {
  if (script.length > LONGEST_SCRIPT)
    throw new Refusal("invalid", `The SQL is longer than the limit of ${LONGEST_SCRIPT} characters.`);
  // A byte that failed to decode would change a value in the SQL, and so which rows the job spares.
  if (/[\0\uFFFD]/.test(script)) throw new Refusal("invalid", "The SQL is not UTF-8 text. Save it as UTF-8.");
  const statements = await statementsOf(script).catch((error) => {
    throw error instanceof SqlProblem ? new Refusal("invalid", error.in(script, "")) : error;
  });
  const steps = stepsOf(statements);
  if (steps.length === 0) throw new Refusal("invalid", "There is no DELETE or UPDATE in that.");
  const [drafter, refusals] = [await Drafter.load(), new Refusals(script)];
  const drafted = target
    ? await target.database.transaction(
        (tx) => translateWith({ tx, role: target.role, drafter, relations: new Map() }, steps, refusals),
        PATIENT_LIMITS,
      )
    : await translateOffline(drafter, steps, refusals);
  const inOrder = <T extends { number: number }>(all: T[]): T[] =>
    all.sort((first, second) => first.number - second.number);
  const refused = inOrder(refusals.all());
  if (drafted.length === 0) throw new Refusal("invalid", refused.map(({ refusal }) => refusal).join("\n"));
  return inOrder([...drafted, ...refused]);
}
