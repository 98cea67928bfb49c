import { CAUSES, type CauseName } from "../../engine/reports/diagnosis/causes.ts";
import type { Obligation } from "../../engine/reports/views/obligations.ts";
import type { Attention, Views } from "../../engine/reports/views/shape.ts";
import { sumOf } from "../../engine/rules/count.ts";
import { date, plural, span } from "../format.ts";
import { type Html, html } from "../html.ts";
import { badge, card, note, type Tone } from "../parts.ts";

const OF_HOLDS: CauseName[] = ["HoldNotActive", "HoldIncomplete", "MinimumNotActive"];
const OF_ERASURES: CauseName[] = ["ErasureOverdue", "ErasureStuck", "ErasureReappeared", "MapIncomplete"];
/** So that it stays one page. */
const BREACHES_SHOWN = 4;

/** The first page of a report: whether each promise was kept. */
export function promisesPage({
  policies,
  obligations,
  attention,
  chains,
  stores,
  days,
  lagObjectiveSeconds,
}: Views): Html {
  const isBlind = stores.some(({ error }) => error);
  const among = (causes: readonly CauseName[]): Attention[] => attention.filter(({ cause }) => causes.includes(cause));
  const ofKind = (kind: Obligation["kind"], ...states: Obligation["state"][]): number =>
    obligations.filter((each) => each.kind === kind && states.includes(each.state)).length;
  function promise(title: string, breaches: readonly Attention[], evidence: string, doubt?: string | false): Html {
    const unbroken: [Tone, string] = doubt ? ["warn", doubt] : ["good", "Kept"];
    const [tone, word]: [Tone, string] = isBlind
      ? ["warn", "Unknown"]
      : breaches.length > 0
        ? ["bad", "Not kept"]
        : unbroken;
    const more =
      breaches.length > BREACHES_SHOWN && note(`And ${breaches.length - BREACHES_SHOWN} more, under Overview.`);
    return html`<li>${badge(tone, word)}<div><strong>${title}</strong>${breaches.slice(0, BREACHES_SHOWN).map((each) => html`<p>${each.title}.</p>`)}${more}${note(evidence)}</div></li>`;
  }

  const history = policies.flatMap((policy) => policy.days);
  const longest = history.reduce((most, { maxLagSeconds }) => Math.max(most, maxLagSeconds ?? 0), 0);
  const lateDays = new Set(
    history.flatMap(({ day, maxLagSeconds }) => ((maxLagSeconds ?? 0) > lagObjectiveSeconds ? day : [])),
  );
  const entries = sumOf(chains ?? [], (chain) => ("entries" in chain ? chain.entries : 0));
  const gaps = sumOf(chains ?? [], (chain) => ("gaps" in chain ? chain.gaps.length : 0));
  const items = [
    promise(
      "Data goes when its time is up",
      attention.filter(({ cause }) => CAUSES[cause].effect && !OF_ERASURES.includes(cause)),
      `${plural(
        sumOf(history, ({ records }) => records),
        "record",
      )} went. The longest wait was ${span(longest)}, and the objective is ${span(lagObjectiveSeconds)}. It was exceeded on ${plural(lateDays.size, "day")}.`,
      (lateDays.size > 0 || policies.some(({ state }) => state === "catchingUp")) && "In part",
    ),
    promise(
      "Every hold and minimum is in force",
      among(OF_HOLDS),
      `${plural(ofKind("Legal hold", "active"), "hold")} and ${plural(ofKind("Retention minimum", "active"), "minimum")} are active.`,
    ),
    promise(
      "People who ask are erased",
      among(OF_ERASURES),
      `${plural(ofKind("Erasure request", "complete"), "request was", "requests were")} completed, and ${plural(ofKind("Erasure request", "active"), "is", "are")} open.`,
    ),
    promise(
      "Every destruction has a receipt that verifies",
      among(["AuditBroken", "AuditGap"]),
      `The audit log has ${plural(entries, "entry", "entries")}.${gaps > 0 ? " It lost some in a restore, which was acknowledged." : ""}`,
      chains === null
        ? "Unknown"
        : chains.some((chain) => "gaps" in chain && chain.gaps.length + chain.lost.length > 0) && "In part",
    ),
  ];
  return card(`From ${date(days[0] ?? "")} to ${date(days.at(-1) ?? "")}`, html`<ul class="attention">${items}</ul>`);
}
