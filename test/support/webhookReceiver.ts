import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { WebhookSettings } from "../../engine/runtime/settings.ts";

export interface WebhookCall {
  path: string;
  headers: Record<string, string>;
  body: string;
  // biome-ignore lint/suspicious/noExplicitAny: each test knows the shape that it expects.
  payload: any;
  /** Undefined until it is answered. */
  status?: number;
}

export type WebhookAnswer = number | { status: number; headers: Record<string, string> };

export interface WebhookReceiver {
  settings: WebhookSettings;
  calls: WebhookCall[];
  /** How to answer from now on. Default: 204. */
  answer(how: WebhookAnswer | ((call: WebhookCall) => WebhookAnswer | Promise<WebhookAnswer>)): void;
  /** The ids in the purges that it has accepted. */
  purgedIds(): string[];
  stop(): Promise<void>;
}

export async function startWebhookReceiver(): Promise<WebhookReceiver> {
  const calls: WebhookCall[] = [];
  let script: Parameters<WebhookReceiver["answer"]>[0] = 204;
  const server = createServer(async (request, response) => {
    const body = await text(request).catch(() => undefined);
    if (body === undefined) return;
    const headers = request.headers as Record<string, string>;
    const call: WebhookCall = { path: request.url ?? "", headers, body, payload: body && JSON.parse(body) };
    calls.push(call);
    const answer = typeof script === "function" ? await script(call) : script;
    const reply = typeof answer === "number" ? { status: answer, headers: {} } : answer;
    call.status = reply.status;
    response.writeHead(reply.status, reply.headers).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    settings: {
      url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/hook`,
      secret: `whsec_${randomBytes(24).toString("base64")}`,
    },
    calls,
    answer(how) {
      script = how;
    },
    purgedIds: () =>
      calls
        .filter(({ status = 500, payload }) => status < 300 && payload.type === "lapse.purge")
        .flatMap(({ payload }) => payload.data.items.map(({ id }: { id: string }) => id)),
    async stop() {
      const closed = once(server.close(), "close");
      server.closeAllConnections();
      await closed;
    },
  };
}
