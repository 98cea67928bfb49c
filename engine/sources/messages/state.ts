import type { Fenced, Snapshot } from "../../db/store.ts";
import type { Engine } from "../../expiry/engine.ts";
import { judge } from "../../expiry/judge.ts";
import { hide } from "../../expiry/purges.ts";
import type { ViewState } from "../../rules/access.ts";
import { verdict } from "../../rules/verdict.ts";
import * as expiry from "./expiry.ts";
import { type StoredMessage, writeMessageState } from "./messages.sql.ts";
import { addUpdates, type MessageState } from "./present.ts";
import { SyncEvents } from "./sync/log.sql.ts";
import { type Views, writeViews } from "./views.sql.ts";

export interface Change {
  fields?: Partial<Pick<StoredMessage, "savedBy" | "unsavedAt" | "deletedAt">>;
  views?: ViewState[];
  /** Who hears of it if the deadline stays. Everyone hears of one that moves. */
  notify: readonly string[];
}

export function stateOf(
  { rules, now }: Snapshot,
  record: StoredMessage,
  views: Views = new Map(),
): MessageState | undefined {
  const policy = rules.policies.get(record.policyId);
  return policy && { record, policy, views, now, verdict: verdict(record, policy, rules) };
}

export function withoutSaves({ savedBy }: StoredMessage, accounts: readonly string[], now: number): Change["fields"] {
  const remaining = savedBy.filter((account) => !accounts.includes(account));
  return remaining.length === savedBy.length
    ? {}
    : { savedBy: remaining, ...(remaining.length === 0 && { unsavedAt: now }) };
}

/** When the last recipient first opened it, or left. Null until all have. */
function allOpenedAt({ accounts }: StoredMessage, views: Views): number | null {
  const times = accounts
    .slice(1)
    .map((account) => views.get(account)?.openedAt ?? views.get(account)?.hiddenAt ?? Infinity);
  return Number.isFinite(Math.max(...times)) ? Math.max(...times) : null;
}

/** Writes a change to a locked message, with its new deadline and its sync events. */
export async function commitChange(
  engine: Engine,
  fenced: Fenced,
  before: MessageState,
  change: Change,
): Promise<MessageState> {
  const views: Views = new Map([...before.views, ...(change.views ?? []).map((view) => [view.account, view] as const)]);
  const record = { ...before.record, ...change.fields, hasViews: views.size > 0 };
  record.allOpenedAt ??= allOpenedAt(record, views);
  await writeViews(fenced.tx, record.id, change.views ?? []);
  await writeMessageState(fenced.tx, record);
  const batch = { ...fenced, engine, policy: before.policy };
  const { judged } = judge(batch, [record]);
  // This only reschedules the message, even if it is due. Only the reaper destroys.
  await hide(batch, expiry, judged);
  await expiry.spare(batch, judged);
  const after = { ...before, ...judged[0], views };
  if (after.verdict.hideAt > fenced.now && after.verdict.hideAt === record.announcedHideAt) {
    const events = new SyncEvents();
    addUpdates(events, after, views, change.notify);
    await events.write(fenced.tx, before.policy.namespace);
  }
  return after;
}
