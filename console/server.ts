import Fastify, { type FastifyInstance, type FastifyReply } from "fastify";
import { scheduleCsv } from "../engine/reports/views/schedule.ts";
import type { Views } from "../engine/reports/views/shape.ts";
import { causeOf } from "../engine/runtime/log.ts";
import { requireToken } from "./access.ts";
import { time } from "./format.ts";
import { type Content, html } from "./html.ts";
import { layout, PAGES, readAssets, view, withMissingStores } from "./layout.ts";
import { type Answer, lookUpPage, type Question } from "./pages/lookUp.ts";
import { policyPage } from "./pages/policy.ts";
import { type Links, note, type PolicyName } from "./parts.ts";

export interface ConsoleOptions {
  token: string;
  views(): Promise<Views>;
  lookUp(question: Question): Promise<string[][]>;
  banner?: string | undefined;
}

const HEADERS = {
  "content-security-policy":
    "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
  "cache-control": "no-store",
  "referrer-policy": "no-referrer",
  "x-content-type-options": "nosniff",
};
const HEAD = html`<link rel="stylesheet" href="/assets/console.css"><script defer src="/assets/console.js"></script>`;
const LINKS: Links = {
  page: (id) => (id === "overview" ? "/" : `/${id}`),
  policy: ({ namespace, name }) => `/policies/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`,
  scheduleCsv: "/schedule.csv",
};
const TABS = [...PAGES, { id: "look-up", title: "Look up" }];

/** The console's pages, not yet listening. No route writes anything. */
export async function createConsole({ token, views, lookUp, banner }: ConsoleOptions): Promise<FastifyInstance> {
  /** Without `shown`, the page is for someone who has no token, and says nothing of the installation. */
  function send(reply: FastifyReply, id: string, title: string, content: Content, shown?: Views): FastifyReply {
    const tabs = TABS.map((tab) => ({ href: LINKS.page(tab.id), title: tab.title, isCurrent: tab.id === id }));
    return reply.type("text/html; charset=utf-8").send(
      layout({
        title,
        product: "console",
        head: HEAD,
        banner,
        navigation: shown ? tabs : [],
        main: view(
          id,
          title,
          shown && id !== "look-up" && id !== "overview" ? withMissingStores(shown, content) : content,
        ),
        footer: shown && html`Read on ${time(shown.generatedAt)}. The console changes nothing, and shows no content.`,
      }),
    );
  }

  const app = Fastify({ bodyLimit: 16_384, forceCloseConnections: true, routerOptions: { maxParamLength: 256 } });
  app.addHook("onRequest", async (_request, reply) => void reply.headers(HEADERS));
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("application/x-www-form-urlencoded", { parseAs: "string" }, (_request, text, done) =>
    done(null, Object.fromEntries(new URLSearchParams(String(text)))),
  );
  await requireToken(app, token, (reply, form) => send(reply, "sign-in", "Sign in", form));
  app.setErrorHandler((error: { statusCode?: number }, _request, reply) =>
    send(reply.code(error.statusCode ?? 500), "error", "That did not work", note(causeOf(error))),
  );
  app.setNotFoundHandler(async (_request, reply) => {
    const advice = note(html`<a href="${LINKS.page("schedule")}">The schedule</a> lists every policy.`);
    return send(reply.code(404), "missing", "There is no such page", advice, await views());
  });

  const { style, script } = readAssets(true);
  app.get("/assets/console.css", (_request, reply) => reply.type("text/css; charset=utf-8").send(style));
  app.get("/assets/console.js", (_request, reply) => reply.type("text/javascript; charset=utf-8").send(script));
  for (const { id, title, render } of PAGES)
    app.get(LINKS.page(id), async (_request, reply) => {
      const shown = await views();
      return send(reply, id, title, render(shown, LINKS), shown);
    });
  app.get("/schedule.csv", async (_request, reply) => {
    const shown = await views();
    if (shown.stores.some(({ error }) => error)) return send(reply.code(503), "schedule", "Schedule", "", shown);
    return reply
      .type("text/csv; charset=utf-8")
      .header("content-disposition", "attachment")
      .send(scheduleCsv(shown.schedule));
  });
  app.get<{ Params: PolicyName }>("/policies/:namespace/:name", async ({ params }, reply) => {
    const shown = await views();
    const policy = shown.policies.find(({ namespace, name }) => namespace === params.namespace && name === params.name);
    if (!policy && shown.stores.some(({ error }) => error)) return send(reply.code(503), "policy", "Policy", "", shown);
    if (!policy) return reply.callNotFound();
    return send(reply, "policy", `Policy ${policy.namespace}/${policy.name}`, policyPage(shown, policy), shown);
  });
  app.route<{ Body: Partial<Question> | undefined }>({
    method: ["GET", "POST"],
    url: LINKS.page("look-up"),
    async handler({ body }, reply): Promise<FastifyReply> {
      const question = body && { id: body.id?.trim() ?? "", policy: body.policy ?? "" };
      const [shown, answer] = await Promise.all([views(), question && answerTo(question, lookUp)]);
      return send(reply, "look-up", "Look up", lookUpPage(shown, question, answer), shown);
    },
  });
  return app;
}

async function answerTo(question: Question, lookUp: ConsoleOptions["lookUp"]): Promise<Answer> {
  if (question.id === "" || question.id.includes("\0")) return { error: "Type the id of a record." };
  return lookUp(question).then(
    (found) => ({ found }),
    (error) => ({ error: causeOf(error) }),
  );
}
