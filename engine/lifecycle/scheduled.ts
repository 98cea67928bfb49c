import type { ExternalFacts, MessageFacts } from "../rules/facts.ts";
import { countChange, type Impact, NO_IMPACT } from "../rules/guard.ts";
import { type Lane, placementOf } from "../rules/placement.ts";
import { shortens } from "../rules/policy.ts";
import { currentVersion, type Policy } from "../rules/rules.ts";
import { verdict } from "../rules/verdict.ts";
import { countBuckets, countLanes } from "../store/schedule/counts.ts";
import { advanceReview, claimReview } from "../store/schedule/reviews.ts";
import {
  duePolicies,
  lockByIds,
  type Position,
  readPage,
  type Scheduled,
  type ScheduleTable,
  writePlacements,
} from "../store/schedule/schedule.ts";
import type { Standing, Store } from "../store/store.ts";
import { owesDestroyingPurge } from "../store/tombstones.ts";
import { judge } from "./judge.ts";
import {
  type Batch,
  type Candidates,
  type Judged,
  type Measure,
  type Proposal,
  policiesOf,
  type Source,
  type Walk,
  type Work,
} from "./source.ts";

type Accepted = (MessageFacts | ExternalFacts) & Scheduled;

/** Due records that justify one more worker, and the most workers that share one policy in one store. */
const SLICE_DEPTH = 500;
const MOST_SLICES = 8;
const SCAN_PAGE = 2000;
const LANES: readonly Lane[] = ["scheduled", "held", "halted", "purging"];

/** The half of a source that messages and external ids share: both sit in a schedule of Lapse's own. */
export function scheduledSource<R extends Accepted>(
  table: ScheduleTable<R>,
): Pick<Source<R>, "detect" | "lockCandidates" | "impact" | "measure" | "scan"> {
  return {
    detect: (store) => detect(store, table),
    lockCandidates: (batch, walk) =>
      ({ due: lockDue, review: lockReviewed, sweep: lockMisplaced })[walk.kind](batch, table, walk),
    impact: (proposal) => impact(proposal, table),
    measure: (store, standings, near) => measure(store, table, standings, near),
    scan: (standing) => scanNamespace(standing, table),
  };
}

async function detect<R extends Accepted>(store: Store, table: ScheduleTable<R>): Promise<Work[]> {
  const work: Work[] = [];
  for (const { policyId, namespace, depth, review } of await duePolicies(
    store.database,
    table,
    SLICE_DEPTH * MOST_SLICES,
  )) {
    if (depth > 0) work.push({ policyId, namespace, walk: "due", slices: Math.ceil(depth / SLICE_DEPTH) });
    if (review) work.push({ policyId, namespace, walk: "review", slices: 1 });
  }
  return work;
}

function lockDue<R extends Accepted>(
  { tx, policy, now }: Batch,
  table: ScheduleTable<R>,
  walk: Walk,
): Promise<Candidates<R>> {
  const page = { policyId: policy.id, after: walk.position as Position | undefined, limit: walk.limit };
  return readPage(tx, table, { ...page, lane: "scheduled", until: now, lock: "FOR UPDATE SKIP LOCKED" });
}

async function lockReviewed<R extends Accepted>(
  { tx, policy }: Batch,
  table: ScheduleTable<R>,
  walk: Walk,
): Promise<Candidates<R>> {
  const review = await claimReview(tx, policy.id);
  if (!review) return { records: [], next: undefined };
  const page = { policyId: policy.id, lane: review.lane, after: review.position ?? undefined, limit: walk.limit };
  // It waits for locks: a row that it skipped would keep its old deadline if the other transaction rolled back.
  const { records, next } = await readPage(tx, table, { ...page, until: Infinity, lock: "FOR UPDATE" });
  await advanceReview(tx, policy.id, review.lane, next);
  return { records, next: next ?? "another review" };
}

/** Judges a page without locks, and locks only what the schedule has in the wrong place. */
async function lockMisplaced<R extends Accepted>(
  batch: Batch,
  table: ScheduleTable<R>,
  walk: Walk,
): Promise<Candidates<R>> {
  const { tx, policy, rules, now } = batch;
  const { lane, after } = (walk.position ?? { lane: "scheduled" }) as { lane: Lane; after?: Position };
  const page = await readPage(tx, table, {
    policyId: policy.id,
    lane,
    after,
    until: Infinity,
    limit: walk.limit,
    lock: "",
  });
  const judged = judge(page.records, policy, rules);
  const misplaced = judged.filter(({ record, verdict }) => {
    const right = placementOf(verdict, now);
    return lane === "scheduled"
      ? record.dueAt > now && (right.lane !== lane || right.dueAt !== record.dueAt)
      : right.lane !== lane;
  });
  // With no purge owed, an id that waits for one would wait for ever.
  const stranded = lane === "halted" && table.source === "external" && !(await owesDestroyingPurge(tx, policy.id));
  const nextLane = stranded ? "purging" : { scheduled: "held", held: "halted" }[lane as string];
  return {
    records:
      misplaced.length > 0
        ? await lockByIds(
            tx,
            table,
            policy.namespace,
            misplaced.map(({ record }) => record.id),
          )
        : [],
    next: page.next ? { lane, after: page.next } : nextLane && { lane: nextLane },
    keptIds:
      table.source === "messages"
        ? judged.filter(({ verdict }) => verdict.destroyAt === Infinity).map(({ record }) => record.id)
        : [],
  };
}

