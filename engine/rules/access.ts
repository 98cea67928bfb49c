import type { MessageFacts } from "./facts.ts";
import type { Policy } from "./rules.ts";
import type { Verdict } from "./verdict.ts";

/** One participant's state for one message. */
export interface ViewState {
  account: string;
  deliveredAt: number | null;
  openedAt: number | null;
  opens: number;
  /** Opens that can still be retried, by the hash of their Idempotency-Key. */
  recentOpens: { key: string | null; at: number }[];
  screenshotAt: number | null;
  /** Hidden from this participant alone: they left, or their read timer ran out before a save. */
  hiddenAt: number | null;
}

export function blankView(account: string): ViewState {
  return { account, deliveredAt: null, openedAt: null, opens: 0, recentOpens: [], screenshotAt: null, hiddenAt: null };
}

/** When one participant can no longer read a message: the verdict's time, or sooner on their own read timer. */
export function hideAtFor(message: MessageFacts, { hideAt }: Verdict, view: ViewState | undefined): number {
  const timerRuns = message.ttlOnRead && message.savedBy.length === 0;
  const ownEnd = timerRuns ? (view?.openedAt ?? Infinity) + (message.ttl ?? Infinity) : Infinity;
  return Math.min(hideAt, Math.max(ownEnd, message.unsavedAt ?? -Infinity), view?.hiddenAt ?? Infinity);
}

/** Whether recipients get the content only through `open`. An unreadable policy is assumed to ask for that. */
export function viewsMatter(message: MessageFacts & { replays: number | null }, policy: Policy): boolean {
  if (message.kind === "story") return false;
  if (message.ttlOnRead || message.replays !== null || policy.fault !== null) return true;
  return policy.versions.some(
    ({ version, spec }) => version >= message.version && spec.messages?.afterAllViewed !== undefined,
  );
}

export function fetchGraceFor(message: MessageFacts, policy: Policy): number {
  const graces = policy.versions
    .filter(({ version }) => version >= message.version)
    .map(({ spec }) => spec.messages?.fetchGrace ?? 0);
  return graces.length > 0 ? Math.min(...graces) : 0;
}

/** Until when an open made at `openedAt` can be retried and its media fetched, even if it ended the message. */
export function graceEndFor(
  message: MessageFacts,
  policy: Policy,
  { dueAt }: Verdict,
  view: ViewState,
  openedAt: number,
): number {
  return Math.min(openedAt + fetchGraceFor(message, policy), dueAt, view.hiddenAt ?? Infinity);
}
