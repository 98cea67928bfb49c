import { z } from "zod";
import { instant } from "../rules/instant.ts";
import { CONVERSATION_KINDS } from "../rules/policy.ts";

export const LIMITS = {
  ciphertextBytes: 256 * 1024,
  members: 1000,
  mediaPerMessage: 32,
  pageSize: 200,
  syncPageSize: 500,
  devicesPerAccount: 64,
  bulkExpiries: 10_000,
  idLength: 256,
} as const;

/** Holds match after trimming, so an id with spaces around it could never be held. */
export const identifier = z
  .string()
  .min(1)
  .max(LIMITS.idLength)
  .refine((id) => id === id.trim(), "must not start or end with a space.")
  .refine((id) => id.isWellFormed() && !/\p{Cc}/u.test(id), "must not contain control characters.");

const time = z.string().meta({ format: "date-time" });
const deadline = time.nullable().describe("When the caller can no longer read it. Null while it is saved.");
const policyName = z.string().regex(/^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$/, "must be the name of a RetentionPolicy.");
const ttlStartsOn = z.enum(["send", "read"]);
const ttlSeconds = z
  .int()
  .min(1)
  .max(2 ** 31 - 1);
const nextCursor = z.string().nullable().describe("Pass as `cursor` for the next page. Null on the last.");

export const pageQuery = z.object({
  cursor: z.string().max(1024).optional(),
  limit: z.coerce.number().int().min(1).max(LIMITS.pageSize).default(50),
});

export const conversationRequest = z.strictObject({
  members: z.array(identifier).max(LIMITS.members),
  kind: z.enum(CONVERSATION_KINDS).describe("Default: direct for up to two members, else group.").optional(),
  policies: z
    .array(policyName)
    .min(1)
    .max(32)
    .describe("Senders may use only these; the first is the default.")
    .optional(),
});
export const conversation = z.object({
  conversationId: z.string(),
  kind: z.enum(CONVERSATION_KINDS),
  members: z.array(z.string()),
  policies: z.array(z.string()),
});
export const conversationPage = z.object({ conversations: z.array(conversation), nextCursor });

export const sendRequest = z.strictObject({
  conversationId: identifier,
  ciphertext: z.base64("must be base64.").min(1).describe("The body, in base64. The server treats it as opaque bytes."),
  ttlSeconds: ttlSeconds.optional(),
  ttlStartsOn: ttlStartsOn.default("send"),
  policy: policyName.optional(),
  mediaIds: z.array(z.uuid().toLowerCase()).max(LIMITS.mediaPerMessage).default([]),
});
export const sent = z.object({ messageId: z.string(), createdAt: time, expiresAt: time });

export const view = z.object({
  account: z.string(),
  deliveredAt: time.nullable(),
  openedAt: time.nullable(),
  replays: z.int().describe("Opens after the first."),
  screenshotAt: time.nullable(),
});
export const message = z.object({
  messageId: z.string(),
  conversationId: z.string(),
  sender: z.string(),
  createdAt: time,
  expiresAt: deadline,
  ciphertext: z.string().describe("Left out where `requiresOpen` is true, except in the answer to an open.").optional(),
  requiresOpen: z.boolean().describe("Views matter, so this caller gets the content through `open` alone."),
  ttlSeconds: z.int().nullable(),
  ttlStartsOn,
  replayLimit: z.int().nullable().describe("Further opens allowed after the first. Null if unlimited."),
  fetchGraceSeconds: z
    .number()
    .describe("How long an open can be retried under the same key. Set where `requiresOpen` is true.")
    .optional(),
  saving: z.boolean().describe("Whether participants may save it."),
  savedBy: z.array(z.string()),
  mediaIds: z.array(z.string()),
  views: z.array(view).describe("Every recipient's for the sender; a recipient sees only their own."),
});
export const messagePage = z.object({ messages: z.array(message).describe("Newest first."), nextCursor });

