import { once } from "node:events";
import { readFileSync } from "node:fs";
import { type IncomingMessage, type ServerResponse, STATUS_CODES } from "node:http";
import { Agent, createServer, request as send } from "node:https";
import { buffer } from "node:stream/consumers";
import type { ApiAddress } from "./kubeClients.ts";
import { freePort } from "./processes.ts";

const PATH = /^\/(?:api|apis\/[^/]+)\/[^/]+(?:\/namespaces\/([^/]+))?\/([^/]+)(?:\/([^/]+))?(?:\/([^/]+))?$/;
const WRITES = { POST: "create", PUT: "update", PATCH: "patch", DELETE: "delete" };

export type ApiRequest = ReturnType<typeof describe>;

/** A status code answers in the server's place, and a promise holds the request up. */
type Hook = (request: ApiRequest) => unknown;

export type ApiProxy = Awaited<ReturnType<typeof startApiProxy>>;

/** A request in the words of RBAC. */
function describe({ method, url }: IncomingMessage, body: Buffer) {
  const { pathname, searchParams } = new URL(url, "https://localhost");
  const [, namespace, resource, name, subresource] = PATH.exec(pathname) ?? [];
  const verb: string = WRITES[method] ?? (searchParams.has("watch") ? "watch" : name ? "get" : "list");
  return { verb, namespace, resource, name, subresource, body: body.toString() };
}

function refuse(response: ServerResponse, { verb }: ApiRequest, code: number) {
  const status = { apiVersion: "v1", kind: "Status", status: "Failure", code, message: STATUS_CODES[code] };
  // A watch that is too far behind is accepted, and told so in its stream.
  const isEvent = verb === "watch" && code === 410;
  response.writeHead(isEvent ? 200 : code, { "content-type": "application/json" });
  response.end(`${JSON.stringify(isEvent ? { type: "ERROR", object: status } : status)}\n`);
}

/** Passes requests to kube-apiserver, under its own certificate, and fails, slows or silences those that a test picks. */
export async function startApiProxy({ port: target, certificate }: Pick<ApiAddress, "port" | "certificate">) {
  const cert = readFileSync(certificate);
  const agent = new Agent({ ca: cert, keepAlive: true });
  const hooks = new Set<Hook>();
  const watches = new Map<ApiRequest, () => void>();
  const forbidden: string[] = [];

  async function pass(incoming: IncomingMessage, response: ServerResponse) {
    const body = await buffer(incoming);
    const request = describe(incoming, body);
    for (const hook of [...hooks]) {
      const code = await hook(request);
      if (typeof code === "number") return refuse(response, request, code);
    }
    const { method, url: path, headers } = incoming;
    const outgoing = send({ host: "127.0.0.1", port: target, agent, method, path, headers }).end(body);
    let isSilent = false;
    const fail = () => isSilent || response.destroy();
    response.on("close", () => {
      watches.delete(request);
      if (!response.writableFinished) outgoing.destroy();
    });
    const [answer] = await once(outgoing.on("error", fail), "response");
    if (answer.statusCode === 403) forbidden.push(`${request.verb} ${request.resource} in ${request.namespace}`);
    response.writeHead(answer.statusCode, answer.headers).flushHeaders();
    answer.on("error", fail).pipe(response);
    if (request.verb !== "watch") return;
    watches.set(request, () => {
      isSilent = true;
      answer.unpipe(response);
    });
  }

  const server = createServer({ cert, key: readFileSync(certificate.replace(/crt$/, "key")) }, (incoming, response) =>
    pass(incoming, response).catch(() => response.destroy()),
  );
  const port = await freePort();
  await once(server.listen(port, "127.0.0.1"), "listening");
  return {
    port,
    /** What the server has answered with 403. */
    forbidden,
    /** Until the result is called. */
    intercept(hook: Hook) {
      hooks.add(hook);
      return () => void hooks.delete(hook);
    },
    watches: () => [...watches.keys()],
    /** They stay open, and bring nothing more. */
    silenceWatches(picks: (request: ApiRequest) => boolean) {
      for (const [request, silence] of watches) if (picks(request)) silence();
    },
    stop() {
      server.close().closeAllConnections();
      agent.destroy();
    },
  };
}
