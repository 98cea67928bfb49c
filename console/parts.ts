import type { PolicyView } from "../engine/reports/views/policies.ts";
import { number } from "./format.ts";
import { type Content, type Html, html } from "./html.ts";

export type PolicyName = Pick<PolicyView, "namespace" | "name">;

/** Where links lead: to pages in the console, and to anchors in a report. */
export interface Links {
  page(id: string): string;
  policy(policy: PolicyName): string;
  /** A report has none. */
  scheduleCsv?: string;
}

export type Tone = "good" | "bad" | "warn" | "plain";

export function badge(tone: Tone, text: string): Html {
  return html`<span class="badge ${tone}">${text}</span>`;
}

const STATES: Record<PolicyView["state"], [Tone, string]> = {
  onTime: ["good", "On time"],
  catchingUp: ["plain", "Catching up"],
  late: ["bad", "Late"],
  stopped: ["bad", "Stopped"],
  notInForce: ["warn", "Not in force"],
  deleted: ["plain", "Deleted"],
};

export function stateBadge({ state }: Pick<PolicyView, "state">): Html {
  return badge(...STATES[state]);
}

export function policyLink(links: Links, policy: PolicyName): Html {
  return html`<a href="${links.policy(policy)}">${policy.namespace}/${policy.name}</a>`;
}

export function card(title: string, ...content: Content[]): Html {
  return html`<div class="card"><h3>${title}</h3>${content}</div>`;
}

export function note(...content: Content[]): Html {
  return html`<p class="note">${content}</p>`;
}

export function figures(items: [label: string, value: string][]): Html {
  return html`<dl class="figures">${items.map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`)}</dl>`;
}

export interface Column<Row> {
  heading: string;
  cell(row: Row): Content;
  isNumber?: boolean;
}

/** On a phone each row becomes a block, and `data-label` names its cells. */
export function table<Row>(rows: readonly Row[], columns: readonly Column<Row>[], whenEmpty: Content): Html {
  if (rows.length === 0) return note(whenEmpty);
  const align = ({ isNumber }: Column<Row>): Content => isNumber && html` class="number"`;
  const cells = (row: Row): Html[] =>
    columns.map(
      (column) =>
        html`<td data-label="${column.heading}"${align(column)}><div class="cell">${column.cell(row)}</div></td>`,
    );
  return html`<table>
<thead><tr>${columns.map((column) => html`<th scope="col"${align(column)}>${column.heading}</th>`)}</tr></thead>
<tbody>${rows.map((row) => html`<tr>${cells(row)}</tr>`)}</tbody>
</table>`;
}

/** For `figures`. Where nothing is archived, there is none. */
export function archivedFigure(label: string, records: number): [string, string][] {
  return records > 0 ? [[label, number(records)]] : [];
}
