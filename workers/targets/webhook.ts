import { unescape as percentDecode } from "node:querystring";
import { Webhook } from "standardwebhooks";
import type { PurgeFailure, PurgeTarget } from "../../engine/expiry/purgeTarget.ts";
import { SECOND } from "../../engine/rules/duration.ts";
import type { WebhookSettings } from "../../engine/runtime/settings.ts";

const TIMEOUT = 15 * SECOND;
const LONGEST_RETRY_AFTER = 3600 * SECOND;

export type WebhookFailure = Omit<PurgeFailure, "failedIds">;

export function openWebhookTarget(settings: WebhookSettings): PurgeTarget {
  return {
    async purge({ deliveryId, namespace, policy, source, when, items }, signal): Promise<PurgeFailure | undefined> {
      const data = { namespace, policy, source, when, items };
      const payload = { type: "lapse.purge", timestamp: new Date().toISOString(), data };
      const failure = await postWebhook(settings, deliveryId, payload, signal);
      return failure && { ...failure, failedIds: items.map(({ id }) => id) };
    },
    close: async () => {},
  };
}

/** Makes one attempt, signed as Standard Webhooks asks. Undefined on a 2xx. Never throws. */
export async function postWebhook(
  settings: WebhookSettings,
  deliveryId: string,
  payload: unknown,
  signal: AbortSignal,
): Promise<WebhookFailure | undefined> {
  try {
    const body = JSON.stringify(payload);
    const { url, authorization } = withoutCredentials(settings.url);
    const response = await fetch(url, {
      method: "POST",
      body,
      headers: { "content-type": "application/json", ...authorization, ...signed(settings.secret, deliveryId, body) },
      redirect: "manual",
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT)]),
    });
    await response.body?.cancel();
    if (response.ok) return undefined;
    const hint = response.status < 400 ? ": redirects are not followed, so configure the final URL" : "";
    return { cause: `HTTP ${response.status}${hint}`, retryAfterMilliseconds: retryAfter(response.headers) };
  } catch (error) {
    const { name, cause } = error as Error & { cause?: NodeJS.ErrnoException };
    return { cause: `No answer: ${cause?.code ?? name}` };
  }
}

function signed(secret: string, deliveryId: string, body: string): Record<string, string> {
  // A secret made from a file often ends in a newline.
  const text = secret.trim();
  const key = text.startsWith("whsec_") ? Buffer.from(text.slice("whsec_".length), "base64") : Buffer.from(text);
  // Full stops part the signed fields, so the id may have none.
  const id = deliveryId.replaceAll(".", "_");
  const now = new Date();
  return {
    "webhook-id": id,
    "webhook-timestamp": String(Math.floor(now.getTime() / SECOND)),
    "webhook-signature": new Webhook(key, { format: "raw" }).sign(id, now, body),
  };
}

/** fetch refuses a URL with a user name in it. */
function withoutCredentials(address: string): { url: URL; authorization?: { authorization: string } } {
  const url = new URL(address);
  if (!url.username && !url.password) return { url };
  const credentials = Buffer.from(percentDecode(`${url.username}:${url.password}`)).toString("base64");
  url.username = "";
  url.password = "";
  return { url, authorization: { authorization: `Basic ${credentials}` } };
}

/** Seconds, or a date, which is read against the receiver's own clock. */
function retryAfter(headers: Headers): number | undefined {
  const value = headers.get("retry-after") ?? "";
  const now = httpDate(headers.get("date") ?? "") || Date.now();
  const wait = /^\d+(\.\d+)?$/.test(value) ? Number(value) * SECOND : httpDate(value) - now;
  return Number.isNaN(wait) ? undefined : Math.min(Math.max(wait, 0), LONGEST_RETRY_AFTER);
}

/** The oldest of HTTP's three date formats names no zone, and means GMT. */
function httpDate(text: string): number {
  if (!/\d\d:\d\d:\d\d/.test(text)) return Number.NaN;
  return Date.parse(/:\d\d \d{4}$/.test(text) ? `${text} GMT` : text);
}
