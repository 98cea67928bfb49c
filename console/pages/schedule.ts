import type { PolicyView } from "../../engine/reports/views/policies.ts";
import type { RuleInWords } from "../../engine/reports/views/ruleInWords.ts";
import type { Views } from "../../engine/reports/views/shape.ts";
import { date, number, size, withCode } from "../format.ts";
import { type Html, html } from "../html.ts";
import { type Column, card, type Links, note, policyLink, stateBadge, table } from "../parts.ts";

export function ruleText(rule: RuleInWords | null | undefined): Html {
  if (rule === undefined) return note("No version has come into force.");
  if (rule === null) return note("This release of Lapse cannot read the rule.");
  return html`<p>${withCode(rule.summary)}</p>${rule.details.length > 0 && note(withCode(rule.details.join(" ")))}`;
}

export function schedulePage({ policies, tablesWithoutPolicy, stores }: Views, links: Links): Html {
  const columns: Column<PolicyView>[] = [
    { heading: "Data", cell: ({ versions }) => html`<strong>${versions[0]?.rule?.subject ?? "None yet"}</strong>` },
    { heading: "What goes, and when", cell: ({ versions }) => ruleText(versions[0]?.rule) },
    {
      heading: "By which policy",
      cell: (policy) => [
        policyLink(links, policy),
        policy.versions
          .slice(0, 1)
          .map(({ version, inForceAt }) => note(`Version ${version}, since ${date(inForceAt)}`)),
      ],
    },
    { heading: "State", cell: stateBadge },
  ];
  const namespaces = [...Map.groupBy(policies, ({ namespace }) => namespace)];
  const sizes: Column<Views["tablesWithoutPolicy"][number]>[] = [
    { heading: "Table", cell: (row) => (stores.length > 1 ? `${row.table}, in store ${row.store}` : row.table) },
    { heading: "Rows, about", cell: ({ rows }) => (rows === null ? "Not analysed" : number(rows)), isNumber: true },
    { heading: "Size", cell: ({ rows, bytes }) => (rows === null ? "" : size(bytes)), isNumber: true },
  ];
  return html`${namespaces.map(([namespace, own]) => card(`Namespace ${namespace}`, table(own, columns, "")))}
${namespaces.length === 0 && card("Policies", note("There is no policy, so Lapse destroys nothing."))}
${card(
  "The largest tables with no policy",
  tablesWithoutPolicy.length > 0 &&
    note(withCode("Lapse never deletes from these. `lapse suggest` prints a policy for each that has a clock.")),
  table(tablesWithoutPolicy, sizes, "None was found."),
)}`;
}
