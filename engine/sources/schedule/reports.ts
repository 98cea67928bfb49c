import type { Snapshot, Store } from "../../db/store.ts";
import { type Left, type Measure, OBLIGATION, type Proposal, WAITING } from "../../expiry/reporting.ts";
import { ErasureIndex } from "../../rules/erasure.ts";
import { countChange, type GuardedCounts, type Impact, NO_IMPACT } from "../../rules/guard.ts";
import type { Scope } from "../../rules/hold.ts";
import { type Lane, scheduleEntryOf } from "../../rules/placement.ts";
import { shortens } from "../../rules/policy.ts";
import { currentVersion, type Policy, policiesOf } from "../../rules/rules.ts";
import { isUnderObligation, verdict } from "../../rules/verdict.ts";
import { countAcceptedAfter, countBuckets, countLanes } from "./counts.sql.ts";
import type { Accepted, Page, Position, ScheduleTable } from "./schedule.sql.ts";

const SCAN_PAGE = 2000;
const LANES: readonly Lane[] = ["scheduled", "held", "halted", "purging"];

export async function* listInScope<R extends Accepted>(
  snapshot: Snapshot,
  table: ScheduleTable<R>,
  scope: Scope,
): AsyncIterable<{ policy: Policy; records: R[] }> {
  const { store, rules } = snapshot;
  if (policiesOf(snapshot.rules, table.source).length === 0) return;
  let after: string[] | undefined;
  do {
    const request = { after, limit: SCAN_PAGE };
    const page: Page<R> = await store.database.transaction((tx) => table.inScope(tx, rules.namespace, scope, request));
    for (const [policyId, records] of Map.groupBy(page.records, (record) => record.policyId)) {
      const policy = rules.policies.get(policyId);
      if (policy) yield { policy, records };
    }
    after = page.next;
  } while (after);
}

export async function impact(proposal: Proposal, table: ScheduleTable): Promise<Impact> {
  const { store, current, proposed, rules, now } = proposal;
  const [before, after] = [currentVersion(current), currentVersion(proposed)];
  const counts = { ...NO_IMPACT };
  // A store that never had the policy has no records under it, and perhaps no schema to look in.
  if (current.id === 0) return counts;
  if (before && after && current.fault === null && !shortens(before.spec, after.spec)) return counts;
  for (const lane of LANES) {
    let position: Position | undefined;
    do {
      const request = { after: position, limit: SCAN_PAGE };
      const { records, next } = await store.database.transaction((tx) => table.readPage(tx, current.id, lane, request));
      counts.total += records.length;
      for (const each of records)
        countChange(counts, verdict(each, current, rules), verdict(each, proposed, rules, now), now);
      position = next;
    } while (position);
  }
  return counts;
}

export async function measure(
  store: Store,
  table: ScheduleTable,
  snapshots: readonly Snapshot[],
  near: number,
): Promise<Measure[]> {
  if (!snapshots.some(({ rules }) => policiesOf(rules, table.source).length > 0)) return [];
  const now = Math.max(0, ...snapshots.map((snapshot) => snapshot.now));
  const lanes = await countLanes(store.database, table, now);
  if (lanes.length === 0) return [];
  const buckets = Map.groupBy(await countBuckets(store.database, table, now, near), ({ policyId }) => policyId);
  const unconfirmed = snapshots.some(({ rules }) => rules.stoppedBy === "unconfirmed");
  return lanes.map(({ policyId, due, held, halted, oldestDueAt, oldestHaltedAt }) => ({
    policyId,
    due: due + halted,
    held,
    blockedBy: {},
    // Unlike a pause, an unconfirmed store was not stopped on purpose, so the records that wait on it count as late.
    oldestDueAt: unconfirmed ? (oldestHaltedAt ?? oldestDueAt) : oldestDueAt,
    forecast: (buckets.get(policyId) ?? []).map(({ at, width, records }) => ({ at, width, records })),
  }));
}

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
