import type { Change } from "../../audit/totals.ts";
import { formatInstant } from "../../rules/instant.ts";

export interface ChangeView {
  at: string;
  store: string;
  /** A star stands for the whole store. */
  namespace: string;
  what: string;
  /** Null where the log has no name, or the name is a hold's secret. */
  who: string | null;
  reason: string | null;
}

const EVENTS: Record<string, string> = {
  inForce: "came into force",
  retired: "was deleted",
  schemas: "followed schemas that came or went",
  effective: "took effect",
  adopted: "was taken up by another manifest",
  began: "began",
  pinned: "found more of its people",
  tripped: "tripped",
  completed: "was completed",
};

const text = (value: unknown): string | null => (typeof value === "string" ? value : null);

/** An audit entry in words. Only fields that are named here are shown, so an entry of a newer kind gives nothing away. */
export function changeInWords(
  store: string,
  { at, namespace, kind, detail }: Change,
  showSecrets: boolean,
): ChangeView {
  const happened = EVENTS[String(detail.event)] ?? `was ${text(detail.event) ?? "changed"}`;
  const hold = showSecrets ? `legal hold ${detail.hold}` : "a legal hold";
  const sentences: Record<string, string> = {
    policy: `Policy ${detail.policy}, version ${detail.version}, ${happened}${detail.ages ? `: ${detail.ages}` : ""}.${detail.approvedBy ? ` It was approved by ${detail.approvedBy}.` : ""}`,
    map: `The map ${detail.map} ${happened}${detail.maps ? `: ${detail.maps}` : ""}.`,
    minimum: `Minimum ${detail.minimum} ${happened}${detail.keeps ? `: it keeps ${detail.keeps}` : ""}.`,
    breaker: `The breaker of policy ${detail.policy} ${happened}.`,
    restore: `Rows of policy ${detail.policy} were restored: ${detail.restored}.`,
    archive:
      detail.event === "found"
        ? `Records of policy ${detail.policy} were found in files that the store had forgotten: ${detail.records}.`
        : `Policy ${detail.policy} gave up on ${detail.records} records in files that are gone, and ${detail.copies} copies with no key.`,
    pause: "Destroying was paused.",
    resume: "Destroying was resumed.",
    gap: "It was acknowledged that the log lost its end.",
    abandon: "The keyring was abandoned.",
    handover: `The store was handed over to a ${detail.to}.`,
  };
  const secretSentences: Record<string, string> = {
    hold: `${hold.charAt(0).toUpperCase()}${hold.slice(1)} ${happened}.`,
    erasure: `${showSecrets ? `Erasure request ${detail.erasure}` : "An erasure request"} ${happened}.`,
    export: `An export of ${detail.hold === undefined ? "a person's records" : hold} ${happened}.`,
  };
  const mayQuote = kind in sentences || (showSecrets && kind in secretSentences);
  return {
    at: formatInstant(at),
    store,
    namespace,
    what: sentences[kind] ?? secretSentences[kind] ?? `An entry of the kind “${kind}” was written.`,
    who: mayQuote ? (text(detail.by) ?? text(detail.requestedBy)) : null,
    reason: mayQuote ? text(detail.reason) : null,
  };
}
