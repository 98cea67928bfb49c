import { CAUSES } from "../../engine/reports/diagnosis/causes.ts";
import { byPolicy, needsPerson, POLICY, type Problem } from "../../engine/reports/diagnosis/problem.ts";
import type { PolicyProgress } from "../../engine/reports/progress.ts";
import { sumOf } from "../../engine/rules/count.ts";
import { keyOf, type Resource } from "../../engine/rules/resource.ts";
import { conditionIn } from "../../engine/rules/status.ts";
import { table } from "../output.ts";

const COUNTS = ["destroyed", "archived", "dependents", "due", "held", "blocked"] as const;

interface PolicySummary extends Pick<PolicyProgress, "namespace" | "name" | "destroyed" | "archived" | "dependents"> {
  /** These are null if they could not be counted. */
  due: number | null;
  held: number | null;
  blocked: number | null;
  /** `Finished`, or why not, in one word. */
  outcome: string;
  message?: string | undefined;
}

export interface StoreOutcome {
  name: string;
  outcome: string;
  message: string;
}

export interface Summary {
  ok: boolean;
  /** Those in which the run could not do all its work. */
  stores: StoreOutcome[];
  policies: PolicySummary[];
  /** Holds and the like that are not in force, or not done. A summary ends up in mail and logs, so it does not name them. */
  others: { kind: string; namespace: string; reason: string; message: string }[];
  problems: Problem[];
}

const UNFINISHED = {
  reason: "Unfinished",
  message: "Records are still due: time ran out, or they are locked, or their batches fail. The next run goes on.",
};
const NOT_RUN = { reason: "NotRun", message: "The run did not get to work in its store, so its figures are unknown." };
const NOT_APPLIED = { reason: "NotApplied", message: "The run ended before it was applied." };

/** A run knows whether it has finished. How long the newest records have waited is the next run's concern. */
const OF_PACE = ["Late", "RateLimited", "CatchingUp"];
/** They are given as a policy's outcome, and are no failure. */
const AS_ASKED = ["DryRun", "OutsideHours"];

/** What became of each manifest, and of each policy that the stores still work on. `diagnosis` must have no secrets. */
export function summarise(
  resources: readonly Resource[],
  progress: readonly PolicyProgress[],
  diagnosis: readonly Problem[],
  stores: StoreOutcome[],
): Summary {
  const parts = Map.groupBy(progress, keyOf);
  const isFinished = (key: string): boolean => (parts.get(key) ?? []).every(({ finished }) => finished);
  const problems = diagnosis.filter(({ cause, policies }) => !OF_PACE.includes(cause) || !policies.every(isFinished));
  // The run has ended, so what is still on its way has not been done.
  const fails = (problem: Problem): boolean => needsPerson(problem) || problem.cause === "Pending";
  const own = byPolicy(problems);
  const unapplied = resources.filter(({ status }) => !conditionIn(status, "Ready"));
  const written = resources.filter(({ kind }) => kind === POLICY).map(({ metadata }) => metadata);
  const ids = new Map([...written, ...progress].map((id) => [keyOf(id), id]));

  const policies = [...ids]
    .sort(([first], [second]) => first.localeCompare(second))
    .map(([key, { namespace, name }]): PolicySummary => {
      const [counted, found] = [parts.get(key) ?? [], own.get(key) ?? []];
      const pace = found.find(({ cause }) => cause === "RateLimited" || cause === "CatchingUp");
      const failures = found.filter((problem) => fails(problem) && !OF_PACE.includes(problem.cause));
      const trouble =
        (unapplied.some(({ kind, metadata }) => kind === POLICY && keyOf(metadata) === key)
          ? NOT_APPLIED
          : undefined) ??
        failures.find(({ cause }) => !CAUSES[cause].effect) ??
        failures[0] ??
        (isFinished(key)
          ? undefined
          : { ...UNFINISHED, message: `${UNFINISHED.message} ${pace?.message ?? ""}`.trim() }) ??
        found.find(({ cause }) => AS_ASKED.includes(cause)) ??
        (counted.length === 0 && stores.length > 0 ? NOT_RUN : undefined);
      const sum = (field: (typeof COUNTS)[number]): number => sumOf(counted, (part) => part[field]);
      const known = (field: (typeof COUNTS)[number]): number | null =>
        counted.some(({ isUnknown }) => isUnknown) ? null : sum(field);
      return {
        namespace,
        name,
        destroyed: sum("destroyed"),
        archived: sum("archived"),
        dependents: sum("dependents"),
        due: known("due"),
        held: known("held"),
        blocked: known("blocked"),
        outcome: trouble?.reason ?? "Finished",
        message: trouble?.message,
      };
    });
  const others = [
    ...unapplied.flatMap(({ kind, metadata: { namespace } }) =>
      kind === POLICY ? [] : { kind, namespace, ...NOT_APPLIED },
    ),
    ...problems.flatMap((problem) => {
      const { subject, cause, reason, message } = problem;
      const { kind, namespace } = subject;
      if (!fails(problem) || problem.policies.length > 0 || namespace === undefined) return [];
      return {
        kind,
        namespace,
        ...(cause === "Pending" && reason === "InProgress" ? UNFINISHED : { reason, message }),
      };
    }),
  ];
  const isDone = [...ids.keys()].every(isFinished) && stores.length + unapplied.length === 0;
  return { ok: isDone && !problems.some(fails), stores, policies, others, problems };
}

export function summaryAsText({ stores, policies, others, problems }: Summary): string[] {
  const shown = COUNTS.filter((field) => field !== "archived" || policies.some(({ archived }) => archived > 0));
  const header = ["NAMESPACE", "POLICY", "OUTCOME", ...shown.map((field) => field.toUpperCase())];
  const rows = policies.map((row) => [
    row.namespace,
    row.name,
    row.outcome,
    ...shown.map((field) => row[field] ?? "unknown"),
  ]);
  // One cause is said once, however many policies it stops.
  const alike = Map.groupBy(policies, ({ message }) => message);
  return [
    ...(rows.length > 0 ? table([header, ...rows]) : ["No policy had work."]),
    ...stores.map(({ name, outcome, message }) => `Store ${name}: ${outcome}. ${message}`),
    ...problems.flatMap(({ cause, subject, policies, title, message }) =>
      subject.namespace === undefined && policies.length === 0 && cause !== "StoreDown" ? `${title}. ${message}` : [],
    ),
    ...[...alike].flatMap(([message, own]) => (message ? `${own.map(keyOf).join(", ")}: ${message}` : [])),
    ...others.map(({ kind, namespace, reason, message }) => `${kind} in namespace ${namespace}: ${reason}. ${message}`),
  ];
}
