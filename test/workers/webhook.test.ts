import { createHmac } from "node:crypto";
import { Webhook } from "standardwebhooks";
import { afterEach, beforeEach, expect, test } from "vitest";
import type { PurgeRequest } from "../../engine/expiry/purgeTarget.ts";
import { openPurgeTarget } from "../../workers/targets/open.ts";
import { postWebhook } from "../../workers/targets/webhook.ts";
import { eventually } from "../support/processes.ts";
import { startWebhookReceiver, type WebhookReceiver } from "../support/webhookReceiver.ts";

const never = new AbortController().signal;
const items = [{ id: '"},{"id":"../$&😀' }, { id: "m2", conversationId: "c1", mediaIds: ["p1"] }];
const data = { namespace: "chat", policy: "default", source: "messages", when: "hide", items } as const;
const request: PurgeRequest = { deliveryId: "search.17", ...data };

let receiver: WebhookReceiver;
beforeEach(async () => {
  receiver = await startWebhookReceiver();
});
afterEach(() => receiver.stop());

const purge = (signal = never) => openPurgeTarget({ webhook: receiver.settings, when: "hide" }).purge(request, signal);

test("a purge is one call that the reference library verifies, with its ids as text", async () => {
  expect(await purge()).toBeUndefined();
  const [{ body, headers }] = receiver.calls;
  expect(new Webhook(receiver.settings.secret).verify(body, headers)).toMatchObject({ type: "lapse.purge", data });
  expect(headers["webhook-id"]).toBe("search_17");
  expect(() => new Webhook(receiver.settings.secret).verify(body.replace("m2", "m3"), headers)).toThrow();
});

test("a plain secret signs as its bytes, without the newline that a file adds", async () => {
  await postWebhook({ ...receiver.settings, secret: "a plain signing secret\r\n" }, "1", { a: 1 }, never);
  const [{ body, headers }] = receiver.calls;
  expect(new Webhook("a plain signing secret", { format: "raw" }).verify(body, headers)).toEqual({ a: 1 });
});

test("a signature is the HMAC that the standard describes, over a secret's UTF-8 bytes", async () => {
  const secret = "un secret à signer 🔑";
  await postWebhook({ ...receiver.settings, secret }, "1", { a: "é" }, never);
  const [{ body, headers }] = receiver.calls;
  const expected = createHmac("sha256", secret).update(`1.${headers["webhook-timestamp"]}.${body}`).digest("base64");
  expect(headers["webhook-signature"]).toBe(`v1,${expected}`);
});

test("credentials in the URL become basic authentication", async () => {
  const url = receiver.settings.url.replace("//", "//lapse:p%40ss@");
  expect(await postWebhook({ ...receiver.settings, url }, "1", {}, never)).toBeUndefined();
  expect(receiver.calls[0].headers.authorization).toBe(`Basic ${btoa("lapse:p@ss")}`);
});

test.each([
  ["120", 120_000],
  ["Sun, 06 Nov 1994 08:50:07 GMT", 30_000],
  ["Sunday, 06-Nov-94 08:50:07 GMT", 30_000],
  ["Sun Nov  6 08:50:07 1994", 30_000],
  ["Sun, 06 Nov 1994 08:00:00 GMT", 0],
  ["99999999999", 3_600_000],
  ["-5", undefined],
  ["soon", undefined],
])("Retry-After %s asks for %s ms", async (value, retryAfterMilliseconds) => {
  receiver.answer({ status: 429, headers: { "retry-after": value, date: "Sun, 06 Nov 1994 08:49:37 GMT" } });
  expect(await purge()).toEqual({ failedIds: items.map(({ id }) => id), cause: "HTTP 429", retryAfterMilliseconds });
});

test.each([301, 302, 307, 308])("a %s is a failure, and is not followed", async (status) => {
  receiver.answer(({ path }) => (path === "/moved" ? 204 : { status, headers: { location: "/moved" } }));
  expect((await purge())?.cause).toContain(`HTTP ${status}: redirects are not followed`);
  expect(receiver.calls).toHaveLength(1);
});

test("an abort ends a call that hangs, and allows no further one", async () => {
  receiver.answer(() => new Promise(() => {}));
  const attempt = new AbortController();
  const outcome = purge(attempt.signal);
  await eventually(() => receiver.calls.length === 1);
  attempt.abort();
  expect((await outcome)?.failedIds).toHaveLength(2);
  expect((await purge(attempt.signal))?.failedIds).toHaveLength(2);
  expect(receiver.calls).toHaveLength(1);
});

test("a receiver that is down is a failure with its cause", async () => {
  const down = await startWebhookReceiver();
  await down.stop();
  expect(await postWebhook(down.settings, "1", {}, never)).toEqual({ cause: "No answer: ECONNREFUSED" });
});
