import type { MapNode, Uncovered } from "../../engine/expiry/reporting.ts";
import type { MapView } from "../../engine/reports/views/maps.ts";
import type { Views } from "../../engine/reports/views/shape.ts";
import { withCode } from "../format.ts";
import { type Html, html } from "../html.ts";
import { type Column, card, note, table } from "../parts.ts";

export function peoplePage({ maps, stores }: Views): Html {
  if (maps.length === 0)
    return card(
      "Where people's rows are",
      note(withCode("Lapse knows of no table with people in it. `lapse suggest --map` drafts a DataMap.")),
    );
  return html`${maps.map((map) => mapCards(map, stores.length > 1 ? `${map.namespace}, in store ${map.store}` : map.namespace))}`;
}

function mapCards({ name, roots, impersonal, uncovered }: MapView, where: string): Html {
  const columns: Column<Uncovered>[] = [
    { heading: "Table", cell: (row) => html`<strong>${row.table}</strong>` },
    { heading: "Why it looks personal", cell: ({ why }) => `It ${why}.` },
  ];
  const drawing =
    name === null
      ? note(
          withCode(
            "It has no DataMap, so people are found only by its policies' `subjects`. `lapse suggest --map` drafts one.",
          ),
        )
      : [
          note(
            `The map ${name}. Each table is under the one that its rows belong to, with what an erasure does to them.`,
          ),
          tree(roots),
          impersonal.length > 0 && note(`Not personal: ${impersonal.join(", ")}.`),
        ];
  return html`${card(`People in namespace ${where}`, drawing)}
${card(`Tables that nothing covers, for ${where}`, table(uncovered, columns, "No other table looks personal."))}`;
}

function tree(nodes: readonly MapNode[]): Html {
  const item = ({ table, link, erase, children }: MapNode): Html =>
    html`<li><strong>${table}</strong>${note(withCode(`${link}. ${erase.replace(/\.?$/, ".")}`))}${children.length > 0 && tree(children)}</li>`;
  return html`<ul class="tree">${nodes.map(item)}</ul>`;
}
