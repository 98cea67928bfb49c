import { hash, timingSafeEqual } from "node:crypto";
import cookie from "@fastify/cookie";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { type Html, html } from "./html.ts";
import { card, note } from "./parts.ts";

/** A path on this origin. */
const OWN_PATH = /^\/(?!\/)[\w\-./%]*$/;

function signInForm(wasWrong: boolean, next: string): Html {
  return card(
    "This console needs its token",
    wasWrong &&
      html`<p class="verdict bad">That is not the token. A console that has restarted may have a new one.</p>`,
    note("Open the address that ", html`<code>lapse console</code>`, " printed, or paste the token from it here."),
    html`<form method="post" action="/sign-in"><input type="hidden" name="next" value="${next}">
<label>Token <input name="token" type="password" required autocomplete="off"></label><button>Open</button></form>`,
  );
}

/** Admits a request that has the token: as a bearer, or in the cookie that the printed address or the form sets. */
export async function requireToken(
  app: FastifyInstance,
  token: string,
  refuse: (reply: FastifyReply, form: Html) => FastifyReply,
): Promise<void> {
  const digest = (text: unknown): Buffer => hash("sha256", typeof text === "string" ? text.trim() : "", "buffer");
  const isToken = (text: unknown): boolean => timingSafeEqual(digest(text), digest(token));
  // Browsers share cookies between ports, and two consoles must not replace each other's.
  const cookieOf = ({ port }: FastifyRequest): string => `lapse-console-${port}`;

  await app.register(cookie);
  app.addHook("preHandler", async (request, reply) => {
    const { query, body, headers, cookies, routeOptions } = request;
    if (routeOptions.url?.startsWith("/assets/")) return;
    const { token: offered, next: asked = request.url.split("?")[0] } = (body ?? query ?? {}) as Record<
      string,
      unknown
    >;
    const next = typeof asked === "string" && OWN_PATH.test(asked) && asked !== "/sign-in" ? asked : "/";
    // The redirect takes the token out of the address bar.
    if (isToken(offered))
      return reply
        .setCookie(cookieOf(request), token, { httpOnly: true, sameSite: "lax", path: "/" })
        .redirect(next, 303);
    if (isToken(cookies[cookieOf(request)]) || isToken(/^Bearer (.+)/i.exec(headers.authorization ?? "")?.[1])) return;
    return refuse(reply.code(401).header("www-authenticate", "Bearer"), signInForm(offered !== undefined, next));
  });
  app.post("/sign-in", (_request, reply) => reply.redirect("/", 303));
}
