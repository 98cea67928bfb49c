import { createServer, type Server } from "node:http";
import { text } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";

export interface Purge {
  namespace: string;
  items: { id: string; conversationId?: string; mediaIds?: string[] }[];
}

/** The service behind a receiver did not do all that it was asked. */
export class Refusal extends Error {
  retryAfter: string | null;

  constructor(response: Response) {
    super(`HTTP ${response.status}`);
    this.retryAfter = response.headers.get("retry-after");
  }
}

/** Answers 2xx only once `remove` has finished, since Lapse takes that for proof. `secret` is whsec_ and base64. */
export function purgeReceiver(secret: string, remove: (purge: Purge) => Promise<void>): Server {
  const webhook = new Webhook(secret);
  return createServer(async (request, response) => {
    let purge: Purge;
    try {
      const event = webhook.verify(await text(request), request.headers as Record<string, string>);
      purge = (event as { data: Purge }).data;
    } catch {
      return response.writeHead(401).end();
    }
    try {
      await remove(purge);
      response.writeHead(204).end();
    } catch (error) {
      if (error instanceof Refusal && error.retryAfter) response.setHeader("retry-after", error.retryAfter);
      response.writeHead(503).end();
    }
  });
}
