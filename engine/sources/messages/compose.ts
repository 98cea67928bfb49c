import type { z } from "zod";
import type { Snapshot } from "../../db/store.ts";
import type { Caller } from "../../expiry/sources.ts";
import { durationInWords } from "../../rules/duration.ts";
import { ageFor } from "../../rules/policy.ts";
import { Refusal } from "../../rules/refusal.ts";
import { acceptingPolicy } from "../../rules/rules.ts";
import { verdict } from "../../rules/verdict.ts";
import type { Conversation, sendRequest } from "../wire.ts";
import type { StoredMessage } from "./messages.sql.ts";

export type Request = z.output<typeof sendRequest>;

/** The message that a request makes under these rules, and how long its key could be needed. */
export function compose(
  snapshot: Snapshot,
  { account }: Caller,
  conversation: Conversation,
  request: Request,
  id: string,
): { message: StoredMessage; neededUntil: number } {
  const { conversationId, kind, members, policies } = conversation;
  const name = request.policy ?? policies[0] ?? "default";
  if (!policies.includes(name))
    throw new Refusal("invalid", `This conversation allows only these policies: ${policies.join(", ")}.`);
  const { policy, version, spec } = acceptingPolicy(snapshot.rules, name, "messages");
  const ttl = request.ttlSeconds === undefined ? null : request.ttlSeconds * 1000;
  const ttlOnRead = request.ttlStartsOn === "read";
  if (ttl !== null && (ttl < spec.timer.min || ttl > spec.timer.max)) {
    throw new Refusal(
      "invalid",
      `ttlSeconds must be from ${durationInWords(spec.timer.min)} to ${durationInWords(spec.timer.max)} under policy ${name}.`,
    );
  }
  if (ttlOnRead && ttl === null) throw new Refusal("invalid", "ttlStartsOn: read needs ttlSeconds.");
  if (ttlOnRead && kind === "story")
    throw new Refusal("invalid", "A story ignores views, so its timer must start on send.");
  const message: StoredMessage = {
    source: "messages",
    ctid: "",
    id,
    policyId: policy.id,
    version,
    acceptedAt: snapshot.now,
    conversationId,
    kind,
    accounts: [account, ...members.filter((member) => member !== account)],
    conversations: [conversationId],
    records: [id],
    ttl,
    ttlOnRead,
    replays: kind === "story" ? null : (spec.replays ?? null),
    saving: spec.saving,
    mediaIds: request.mediaIds,
    hasViews: false,
    savedBy: [],
    allOpenedAt: null,
    unsavedAt: null,
    deletedAt: null,
    hiddenAt: null,
    lane: "scheduled",
    dueAt: Infinity,
    announcedHideAt: Infinity,
  };
  message.dueAt = verdict(message, policy, snapshot.rules).hideAt;
  return { message, neededUntil: ttlOnRead ? snapshot.now + ageFor(spec, kind) : message.dueAt };
}
