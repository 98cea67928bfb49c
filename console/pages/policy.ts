import { blockedCauseInWords } from "../../engine/reports/views/attention.ts";
import type { PolicyView } from "../../engine/reports/views/policies.ts";
import type { Views } from "../../engine/reports/views/shape.ts";
import { sumOf } from "../../engine/rules/count.ts";
import { destroyedChart, forecastChart, lagChart } from "../charts.ts";
import { number, plural, span, time, withCode } from "../format.ts";
import { type Html, html } from "../html.ts";
import { card, figures, note, stateBadge, table } from "../parts.ts";
import { ruleText } from "./schedule.ts";

export function policyPage(views: Views, policy: PolicyView): Html {
  const { versions, obstacle, waiting, blockedBy } = policy;
  const rule = versions[0]?.rule;
  const head = html`<div class="card rule"><h3>${rule?.subject ?? "The rule"} ${stateBadge(policy)}</h3>${ruleText(rule)}
${policy.rest && html`<p class="verdict plain">${policy.rest}</p>`}
${obstacle && html`<p class="verdict bad">${withCode(obstacle.message)}</p>`}</div>
${waiting && waitingCard(waiting)}`;
  if (versions.length === 0) return head;
  const dependents = sumOf(policy.days, (day) => day.dependents);
  return html`${head}
${figures([
  ["Destroyed in all", number(policy.destroyed)],
  ["Due now", number(policy.due)],
  ["Overdue, and kept by law", number(policy.held)],
  ["Lag now", span(policy.lagSeconds)],
])}
<div class="columns">${destroyedChart(views, [policy])}${forecastChart(views, [policy])}${lagChart(views, policy)}
${card(
  "Blocked rows",
  table(
    Object.entries(blockedBy),
    [
      { heading: "Cause", cell: ([cause]) => [html`<p>${cause}</p>`, note(blockedCauseInWords(cause))] },
      { heading: "Rows", cell: ([, rows]) => number(rows), isNumber: true },
    ],
    "Nothing is blocked.",
  ),
  dependents > 0 && note(`In this period, ${plural(dependents, "dependent row")} went with their parents.`),
)}</div>
${card(
  "Versions",
  table(
    versions,
    [
      { heading: "Version", cell: ({ version }) => version },
      { heading: "In force from", cell: ({ inForceAt }) => time(inForceAt) },
      { heading: "Rule", cell: (version) => ruleText(version.rule) },
    ],
    "",
  ),
)}`;
}

function waitingCard({ message, wouldDestroy }: NonNullable<PolicyView["waiting"]>): Html {
  return card(
    "A change that is not in force",
    wouldDestroy !== null &&
      html`<p>It would destroy <strong>${plural(wouldDestroy, "more record")}</strong> within an hour.</p>`,
    note(withCode(message)),
  );
}
