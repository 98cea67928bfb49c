import { holdNamesInForce, type StoredHold } from "../../../engine/holds/holds.sql.ts";
import { surveyHolds } from "../../../engine/holds/survey.ts";
import { type TableReach, tableReach } from "../../../engine/rules/reach.ts";
import { keyOf, type Resource } from "../../../engine/rules/resource.ts";
import { tryEach } from "../../../engine/runtime/loop.ts";
import { type Finding, met, unmet } from "../../runtime/conditions.ts";
import type { Context } from "../../runtime/context.ts";
import { holdApi } from "./api.ts";
import { scopeIn } from "./keeping.ts";

export function completeness({ tablesOutOfReach, tablesPartlyReached }: TableReach): Finding {
  if (tablesOutOfReach.length > 0) {
    const message = `These table policies have no column for the hold's kinds of subject, and go on deleting what no foreign key ties to a held row: ${tablesOutOfReach.join(", ")}. Add one under their subjects, or suspend them.`;
    return unmet("Complete", "TableOutOfReach", message);
  }
  const partly =
    tablesPartlyReached.length > 0
      ? ` These have no column for some of its subjects: ${tablesPartlyReached.join(", ")}.`
      : "";
  return met("Complete", "Complete", `The hold reaches every policy in the namespace.${partly}`);
}

/** Counts what each active hold preserves, and names the subjects that match nothing. */
export function surveyActiveHolds(context: Context): Promise<void> {
  const { engine, health, leading } = context;
  const { board } = context.of(holdApi);
  const byNamespace = Map.groupBy(board.allThatAre("Active"), ({ metadata }) => metadata.namespace);
  return tryEach(byNamespace, async ([namespace, resources]) => {
    leading.throwIfAborted();
    const stores = health.storesOf(namespace);
    if (stores.some((store) => health.isDown(store))) return;
    const snapshots = await Promise.all(stores.map((store) => store.snapshot(namespace)));
    const { preserved, matches } = await surveyHolds(engine, snapshots);
    for (const resource of resources) {
      const { name } = resource.metadata;
      const scope = snapshots.map(({ rules }) => scopeIn(rules, name)).find(Boolean);
      if (!scope) continue;
      const unmatched = matches.unmatchedIn(scope);
      const status = { preserved: preserved.get(name) ?? 0, unmatched: unmatched.length > 0 ? unmatched : undefined };
      await board.amend(resource, status, [completeness(tableReach(snapshots, scope))]);
    }
  });
}

export type OrphanedHold = Pick<StoredHold, "namespace" | "uid">;

/** The holds in force whose resource is gone, or is being deleted. */
export async function findOrphans(context: Context, listed: readonly Resource[]): Promise<OrphanedHold[]> {
  const { engine, health } = context;
  const { results } = await health.inEach(engine.stores.values(), (store) => holdNamesInForce(store.database));
  const inForce = new Map([...results.values()].flat().map((hold) => [keyOf(hold), hold]));
  const deleting = listed.flatMap(({ metadata }) => (metadata.deletionTimestamp ? keyOf(metadata) : []));
  // A hold that was placed after the list was taken is in `seen`, and is no orphan.
  const { seen } = context.of(holdApi);
  return [...inForce].flatMap(([key, hold]) => (deleting.includes(key) || !seen.has(key) ? hold : []));
}
