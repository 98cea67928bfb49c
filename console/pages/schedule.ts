import type { ScheduleRow } from "../../engine/reports/views/schedule.ts";
import type { Views } from "../../engine/reports/views/shape.ts";
import { date, number, size, withCode } from "../format.ts";
import { type Content, type Html, html } from "../html.ts";
import { type Column, card, type Links, note, policyLink, stateBadge, table } from "../parts.ts";

function labelled(label: string, text: string | null | undefined): Content {
  return text && note(`${label} `, html`<bdi>${text}</bdi>`);
}

export function authors(changedBy: string | null | undefined, approvedBy: string | null | undefined): Content {
  return [labelled("Changed by", changedBy), labelled("Approved by", approvedBy)];
}

export function schedulePage({ schedule, tablesWithoutPolicy, stores }: Views, links: Links): Html {
  const columns: Column<ScheduleRow>[] = [
    {
      heading: "Data",
      cell: ({ data, purpose, owner }) => [
        html`<strong>${data}</strong>`,
        labelled("Purpose:", purpose),
        labelled("Owner:", owner),
      ],
    },
    {
      heading: "What goes, and when",
      cell: ({ period, details, legalBasis }) => [
        html`<p>${withCode(period)}</p>`,
        details && note(withCode(details)),
        labelled("Legal basis:", legalBasis),
      ],
    },
    { heading: "On request", cell: ({ onErasure }) => withCode(onErasure) },
    {
      heading: "By which policy",
      cell: ({ namespace, policy, state, version, inForceAt, changedBy, approvedBy }) => [
        policy !== null &&
          state !== null &&
          html`<p>${policyLink(links, { namespace, name: policy })} ${stateBadge({ state })}</p>`,
        inForceAt && note(`Version ${version}, since ${date(inForceAt)}`),
        authors(changedBy, approvedBy),
      ],
    },
  ];
  const namespaces = [...Map.groupBy(schedule, ({ namespace }) => namespace)];
  const sizes: Column<Views["tablesWithoutPolicy"][number]>[] = [
    {
      heading: "Table",
      cell: (row) => html`<strong>${row.table}</strong>${stores.length > 1 && `, in store ${row.store}`}`,
    },
    { heading: "Rows, about", cell: ({ rows }) => (rows === null ? "Not analysed" : number(rows)), isNumber: true },
    { heading: "Size", cell: ({ bytes }) => size(bytes), isNumber: true },
  ];
  return html`${links.scheduleCsv && schedule.length > 0 && html`<p class="download"><a href="${links.scheduleCsv}">Download as CSV</a></p>`}
${namespaces.map(([namespace, own]) => card(`Namespace ${namespace}`, table(own, columns, "")))}
${namespaces.length === 0 && card("Policies", note("There is no policy, so Lapse destroys nothing."))}
${card(
  "The largest tables with no policy",
  tablesWithoutPolicy.length > 0 &&
    note(withCode("No row of these goes by its age. `lapse suggest` prints a policy for each that has a clock.")),
  table(tablesWithoutPolicy, sizes, "None was found."),
)}`;
}
