import type { Snapshot, Store } from "../../engine/db/store.ts";
import type { Objection } from "../../engine/expiry/reporting.ts";
import { count } from "../../engine/rules/count.ts";
import type { Impact } from "../../engine/rules/guard.ts";
import { APPROVE_ANNOTATION } from "../../engine/rules/resource.ts";
import type { Rules } from "../../engine/rules/rules.ts";

/** What applying one manifest would do. */
export interface Plan {
  /** For `--output json`. The outcome `refused` makes the command fail. */
  result: { outcome: string; [figure: string]: unknown };
  lines: string[];
}

/** A namespace in one store, with the rules that are planned for it. */
export interface PlannedSnapshot extends Snapshot {
  inForce: Rules;
}

/** A namespace's rules in these stores, as they would be once the manifests were applied. */
export type ReadPlanned = (namespace: string, stores: Iterable<Store>) => Promise<PlannedSnapshot[]>;

export function howSoon(counts: Pick<Impact, "atOnce" | "withinHour" | "withinDay">): string {
  const { atOnce, withinHour, withinDay } = counts;
  return `${count(atOnce)} at once, ${count(withinHour)} within an hour, ${count(withinDay)} within a day`;
}

/** A line that lists the items, or no line if there are none. */
export function listed(lead: string, items: readonly string[]): string[] {
  return items.length > 0 ? [`${lead}: ${items.join(", ")}.`] : [];
}

export function awaitingApproval(digest: string): string {
  return `It would wait for approval. To approve, set the annotation ${APPROVE_ANNOTATION}: ${digest}`;
}

export function refused(objection: Objection): Plan {
  return {
    result: { outcome: "refused", objection },
    lines: [`It would be refused (${objection.reason}): ${objection.message}`],
  };
}
