import cors from "@fastify/cors";
import rateLimit from "@fastify/rate-limit";
import websocket from "@fastify/websocket";
import Fastify, { type FastifyInstance, type FastifyRequest } from "fastify";
import type { Engine } from "../engine/expiry/engine.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import { decodeCursor } from "../engine/sources/messages/sync/cursor.ts";
import { requireDevice } from "../engine/sources/messages/sync/devices.ts";
import { LIVE_PROTOCOL, syncQuery } from "../engine/sources/wire.ts";
import { type Authenticated, createAuthenticator, SERVICE_SCOPE } from "./auth.ts";
import { parseJsonBody } from "./jsonBody.ts";
import { LiveHub } from "./live.ts";
import { openApiDocument, ROUTES } from "./openapi.ts";
import { sendError, sendProblem } from "./problems.ts";
import { checked, readCall, statusesOf } from "./route.ts";

declare module "fastify" {
  interface FastifyRequest {
    caller: Authenticated;
  }
}

const BODY_LIMIT = 1024 * 1024;
const TRY_AGAIN_LATER = 1013;

/** The HTTP and WebSocket API, not yet listening. */
export async function createApi(engine: Engine): Promise<FastifyInstance> {
  const app = Fastify({
    bodyLimit: BODY_LIMIT,
    requestTimeout: 60_000,
    forceCloseConnections: "idle",
    // An id may be 256 characters, each of them percent-encoded.
    routerOptions: { maxParamLength: 4096 },
    http: { maxHeaderSize: 96 * 1024 },
    frameworkErrors: (_error, _request, reply) =>
      void sendProblem(reply, 400, "The path is not valid percent-encoded UTF-8, or is too long."),
  });
  app.setErrorHandler((error, _request, reply) => sendError(reply, error, engine.log));
  app.setNotFoundHandler((_request, reply) =>
    sendProblem(reply, 404, "There is no such route. /openapi.json lists them."),
  );
  await app.register(cors, {
    origin: engine.settings.api.corsOrigins,
    methods: ["GET", "PUT", "POST", "DELETE"],
    exposedHeaders: ["retry-after"],
  });
  await app.register(websocket, {
    options: {
      maxPayload: 128 * 1024,
      handleProtocols: (offered: Set<string>) => offered.has(LIVE_PROTOCOL) && LIVE_PROTOCOL,
    },
  });
  endConnectionsOnClose(app);
  app.get("/openapi.json", async () => openApiDocument());
  await app.register(async (v1) => {
    await guard(v1, engine);
    serveRoutes(v1, engine);
    serveLive(v1, engine);
  });
  return app;
}

/** Fastify ends the connections that are idle as it closes. One with a request in flight would be kept alive afterwards. */
function endConnectionsOnClose(app: FastifyInstance): void {
  let closing = false;
  app.addHook("preClose", async () => {
    closing = true;
  });
  app.addHook("onSend", async (_request, reply) => {
    if (closing) reply.header("connection", "close");
  });
}

function tokenOf({ headers }: FastifyRequest): string | undefined {
  return (
    /^bearer\s+(\S+)\s*$/i.exec(headers.authorization ?? "")?.[1] ??
    /(?:^|,)\s*bearer\.([^\s,]+)/.exec(headers["sec-websocket-protocol"] ?? "")?.[1]
  );
}

/** What every /v1 request passes through before its body is read. */
async function guard(v1: FastifyInstance, { settings, metrics, log }: Engine): Promise<void> {
  const authenticate = createAuthenticator(settings.auth, log);
  v1.decorateRequest("caller");
  v1.addHook("onRequest", async (request, reply) => {
    reply.header("cache-control", "no-store");
    request.caller = await authenticate(tokenOf(request));
  });
  await v1.register(rateLimit, {
    hook: "preParsing",
    max: settings.api.requestsPerMinute,
    timeWindow: 60_000,
    cache: 100_000,
    keyGenerator: ({ caller }) => `${caller.namespace}/${caller.account}`,
    allowList: ({ caller }) => caller.service,
  });
  v1.addHook("onResponse", async ({ method, routeOptions }, { statusCode, elapsedTime }) => {
    metrics.observe(
      "lapse_http_request_seconds",
      { route: `${method} ${routeOptions.url}`, status: String(statusCode) },
      elapsedTime,
    );
  });
  v1.removeAllContentTypeParsers();
  v1.addContentTypeParser("*", { parseAs: "buffer" }, async (_request: FastifyRequest, bytes: Buffer) =>
    parseJsonBody(bytes),
  );
}

function serveRoutes(v1: FastifyInstance, engine: Engine): void {
  for (const route of ROUTES) {
    v1.route({
      method: route.method,
      url: route.path.replace("{id}", ":id"),
      bodyLimit: route.bodyLimit ?? BODY_LIMIT,
      async onRequest({ caller }) {
        if (route.backend && !caller.service)
          throw new Refusal("forbidden", `This route needs a token with the scope ${SERVICE_SCOPE}.`);
      },
      async handler(request, reply) {
        reply.code(statusesOf(route)[0] ?? 200);
        const setStatus = (status: number): void => void reply.code(status);
        return reply.send(
          await route.handle({ ...readCall(route, request), engine, caller: request.caller, setStatus }),
        );
      },
    });
  }
}

function serveLive(v1: FastifyInstance, engine: Engine): void {
  const hub = new LiveHub(engine);
  const closing = new AbortController();
  const running = hub.run(closing.signal);
  v1.addHook("onClose", () => {
    closing.abort();
    return running;
  });
  // Checked before the upgrade, while a refusal can still be a problem with a status.
  const preHandler = async ({ caller, query }: FastifyRequest): Promise<void> => {
    const { deviceId, cursor } = checked(syncQuery, query);
    decodeCursor(cursor);
    await requireDevice(engine, caller, deviceId);
  };
  v1.get("/v1/sync/live", { websocket: true, preHandler }, (socket, { caller, query }) => {
    const { deviceId, cursor } = checked(syncQuery, query);
    hub.serve(socket, caller, deviceId, cursor).catch(() => socket.close(TRY_AGAIN_LATER, "No store answers."));
  });
}
