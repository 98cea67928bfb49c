import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Views } from "../engine/reports/views/shape.ts";
import { time } from "./format.ts";
import { type Content, type Html, html } from "./html.ts";
import { auditPage } from "./pages/audit.ts";
import { obligationsPage } from "./pages/obligations.ts";
import { overviewPage } from "./pages/overview.ts";
import { peoplePage } from "./pages/people.ts";
import { schedulePage } from "./pages/schedule.ts";
import type { Links } from "./parts.ts";

export interface Page {
  id: string;
  title: string;
  render(views: Views, links: Links): Html;
}

/** The pages that both the console and the report have. */
export const PAGES: Page[] = [
  { id: "overview", title: "Overview", render: overviewPage },
  { id: "schedule", title: "Schedule", render: schedulePage },
  { id: "people", title: "People", render: peoplePage },
  { id: "holds", title: "Legal", render: obligationsPage },
  { id: "audit", title: "Audit", render: auditPage },
];

export function readAssets(isLive = false): { style: string; script: string } {
  const own = (name: string): string => readFileSync(join(import.meta.dirname, "assets", name), "utf8");
  const library = readFileSync(new URL("chart.umd.min.js", import.meta.resolve("chart.js")), "utf8");
  return {
    style: own("console.css"),
    script: `${library.replace(/^\/\/# sourceMappingURL=.*/m, "")}\n${own("draw.js")}\n${isLive ? own("refresh.js") : ""}`,
  };
}

export interface Layout {
  title: string;
  /** What follows "Lapse" in the header. */
  product: string;
  head: Html;
  navigation: { href: string; title: string; isCurrent?: boolean }[];
  /** Said above everything else. */
  banner?: string | false | undefined;
  main: Content;
  footer: Content;
}

/** An empty list must not pass for "there is none". */
export function withMissingStores({ stores, policies, obligations, generatedAt }: Views, content: Content): Content {
  const missing = stores.filter(({ error }) => error).map(({ name }) => name);
  const warn = (effect: Content): Html =>
    html`<p class="verdict bad">Store ${missing.join(", ")} could not be read, so ${effect}.</p>`;
  if (missing.length === 0) return content;
  if (missing.length < stores.length) return [warn("what it has is missing here"), content];
  if (policies.length + obligations.length === 0) return warn("what it has is unknown");
  return [warn(html`this is an old reading, of ${time(generatedAt)}`), content];
}

export function view(id: string, title: string, content: Content): Html {
  return html`<div class="view" id="${id}"><h2>${title}</h2>${content}</div>`;
}

export function layout({ title, product, head, navigation, banner, main, footer }: Layout): string {
  const link = ({ href, title, isCurrent }: Layout["navigation"][number]): Html =>
    html`<a href="${href}"${isCurrent && html` aria-current="page"`}>${title}</a>`;
  return html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title} · Lapse</title>
<link rel="icon" href="data:,">
${head}
</head>
<body>
<header><a class="skip" href="#main">Skip to the content</a><h1>Lapse <span>${product}</span></h1>
${navigation.length > 0 && html`<nav aria-label="Views">${navigation.map(link)}</nav>`}</header>
<main id="main" tabindex="-1">${banner && html`<p class="banner">${banner}</p>`}${main}</main>
<footer>${footer}</footer>
</body>
</html>
`.text;
}
