import {
  deleteMessage,
  markDelivered,
  markScreenshot,
  openMessage,
  saveMessage,
  unsaveMessage,
} from "../../engine/sources/messages/actions.ts";
import { listConversations, putConversation } from "../../engine/sources/messages/conversations.ts";
import { beginDownload, beginUpload } from "../../engine/sources/messages/media.ts";
import { readConversationMessages, readMessage } from "../../engine/sources/messages/read.ts";
import { sendMessage } from "../../engine/sources/messages/send.ts";
import * as wire from "../../engine/sources/wire.ts";
import { type Route, route } from "../route.ts";

export const messageRoutes: Route[] = [
  route({
    method: "PUT",
    path: "/v1/conversations/{id}",
    summary: "Set a conversation's members, and optionally its kind and policies",
    backend: true,
    body: wire.conversationRequest,
    answer: wire.conversation,
    handle: ({ engine, caller, id, body }) => putConversation(engine, caller, id, body),
  }),
  route({
    method: "GET",
    path: "/v1/conversations",
    summary: "List your conversations",
    query: wire.pageQuery,
    answer: wire.conversationPage,
    handle: ({ engine, caller, query }) => listConversations(engine, caller, query.cursor || undefined, query.limit),
  }),
  route({
    method: "GET",
    path: "/v1/conversations/{id}/messages",
    summary: "List a conversation's live messages, newest first",
    query: wire.pageQuery,
    answer: wire.messagePage,
    handle: ({ engine, caller, id, query }) =>
      readConversationMessages(engine, caller, id, query.cursor || undefined, query.limit),
  }),
  route({
    method: "POST",
    path: "/v1/messages",
    summary: "Send a message",
    idempotent: true,
    body: wire.sendRequest,
    answer: wire.sent,
    statuses: [201],
    handle: ({ engine, caller, body, idempotencyKey }) => sendMessage(engine, caller, body, idempotencyKey),
  }),
  route({
    method: "GET",
    path: "/v1/messages/{id}",
    summary: "Read a message and its view state",
    answer: wire.message,
    handle: ({ engine, caller, id }) => readMessage(engine, caller, id),
  }),
  route({
    method: "DELETE",
    path: "/v1/messages/{id}",
    summary: "Delete your own message for everyone",
    handle: ({ engine, caller, id }) => deleteMessage(engine, caller, id),
  }),
  route({
    method: "POST",
    path: "/v1/messages/{id}/open",
    summary: "Open a message and get its content. 410 once your replays are used up",
    idempotent: true,
    answer: wire.message,
    handle: ({ engine, caller, id, idempotencyKey }) => openMessage(engine, caller, id, idempotencyKey),
  }),
  route({
    method: "POST",
    path: "/v1/messages/{id}/delivered",
    summary: "Say that a message reached one of your devices. It starts no timer",
    handle: ({ engine, caller, id }) => markDelivered(engine, caller, id),
  }),
  route({
    method: "POST",
    path: "/v1/messages/{id}/screenshot",
    summary: "Tell the sender of a screenshot",
    handle: ({ engine, caller, id }) => markScreenshot(engine, caller, id),
  }),
  route({
    method: "PUT",
    path: "/v1/messages/{id}/save",
    summary: "Save a message, which keeps it for every participant",
    handle: ({ engine, caller, id }) => saveMessage(engine, caller, id),
  }),
  route({
    method: "DELETE",
    path: "/v1/messages/{id}/save",
    summary: "Withdraw your save",
    handle: ({ engine, caller, id }) => unsaveMessage(engine, caller, id),
  }),
  route({
    method: "POST",
    path: "/v1/media",
    summary: "Get a signed URL to upload ciphertext to",
    body: wire.mediaRequest,
    answer: wire.mediaUpload,
    statuses: [201],
    handle: ({ engine, caller, body }) => beginUpload(engine, caller, body.size),
  }),
  route({
    method: "GET",
    path: "/v1/media/{id}",
    summary: "Get a signed URL to fetch a message's media from",
    answer: wire.mediaDownload,
    handle: ({ engine, caller, id }) => beginDownload(engine, caller, id),
  }),
];
