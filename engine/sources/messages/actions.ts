import { keyedHash } from "../../crypto/hashes.ts";
import type { Fenced } from "../../db/store.ts";
import { clockOf } from "../../db/transactions.sql.ts";
import type { Engine } from "../../expiry/engine.ts";
import type { Caller } from "../../expiry/sources.ts";
import { blankView, fetchGraceFor, graceEndFor, hideAtFor, type ViewState } from "../../rules/access.ts";
import { notFound, Refusal } from "../../rules/refusal.ts";
import { fetchKeys, keepKeys, openBody } from "../keys/keys.ts";
import type { Message } from "../wire.ts";
import { requireMember } from "./conversations.ts";
import { messageHome } from "./homes.ts";
import { MESSAGES, readBodies } from "./messages.sql.ts";
import { isSender, isVisibleTo, type MessageState, present } from "./present.ts";
import { type Change, commitChange, stateOf, withoutSaves } from "./state.ts";
import { readViews } from "./views.sql.ts";

const RETRIABLE_OPENS = 8;

interface Locked {
  fenced: Fenced;
  state: MessageState;
  view: ViewState;
  key: Buffer;
}

/** Every change locks the row first and reads the clock after, so none can act on a message whose time passed while it waited. */
async function withLocked<T>(
  engine: Engine,
  caller: Caller,
  messageId: string,
  act: (locked: Locked) => Promise<T>,
): Promise<T> {
  const { store, id } = messageHome(engine, messageId);
  const key = (await fetchKeys(engine, await store.snapshot(caller.namespace), [id])).get(id);
  if (!key) throw notFound();
  return store.behindFence(caller.namespace, async (entered) => {
    const [message] = await MESSAGES.lockByIds(entered.tx, caller.namespace, [id]);
    if (!message?.accounts.includes(caller.account)) throw notFound();
    await requireMember(entered.tx, caller, message.conversationId);
    const views = (await readViews(entered.tx, [message])).get(id);
    const fenced = { ...entered, now: await clockOf(entered.tx) };
    const state = stateOf(fenced, message, views);
    if (!state) throw notFound();
    return act({ fenced, state, key, view: state.views.get(caller.account) ?? blankView(caller.account) });
  });
}

function changeVisible(
  engine: Engine,
  caller: Caller,
  messageId: string,
  decide: (locked: Locked) => Change | undefined,
): Promise<Locked> {
  return withLocked(engine, caller, messageId, async (locked) => {
    if (!isVisibleTo(locked.state, caller.account)) throw notFound();
    const change = decide(locked);
    if (change) await commitChange(engine, locked.fenced, locked.state, change);
    return locked;
  });
}

function viewChange({ record }: MessageState, view: ViewState): Change {
  return { views: [view], notify: [record.accounts[0] ?? "", view.account] };
}

/** Counts an open and returns the content. A retry under the same key, within fetchGrace, is the same open. */
export function openMessage(
  engine: Engine,
  caller: Caller,
  messageId: string,
  idempotencyKey: string | undefined,
): Promise<Message> {
  return withLocked(engine, caller, messageId, async ({ fenced, state, view, key }) => {
    const { record, policy, verdict, now } = state;
    const openKey =
      idempotencyKey === undefined
        ? null
        : keyedHash(engine.keyring(), "open", idempotencyKey).toString("base64", 0, 12);
    const isRetry = view.recentOpens.some(
      (open) => openKey !== null && open.key === openKey && now < graceEndFor(record, policy, verdict, view, open.at),
    );
    if (!isRetry && !isVisibleTo(state, caller.account)) throw notFound();
    let after = state;
    if (!isRetry && !isSender(record, caller.account)) {
      if (view.opens > (record.replays ?? Infinity))
        throw new Refusal("gone", "You have used up this message's opens.");
      const retriable = view.recentOpens
        .filter(({ at }) => at + fetchGraceFor(record, policy) > now)
        .slice(1 - RETRIABLE_OPENS);
      const opened = { deliveredAt: view.deliveredAt ?? now, openedAt: view.openedAt ?? now, opens: view.opens + 1 };
      const recentOpens = [...retriable, { key: openKey, at: now }];
      after = await commitChange(engine, fenced, state, viewChange(state, { ...view, ...opened, recentOpens }));
    }
    const body = (await readBodies(fenced.tx, [record.id])).get(record.id);
    return present(after, caller.account, openBody(record.id, key, body));
  });
}

export async function markDelivered(engine: Engine, caller: Caller, messageId: string): Promise<void> {
  await changeVisible(engine, caller, messageId, ({ state, view }) =>
    view.deliveredAt !== null || isSender(state.record, caller.account)
      ? undefined
      : viewChange(state, { ...view, deliveredAt: state.now }),
  );
}

export async function markScreenshot(engine: Engine, caller: Caller, messageId: string): Promise<void> {
  await changeVisible(engine, caller, messageId, ({ state, view }) =>
    isSender(state.record, caller.account) ? undefined : viewChange(state, { ...view, screenshotAt: state.now }),
  );
}

export async function saveMessage(engine: Engine, caller: Caller, messageId: string): Promise<void> {
  const { fenced, state } = await changeVisible(engine, caller, messageId, (locked) => {
    const { record, verdict, views, now } = locked.state;
    if (!record.saving)
      throw new Refusal("forbidden", "This message was sent under a policy that does not allow saving.");
    if (record.savedBy.includes(caller.account)) return undefined;
    // A save stops the read timers, and must not bring the message back to someone whose timer has run out.
    const ranOut = [...views.values()].filter(
      (view) => view.hiddenAt === null && hideAtFor(record, verdict, view) <= now,
    );
    const hidden = ranOut.map((view) => ({ ...view, hiddenAt: hideAtFor(record, verdict, view) }));
    return { fields: { savedBy: [...record.savedBy, caller.account] }, views: hidden, notify: record.accounts };
  });
  // The sweep would do this too, so a failure here does not undo the save.
  await keepKeys(engine, fenced, [state.record.id]).catch((error) =>
    engine.log.warn({ err: error }, "a saved message's key is left to the sweep"),
  );
}

export async function unsaveMessage(engine: Engine, caller: Caller, messageId: string): Promise<void> {
  await changeVisible(engine, caller, messageId, ({ state: { record, now } }) =>
    record.savedBy.includes(caller.account)
      ? { fields: withoutSaves(record, [caller.account], now), notify: record.accounts }
      : undefined,
  );
}

/** Hides the message from everyone at once. The reaper destroys it, unless a hold covers it. */
export async function deleteMessage(engine: Engine, caller: Caller, messageId: string): Promise<void> {
  await changeVisible(engine, caller, messageId, ({ state }) => {
    if (!isSender(state.record, caller.account))
      throw new Refusal("forbidden", "Only the sender can delete a message for everyone.");
    return { fields: { deletedAt: state.now }, notify: [] };
  });
}
