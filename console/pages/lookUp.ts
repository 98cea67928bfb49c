import type { Views } from "../../engine/reports/views/shape.ts";
import { withCode } from "../format.ts";
import { type Html, html } from "../html.ts";
import { card, note } from "../parts.ts";

export interface Question {
  id: string;
  /** As namespace/name. Empty for every policy. */
  policy: string;
}

/** For each record or receipt, what became of it and under which rule. */
export type Answer = { found: string[][] } | { error: string };

/** The form is posted, so that no id ends up in an address, a history or a proxy's log. */
export function lookUpPage({ policies }: Views, question?: Question, answer?: Answer): Html {
  const option = (key: string): Html => html`<option${key === question?.policy && html` selected`}>${key}</option>`;
  return html`${card(
    "Find a record, or its receipt",
    note(
      "It says why a record is still here, or when it went. With hundreds of policies, choosing one is much faster.",
    ),
    html`<form method="post" action="/look-up">
<label>Message id, external id or row id <input name="id" value="${question?.id}" required maxlength="1024" autocomplete="off" spellcheck="false"></label>
<label>Policy <select name="policy"><option value="">Every policy</option>${policies.map(({ namespace, name }) => option(`${namespace}/${name}`))}</select></label>
<button>Look up</button></form>`,
  )}${answer && card("Result", result(answer))}`;
}

function result(answer: Answer): Html {
  if ("error" in answer) return html`<p class="verdict bad">${withCode(answer.error)}</p>`;
  const entry = ([fate = "", ...rule]: string[]): Html =>
    html`<li><div><p>${withCode(fate)}</p>${rule.map((line) => note(line))}</div></li>`;
  return html`<ul class="attention">${answer.found.map(entry)}</ul>`;
}
