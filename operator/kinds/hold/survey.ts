import { surveyHolds } from "../../../engine/holds/survey.ts";
import { type TableReach, tableReach } from "../../../engine/rules/reach.ts";
import type { Resource } from "../../../engine/rules/resource.ts";
import type { Context } from "../../runtime/context.ts";
import type { Finding } from "../../runtime/statusBoard.ts";

export function completeness({ tablesOutOfReach, tablesPartlyReached }: TableReach): Finding {
  if (tablesOutOfReach.length > 0) {
    const message = `These table policies have no column for the hold's kinds of subject, and go on deleting: ${tablesOutOfReach.join(", ")}. Add one under their subjects, or suspend them.`;
    return { type: "Complete", isMet: false, reason: "TableOutOfReach", message };
  }
  const partly =
    tablesPartlyReached.length > 0
      ? ` These have no column for some of its subjects: ${tablesPartlyReached.join(", ")}.`
      : "";
  return {
    type: "Complete",
    isMet: true,
    reason: "Complete",
    message: `The hold reaches every policy in the namespace.${partly}`,
  };
}

export function isActive({ status }: Resource): boolean {
  return status?.conditions?.some((condition) => condition.type === "Active" && condition.status === "True") ?? false;
}

/** Counts what each active hold preserves, and names the subjects that match nothing. */
export async function surveyActiveHolds({ engine, health, holds, leading }: Context): Promise<void> {
  const failures: unknown[] = [];
  for (const [namespace, resources] of Map.groupBy(
    holds.all().filter(isActive),
    ({ metadata }) => metadata.namespace,
  )) {
    leading.throwIfAborted();
    try {
      const stores = health.storesOf(namespace);
      if (stores.some((store) => health.isDown(store))) continue;
      const snapshots = await Promise.all(stores.map((store) => store.snapshot(namespace)));
      const { preserved, matches } = await surveyHolds(engine, snapshots);
      for (const resource of resources) {
        const { name } = resource.metadata;
        const scope = snapshots.flatMap(({ rules }) => rules.holds.holds.find((hold) => hold.name === name) ?? [])[0]
          ?.scope;
        if (!scope) continue;
        const unmatched = matches.unmatchedIn(scope);
        const status = {
          preserved: preserved.get(name) ?? 0,
          unmatched: unmatched.length > 0 ? unmatched : undefined,
        };
        await holds.amend(resource, status, [completeness(tableReach(snapshots, scope))]);
      }
    } catch (error) {
      failures.push(error);
    }
  }
  if (failures.length > 0) throw failures[0];
}
