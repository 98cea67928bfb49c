import type { ErasureReport } from "../../engine/erasures/report.ts";
import type { PolicyProgress } from "../../engine/reports/progress.ts";
import { keyOf, type Resource } from "../../engine/rules/resource.ts";
import { type Condition, isInEffect } from "../../engine/rules/status.ts";
import { table } from "../output.ts";

const COUNTS = ["destroyed", "dependents", "due", "held", "blocked"] as const;

type PolicySummary = Pick<PolicyProgress, "namespace" | "name" | (typeof COUNTS)[number]> & {
  /** `Finished`, or why not, in one word. */
  outcome: string;
  message?: string;
};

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
  others: { kind: string; namespace: string; reason: string }[];
}

const UNFINISHED = {
  reason: "Unfinished",
  message: "Records are still due: time ran out, or they are locked, or their batches fail. The next run goes on.",
};

const NOT_RUN = { reason: "NotRun", message: "The run did not get to work in its store, so its figures are unknown." };

const ADVICE: Record<string, string> = {
  CopyFailed:
    "It binds, but has no backup to outlive a restore, so the namespace destroys nothing. Make `.lapse` writable.",
  StoreUnavailable: "A store has not taken it yet. The next run tries again.",
  Releasing:
    "A store has not taken its release, or its backup in `.lapse` cannot be removed. The next run tries again.",
  Released: "A release is final: give a new one another name.",
  Reappeared: "Rows that it erased are back. `lapse status` has its name: run `lapse erasure reapply` with that.",
  Unmapped: "Rows refer to the account's, and no policy takes them. Its certificate names their tables.",
  NearMatches: "Rows nearly match the account, and may be someone else's. Its certificate counts them.",
  Unfinished: "Some of its records are blocked, or still to go. `lapse report` says more.",
};

function refusalOf({ status }: Resource): Pick<Condition, "reason" | "message"> | undefined {
  const ready = status?.conditions?.find(({ type }) => type === "Ready");
  if (!ready) return { reason: "NotApplied", message: "The run ended before it was applied." };
  return isInEffect(ready) ? undefined : ready;
}

/** What became of each manifest, and of each policy that the stores still work on. */
export function summarise(
  resources: readonly Resource[],
  progress: readonly PolicyProgress[],
  openErasures: readonly ErasureReport[],
  stores: StoreOutcome[],
): Summary {
  const { policies: written = [], others: rest = [] } = Object.groupBy(resources, ({ kind }) =>
    kind === "RetentionPolicy" ? "policies" : "others",
  );
  const refusals = new Map(written.map((resource) => [keyOf(resource.metadata), refusalOf(resource)]));
  const parts = Map.groupBy(progress, keyOf);
  const ids = new Map([...written.map(({ metadata }) => metadata), ...progress].map((id) => [keyOf(id), id]));
  const policies = [...ids]
    .sort(([first], [second]) => first.localeCompare(second))
    .map(([key, { namespace, name }]): PolicySummary => {
      const own = parts.get(key) ?? [];
      const unfinished = own.find(({ finished }) => !finished);
      const unseen = own.length === 0 && stores.length > 0 ? NOT_RUN : undefined;
      const trouble = refusals.get(key) ?? (unfinished && (unfinished.obstacle ?? UNFINISHED)) ?? unseen;
      const counts = { destroyed: 0, dependents: 0, due: 0, held: 0, blocked: 0 };
      for (const part of own) for (const field of COUNTS) counts[field] += part[field];
      return { namespace, name, ...counts, outcome: trouble?.reason ?? "Finished", message: trouble?.message };
    });
  const others = rest.flatMap((resource) => {
    const reason = refusalOf(resource)?.reason;
    return reason ? { kind: resource.kind, namespace: resource.metadata.namespace, reason } : [];
  });
  // What a hold or a minimum keeps is not this run's to finish.
  for (const { namespace, places, unmapped, reappeared } of openErasures) {
    const reason =
      (reappeared && "Reappeared") ||
      (places.some(({ remaining, awaitsPurge }) => remaining > 0 || awaitsPurge) && UNFINISHED.reason) ||
      (unmapped.length > 0 && "Unmapped") ||
      (places.some(({ nearMatches }) => nearMatches) && "NearMatches");
    if (reason) others.push({ kind: "ErasureRequest", namespace, reason });
  }
  const ok = stores.length + others.length === 0 && policies.every(({ message }) => message === undefined);
  return { ok, stores, policies, others };
}

export function summaryAsText({ stores, policies, others }: Summary): string[] {
  const header = ["NAMESPACE", "POLICY", "OUTCOME", ...COUNTS.map((field) => field.toUpperCase())];
  const rows = policies.map((row) => [row.namespace, row.name, row.outcome, ...COUNTS.map((field) => row[field])]);
  return [
    ...(rows.length > 0 ? table([header, ...rows]) : ["No policy had work."]),
    ...stores.map(({ name, outcome, message }) => `Store ${name}: ${outcome}. ${message}`),
    ...policies.flatMap((row) => (row.message ? `${keyOf(row)}: ${row.message}` : [])),
    ...others.map(
      ({ kind, namespace, reason }) =>
        `${kind} in namespace ${namespace}: ${reason}. ${ADVICE[reason] ?? "`lapse plan` on the folder says more."}`,
    ),
  ];
}
