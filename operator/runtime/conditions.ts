import { type Condition, DRY_RUN } from "../../engine/rules/status.ts";

/** Reasons for not being Ready that pass with no one's help. */
const PASSING = [
  "Counting",
  "CheckFailed",
  "CopyFailed",
  "NoPolicy",
  "PolicyNotReady",
  "PurgesInFlight",
  "Releasing",
  "StoreUnavailable",
  "WaitingForRules",
];

/** Flux and Helm wait for as long as Ready is false, and a dry run that is counted has done what its spec asks. */
export function isReady(reason: string, isInForce: boolean | null): boolean | null {
  return reason === DRY_RUN || isInForce;
}

/** The condition by which kstatus tells a resource that has failed from one that is on its way. It is there only while true. */
export function stalledBy(ready: Condition, before: Condition | undefined): Condition | undefined {
  if (ready.status === "True" || PASSING.includes(ready.reason)) return undefined;
  const { lastTransitionTime } = before ?? ready;
  return { ...ready, type: "Stalled", status: "True", lastTransitionTime };
}
