import { parseMessageId } from "../../crypto/messageId.ts";
import { notFound } from "../../rules/refusal.ts";
import type { Message, MessagePage } from "../../rules/wire.ts";
import { MESSAGES, readBodies, readHistory, type StoredMessage } from "../../store/messages/messages.ts";
import { readViews } from "../../store/messages/views.ts";
import { findById, lockByIds } from "../../store/schedule/schedule.ts";
import type { Standing } from "../../store/store.ts";
import type { Caller, Engine } from "../engine.ts";
import { badCursor, requireMember } from "./conversations.ts";
import { conversationHome, messageHome } from "./homes.ts";
import { fetchKeys, openBody } from "./keys.ts";
import { isVisibleTo, type MessageState, present, requiresOpen } from "./present.ts";
import { stateOf } from "./state.ts";

/** Messages as they stand, hidden ones too. One that looks just expired is read again behind any save still in flight. */
export async function statesOf(standing: Standing, messages: readonly StoredMessage[]): Promise<MessageState[]> {
  const { store, rules, now } = standing;
  const doubtful = messages.filter(
    (message) =>
      message.saving && message.hiddenAt === null && (stateOf(standing, message)?.verdict.hideAt ?? 0) <= now,
  );
  const ids = doubtful.map(({ id }) => id);
  const reread =
    ids.length > 0 ? await store.database.transaction((tx) => lockByIds(tx, MESSAGES, rules.namespace, ids)) : [];
  const settled = messages.map((message) => reread.find(({ id }) => id === message.id) ?? message);
  const views = await readViews(store.database, settled);
  return settled.flatMap((message) => stateOf(standing, message, views.get(message.id)) ?? []);
}

/** What the caller may see of these messages. Hiding happens here, so it needs no worker. */
async function reveal(
  engine: Engine,
  standing: Standing,
  { account }: Caller,
  messages: readonly StoredMessage[],
): Promise<Message[]> {
  const visible = (await statesOf(standing, messages)).filter((state) => isVisibleTo(state, account));
  if (visible.length === 0) return [];
  const ids = visible.map(({ record }) => record.id);
  const [keys, bodies] = await Promise.all([
    fetchKeys(engine, standing, ids),
    readBodies(standing.store.database, ids),
  ]);
  return visible.flatMap((state) => {
    const ciphertext = openBody(state.record.id, keys.get(state.record.id), bodies.get(state.record.id));
    return ciphertext === undefined
      ? []
      : present(state, account, requiresOpen(state, account) ? undefined : ciphertext);
  });
}

export async function readMessage(engine: Engine, caller: Caller, messageId: string): Promise<Message> {
  const { store, id } = messageHome(engine, messageId);
  const standing = await store.standing(caller.namespace);
  const stored = await findById(store.database, MESSAGES, caller.namespace, id);
  if (!stored || stored.hiddenAt !== null) throw notFound();
  await requireMember(store.database, caller, stored.conversationId);
  const [message] = await reveal(engine, standing, caller, [stored]);
  if (!message) throw notFound();
  return message;
}

/** Newest first. Pages are cut after hiding, so that their shape gives away no message that is hidden and kept. */
export async function readConversationMessages(
  engine: Engine,
  caller: Caller,
  conversationId: string,
  cursor: string | undefined,
  limit: number,
): Promise<MessagePage> {
  let before = cursor === undefined ? null : parseMessageId(cursor)?.id;
  if (before === undefined) throw badCursor();
  const store = await conversationHome(engine, caller.namespace, conversationId);
  if (!store) throw notFound();
  await requireMember(store.database, caller, conversationId);
  const messages: Message[] = [];
  while (before !== undefined && messages.length <= limit) {
    const standing = await store.standing(caller.namespace);
    const request = {
      namespace: caller.namespace,
      conversationId,
      accounts: [caller.account],
      before,
      limit: limit + 1,
    };
    const page: StoredMessage[] = await readHistory(store.database, request);
    messages.push(...(await reveal(engine, standing, caller, page)));
    before = page[limit]?.id;
  }
  return {
    messages: messages.slice(0, limit),
    nextCursor: messages.length > limit ? (messages[limit - 1]?.messageId ?? null) : null,
  };
}
