import { CAUSES, type Severity } from "../../engine/reports/diagnosis/causes.ts";
import type { Attention, Views } from "../../engine/reports/views/shape.ts";
import { sumOf } from "../../engine/rules/count.ts";
import { destroyedChart, forecastChart } from "../charts.ts";
import { number, plural, span, time, withCode } from "../format.ts";
import { type Html, html } from "../html.ts";
import { archivedFigure, badge, card, figures, type Links, note, type Tone } from "../parts.ts";

const BADGES: Record<Severity, [Tone, string]> = {
  problem: ["bad", "Problem"],
  decision: ["warn", "Decision"],
  notice: ["plain", "Notice"],
};

export function overviewPage(views: Views, links: Links): Html {
  const { policies, attention, obligations, days } = views;
  const [tone, headline, detail] = verdictOn(views);
  const destroyed = sumOf(policies, (policy) => sumOf(policy.days, ({ records }) => records));
  const archived = sumOf(policies, (policy) => sumOf(policy.days, (day) => day.archived));
  const total = (field: "due" | "held"): string => {
    const sum = number(sumOf(policies, (policy) => policy[field] ?? 0));
    return policies.some((policy) => policy[field] === null) ? `At least ${sum}` : sum;
  };
  const verdict = html`<div class="verdict ${tone}"><p><strong>${headline}</strong></p><p>${withCode(detail)}</p></div>`;
  const { notices = [], open = [] } = Object.groupBy(attention, ({ severity }) =>
    severity === "notice" ? "notices" : "open",
  );
  const needs = open.length > 0 && card("Needs a person", attentionList(open, links));
  const worthKnowing = notices.length > 0 && card("Worth knowing", attentionList(notices, links));
  if (policies.length === 0) return html`${verdict}${needs}${worthKnowing}`;
  return html`${verdict}
${figures([
  [`Destroyed in ${plural(days.length, "day")}`, number(destroyed)],
  ...archivedFigure(`Archived in ${plural(days.length, "day")}`, archived),
  ["Due now", total("due")],
  ["Overdue, and kept by law", total("held")],
  ["Open legal obligations", number(obligations.filter(({ endedAt }) => endedAt === null).length)],
])}
${needs || card("Needs a person", note("Nothing does."))}${worthKnowing}
<div class="columns">${destroyedChart(views, policies)}${forecastChart(views, policies)}</div>`;
}

function verdictOn({ policies, stores, attention, chains, lagObjectiveSeconds }: Views): [Tone, string, string] {
  if (stores.some(({ error }) => error))
    return [
      "bad",
      "Lapse cannot tell whether everything is on time",
      `A store could not be read. These figures lack it, or are as old as the time at the foot of the page.`,
    ];
  const inForce = policies.filter(({ state }) => state !== "deleted" && state !== "notInForce");
  const behind = policies.filter(({ state }) => state === "late" || state === "stopped").length;
  const tooLong = "Data is being kept for longer than its rule says.";
  if (behind > 0)
    return [
      "bad",
      `${number(behind)} of ${plural(inForce.length, "policy", "policies")} ${behind === 1 ? "is" : "are"} late or stopped`,
      tooLong,
    ];
  const keeping = attention.find(({ cause }) => CAUSES[cause].effect);
  if (keeping) return ["bad", keeping.title, tooLong];
  if (inForce.length === 0)
    return [
      "warn",
      "No policy is in force",
      "Nothing goes by its age yet. `lapse suggest` prints policies to start from.",
    ];
  const catchingUp = attention.find(({ cause }) => cause === "CatchingUp");
  if (catchingUp) return ["warn", catchingUp.title, catchingUp.advice];
  const detail = `${plural(inForce.length, "policy is", "policies are")} in force, and within the objective of ${span(lagObjectiveSeconds)}.${chains ? "" : " The audit log is still being checked."}`;
  const problems = attention.filter(({ isProblem }) => isProblem).length;
  return problems > 0
    ? ["warn", `Expiry is on time, with ${plural(problems, "problem")} to mend`, detail]
    : ["good", "Everything is on time", detail];
}

function attentionList(items: readonly Attention[], links: Links): Html {
  const entry = ({ severity, title, advice, policy, since }: Attention): Html =>
    html`<li>${badge(...BADGES[severity])}<div>
<strong>${policy ? html`<a href="${links.policy(policy)}">${title}</a>` : title}</strong><p>${withCode(advice)}</p>${since && severity !== "notice" && note("Since ", time(since))}</div></li>`;
  return html`<ul class="attention">${items.map(entry)}</ul>`;
}
