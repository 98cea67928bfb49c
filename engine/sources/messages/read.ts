import { parseMessageId } from "../../crypto/messageId.ts";
import type { Snapshot } from "../../db/store.ts";
import type { Engine } from "../../expiry/engine.ts";
import type { Caller } from "../../expiry/sources.ts";
import { notFound } from "../../rules/refusal.ts";
import { fetchKeys, openBody } from "../keys/keys.ts";
import type { Message, MessagePage } from "../wire.ts";
import { badCursor, requireMember } from "./conversations.ts";
import { conversationHome, messageHome } from "./homes.ts";
import { type HistoryRequest, MESSAGES, readBodies, readHistory, type StoredMessage } from "./messages.sql.ts";
import { isVisibleTo, type MessageState, present, requiresOpen } from "./present.ts";
import { stateOf } from "./state.ts";
import { readViews } from "./views.sql.ts";

/** Messages as they stand, hidden ones too. One that looks just expired is read again behind any save still in flight. */
export async function statesOf(snapshot: Snapshot, messages: readonly StoredMessage[]): Promise<MessageState[]> {
  const { store, rules, now } = snapshot;
  const doubtful = messages.filter(
    (message) =>
      message.saving && message.hiddenAt === null && (stateOf(snapshot, message)?.verdict.hideAt ?? 0) <= now,
  );
  const ids = doubtful.map(({ id }) => id);
  const reread =
    ids.length > 0 ? await store.database.transaction((tx) => MESSAGES.lockByIds(tx, rules.namespace, ids)) : [];
  const settled = messages.map((message) => reread.find(({ id }) => id === message.id) ?? message);
  const views = await readViews(store.database, settled);
  return settled.flatMap((message) => stateOf(snapshot, message, views.get(message.id)) ?? []);
}

/** A page of history ends once it has this much ciphertext, or shows this many recipients' views. */
const PAGE_BYTES = 4 * 1024 * 1024;
const PAGE_VIEWS = 20_000;

/** Reads ask the verdict themselves, so a message is hidden on time even with no worker running. */
async function visibleTo(snapshot: Snapshot, { account }: Caller, messages: StoredMessage[]): Promise<MessageState[]> {
  return (await statesOf(snapshot, messages)).filter((state) => isVisibleTo(state, account));
}

/** The first of these messages, as many as begin within `bytes`. `read` counts them, with any whose key has gone. */
async function reveal(
  engine: Engine,
  snapshot: Snapshot,
  { account }: Caller,
  visible: readonly MessageState[],
  bytes: number,
): Promise<{ messages: Message[]; read: number; bytes: number }> {
  if (visible.length === 0) return { messages: [], read: 0, bytes: 0 };
  const ids = visible.map(({ record }) => record.id);
  const [keys, bodies] = await Promise.all([
    fetchKeys(engine, snapshot, ids),
    readBodies(snapshot.store.database, ids, bytes),
  ]);
  const revealed = { messages: [] as Message[], read: bodies.size, bytes: 0 };
  for (const state of visible.slice(0, bodies.size)) {
    const body = bodies.get(state.record.id);
    const ciphertext = openBody(state.record.id, keys.get(state.record.id), body);
    if (ciphertext === undefined) continue;
    revealed.messages.push(present(state, account, requiresOpen(state, account) ? undefined : ciphertext));
    revealed.bytes += body?.length ?? 0;
  }
  return revealed;
}

export async function readMessage(engine: Engine, caller: Caller, messageId: string): Promise<Message> {
  const { store, id } = messageHome(engine, messageId);
  const snapshot = await store.snapshot(caller.namespace);
  const stored = await MESSAGES.findById(store.database, caller.namespace, id);
  if (!stored || stored.hiddenAt !== null) throw notFound();
  await requireMember(store.database, caller, stored.conversationId);
  const visible = await visibleTo(snapshot, caller, [stored]);
  const [message] = (await reveal(engine, snapshot, caller, visible, Infinity)).messages;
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
  let [bytes, views] = [0, 0];
  // Reading goes on to the first message that does not fit, which shows that there is another page.
  const fits = (): boolean => messages.length < limit && bytes < PAGE_BYTES && views < PAGE_VIEWS;
  while (before !== undefined) {
    const snapshot = await store.snapshot(caller.namespace);
    const { namespace, account } = caller;
    const request: HistoryRequest = { namespace, conversationId, accounts: [account], before, limit: limit + 1 };
    const page = await readHistory(store.database, request);
    for (let visible = await visibleTo(snapshot, caller, page.records); visible.length > 0; ) {
      const revealed = await reveal(engine, snapshot, caller, visible, Math.max(1, PAGE_BYTES - bytes));
      for (const message of revealed.messages) {
        if (!fits()) return { messages, nextCursor: messages.at(-1)?.messageId ?? null };
        messages.push(message);
        views += message.views.length;
      }
      bytes += revealed.bytes;
      visible = visible.slice(revealed.read);
    }
    before = page.last?.id;
  }
  return { messages, nextCursor: null };
}
