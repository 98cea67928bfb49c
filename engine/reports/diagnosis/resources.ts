// What the status of a resource says: that it was refused or waits, or falls short of what its author expects.

import { keyOf } from "../../rules/resource.ts";
import { COUNTING, DRY_RUN, WAITING_FOR_RULES } from "../../rules/status.ts";
import { type Filed, type Unmet, unmetIn } from "../filed.ts";
import type { CauseName } from "./causes.ts";
import { withAge } from "./erasures.ts";
import { ERASURE, POLICY, type Symptom } from "./problem.ts";

/** For each kind, the cause that each of its unmet conditions stands for. */
const CONDITIONS: Record<string, Record<string, [cause: CauseName, state: string]>> = {
  [POLICY]: { Ready: ["Refused", "was refused"] },
  [ERASURE]: { Ready: ["ErasureStuck", "has not taken effect"] },
  DataMap: {
    Ready: ["MapIncomplete", "is not in force"],
    Complete: ["MapIncomplete", "leaves out tables that look personal"],
  },
  RetentionMinimum: { Ready: ["MinimumNotActive", "is not in force"] },
  LegalHold: {
    Ready: ["HoldNotActive", "is not in force"],
    Complete: ["HoldIncomplete", "does not reach everything"],
    Protected: ["Unprotected", "does not bind the application"],
  },
};

function causeOf({ kind }: Filed, { type, reason }: Unmet): [cause: CauseName, state: string] | undefined {
  const usual = CONDITIONS[kind]?.[type];
  if (!usual) return undefined;
  if (reason === DRY_RUN) return ["DryRun", "is a dry run"];
  if (reason === COUNTING || reason === WAITING_FOR_RULES) return ["Pending", "is on its way"];
  if (reason === "AwaitingApproval") return [kind === POLICY ? reason : usual[0], "waits for approval"];
  return kind === POLICY && reason === "SchemaUnfit" ? [usual[0], "does not cover every schema"] : usual;
}

export function resourceSymptoms(filed: Filed, now: number): Symptom[] {
  const { kind, namespace, name, unmet, warnings = [], unmatched = [] } = filed;
  const about = { subject: { kind, namespace, name }, policies: kind === POLICY ? [keyOf(filed)] : [] };
  const found = unmet.flatMap((condition): Symptom | [] => {
    const [cause, state = ""] = causeOf(filed, condition) ?? [];
    if (!cause) return [];
    const { reason, message, since } = condition;
    const symptom = { ...about, cause, state, reason, message, since };
    return kind === ERASURE && cause !== "DryRun" ? withAge(symptom, now) : symptom;
  });
  if (unmatched.length > 0 && !unmetIn(filed, "Ready"))
    found.push({
      ...about,
      cause: "Unmatched",
      state: "has subjects that match nothing",
      message: `${unmatched.join("; ")}.`,
    });
  return [
    ...found,
    ...warnings.map((message): Symptom => ({ ...about, cause: "Warning", state: "has a warning", message })),
  ];
}
