import type { Snapshot } from "../../db/store.ts";
import { type Left, OBLIGATION, WAITING } from "../../expiry/reporting.ts";
import { ErasureIndex } from "../../rules/erasure.ts";
import type { GuardedCounts } from "../../rules/guard.ts";
import type { Scope } from "../../rules/hold.ts";
import { scheduleEntryOf } from "../../rules/placement.ts";
import { type Policy, policiesOf } from "../../rules/rules.ts";
import { isUnderObligation, verdict } from "../../rules/verdict.ts";
import { countAcceptedAfter } from "./counts.sql.ts";
import { listInScope } from "./reports.ts";
import type { ScheduleTable } from "./schedule.sql.ts";

function scopeOf(accounts: readonly string[]): Scope {
  return { all: false, accounts, conversations: [], records: [], from: null, until: null };
}

export async function erasureImpact(
  snapshot: Snapshot,
  table: ScheduleTable,
  policy: Policy,
  accounts: readonly string[],
): Promise<GuardedCounts> {
  const erasures = new ErasureIndex([{ id: 0, accounts, effectiveAt: snapshot.now, policyIds: [policy.id] }]);
  const rules = { ...snapshot.rules, erasures };
  let withinHour = 0;
  for await (const page of listInScope(snapshot, table, scopeOf(accounts)))
    withinHour += page.records.filter((record) => verdict(record, page.policy, rules).erasures.length > 0).length;
  return { withinHour, total: await countAcceptedAfter(snapshot.store.database, table, [policy.id], -Infinity) };
}

/** No index has accounts, so one pass serves all the open erasures. Readers already go by the verdict, and need no pass. */
export async function surveyErasures(snapshot: Snapshot, table: ScheduleTable, hastening: boolean): Promise<Left[]> {
  const { store, rules, now } = snapshot;
  const accounts = policiesOf(rules, table.source).flatMap(({ id }) => rules.erasures.accountsIn(id));
  const left = new Map<string, Left>();
  if (accounts.length === 0) return [];
  for await (const { policy, records } of listInScope(snapshot, table, scopeOf([...new Set(accounts)]))) {
    const late: string[] = [];
    for (const record of records) {
      const judged = verdict(record, policy, rules, now);
      const cause = isUnderObligation(judged) ? OBLIGATION : WAITING;
      for (const { id: erasureId } of judged.erasures) {
        const key = [erasureId, policy.id, cause].join();
        left.set(key, { erasureId, policyId: policy.id, cause, records: (left.get(key)?.records ?? 0) + 1 });
      }
      const isBehind = record.hiddenAt === null || scheduleEntryOf(judged, now).dueAt < record.dueAt;
      if (judged.erasures.length > 0 && isBehind) late.push(record.id);
    }
    if (hastening) await table.hasten(store.database, rules.namespace, late);
  }
  return [...left.values()];
}
