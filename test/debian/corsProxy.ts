import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, request as forward } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { ROOT } from "../support/processes.ts";

/** MinIO takes no CORS rules for a bucket, and allows everything. So this stands before it, and allows only what the manual's rule does. */
export async function startCorsProxy(target: string) {
  const [written] = /\{\s*"CORSRules".*?(?=```)/s.exec(readFileSync(join(ROOT, "docs/messaging.md"), "utf8"));
  const [{ AllowedMethods, AllowedHeaders }] = JSON.parse(written).CORSRules;
  const preflights: string[] = [];
  const server = createServer((request, response) => {
    const { method, headers, url } = request;
    const allowed = { "access-control-allow-origin": headers.origin ?? "" };
    if (method === "OPTIONS") {
      preflights.push(headers["access-control-request-method"]);
      const rule = {
        "access-control-allow-methods": AllowedMethods.join(),
        "access-control-allow-headers": AllowedHeaders.join(),
      };
      return response.writeHead(200, { ...allowed, ...rule }).end();
    }
    const onward = forward(target + url, { method, headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, { ...answer.headers, ...allowed })),
    );
    request.pipe(onward.on("error", () => response.destroy()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    preflights,
    stop: () => server.close().closeAllConnections(),
  };
}
