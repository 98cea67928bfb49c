import { formatInstant } from "../../engine/rules/instant.ts";
import { COUNTING, type Condition, DRY_RUN, WAITING_FOR_RULES } from "../../engine/rules/status.ts";
import type { ClusterEvent } from "./cluster.ts";

/** What a reconcile or a survey found, before it becomes a condition. */
export interface Finding {
  type: string;
  /** Null for unknown. */
  isMet: boolean | null;
  reason: string;
  message: string;
}

export function met(type: string, reason: string, message: string): Finding {
  return { type, isMet: true, reason, message };
}

export function unmet(type: string, reason: string, message: string): Finding {
  return { type, isMet: false, reason, message };
}

/** Reasons for which a condition is false because someone asked for it. */
const INTENDED = [DRY_RUN, COUNTING, "Released", "Suspended", "NotInForce", "CatchingUp"];

/** Reasons for not being Ready that clear by themselves, and so do not make a resource Stalled. */
const PASSING = [
  COUNTING,
  "CheckFailed",
  "CopyFailed",
  "LookupFailed",
  "MapNotReady",
  "NoPolicy",
  "PolicyNotReady",
  "PurgesInFlight",
  "Releasing",
  "StoreUnavailable",
  WAITING_FOR_RULES,
];

/** A resource's conditions after these findings, and the Events that announce what has changed. */
export function withFindings(
  earlier: readonly Condition[],
  findings: readonly Finding[],
  generation: number,
): { conditions: Condition[]; events: ClusterEvent[] } {
  const conditions = new Map(earlier.map((condition) => [condition.type, condition]));
  const events: ClusterEvent[] = [];
  for (const finding of findings) {
    const { type, isMet, reason, message } = finding;
    const before = conditions.get(type);
    const after = toCondition(finding, before, generation);
    conditions.set(type, after);
    if (type === "Ready") {
      const stalled = stalledBy(after, conditions.get("Stalled"));
      if (stalled) conditions.set("Stalled", stalled);
      else conditions.delete("Stalled");
      // Where there is an Active, Ready only repeats it.
      if (conditions.has("Active")) continue;
    }
    const isDecision = type === "Ready" || type === "Active";
    const isChanged = before?.reason !== reason || (isDecision && before.observedGeneration !== generation);
    const isExpected = isMet === true || INTENDED.includes(reason);
    if (isChanged && (isDecision || before || !isExpected))
      events.push({ type: isExpected ? "Normal" : "Warning", reason, message });
  }
  return { conditions: [...conditions.values()], events };
}

function toCondition(
  { type, isMet, reason, message }: Finding,
  before: Condition | undefined,
  observedGeneration: number,
): Condition {
  // Flux and Helm wait for as long as Ready is false, and a dry run that is counted has done what its spec asks.
  const isTrue = (type === "Ready" && reason === DRY_RUN) || isMet;
  const status = isTrue === null ? "Unknown" : isTrue ? "True" : "False";
  const lastTransitionTime =
    before?.status === status ? before.lastTransitionTime : formatInstant(Date.now()).replace(/\.\d+/, "");
  return { type, status, reason, message, observedGeneration, lastTransitionTime };
}

/** The Stalled condition, by which Flux and Helm (kstatus) tell failed from in progress. It is absent unless true. */
function stalledBy(ready: Condition, before: Condition | undefined): Condition | undefined {
  if (ready.status === "True" || PASSING.includes(ready.reason)) return undefined;
  const { lastTransitionTime } = before ?? ready;
  return { ...ready, type: "Stalled", status: "True", lastTransitionTime };
}
