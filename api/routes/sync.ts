import {
  acknowledge,
  registerDevice,
  removeDevice,
  requireDevice,
} from "../../engine/sources/messages/sync/devices.ts";
import { readSyncPage } from "../../engine/sources/messages/sync/pages.ts";
import * as wire from "../../engine/sources/wire.ts";
import { type Route, route } from "../route.ts";

export const syncRoutes: Route[] = [
  route({
    method: "PUT",
    path: "/v1/devices/{id}",
    summary: "Register one of your devices",
    body: wire.deviceRequest,
    answer: wire.device,
    async handle({ engine, caller, id, body }) {
      await registerDevice(engine, caller, id, body.pushToken);
      return { deviceId: id };
    },
  }),
  route({
    method: "DELETE",
    path: "/v1/devices/{id}",
    summary: "Remove one of your devices",
    handle: ({ engine, caller, id }) => removeDevice(engine, caller, id),
  }),
  route({
    method: "GET",
    path: "/v1/sync",
    summary:
      "Get the events since a cursor. The WebSocket at /v1/sync/live takes the same query, and sends the same pages",
    query: wire.syncQuery,
    answer: wire.syncPage,
    async handle({ engine, caller, query }) {
      await requireDevice(engine, caller, query.deviceId);
      return readSyncPage(engine, caller, query.cursor);
    },
  }),
  route({
    method: "POST",
    path: "/v1/sync/ack",
    summary: "Say that a device has purged everything up to a cursor",
    body: wire.syncAck,
    handle: ({ engine, caller, body }) => acknowledge(engine, caller, body.deviceId, body.cursor),
  }),
];
