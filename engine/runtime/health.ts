import { once } from "node:events";
import { createServer, type RequestListener, type Server } from "node:http";
import type { Settings } from "./settings.ts";

/** Serves /healthz, /readyz and /metrics. `notReady` gives the reason while there is one. */
export async function serveHealth(
  { host, port }: Settings["health"],
  serveMetrics: RequestListener,
  notReady: () => string | undefined,
): Promise<Server> {
  const server = createServer((request, response) => {
    const path = request.url?.split("?")[0];
    if (path === "/metrics") return serveMetrics(request, response);
    if (path !== "/healthz" && path !== "/readyz") return response.writeHead(404).end();
    const reason = path === "/readyz" ? notReady() : undefined;
    return response.writeHead(reason ? 503 : 200, { "content-type": "text/plain" }).end(`${reason ?? "ok"}\n`);
  });
  await once(server.listen(port, host), "listening");
  return server;
}
