import { hash } from "node:crypto";
import type { Views } from "../engine/reports/views/shape.ts";
import { date, time } from "./format.ts";
import { html, trusted } from "./html.ts";
import { layout, PAGES, type Page, readAssets, view } from "./layout.ts";
import { policyPage } from "./pages/policy.ts";
import { promisesPage } from "./pages/promises.ts";
import type { Links, PolicyName } from "./parts.ts";

const anchorOf = ({ namespace, name }: PolicyName): string => `policy/${namespace}/${name}`;
const LINKS: Links = { page: (id) => `#${id}`, policy: (policy) => `#${anchorOf(policy)}` };

const ALL_PAGES: Page[] = [{ id: "promises", title: "Promises", render: promisesPage }, ...PAGES];

/** Every view in one file, which loads nothing from anywhere. */
export function reportHtml(views: Views): string {
  const { style, script } = readAssets();
  const only = (text: string): string => `'sha256-${hash("sha256", text, "base64")}'`;
  const policy = `default-src 'none'; img-src data:; base-uri 'none'; style-src ${only(style)}; script-src ${only(script)}`;
  return layout({
    title: `Retention report of ${date(views.generatedAt)}`,
    product: `retention report, ${date(views.generatedAt)}`,
    head: html`<meta http-equiv="Content-Security-Policy" content="${policy}">
<style>${trusted(style)}</style><script>${trusted(script)}</script>`,
    navigation: ALL_PAGES.map(({ id, title }) => ({ href: LINKS.page(id), title })),
    banner: views.showsHolds && "Confidential: this report names legal holds and erasure requests.",
    main: [
      ALL_PAGES.map(({ id, title, render }) => view(id, title, render(views, LINKS))),
      views.policies.map((each) =>
        view(anchorOf(each), `Policy ${each.namespace}/${each.name}`, policyPage(views, each)),
      ),
    ],
    footer: html`Read on ${time(views.generatedAt)}. For one record, run <code>lapse explain ID</code>. For these figures with a signature, run <code>lapse report -o json</code>.`,
  });
}
