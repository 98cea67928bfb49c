import { type ErasureReport, totalOf } from "../../erasures/report.ts";
import { formatInstant, formatInstantOrNull } from "../../rules/instant.ts";
import { minimumInWords, minimumSpec } from "../../rules/minimum.ts";
import { selectionInWords } from "./ruleInWords.ts";
import type { MinimumSpan } from "./views.sql.ts";

/** A rule that overrules the policies. Subjects are counted, and never listed. */
export interface Obligation {
  kind: "Legal hold" | "Retention minimum" | "Erasure request";
  namespace: string;
  /** Null where it is secret. */
  name: string | null;
  reason: string | null;
  requestedBy: string | null;
  state: "active" | "pending" | "unreadable" | "ended" | "complete" | "withdrawn";
  reach: string;
  /** What it should reach and does not, with the way out. */
  gap: string | null;
  /** What it keeps, or for an erasure what is kept from it. Null until the records have been counted. */
  kept: number | null;
  openedAt: string;
  endedAt: string | null;
}

/** `minimums` are from every store, so one may be there several times. `kept` is by namespace/name. */
export function minimumViews(
  minimums: readonly MinimumSpan[],
  kept: ReadonlyMap<string, number> | undefined,
): Obligation[] {
  const copies = Map.groupBy(
    minimums,
    ({ namespace, name, releasedAt }) => `${namespace}/${name}/${releasedAt === null}`,
  );
  return [...copies.values()].map((all) => {
    const { namespace, name, spec: stored, placedAt, releasedAt } = all.at(-1) as MinimumSpan;
    const spec = minimumSpec.safeParse(stored).data;
    const inForce = all.every(({ isEffective }) => isEffective) ? "active" : "pending";
    const isOpen = releasedAt === null;
    return {
      ...{
        kind: "Retention minimum",
        namespace,
        name,
        reason: spec?.reason ?? null,
        requestedBy: spec?.requestedBy ?? null,
      },
      state: !isOpen ? "ended" : spec ? inForce : "unreadable",
      reach: spec
        ? `It keeps ${minimumInWords(spec)}. ${(spec.table && selectionInWords(spec.table)) ?? ""}`.trim()
        : "Unknown",
      gap: null,
      kept: isOpen ? (kept?.get(`${namespace}/${name}`) ?? null) : 0,
      openedAt: formatInstant(placedAt),
      endedAt: formatInstantOrNull(releasedAt),
    };
  });
}

export function erasureView(report: ErasureReport, showSecrets: boolean): Obligation {
  const { namespace, name, reference, state, notReached, places, effectiveAt, endedAt } = report;
  const erased = totalOf(report, (place) => place.erased + place.dependents).toLocaleString("en-US");
  const remaining = totalOf(report, (place) => place.remaining).toLocaleString("en-US");
  const causes = [...new Set(places.flatMap(({ blockedBy }) => Object.keys(blockedBy)))];
  const gaps = [
    ...(causes.length > 0 ? [`Some records are blocked: ${causes.join(", ")}.`] : []),
    ...(notReached.length > 0
      ? [`These policies have accounts, and were deleted or had not set \`erasure: true\`: ${notReached.join(", ")}.`]
      : []),
  ];
  return {
    ...{ kind: "Erasure request", namespace, requestedBy: null },
    ...(showSecrets ? { name, reason: reference } : { name: null, reason: null }),
    state: state === "open" ? "active" : state,
    reach: `${erased} erased${state === "open" ? `, and ${remaining} still to go` : ""}.`,
    gap: gaps.join(" ") || null,
    kept: totalOf(report, ({ kept }) => kept),
    openedAt: effectiveAt,
    endedAt,
  };
}
