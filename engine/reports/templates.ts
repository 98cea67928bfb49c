import type { Bucket } from "../expiry/forecast.ts";
import { emptyMeasure, type Measure, type Objection } from "../expiry/reporting.ts";
import { mergeCounts, sumOf } from "../rules/count.ts";
import type { Policy } from "../rules/rules.ts";

export interface TemplateMeasure extends Measure {
  /** The schemas in which it has stopped, while others go on. Its counts leave out those that could not be counted. */
  stoppedIn?: (Objection & { schema: string })[];
}

/** A template's parts, added up. */
export function sumParts(template: Policy, parts: readonly { schema: string; measure: Measure }[]): TemplateMeasure {
  const all = parts.map(({ measure }) => measure);
  const earliest = (time: (measure: Measure) => number | null | undefined): number | undefined => {
    const least = Math.min(...all.map((measure) => time(measure) ?? Infinity));
    return least < Infinity ? least : undefined;
  };
  const stoppedIn = parts.flatMap(({ schema, measure: { trouble } }) => (trouble ? { schema, ...trouble } : []));
  const isStopped = all.length > 0 && stoppedIn.length === all.length;
  const buckets = Map.groupBy(
    all.flatMap(({ forecast }) => forecast),
    ({ at, width }) => `${at}/${width}`,
  );
  const minimums = Map.groupBy(
    all.flatMap((measure) => measure.minimums ?? []),
    ({ name }) => name,
  );
  return {
    ...emptyMeasure(template.id),
    ...(isStopped ? { trouble: all[0]?.trouble, isUnknown: all.some(({ isUnknown }) => isUnknown) } : { stoppedIn }),
    due: sumOf(all, ({ due }) => due),
    held: sumOf(all, ({ held }) => held),
    retained: sumOf(all, ({ retained = 0 }) => retained),
    blockedBy: mergeCounts(all.map(({ blockedBy }) => blockedBy)),
    // What is due in a schema that has stopped is that schema's problem.
    oldestDueAt: earliest(({ oldestDueAt, trouble }) => (trouble && !isStopped ? null : oldestDueAt)) ?? null,
    blockedSince: earliest(({ blockedSince }) => blockedSince),
    missedAt: earliest(({ missedAt }) => missedAt),
    forecast: [...buckets.values()].map((alike) => ({
      ...(alike[0] as Bucket),
      records: sumOf(alike, ({ records }) => records),
    })),
    minimums: [...minimums].map(([name, ways]) => ({
      name,
      isWhole: ways.filter(({ isWhole }) => isWhole).length >= all.length,
    })),
    rateLimit: all.find(({ rateLimit }) => rateLimit)?.rateLimit,
    isScanning: all.some(({ isScanning }) => isScanning),
    waitsOnTarget: all.every(({ due, waitsOnTarget }) => due === 0 || waitsOnTarget),
    isIdle: all.every(({ isIdle }) => isIdle),
    rest: all.find(({ rest }) => rest)?.rest,
  };
}
