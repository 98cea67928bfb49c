import { count } from "../../rules/count.ts";
import { durationInWords, SECOND } from "../../rules/duration.ts";
import type { PolicyView } from "./policies.ts";
import type { Attention, Views } from "./shape.ts";

const CAUSES: Record<string, string> = {
  ForeignKey: "Rows of another table still refer to them. Give that table a policy, or list it in this one's cascade.",
  HeldDependent: "Deleting them would change a held row. They go when the hold ends.",
  HeldParent: "A held row keeps them. They go when the hold ends.",
  Trigger: "A trigger refuses or skips the delete. Ask the table's owner.",
  Constraint: "A constraint refuses the delete. Ask the table's owner.",
  UnreadableUndoCopy: "Their undo copy cannot be read. The log has the cause.",
  Locked: "The application has a row locked. Lapse tries again by itself.",
  TooSlow: "The delete takes too long. Check that the foreign keys to this table have indexes.",
  TooManyDependents: "Too many rows depend on them. Give the dependent table a policy of its own.",
  StillDue: "The stamp does not make the policy's condition false. Mend the condition.",
  UnseenChange: "The delete changed more rows than Lapse had checked, and was undone. Look for a trigger.",
  ExpressionFailed: "The policy's condition or clock fails on them. Mend the rows, or the expression.",
  TooLargeToCopy:
    "They are too large for an undo copy. Give their dependents a policy of their own, or remove undoFor.",
  ClockBefore1971: "Their clock is before 1971, which is taken for unset. Mend the values, or the clock's unit.",
};

/** These end by themselves, or when a hold does. */
const NEEDS_NOBODY = /^(Held|Locked)/;

export function blockedCauseInWords(cause: string): string {
  return CAUSES[cause.split(" ")[0] ?? ""] ?? "Lapse tries them again from time to time.";
}

/** What needs a person, problems first. */
export function needsAttention(views: Omit<Views, "attention">): Attention[] {
  const problem = (title: string, advice: string): Attention => ({ isProblem: true, title, advice });
  const found = [
    ...views.stores.flatMap(({ name, error }) =>
      error
        ? problem(`Store ${name} cannot be read`, `${error.replace(/\.?$/, ".")} Its figures are missing here.`)
        : [],
    ),
    ...(views.chains ?? []).flatMap((chain) => {
      if (views.stores.some(({ name, error }) => name === chain.store && error)) return [];
      if ("error" in chain) return problem(`The audit log of store ${chain.store} could not be checked`, chain.error);
      const advice = `${chain.problems[0]} Keep a backup of the store as it is, and find out who can write to it.`;
      return chain.problems.length > 0 ? problem(`The audit log of store ${chain.store} is not intact`, advice) : [];
    }),
    ...views.obligations.flatMap(({ kind, namespace, name, state, gap }) => {
      const which = name === null ? `${kind} in ${namespace}` : `${kind} ${namespace}/${name}`;
      if (state === "unreadable")
        return problem(`${which} cannot be read`, "Its namespace destroys nothing. Run the release that wrote it.");
      return gap && state !== "withdrawn" ? problem(`${which} does not reach everything`, gap) : [];
    }),
    ...views.maps.flatMap(({ namespace, name, uncovered }) => {
      const advice = `No erasure is complete until these are in it: ${uncovered.map(({ table }) => table).join(", ")}.`;
      return name !== null && uncovered.length > 0
        ? problem(`The map ${namespace}/${name} leaves out tables that look personal`, advice)
        : [];
    }),
    ...views.policies.flatMap((policy) => aboutPolicy(policy, views.lagObjectiveSeconds)),
  ];
  return found.sort((first, second) => Number(second.isProblem) - Number(first.isProblem));
}

function aboutPolicy(view: PolicyView, objectiveSeconds: number): Attention[] {
  const { namespace, name, state, obstacle, waiting, lagSeconds, blockedBy } = view;
  const found: Attention[] = [];
  const add = (isProblem: boolean, title: string, advice: string): void =>
    void found.push({ isProblem, title: `${namespace}/${name} ${title}`, advice, policy: { namespace, name } });
  if (obstacle) add(true, "is stopped", obstacle.message);
  if (state === "late")
    add(
      true,
      `is ${durationInWords(lagSeconds * SECOND)} late`,
      `The objective is ${durationInWords(objectiveSeconds * SECOND)}. Check that the workers or \`lapse run\` are running, and keep up. If Lapse runs from cron, set \`lagObjective\` above its interval.`,
    );
  if (waiting && waiting.reason !== "Counting") {
    const titles: Record<string, string> = { DryRun: "is a dry run", AwaitingApproval: "waits for approval" };
    const next = waiting.reason === "DryRun" ? " Remove `dryRun` to put it in force." : "";
    add(!(waiting.reason in titles), titles[waiting.reason] ?? "was refused", waiting.message + next);
  }
  for (const [cause, rows] of Object.entries(blockedBy)) {
    const title = `cannot delete ${count(rows)} overdue row${rows === 1 ? "" : "s"}`;
    if (!NEEDS_NOBODY.test(cause)) add(true, title, `${blockedCauseInWords(cause)} (${cause})`);
  }

  return found;
}
