import { z } from "zod";
import { problem } from "../engine/sources/wire.ts";
import { SERVICE_SCOPE } from "./auth.ts";
import { type Route, statusesOf } from "./route.ts";
import { expiryRoutes } from "./routes/expiries.ts";
import { messageRoutes } from "./routes/messages.ts";
import { syncRoutes } from "./routes/sync.ts";

export const ROUTES: readonly Route[] = [...messageRoutes, ...syncRoutes, ...expiryRoutes];

function jsonSchema(schema: z.ZodType, io: "input" | "output"): z.core.JSONSchema.BaseSchema {
  const { $schema: _dialect, ...rest } = z.toJSONSchema(schema, { io });
  return rest;
}

function parametersOf({ path, query, idempotent }: Route): object[] {
  const text = { type: "string" };
  const { properties = {}, required = [] } = query ? jsonSchema(query, "input") : {};
  return [
    ...(path.includes("{id}") ? [{ name: "id", in: "path", required: true, schema: text }] : []),
    ...Object.entries(properties).map(([name, schema]) => ({
      name,
      in: "query",
      required: required.includes(name),
      schema,
    })),
    ...(idempotent ? [{ name: "Idempotency-Key", in: "header", required: false, schema: text }] : []),
  ];
}

function operationOf(route: Route): object {
  const content = (schema: z.ZodType, io: "input" | "output"): object => ({
    content: { "application/json": { schema: jsonSchema(schema, io) } },
  });
  const success = { description: "Done.", ...(route.answer && content(route.answer, "output")) };
  return {
    summary: route.summary,
    security: [{ token: route.backend ? [SERVICE_SCOPE] : [] }],
    parameters: parametersOf(route),
    ...(route.body && { requestBody: { required: true, ...content(route.body, "input") } }),
    responses: {
      ...Object.fromEntries(statusesOf(route).map((status) => [status, success])),
      default: { $ref: "#/components/responses/problem" },
    },
  };
}

export function openApiDocument(): object {
  const paths = [...Map.groupBy(ROUTES, ({ path }) => path)].map(([path, routes]) => [
    path,
    Object.fromEntries(routes.map((route) => [route.method.toLowerCase(), operationOf(route)])),
  ]);
  return {
    openapi: "3.1.0",
    info: { title: "Lapse", version: "1", license: { name: "Apache-2.0", identifier: "Apache-2.0" } },
    paths: Object.fromEntries(paths),
    components: {
      securitySchemes: {
        token: {
          type: "http",
          scheme: "bearer",
          bearerFormat: "JWT",
          description: "`sub` is the account and `ns` the namespace.",
        },
      },
      responses: {
        problem: {
          description: "An RFC 9457 problem.",
          content: { "application/problem+json": { schema: jsonSchema(problem, "output") } },
        },
      },
    },
  };
}
