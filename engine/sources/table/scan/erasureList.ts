import type { Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { Batch } from "../../../expiry/engine.ts";
import { recordsOf } from "../../../expiry/judge.ts";
import { OBLIGATION, WAITING } from "../../../expiry/reporting.ts";
import type { Candidates, Outcome } from "../../../expiry/work.ts";
import { entryNamed } from "../../../rules/dataMap.ts";
import type { Erasure } from "../../../rules/erasure.ts";
import { MAP_PREFIX } from "../../../rules/mapPolicies.ts";
import { isOptedIn } from "../../../rules/reach.ts";
import { type Policy, policiesOf, type Rules } from "../../../rules/rules.ts";
import { isUnderObligation } from "../../../rules/verdict.ts";
import { traceRows } from "../cascade/trace.ts";
import { OID_EPOCH } from "../catalog/renamed.ts";
import { asUnusable, Unusable } from "../catalog/requirements.ts";
import { owningOf } from "../map/owning.ts";
import { isOfArchive } from "../people/archives.ts";
import { rememberErased } from "../people/erasedRows.ts";
import { type TablePlan, tablesIn } from "../plan/plan.ts";
import { prepare } from "../plan/prepare.ts";
import type { Prepared } from "../plan/prepared.ts";
import { type RowKey, rowKey } from "../sql/locations.sql.ts";
import {
  type Attempt,
  advanceRank,
  type Entry,
  entriesOfRow,
  findListed,
  isUnlisted,
  listRows,
  lockAt,
  NOT_MATCHING,
  noteKeptByDependents,
  retryBlocked,
  settleEntries,
  takeEntries,
} from "./erasureList.sql.ts";
import { evaluateLocked } from "./lock.ts";
import type { Progress } from "./progress.ts";
import { type Row, toRow } from "./row.ts";

/** A map's row has no dependents to count for each request, so one batch can serve many. */
const ERASURES_AT_ONCE = 50;

export async function listForErasure(
  tx: Sql,
  { rules }: Snapshot,
  policy: Policy,
  { id, accounts }: Pick<Erasure, "id" | "accounts">,
): Promise<void> {
  const { plan } = await prepare(tx, policy, rules, false);
  // An archive is listed again for the rows that have been moved to it since.
  const among = isOfArchive(rules, policy) ? isUnlisted(plan, id, policy.id) : undefined;
  await listRows(tx, plan, id, policy.id, await owningOf(tx, plan, accounts), among);
}

/** Locks the next rows on an erasure's list. They are then traced and judged like any other rows. */
export async function lockListed(batch: Batch, prepared: Prepared, progress: Progress): Promise<Candidates<Row>> {
  const { tx, policy, rules, now } = batch;
  const { plan } = prepared;
  const erasureIds = rules.erasures.erasures.map(({ id }) => id);
  const most = plan.mapped ? ERASURES_AT_ONCE : 1;
  const entries = await takeEntries(tx, policy.id, erasureIds, { limit: progress.limit, most });
  const entriesOf = Map.groupBy(entries, ({ erasureId }) => erasureId);
  const erasures = rules.erasures.erasures.filter(({ id }) => entriesOf.has(id));
  if (erasures.length === 0) return { records: [], next: undefined };

  const listed: { entry: number; key: RowKey; erasureId: number }[] = [];
  for (const { id, accounts } of erasures)
    for (const row of await findListed(tx, plan, entriesOf.get(id) ?? [], await owningOf(tx, plan, accounts)))
      listed.push({ ...row, erasureId: id });
  const listings = Map.groupBy(listed, ({ key }) => key);
  const raws = listings.size > 0 ? await lockAt(tx, plan, [...listings.keys()]) : [];
  const locked = raws.map((raw) => toRow(raw, prepared));
  const traced = await traceRows(batch, prepared, locked);
  const records = await evaluateLocked(batch, prepared, traced, (row) => ({
    listedBy: [...new Set(listings.get(rowKey(row))?.map(({ erasureId }) => erasureId))],
  }));

  async function finish({ judged, gone, blocked, destroyed }: Outcome<Row>): Promise<void> {
    const went = new Set(recordsOf(gone));
    const outcomes = new Map<RowKey, Omit<Attempt, "id">>();
    for (const row of locked) outcomes.set(rowKey(row), { cause: WAITING, freeAt: now });
    // A policy that is deleted or has opted out says nothing of whether its rows match.
    const unreached = isOptedIn(policy) ? NOT_MATCHING : WAITING;
    for (const { record, verdict } of judged) {
      const refusal = blocked?.get(record) ?? record.failure;
      const stays = isUnderObligation(verdict) ? OBLIGATION : (refusal ?? WAITING);
      const cause = went.has(record) ? null : verdict.erasures.length > 0 ? stays : (refusal ?? unreached);
      const freeAt = verdict.destroyAt > now && verdict.destroyAt < Infinity ? verdict.destroyAt : null;
      outcomes.set(rowKey(record), { cause, freeAt });
    }
    const rowsOfEntry = Map.groupBy(listed, ({ entry }) => entry);
    const attempts = entries.map(({ id }): Attempt => {
      const own = (rowsOfEntry.get(id) ?? []).map(({ key }) => outcomes.get(key) ?? { cause: "Locked", freeAt: null });
      const left = own.find(({ cause }) => cause !== null && cause !== NOT_MATCHING) ?? own.find(({ cause }) => cause);
      return { id, cause: null, freeAt: null, ...left };
    });
    const done = attempts.flatMap(({ id, cause }) => (cause === null ? id : []));
    if (gone.length > 0)
      await rememberErased(
        batch,
        done.filter((id) => rowsOfEntry.has(id)),
      );
    await settleEntries(tx, attempts);
    if (gone.length > 0 && tablesIn(plan).some(({ hasUserTriggers }) => hasUserTriggers))
      for (const erasure of erasures) await listOwnWrites(batch, erasure);
    const isDone = new Set(done);
    const { moved = [], stayed = [] } = Object.groupBy(entries, ({ id }) => (isDone.has(id) ? "moved" : "stayed"));
    if (moved.length > 0) await retryBlocked(tx, erasuresOf(moved));
    if (plan.mapped) {
      for (const id of erasuresOf(stayed)) await noteKeptByDependents(tx, id, keysFromMap(rules, plan));
      await advanceRank(tx, erasuresOf(entries));
    }
    await progress.save(now, destroyed);
  }
  return { records, next: "more of the list", finish };
}

/** The open erasures that would take a row, and why it stayed when they last tried. */
export async function listingOf(
  tx: Sql,
  { erasures }: Rules,
  policy: Policy,
  row: Row,
): Promise<{ listedBy: number[]; cause: string } | undefined> {
  if (erasures.erasures.length === 0) return undefined;
  const { plan } = row.prepared;
  const entries = await entriesOfRow(tx, plan, policy.id, rowKey(row));
  const standing: typeof entries = [];
  for (const entry of entries) {
    const erasure = erasures.erasures.find(({ id }) => id === entry.erasureId);
    const found = erasure ? await findListed(tx, plan, [entry], await owningOf(tx, plan, erasure.accounts)) : [];
    if (found.length > 0) standing.push(entry);
  }
  return standing[0] && { listedBy: erasuresOf(standing), cause: standing[0].cause };
}

function erasuresOf(entries: readonly Entry[]): number[] {
  return [...new Set(entries.map(({ erasureId }) => erasureId))];
}

/** The foreign keys from the map's tables, each as the cause of a blocked entry. */
function keysFromMap(rules: Rules, { keys }: TablePlan): { cause: string; policyId: number }[] {
  return keys.flatMap(({ name, from }) => {
    const entry = rules.map && entryNamed(rules.map.spec, from.sql);
    const policy = policiesOf(rules, "table").find((each) => each.name === MAP_PREFIX + entry);
    return policy ? { cause: `ForeignKey ${name}`, policyId: policy.id } : [];
  });
}

/** This transaction wrote the row `t`: no other's uncommitted rows can be seen. A savepoint has a later id of its own. */
const IS_OWN_WRITE = `CASE WHEN age(t.xmin) <= 0
  THEN pg_xact_status((pg_current_xact_id()::text::int8 - age(t.xmin))::text::xid8) = 'in progress' ELSE false END`;

/** A trigger may have copied what this batch erased, as into a history table. Those rows join the list. */
async function listOwnWrites({ tx, rules }: Batch, { id, accounts, policyIds }: Erasure): Promise<void> {
  const written = await tx.query<{ id: number }>(
    `SELECT DISTINCT policy_id AS id FROM lapse.governed_tables, LATERAL (SELECT relation AS part UNION SELECT relid FROM pg_partition_tree(relation)) parts
      WHERE policy_id = ANY($1::int[]) AND (pg_stat_get_xact_tuples_inserted(part) > 0 OR oid_epoch <> ${OID_EPOCH} OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = relation))`,
    [policyIds],
  );
  for (const policy of written.flatMap((each) => rules.policies.get(each.id) ?? []).filter(isOptedIn)) {
    const prepared = await prepare(tx, policy, rules, false).catch(asUnusable);
    if (prepared instanceof Unusable) continue;
    const { plan } = prepared;
    const inserted = "SELECT FROM unnest($1::oid[]) part WHERE pg_stat_get_xact_tuples_inserted(part) > 0";
    if ((await tx.query(inserted, [plan.table.family])).length > 0)
      await listRows(tx, plan, id, policy.id, await owningOf(tx, plan, accounts), IS_OWN_WRITE);
  }
}
