import type { FastifyRequest } from "fastify";
import type { z } from "zod";
import type { Engine } from "../engine/expiry/engine.ts";
import type { Caller } from "../engine/expiry/sources.ts";
import { check, inOneLine, withoutNulls } from "../engine/rules/problems.ts";
import { Refusal } from "../engine/rules/refusal.ts";
import { identifier } from "../engine/sources/wire.ts";

export interface Call<Query, Body> {
  engine: Engine;
  caller: Caller;
  /** The path's `{id}`. */
  id: string;
  query: Query;
  body: Body;
  idempotencyKey: string | undefined;
  setStatus(status: number): void;
}

/** One route: its schemas check the requests and make the OpenAPI document. */
export interface Route<Query = unknown, Body = unknown, Answer = unknown> {
  method: "GET" | "PUT" | "POST" | "DELETE";
  path: string;
  summary: string;
  /** Only for tokens with the scope lapse:service. */
  backend?: true;
  idempotent?: true;
  query?: z.ZodType<Query>;
  body?: z.ZodType<Body>;
  bodyLimit?: number;
  answer?: z.ZodType<Answer>;
  /** The first is the usual one. Default: 200, or 204 with no answer. */
  statuses?: number[];
  handle(call: Call<Query, Body>): Promise<NoInfer<Answer>>;
}

export function route<Query, Body, Answer = void>(definition: Route<Query, Body, Answer>): Route {
  return definition;
}

export function statusesOf({ statuses, answer }: Route): number[] {
  return statuses ?? [answer ? 200 : 204];
}

export function checked<T>(schema: z.ZodType<T>, input: unknown, under: string[] = []): T {
  const result = check(schema, input, under);
  if (result.problems)
    throw new Refusal("invalid", inOneLine(result.problems).replace("The document", "The body").slice(0, 2000));
  return result.value;
}

/** A request's parts, checked against its route. */
export function readCall(
  definition: Route,
  request: FastifyRequest,
): Pick<Call<unknown, unknown>, "id" | "query" | "body" | "idempotencyKey"> {
  const { id } = request.params as { id?: string };
  const key = definition.idempotent ? request.headers["idempotency-key"] : undefined;
  return {
    id: id === undefined ? "" : checked(identifier, id, ["id"]),
    query: definition.query && checked(definition.query, request.query),
    body: definition.body && checked(definition.body, withoutNulls(request.body) ?? {}),
    idempotencyKey: key === undefined ? undefined : checked(identifier, key, ["Idempotency-Key"]),
  };
}
