import { STATUS_CODES } from "node:http";
import type { FastifyReply } from "fastify";
import { Refusal, type RefusalKind } from "../engine/rules/refusal.ts";
import type { Logger } from "../engine/runtime/log.ts";
import type { Problem } from "../engine/sources/wire.ts";

const STATUS: Record<RefusalKind, number> = {
  malformed: 400,
  unauthenticated: 401,
  forbidden: 403,
  notFound: 404,
  gone: 410,
  tooLarge: 413,
  invalid: 422,
  unavailable: 503,
};

/** Answers with an RFC 9457 problem. */
export function sendProblem(reply: FastifyReply, status: number, detail: string): FastifyReply {
  const problem: Problem = { type: "about:blank", title: STATUS_CODES[status] ?? "Error", status, detail };
  if (status === 401) reply.header("www-authenticate", "Bearer");
  if (status === 503) reply.header("retry-after", "1");
  return reply.code(status).header("cache-control", "no-store").type("application/problem+json").send(problem);
}

export function sendError(reply: FastifyReply, error: unknown, log: Logger): FastifyReply {
  if (error instanceof Refusal) return sendProblem(reply, STATUS[error.kind], error.message);
  const { statusCode, message } = error as { statusCode?: number; message: string };
  if (statusCode === 413)
    return sendProblem(
      reply,
      413,
      `The body is over this route's limit of ${reply.request.routeOptions.bodyLimit} bytes.`,
    );
  if (statusCode && statusCode < 500) return sendProblem(reply, statusCode, message);
  log.error({ route: reply.request.routeOptions.url, err: error }, "a request failed");
  if (error instanceof TypeError || error instanceof RangeError)
    return sendProblem(reply, 500, "Lapse failed. Its log has the cause.");
  return sendProblem(
    reply,
    503,
    "A database, the bucket or the keyring is away. Try again, with the same Idempotency-Key if you sent one.",
  );
}
