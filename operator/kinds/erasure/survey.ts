import { erasuresSince } from "../../../engine/erasures/erasures.sql.ts";
import { type ErasureReport, reportErasures } from "../../../engine/erasures/report.ts";
import { standingOf } from "../../../engine/reports/diagnosis/erasures.ts";
import { mergeCounts, sumOf } from "../../../engine/rules/count.ts";
import { keyOf, splitKey } from "../../../engine/rules/resource.ts";
import { isInEffect } from "../../../engine/rules/status.ts";
import { tryEach } from "../../../engine/runtime/loop.ts";
import type { Finding } from "../../runtime/conditions.ts";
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
  for (const namespace of context.erasures.keys()) if (!byNamespace.has(namespace)) context.erasures.delete(namespace);
  let hasCompleted = false;
  await tryEach(byNamespace, async ([namespace, group]) => {
    leading.throwIfAborted();
    const stores = health.storesOf(namespace);
    if (stores.some((store) => health.isDown(store))) return;
    const names = group.map(({ name }) => name);
    const reports = await reportErasures(engine, stores, namespace, names, true);
    context.erasures.set(namespace, reports);
    for (const report of reports) {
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
  return { type: "Complete", isMet: report.state === "complete" || report.state === "noMatch", ...standingOf(report) };
}
