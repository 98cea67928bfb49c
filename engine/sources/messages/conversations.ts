import type { Sql } from "../../db/database.ts";
import type { Engine } from "../../expiry/engine.ts";
import { type Caller, storesFor } from "../../expiry/sources.ts";
import { notFound, Refusal } from "../../rules/refusal.ts";
import { acceptingPolicy } from "../../rules/rules.ts";
import type { Conversation, ConversationPage, ConversationRequest } from "../wire.ts";
import { conversationsOf, lockOrCreateConversation, readConversation, writeConversation } from "./conversations.sql.ts";
import { continueDeparture, recordDeparture } from "./departures.ts";
import { chooseHome, conversationHome } from "./homes.ts";

/** Pages of a leaver's messages that the call itself handles. A worker finishes a longer history. */
const INLINE_DEPARTURE_PAGES = 5;

/** Sets a conversation's members. `kind` and `policies` stay as they are when left out. */
export async function putConversation(
  engine: Engine,
  { namespace }: Caller,
  conversationId: string,
  request: ConversationRequest,
): Promise<Conversation> {
  const members = [...new Set(request.members)];
  if (request.kind === "direct" && members.length > 2)
    throw new Refusal("invalid", "A direct conversation has at most two members. Use the kind group.");
  const store =
    (await conversationHome(engine, namespace, conversationId)) ??
    (await chooseHome(engine, namespace, conversationId));
  const rules = request.policies && (await store.snapshot(namespace)).rules;
  const { conversation, departure } = await store.database.transaction(async (tx) => {
    const before = await lockOrCreateConversation(tx, namespace, conversationId);
    // One that it has already may have been deleted since, and must not stop a change of members.
    for (const name of request.policies ?? [])
      if (rules && !before.policies.includes(name)) acceptingPolicy(rules, name, "messages");
    const kind = request.kind ?? (before.kind === "direct" && members.length > 2 ? "group" : before.kind);
    const conversation = { conversationId, kind, members, policies: request.policies ?? before.policies };
    await writeConversation(tx, namespace, conversation);
    const leavers = [...new Set(before.members).difference(new Set(members))];
    if (leavers.length === 0) return { conversation };
    return { conversation, departure: await recordDeparture(tx, namespace, conversationId, leavers) };
  });
  for (let page = 0; departure && page < INLINE_DEPARTURE_PAGES; page++) {
    if (!(await continueDeparture(engine, store, departure))) break;
  }
  return conversation;
}

/** The conversation, for one of its members. Anyone else learns nothing. */
export async function requireMember(sql: Sql, caller: Caller, conversationId: string): Promise<Conversation> {
  const conversation = await readConversation(sql, caller.namespace, conversationId);
  if (!conversation?.members.includes(caller.account)) throw notFound();
  return conversation;
}

/** Fails while any store is away, since a device that rebuilds from a partial list would drop live messages. */
export async function listConversations(
  engine: Engine,
  caller: Caller,
  cursor: string | undefined,
  limit: number,
): Promise<ConversationPage> {
  const after = Buffer.from(cursor ?? "", "base64url").toString();
  if (Buffer.from(after).toString("base64url") !== (cursor ?? "") || after.includes("\0")) throw badCursor();
  const stores = storesFor(engine, caller.namespace, "messages");
  const pages = await Promise.all(
    stores.map(({ database }) => conversationsOf(database, caller.namespace, caller.account, after, limit + 1)),
  );
  const all = pages
    .flat()
    .sort((first, second) => Buffer.compare(Buffer.from(first.conversationId), Buffer.from(second.conversationId)));
  const last = all.length > limit ? all[limit - 1] : undefined;
  return {
    conversations: all.slice(0, limit),
    nextCursor: last ? Buffer.from(last.conversationId).toString("base64url") : null,
  };
}

export function badCursor(): Refusal {
  return new Refusal(
    "invalid",
    "The cursor is not one that this route gave out. Pass a nextCursor unchanged, or none.",
  );
}
