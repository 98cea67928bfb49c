import type { ChangeView } from "../../engine/reports/views/changes.ts";
import type { Views } from "../../engine/reports/views/shape.ts";
import type { ChainView } from "../../engine/reports/views/survey.ts";
import { CHANGES_SHOWN } from "../../engine/reports/views/views.ts";
import { plural, time, withCode } from "../format.ts";
import { type Html, html } from "../html.ts";
import { type Column, card, note, table } from "../parts.ts";

export function auditPage({ chains, changes, stores }: Views): Html {
  const columns: Column<ChangeView>[] = [
    { heading: "When", cell: ({ at }) => time(at) },
    {
      heading: "Where",
      cell: ({ namespace, store }) => [
        namespace === "*" ? "Everywhere" : namespace,
        stores.length > 1 && note(`Store ${store}`),
      ],
    },
    {
      heading: "What",
      cell: ({ what, reason }) => [
        html`<p>${what}</p>`,
        reason !== null && html`<p class="note" dir="auto">${reason}</p>`,
      ],
    },
    { heading: "Who", cell: ({ who }) => who !== null && html`<bdi>${who}</bdi>` },
  ];
  return html`${chains?.map(chainVerdict) ?? html`<p class="verdict plain">The audit log is being checked.</p>`}
${card(
  "Changes to the rules",
  note(
    changes.length >= CHANGES_SHOWN && `These are the latest ${CHANGES_SHOWN}. `,
    "A policy arrives as a manifest, so each name says how Lapse knows it. The proof is in your cluster's audit log or your repository's history.",
  ),
  table(changes, columns, "No rule has been written yet."),
)}`;
}

function chainVerdict(chain: ChainView): Html {
  const log = `The audit log of store ${chain.store}`;
  if ("error" in chain)
    return html`<div class="verdict bad"><p><strong>${log} could not be checked</strong></p><p>${withCode(chain.error)}</p></div>`;
  const { problems, entries, receipts, checkpoints, unsealed, abandonedThrough, gaps, checkedAt } = chain;
  const caveats = [
    ...gaps,
    checkpoints === 0 && "No checkpoint was found, so entries cut off at the end would not show.",
    unsealed > 0 && `${plural(unsealed, "newer entry was", "newer entries were")} not chained yet.`,
    abandonedThrough > 0 &&
      `The first ${plural(abandonedThrough, "entry", "entries")} had a keyring that was abandoned.`,
  ];
  return html`<div class="verdict ${problems.length > 0 ? "bad" : "good"}">
<p><strong>${log} is ${problems.length > 0 ? "not intact" : "intact"}</strong></p>
<p>${plural(entries, "entry", "entries")}, with receipts for ${plural(receipts, "record")}. Checked on ${time(checkedAt)}. ${caveats.filter(Boolean).join(" ")}</p>
${problems.length > 0 && html`<ul>${problems.map((problem) => html`<li>${problem}</li>`)}</ul>`}</div>`;
}
