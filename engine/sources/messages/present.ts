import type { Judged } from "../../expiry/judge.ts";
import { blankView, fetchGraceFor, hideAtFor, type ViewState, viewsMatter } from "../../rules/access.ts";
import { formatInstant, formatInstantOrNull } from "../../rules/instant.ts";
import type { Policy } from "../../rules/rules.ts";
import type { Message, View } from "../wire.ts";
import type { StoredMessage } from "./messages.sql.ts";
import type { SyncEvents } from "./sync/log.sql.ts";
import type { Views } from "./views.sql.ts";

/** A message as it stands at one instant. */
export interface MessageState extends Judged<StoredMessage> {
  policy: Policy;
  views: Views;
  now: number;
}

export function isSender(message: StoredMessage, account: string): boolean {
  return message.accounts[0] === account;
}

/** A hidden mark counts even if it is newer than `now`, which was read first. */
export function isVisibleTo({ record, verdict, views, now }: MessageState, account: string): boolean {
  return (
    record.hiddenAt === null &&
    record.accounts.includes(account) &&
    hideAtFor(record, verdict, views.get(account)) > now
  );
}

export function requiresOpen({ record, policy }: MessageState, account: string): boolean {
  return !isSender(record, account) && viewsMatter(record, policy);
}

export function presentView(view: ViewState): View {
  return {
    account: view.account,
    deliveredAt: formatInstantOrNull(view.deliveredAt),
    openedAt: formatInstantOrNull(view.openedAt),
    replays: Math.max(0, view.opens - 1),
    screenshotAt: formatInstantOrNull(view.screenshotAt),
  };
}

/** What one participant may know of a message. Nothing here depends on holds. */
export function present(state: MessageState, account: string, ciphertext: string | undefined): Message {
  const { record, verdict, views } = state;
  const shown = isSender(record, account) ? record.accounts.slice(1) : [account];
  return {
    messageId: record.id,
    conversationId: record.conversationId,
    sender: record.accounts[0] ?? "",
    createdAt: formatInstant(record.acceptedAt),
    expiresAt: formatInstantOrNull(hideAtFor(record, verdict, views.get(account))),
    ...(ciphertext !== undefined && { ciphertext }),
    requiresOpen: requiresOpen(state, account),
    ttlSeconds: record.ttl && record.ttl / 1000,
    ttlStartsOn: record.ttlOnRead ? "read" : "send",
    replayLimit: record.replays,
    ...(requiresOpen(state, account) && { fetchGraceSeconds: fetchGraceFor(record, state.policy) / 1000 }),
    saving: record.saving,
    savedBy: [...record.savedBy],
    mediaIds: [...record.mediaIds],
    views: shown.map((recipient) => presentView(views.get(recipient) ?? blankView(recipient))),
  };
}

/** Tells each account of a change, with the deadline as it stands for them. */
export function addUpdates(
  events: SyncEvents,
  { record, verdict }: Judged<StoredMessage>,
  views: Views | undefined,
  accounts: readonly string[],
): void {
  for (const account of new Set(accounts)) {
    const view = views?.get(account);
    if (view?.hiddenAt) continue;
    const hideAt = hideAtFor(record, verdict, view);
    events.add([account], ["update", record.id, Number.isFinite(hideAt) ? hideAt : null]);
  }
}
