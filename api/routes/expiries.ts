import { cancelExpiry, inspectExpiry, openExpiry, registerExpiries } from "../../engine/sources/external/expiries.ts";
import * as wire from "../../engine/sources/wire.ts";
import { type Route, route } from "../route.ts";

export const expiryRoutes: Route[] = [
  route({
    method: "PUT",
    path: "/v1/expiries/{id}",
    summary:
      "Register content kept elsewhere. Registering again adds subjects, and can only bring the deadline forward",
    backend: true,
    body: wire.expiryRequest,
    answer: wire.expiry,
    statuses: [201, 200],
    async handle({ engine, caller, id, body, setStatus }) {
      const [registered] = await registerExpiries(engine, caller, [{ ...body, id }]);
      if (!registered?.created) setStatus(200);
      return registered?.expiry as wire.Expiry;
    },
  }),
  route({
    method: "POST",
    path: "/v1/expiries",
    summary: "Register up to 10,000 ids: all of them, or none",
    backend: true,
    body: wire.bulkExpiryRequest,
    bodyLimit: 16 * 1024 * 1024,
    answer: wire.bulkExpiryAnswer,
    handle: async ({ engine, caller, body }) => ({
      registered: (await registerExpiries(engine, caller, body.expiries)).length,
    }),
  }),
  route({
    method: "GET",
    path: "/v1/expiries/{id}",
    summary: "Inspect a registration. From its deadline on it is 404",
    backend: true,
    answer: wire.expiry,
    handle: ({ engine, caller, id }) => inspectExpiry(engine, caller, id),
  }),
  route({
    method: "POST",
    path: "/v1/expiries/{id}/open",
    summary: "Start a registration's read timer",
    backend: true,
    answer: wire.expiry,
    handle: ({ engine, caller, id }) => openExpiry(engine, caller, id),
  }),
  route({
    method: "DELETE",
    path: "/v1/expiries/{id}",
    summary: "Cancel a registration, so that nothing is purged",
    backend: true,
    handle: ({ engine, caller, id }) => cancelExpiry(engine, caller, id),
  }),
];
