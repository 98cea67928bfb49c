import { erasuresSince } from "../../../engine/erasures/erasures.sql.ts";
import { type ErasureReport, PAUSED, reportErasures } from "../../../engine/erasures/report.ts";
import { mergeCounts, sumOf } from "../../../engine/rules/count.ts";
import { keyOf, splitKey } from "../../../engine/rules/resource.ts";
import { isInEffect } from "../../../engine/rules/status.ts";
import { tryEach } from "../../../engine/runtime/loop.ts";
import { type Finding, met, unmet } from "../../runtime/conditions.ts";
import type { Context } from "../../runtime/context.ts";
import { type ErasureStatus, erasureApi } from "./api.ts";
import { dateEntry, removeEntry } from "./ledger.ts";

/** The reasons of the Complete condition that leave nothing to do. */
export const ENDED = ["Complete", "NoMatch", "Withdrawn"];

/**
 * Follows every open erasure, whether or not its resource is still there, and completes those that have left nothing.
 * It counts those that have reappeared into `reappeared`, by namespace.
 * True if it completed any: that is work, and not counting, so the next round need not wait for it.
 */
export async function surveyErasures(context: Context, reappeared: Map<string, number>): Promise<boolean> {
  const { engine, health, leading } = context;
  const { board } = context.of(erasureApi);
  const { results } = await health.inEach(engine.stores.values(), ({ database }) => erasuresSince(database));
  const back = new Set([...results.values()].flat().flatMap((each) => (each.reappeared ? keyOf(each) : [])));
  reappeared.clear();
  for (const [namespace, keys] of Map.groupBy(back, (key) => splitKey(key).namespace))
    reappeared.set(namespace, keys.length);
  const resources = new Map(board.all().map((resource) => [keyOf(resource.metadata), resource]));
  const unreported = [...resources.values()].filter(
    (each) =>
      isInEffect(board.conditionOf(each, "Ready")) &&
      !ENDED.includes(board.conditionOf(each, "Complete")?.reason ?? ""),
  );
  const wanted = [...[...results.values()].flat(), ...unreported.map(({ metadata }) => metadata)];
  const byNamespace = Map.groupBy(wanted, (each) => each.namespace);
  const open = new Set([...results.values()].flat().map(keyOf)).difference(back);
  let hasCompleted = false;
  await tryEach(byNamespace, async ([namespace, group]) => {
    leading.throwIfAborted();
    const stores = health.storesOf(namespace);
    if (stores.some((store) => health.isDown(store))) return;
    const names = group.map(({ name }) => name);
    for (const report of await reportErasures(engine, stores, namespace, names, true)) {
      if (report.state === "withdrawn") await removeEntry(context, report);
      else if (report.endedAt) await dateEntry(context, report, { completedAt: Date.parse(report.endedAt) });
      hasCompleted ||= report.endedAt !== null && open.has(keyOf(report));
      const resource = resources.get(keyOf(report));
      // A request that reuses the name has erased nothing.
      if (resource && board.conditionOf(resource, "Ready")?.reason !== "Changed")
        await board.amend(resource, statusOf(report), [completeness(report)]);
    }
  });
  return hasCompleted;
}

function statusOf(report: ErasureReport): ErasureStatus {
  const blockedBy = mergeCounts(report.places.map((place) => place.blockedBy));
  return {
    erased: sumOf(report.places, ({ erased, dependents }) => erased + dependents),
    kept: sumOf(report.places, ({ kept }) => kept),
    remaining: sumOf(report.places, ({ remaining }) => remaining),
    nearMatches: sumOf(report.places, ({ nearMatches = 0 }) => nearMatches) || undefined,
    left: sumOf(report.places, ({ spared = 0, later = 0, shared = 0 }) => spared + later + shared) || undefined,
    unmapped: report.unmapped.length > 0 ? report.unmapped.map(({ table }) => table) : undefined,
    blockedBy: Object.keys(blockedBy).length > 0 ? blockedBy : undefined,
    notReached: report.notReached.length > 0 ? report.notReached : undefined,
    completedAt: (report.state !== "withdrawn" && report.endedAt) || undefined,
    reappeared: report.reappeared,
  };
}

function completeness(report: ErasureReport): Finding {
  const { kept = 0, remaining = 0, blockedBy, nearMatches, unmapped, left } = statusOf(report);
  const not = (reason: string, message: string): Finding => unmet("Complete", reason, message);
  if (report.state === "withdrawn") return not("Withdrawn", "The request was withdrawn before it was complete.");
  if (report.state === "reappeared")
    return not(
      "Reappeared",
      `Rows that it erased are back, as after a restore of their tables. Run: lapse erasure reapply ${report.name} -n ${report.namespace}`,
    );
  if (report.state !== "open") {
    const others = left
      ? ` The account has ${left} rows that are spared by their policy or the map, shared with someone else, or newer than the request.`
      : "";
    const unreached =
      report.notReached.length > 0 ? ` It did not reach these policies: ${report.notReached.join(", ")}.` : "";
    if (report.state === "noMatch")
      return met(
        "Complete",
        "NoMatch",
        `It matched no record, and erased nothing. Check its subjects for typos.${unreached}`,
      );
    return met("Complete", "Complete", `Nothing that it reaches is left.${others}${unreached}`);
  }
  if (blockedBy?.[PAUSED]) return not("Paused", "Records are still to go, and wait for `lapse resume`.");
  if (blockedBy) return not("Blocked", "Some records cannot be destroyed. status.blockedBy has the causes.");
  if (remaining > 0)
    return not("InProgress", "Records are still to go. If this lasts, see the OnTime condition of their policies.");
  if (report.places.some(({ awaitsPurge }) => awaitsPurge))
    return not("AwaitingPurges", "A purge target has not acknowledged yet.");
  if (unmapped) {
    const advice = report.unmapped.some(({ policyId }) => policyId)
      ? `The map has gained some since the request. To erase there too, run: lapse erasure reapply ${report.name} -n ${report.namespace}`
      : "Add each to the DataMap, or remove the rows. Without a map, file another request for the account that they have, under a policy that names its column.";
    return not(
      "Unmapped",
      `These tables have rows of the person, or may, and nothing takes them: ${unmapped.join(", ")}. ${advice}`,
    );
  }
  if (nearMatches)
    return not(
      "NearMatches",
      `${nearMatches} rows have the account in another letter case, or inside a JSON object, and may be someone else's. Delete those that are the account's. If others stay, withdraw the request.`,
    );
  if (kept === 0) return not("InProgress", "A store has not taken the request yet.");
  return not("LegalObligation", `A legal obligation keeps ${kept} records. They go when it ends.`);
}
