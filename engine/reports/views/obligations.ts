import type { Snapshot } from "../../db/store.ts";
import type { ErasureReport } from "../../erasures/report.ts";
import { count, sumOf } from "../../rules/count.ts";
import { type Scope, SUBJECT_KINDS, storedScope } from "../../rules/hold.ts";
import { formatInstant, formatInstantOrNull } from "../../rules/instant.ts";
import { minimumInWords, minimumSpec } from "../../rules/minimum.ts";
import { tableReach } from "../../rules/reach.ts";
import { keyOf } from "../../rules/resource.ts";
import { CAUSES } from "../diagnosis/causes.ts";
import { standingOf } from "../diagnosis/erasures.ts";
import { selectionInWords } from "./ruleInWords.ts";
import type { HoldSpan, MinimumSpan } from "./views.sql.ts";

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

type Span = HoldSpan | MinimumSpan;

/** How many records each rule keeps, by namespace/name. Undefined until they have been counted. */
type Kept = ReadonlyMap<string, number> | undefined;

/** Several stores may have the same rule. It is effective only if it is so in all of them. */
function eachOnce<Rule extends Span>(rules: readonly Rule[]): Rule[] {
  const alike = Map.groupBy(rules, (rule) => `${keyOf(rule)}/${rule.releasedAt === null}`);
  return [...alike.values()].map((all) => ({
    ...(all.at(-1) as Rule),
    isEffective: all.every((rule) => rule.isEffective),
  }));
}

function stateOf({ releasedAt, isEffective }: Span, isReadable: boolean): Obligation["state"] {
  if (releasedAt !== null) return "ended";
  return !isReadable ? "unreadable" : isEffective ? "active" : "pending";
}

export function minimumViews(minimums: readonly MinimumSpan[], kept: Kept): Obligation[] {
  return eachOnce(minimums).map((minimum) => {
    const { namespace, name, spec: stored, placedAt, releasedAt } = minimum;
    const spec = minimumSpec.safeParse(stored).data;
    return {
      kind: "Retention minimum",
      namespace,
      name,
      reason: spec?.reason ?? null,
      requestedBy: spec?.requestedBy ?? null,
      state: stateOf(minimum, spec !== undefined),
      reach: spec
        ? `It keeps ${minimumInWords(spec)}. ${(spec.table && selectionInWords(spec.table)) ?? ""}`.trim()
        : "Unknown",
      gap: null,
      kept: releasedAt === null ? (kept?.get(`${namespace}/${name}`) ?? null) : 0,
      openedAt: formatInstant(placedAt),
      endedAt: formatInstantOrNull(releasedAt),
    };
  });
}

export function erasureView(report: ErasureReport, showSecrets: boolean): Obligation {
  const { namespace, name, reference, state, notReached, places, effectiveAt, endedAt } = report;
  const erased = count(sumOf(places, (place) => place.erased + place.dependents));
  const remaining = count(sumOf(places, (place) => place.remaining));
  const { reason, message } = standingOf(report);
  const gaps = [
    state === "reappeared" && CAUSES.ErasureReappeared.means,
    state === "open" && reason !== "LegalObligation" && (showSecrets ? message : `It is open: ${reason}.`),
    notReached.length > 0 &&
      `These policies have accounts, and were deleted or had not set \`erasure: true\`: ${notReached.join(", ")}.`,
  ].filter(Boolean);
  return {
    kind: "Erasure request",
    namespace,
    requestedBy: null,
    ...(showSecrets ? { name, reason: reference } : { name: null, reason: null }),
    state: state === "open" || state === "reappeared" ? "active" : state === "noMatch" ? "complete" : state,
    reach:
      state === "noMatch"
        ? "It matched nothing."
        : `${erased} erased${state === "open" ? `, and ${remaining} still to go` : ""}.`,
    gap: gaps.join(" ") || null,
    kept: sumOf(places, ({ kept }) => kept),
    openedAt: effectiveAt,
    endedAt,
  };
}

export function holdViews(
  holds: readonly HoldSpan[],
  kept: Kept,
  snapshots: readonly Snapshot[],
  showSecrets: boolean,
): Obligation[] {
  const byNamespace = Map.groupBy(snapshots, ({ rules }) => rules.namespace);
  return eachOnce(holds).map((hold) => {
    const { namespace, name, reason, requestedBy, placedAt, releasedAt, scope: stored } = hold;
    const scope = storedScope.safeParse(stored).data;
    const isOpen = releasedAt === null;
    const missed = isOpen && scope ? tableReach(byNamespace.get(namespace) ?? [], scope).tablesOutOfReach : [];
    return {
      kind: "Legal hold",
      namespace,
      ...(showSecrets ? { name, reason, requestedBy } : { name: null, reason: null, requestedBy: null }),
      state: stateOf(hold, scope !== undefined),
      reach: scope ? reachInWords(scope, showSecrets) : "Unknown",
      gap:
        missed.length > 0
          ? `These policies have no column for its subjects, and go on deleting what no foreign key ties to a held row: ${missed.join(", ")}. Add one under their subjects, or suspend them.`
          : null,
      kept: isOpen ? (kept?.get(`${namespace}/${name}`) ?? null) : 0,
      openedAt: formatInstant(placedAt),
      endedAt: formatInstantOrNull(releasedAt),
    };
  });
}

function reachInWords(scope: Scope, showSecrets: boolean): string {
  if (!showSecrets) return "Not shown";
  const counted = SUBJECT_KINDS.filter((kind) => scope[kind].length > 0).map(
    (kind) => `${scope[kind].length.toLocaleString("en-US")} ${scope[kind].length === 1 ? kind.slice(0, -1) : kind}`,
  );
  const bound = (word: string, at: number | null): string[] =>
    at === null ? [] : [`${word} ${formatInstant(at).slice(0, 10)}`];
  const subjects = scope.all ? ["The whole namespace"] : counted;
  return [...subjects, ...bound("from", scope.from), ...bound("until", scope.until)].join(", ");
}
