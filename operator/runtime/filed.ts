import type { Filed, Unmet } from "../../engine/reports/filed.ts";
import { aboutIn } from "../../engine/rules/about.ts";
import type { Resource } from "../../engine/rules/resource.ts";
import { type CommonStatus, conditionIn, isInEffect } from "../../engine/rules/status.ts";

type Telling = CommonStatus & Pick<Filed, "warnings" | "unmatched" | "wouldDestroy">;

/** What these resources' statuses have to say. One that is in order, and does not describe itself, is left out. */
export function filedOf(resources: readonly Resource<Telling>[]): Filed[] {
  return resources.flatMap(({ kind, metadata: { namespace, name }, spec, status = {} }): Filed | [] => {
    const ready = conditionIn(status, "Ready");
    if (isInEffect(ready) && ["Released", "Withdrawn"].includes(ready?.reason ?? "")) return [];
    const unmet = (status.conditions ?? [])
      .filter((condition) => !isInEffect(condition) && condition.status !== "Unknown")
      .map(
        // OnTime is worked out from the stores, and is here only for its time.
        ({ type, reason, message, lastTransitionTime }): Unmet => ({
          type,
          reason,
          message: type === "OnTime" ? "" : message,
          since: Date.parse(lastTransitionTime),
        }),
      );
    const { warnings, unmatched, wouldDestroy } = status;
    const about = aboutIn(spec);
    return unmet.length > 0 || warnings || unmatched || about
      ? { kind, namespace, name, unmet, warnings, unmatched, wouldDestroy, about }
      : [];
  });
}
