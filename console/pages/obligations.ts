import type { Obligation } from "../../engine/reports/views/obligations.ts";
import type { Views } from "../../engine/reports/views/shape.ts";
import { date, number, span, withCode } from "../format.ts";
import { type Html, html } from "../html.ts";
import { badge, type Column, card, note, type Tone, table } from "../parts.ts";

const STATES: Record<Obligation["state"], [Tone, string]> = {
  active: ["good", "Active"],
  pending: ["warn", "Taking effect"],
  unreadable: ["bad", "Unreadable"],
  ended: ["plain", "Released"],
  complete: ["good", "Complete"],
  withdrawn: ["plain", "Withdrawn"],
};

/** A card for each kind. */
const KINDS: Record<Obligation["kind"], { title: string; about: string }> = {
  "Legal hold": { title: "Legal holds", about: "Lapse destroys nothing that a hold covers, whatever a policy says." },
  "Retention minimum": {
    title: "Retention minimums",
    about: "Nothing that a minimum covers goes before its age, even on request.",
  },
  "Erasure request": {
    title: "Erasure requests",
    about: "An account's records go before their age. What a hold or a minimum keeps goes when that ends.",
  },
};

export function obligationsPage({ obligations, showsHolds, generatedAt }: Views): Html {
  const columns: Column<Obligation>[] = [
    {
      heading: "Name",
      cell: ({ namespace, name, reason, requestedBy }) => [
        html`<strong>${name === null ? `In namespace ${namespace}` : `${namespace}/${name}`}</strong>`,
        reason !== null && html`<p dir="auto">${reason}</p>`,
        requestedBy !== null && note("Asked for by ", html`<bdi>${requestedBy}</bdi>`),
      ],
    },
    { heading: "State", cell: ({ state }) => badge(...STATES[state]) },
    {
      heading: "Reach",
      cell: ({ reach, gap }) => [html`<p>${withCode(reach)}</p>`, gap !== null && note(withCode(gap))],
    },
    { heading: "Records kept", cell: ({ kept }) => (kept === null ? "Not counted yet" : number(kept)), isNumber: true },
    {
      heading: "Open for",
      cell: ({ openedAt, endedAt }) => [
        html`<p>${span(Math.max(0, Date.parse(endedAt ?? generatedAt) - Date.parse(openedAt)) / 1000)}</p>`,
        note(endedAt ? `${date(openedAt)} to ${date(endedAt)}` : `Since ${date(openedAt)}`),
      ],
    },
  ];
  const secrecy =
    "Holds and erasures are secret, so their names and reasons are left out. Pass `--show-holds` for readers who may know them.";
  return html`${!showsHolds && html`<p class="verdict plain">${withCode(secrecy)}</p>`}
${Object.entries(KINDS).map(([kind, { title, about }]) => {
  const own = obligations.filter((each) => each.kind === kind);
  const openFirst = own.sort((first, second) => Number(first.endedAt !== null) - Number(second.endedAt !== null));
  return card(title, note(about), table(openFirst, columns, "There is none."));
})}`;
}
