import type { Attention, Views } from "../../engine/reports/views/shape.ts";
import { sumOf } from "../../engine/rules/count.ts";
import { destroyedChart, forecastChart } from "../charts.ts";
import { number, plural, span, withCode } from "../format.ts";
import { type Html, html } from "../html.ts";
import { badge, card, figures, type Links, note, type Tone } from "../parts.ts";

export function overviewPage(views: Views, links: Links): Html {
  const { policies, attention, obligations, days } = views;
  const [tone, headline, detail] = verdictOn(views);
  const destroyed = sumOf(policies, (policy) => sumOf(policy.days, ({ records }) => records));
  const verdict = html`<div class="verdict ${tone}"><p><strong>${headline}</strong></p><p>${withCode(detail)}</p></div>`;
  const needs = attention.length > 0 && card("Needs a person", attentionList(attention, links));
  if (policies.length === 0) return html`${verdict}${needs}`;
  return html`${verdict}
${figures([
  [`Destroyed in ${plural(days.length, "day")}`, number(destroyed)],
  ["Due now", number(sumOf(policies, ({ due }) => due))],
  ["Overdue, and kept by law", number(sumOf(policies, ({ held }) => held))],
  ["Open legal obligations", number(obligations.filter(({ endedAt }) => endedAt === null).length)],
])}
${needs || card("Needs a person", note("Nothing does."))}
<div class="columns">${destroyedChart(views, policies)}${forecastChart(views, policies)}</div>`;
}

function verdictOn({ policies, stores, attention, lagObjectiveSeconds }: Views): [Tone, string, string] {
  if (stores.some(({ error }) => error))
    return ["bad", "Lapse cannot tell whether everything is on time", "A store could not be read."];
  const inForce = policies.filter(({ state }) => state !== "deleted" && state !== "notInForce");
  const behind = policies.filter(({ state }) => state === "late" || state === "stopped").length;
  if (inForce.length === 0)
    return [
      "warn",
      "No policy is in force",
      "Lapse destroys nothing yet. `lapse suggest` prints policies to start from.",
    ];
  if (behind > 0)
    return [
      "bad",
      `${number(behind)} of ${plural(inForce.length, "policy", "policies")} ${behind === 1 ? "is" : "are"} late or stopped`,
      "Data is being kept for longer than its rule says.",
    ];
  const detail = `${plural(inForce.length, "policy is", "policies are")} in force, and within the objective of ${span(lagObjectiveSeconds)}.`;
  const problems = attention.filter(({ isProblem }) => isProblem).length;
  return problems > 0
    ? ["warn", `Expiry is on time, with ${plural(problems, "problem")} to mend`, detail]
    : ["good", "Everything is on time", detail];
}

export function attentionList(items: readonly Attention[], links?: Links): Html {
  const entry = ({ isProblem, title, advice, policy }: Attention): Html =>
    html`<li>${isProblem ? badge("bad", "Problem") : badge("warn", "Decision")}<div>
<strong>${policy && links ? html`<a href="${links.policy(policy)}">${title}</a>` : title}</strong><p>${withCode(advice)}</p></div></li>`;
  return html`<ul class="attention">${items.map(entry)}</ul>`;
}
