import { blockedCauseInWords } from "../../engine/reports/diagnosis/blocked.ts";
import type { PolicyView } from "../../engine/reports/views/policies.ts";
import type { RuleInWords } from "../../engine/reports/views/ruleInWords.ts";
import type { Views } from "../../engine/reports/views/shape.ts";
import { sumOf } from "../../engine/rules/count.ts";
import { destroyedChart, forecastChart, lagChart } from "../charts.ts";
import { number, plural, span, time, withCode } from "../format.ts";
import { type Html, html } from "../html.ts";
import { archivedFigure, card, figures, note, stateBadge, table } from "../parts.ts";
import { authors } from "./schedule.ts";

export function policyPage(views: Views, policy: PolicyView): Html {
  const { versions, obstacle, waiting, blockedBy } = policy;
  const rule = versions[0]?.rule;
  const head = html`<div class="card rule"><h3>${rule?.subject ?? "The rule"} ${stateBadge(policy)}</h3>${ruleText(rule)}
${policy.rest && html`<p class="verdict plain">${policy.rest}</p>`}
${obstacle && html`<p class="verdict ${policy.state === "catchingUp" ? "plain" : "bad"}">${withCode(obstacle.message)}</p>`}</div>
${waiting && waitingCard(waiting)}`;
  if (versions.length === 0) return head;
  const dependents = sumOf(policy.days, (day) => day.dependents);
  return html`${head}
${figures([
  ["Destroyed in all", number(policy.destroyed)],
  ...archivedFigure("Archived in all", policy.archived),
  ["Due now", number(policy.due)],
  ["Overdue, and kept by law", number(policy.held)],
  ["Lag now", policy.lagSeconds === null ? "Unknown" : span(policy.lagSeconds)],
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
      { heading: "Who", cell: ({ by, approvedBy }) => authors(by, approvedBy) },
    ],
    "",
  ),
)}`;
}

function ruleText(rule: RuleInWords | null | undefined): Html {
  if (rule === undefined) return note("No version has come into force.");
  if (rule === null) return note("This release of Lapse cannot read the rule.");
  return html`<p>${withCode(rule.summary)}</p>${rule.details.length > 0 && note(withCode(rule.details.join(" ")))}`;
}

function waitingCard({ message, wouldDestroy }: NonNullable<PolicyView["waiting"]>): Html {
  return card(
    "A change that is not in force",
    wouldDestroy !== null &&
      html`<p>It would destroy <strong>${plural(wouldDestroy, "more record")}</strong> within an hour.</p>`,
    note(withCode(message)),
  );
}