/** Whether a batch at `now` hides this record. An unreadable policy hides by reads alone, as its purges are unknown. */
export function isNewlyHidden({ record, verdict }: Judged<Accepted>, now: number): boolean {
  return record.hiddenAt === null && verdict.hideAt <= now && verdict.keptBy !== "unreadablePolicy";
}

/** Moves records to where their verdict puts them, or to `lane`. */
export async function place<R extends Accepted>(
  batch: Batch,
  table: ScheduleTable<R>,
  judged: readonly Judged<R>[],
  lane?: Lane,
): Promise<void> {
  const moved: Scheduled[] = [];
  for (const { record, verdict } of judged) {
    const hiddenAt = isNewlyHidden({ record, verdict }, batch.now) ? verdict.hideAt : record.hiddenAt;
    const placed = {
      ...placementOf(verdict, batch.now),
      ...(lane && { lane }),
      hiddenAt,
      announcedHideAt: verdict.hideAt,
    };
    const changed = (["lane", "dueAt", "hiddenAt", "announcedHideAt"] as const).some(
      (field) => placed[field] !== record[field],
    );
    if (changed) moved.push({ ...placed, id: record.id, policyId: record.policyId });
  }
  await writePlacements(batch.tx, table, batch.policy.namespace, moved);
}

async function* scanNamespace<R extends Accepted>(
  standing: Standing,
  table: ScheduleTable<R>,
): AsyncIterable<{ policy: Policy; records: R[] }> {
  const { store, rules } = standing;
  if (policiesOf(standing, table.source).length === 0) return;
  let last: R | undefined;
  do {
    const page = await store.database.transaction((tx) => table.inFixedOrder(tx, rules.namespace, last, SCAN_PAGE));
    for (const [policyId, records] of Map.groupBy(page, (record) => record.policyId)) {
      const policy = rules.policies.get(policyId);
      if (policy) yield { policy, records };
    }
    last = page[SCAN_PAGE - 1];
  } while (last);
}

async function* scanLanes<R extends Accepted>(
  { store }: Standing,
  table: ScheduleTable<R>,
  policy: Policy,
): AsyncIterable<R[]> {
  for (const lane of LANES) {
    let after: Position | undefined;
    do {
      const request = { policyId: policy.id, lane, after, until: Infinity, limit: SCAN_PAGE, lock: "" } as const;
      const page = await store.database.transaction((tx) => readPage(tx, table, request));
      yield page.records;
      after = page.next;
    } while (after);
  }
}

async function impact<R extends Accepted>(proposal: Proposal, table: ScheduleTable<R>): Promise<Impact> {
  const { current, proposed, rules, now } = proposal;
  const [before, after] = [currentVersion(current), currentVersion(proposed)];
  const counts = { ...NO_IMPACT };
  if (before && after && current.fault === null && !shortens(before.spec, after.spec)) return counts;
  for await (const records of scanLanes(proposal, table, current)) {
    counts.total += records.length;
    for (const record of records)
      countChange(counts, verdict(record, current, rules), verdict(record, proposed, rules), now);
  }
  return counts;
}

async function measure<R extends Accepted>(
  store: Store,
  table: ScheduleTable<R>,
  standings: readonly Standing[],
  near: number,
): Promise<Measure[]> {
  const now = Math.max(0, ...standings.map((standing) => standing.now));
  const lanes = await countLanes(store.database, table, now);
  if (lanes.length === 0) return [];
  const buckets = Map.groupBy(await countBuckets(store.database, table, now, near), ({ policyId }) => policyId);
  const unconfirmed = standings.some(({ rules }) => rules.halt === "unconfirmed");
  return lanes.map(({ policyId, due, held, halted, oldestDueAt, oldestHaltedAt }) => ({
    policyId,
    due: due + halted,
    held,
    blockedBy: {},
    // Nobody asked for an unconfirmed store to stop, so what waits on it is late.
    oldestDueAt: unconfirmed ? (oldestHaltedAt ?? oldestDueAt) : oldestDueAt,
    forecast: (buckets.get(policyId) ?? []).map(({ at, width, records }) => ({ at, width, records })),
  }));
}
