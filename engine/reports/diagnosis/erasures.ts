import { type ErasureReport, PAUSED } from "../../erasures/report.ts";
import type { Objection } from "../../expiry/reporting.ts";
import { mergeCounts, sumOf } from "../../rules/count.ts";
import { DAY, roughly } from "../../rules/duration.ts";
import { ERASURE, type Symptom } from "./problem.ts";

/** Most laws give a month. */
const OVERDUE_AFTER = 25 * DAY;
const STUCK = ["Blocked", "Unmapped", "NearMatches"];

/** Where a request stands, as its Complete condition has it. */
export function standingOf({ namespace, name, state, places, unmapped, notReached }: ErasureReport): Objection {
  const is = (reason: string, message: string): Objection => ({ reason, message });
  const reapply = `\`lapse erasure reapply ${name} -n ${namespace}\``;
  if (state === "withdrawn") return is("Withdrawn", "The request was withdrawn before it was complete.");
  if (state === "reappeared")
    return is("Reappeared", `Rows that it erased are back, as after a restore of their tables. Run ${reapply}.`);
  if (state !== "open") {
    const left = sumOf(places, ({ spared = 0, later = 0, shared = 0 }) => spared + later + shared);
    const others = left
      ? ` The account has ${left} rows that are spared by their policy or the map, shared with someone else, or newer than the request.`
      : "";
    const unreached = notReached.length > 0 ? ` It did not reach these policies: ${notReached.join(", ")}.` : "";
    return state === "noMatch"
      ? is("NoMatch", `It matched no record, and erased nothing. Check its subjects for typos.${unreached}`)
      : is("Complete", `Nothing that it reaches is left.${others}${unreached}`);
  }
  const blocks = Object.keys(mergeCounts(places.map(({ blockedBy }) => blockedBy)));
  if (blocks.includes(PAUSED)) return is("Paused", "Records are still to go, and wait for the end of a pause.");
  if (blocks.length > 0) return is("Blocked", `Some records cannot be destroyed: ${blocks.join(", ")}.`);
  if (places.some(({ remaining }) => remaining > 0))
    return is("InProgress", "Records are still to go. If this lasts, see the OnTime condition of their policies.");
  if (places.some(({ awaitsPurge }) => awaitsPurge))
    return is("AwaitingPurges", "A key is still to be shredded, or a purge target has not acknowledged yet.");
  if (unmapped.length > 0) {
    const advice = unmapped.some(({ policyId }) => policyId)
      ? `Some were not covered when the request took effect. If the account is the same person there, run ${reapply}.`
      : "Add each to the DataMap, or remove the rows. Without a map, file another request for the account that they have, under a policy that names its column.";
    const tables = unmapped.map(({ table }) => table).join(", ");
    return is("Unmapped", `These tables have rows of the person, or may, and nothing takes them: ${tables}. ${advice}`);
  }
  const [near, kept] = [sumOf(places, ({ nearMatches = 0 }) => nearMatches), sumOf(places, (place) => place.kept)];
  if (near > 0)
    return is(
      "NearMatches",
      `${near} rows have the account in another letter case, or inside a JSON object, and may be someone else's. Delete those that are the account's. If others stay, withdraw the request.`,
    );
  if (kept === 0) return is("InProgress", "It has not been searched for yet, or a store has not taken it.");
  return is("LegalObligation", `A legal obligation keeps ${kept} records. They go when it ends.`);
}

export function erasureSymptoms(report: ErasureReport, now: number): Symptom[] {
  const { namespace, name, state, effectiveAt } = report;
  const [standing, since] = [standingOf(report), Date.parse(effectiveAt)];
  const about = { ...standing, subject: { kind: ERASURE, namespace, name }, since };
  if (state === "reappeared")
    return [{ ...about, cause: "ErasureReappeared", state: "has been undone", since: undefined }];
  if (state !== "open" || standing.reason === "LegalObligation") return [];
  const cause = STUCK.includes(standing.reason) ? "ErasureStuck" : "Pending";
  return [withAge({ ...about, cause, state: "is not complete" }, now)];
}

/** A request has a legal deadline, so every symptom of one gives its age. */
export function withAge(symptom: Symptom, now: number): Symptom {
  const age = now - (symptom.since ?? now);
  const cause = age > OVERDUE_AFTER ? "ErasureOverdue" : symptom.cause;
  return { ...symptom, cause, state: `${symptom.state}, after ${roughly(age)}` };
}