export const deviceRequest = z.strictObject({
  pushToken: z
    .string()
    .min(1)
    .max(4096)
    .regex(/^\P{Cc}*$/u)
    .optional(),
});
export const device = z.object({ deviceId: z.string() });

const syncCursor = z.string().max(64 * 1024);
export const syncQuery = z.object({ deviceId: identifier, cursor: syncCursor.optional() });
export const syncAck = z.strictObject({ deviceId: identifier, cursor: syncCursor });
export const syncEvent = z.discriminatedUnion("type", [
  z.object({ type: z.literal("message.new"), messageId: z.string(), expiresAt: deadline }),
  z.object({ type: z.literal("message.update"), messageId: z.string(), expiresAt: deadline }),
  z.object({
    type: z.literal("message.delete"),
    messageId: z.string(),
    reason: z.enum(["expired", "viewed", "deleted", "left"]),
  }),
  z.object({ type: z.literal("reset") }),
]);
export const syncPage = z.object({
  events: z.array(syncEvent),
  nextCursor: z.string(),
  more: z.boolean().describe("Further events are ready now."),
  partial: z.boolean().describe("A store did not answer. Its events, deletes too, come in a later page.").optional(),
  serverTime: time.describe("The database's clock, for countdowns."),
});

/** Browsers cannot set headers on a WebSocket, so they offer this protocol and `bearer.<token>` beside it. */
export const LIVE_PROTOCOL = "lapse.v1";

export const mediaRequest = z.strictObject({
  size: z.int().min(1).describe("The exact size of the upload, in bytes."),
});
export const mediaUpload = z.object({
  mediaId: z.string(),
  uploadUrl: z.string().describe("PUT the ciphertext here, with `headers`."),
  headers: z.record(z.string(), z.string()),
  expiresAt: time.describe("When the URL stops working."),
});
export const mediaDownload = z.object({ mediaId: z.string(), url: z.string(), expiresAt: time });

export const expiryRequest = z.strictObject({
  policy: policyName.describe("Default: default.").optional(),
  subjects: z
    .strictObject({
      accounts: z.array(identifier).max(LIMITS.members).default([]),
      conversations: z.array(identifier).max(32).default([]),
    })
    .describe("What holds match. Registering again adds to them.")
    .prefault({}),
  expiresAt: instant("A deadline before the policy's. Registering again can only bring it forward.").optional(),
  ttlSeconds: ttlSeconds.optional(),
  ttlStartsOn: ttlStartsOn.describe("With `read`, the timer starts at POST /v1/expiries/{id}/open.").default("send"),
});
export const bulkExpiryRequest = z.strictObject({
  expiries: z
    .array(expiryRequest.extend({ id: identifier }))
    .min(1)
    .max(LIMITS.bulkExpiries),
});
export const expiry = z.object({
  id: z.string(),
  policy: z.string(),
  subjects: z.object({ accounts: z.array(z.string()), conversations: z.array(z.string()) }),
  createdAt: time,
  expiresAt: time,
});
export const bulkExpiryAnswer = z.object({ registered: z.int() });

export const problem = z.object({ type: z.string(), title: z.string(), status: z.int(), detail: z.string() });

export type ConversationRequest = z.input<typeof conversationRequest>;
export type Conversation = z.output<typeof conversation>;
export type ConversationPage = z.output<typeof conversationPage>;
export type SendRequest = z.input<typeof sendRequest>;
export type Sent = z.output<typeof sent>;
export type View = z.output<typeof view>;
export type Message = z.output<typeof message>;
export type MessagePage = z.output<typeof messagePage>;
export type SyncEvent = z.output<typeof syncEvent>;
export type SyncPage = z.output<typeof syncPage>;
export type MediaUpload = z.output<typeof mediaUpload>;
export type MediaDownload = z.output<typeof mediaDownload>;
export type ExpiryRequest = z.input<typeof expiryRequest>;
export type Expiry = z.output<typeof expiry>;
export type Problem = z.output<typeof problem>;
