import type { Batch } from "../../../expiry/engine.ts";
import { judge, recordsOf } from "../../../expiry/judge.ts";
import type { Candidates, Outcome, Scan } from "../../../expiry/work.ts";
import { HOUR, SECOND } from "../../../rules/duration.ts";
import { servesErasureAlone } from "../../../rules/tablePolicy.ts";
import { OLDEST_ROW } from "../../../rules/verdict.ts";
import { actionsOf } from "../actions/actions.ts";
import { asUnusable, Unusable } from "../catalog/requirements.ts";
import { ageOfScan, specOf } from "../plan/plan.ts";
import { prepare } from "../plan/prepare.ts";
import type { Prepared } from "../plan/prepared.ts";
import { firstPosition, positionAt } from "../sql/fragments.sql.ts";
import { lockListed } from "./erasureList.ts";
import { lockWindow, type Window } from "./lock.ts";
import { clearBlocked, dropStaleBlocked, IDLE, readSurroundings, recordBlocked } from "./progress.sql.ts";
import { Progress } from "./progress.ts";
import type { Row } from "./row.ts";
import { extentOf, nextClock, ownWindow, probeFor, windowFrom } from "./windows.ts";

/** Index entries that a batch may step over, beyond those it takes. */
const STEPPED_OVER = 10_000;
/** In physical order, a batch reads one page for this many rows that it may take. */
const ROWS_PER_PAGE = 16;

interface Scanning {
  batch: Batch;
  scan: Scan;
  prepared: Prepared;
  progress: Progress;
  /** All that is due. */
  due: Omit<Window, "held">;
  zoneOffset: number;
}

/** Locks the next due rows, with all that destroying them would touch. */
export async function lockCandidates(batch: Batch, scan: Scan): Promise<Candidates<Row>> {
  const { tx, policy, rules, now, store } = batch;
  const progress = await Progress.resume(batch, scan);
  if (!progress) return { records: [], next: undefined, waiting: true };
  const isErasure = scan.kind === "erasure";
  const spec = specOf(policy);
  if (!isErasure && spec && servesErasureAlone(spec)) return progress.rest(HOUR);
  // If the verdict would keep any row at all, none is locked to ask it. A change of rules wakes the scan at once.
  if (!isErasure && judge(batch, [OLDEST_ROW]).doomed.length === 0) return progress.rest(IDLE);
  const startedAt = performance.now();
  const prepared = await prepare(tx, policy, rules, true).catch(asUnusable);
  const overhead = performance.now() - startedAt;
  if (prepared instanceof Unusable || prepared.obstacle) return progress.rest(IDLE, isErasure);

  const { plan } = prepared;
  const cutoff = now - ageOfScan(plan, prepared.spec.maxAge) - 1;
  const { zoneOffset, laggingReplica, hasBlocked } = await readSurroundings(tx, store, policy.id, plan, cutoff);
  if (laggingReplica !== null) return progress.rest(SECOND, isErasure);
  if (isErasure) return { ...(await lockListed(batch, prepared, progress)), overhead };

  for (const action of actionsOf(prepared.spec)) {
    const whole = await action.lockWhole?.(batch, prepared, cutoff);
    if (whole) return { records: [whole], next: scan.position ?? null, finish: () => progress.save(now, 0) };
  }

  const span = { from: firstPosition(plan), to: positionAt(plan, cutoff, zoneOffset) };
  const due = { ...span, cutoff, now, blockedFor: hasBlocked ? policy.id : undefined, limit: progress.limit };
  const lockNext = plan.index.absent ? inPhysicalOrder : alongIndex;
  const { records, next, lookedAt, finish } = await lockNext({ batch, scan, prepared, progress, due, zoneOffset });
  return {
    records: plan.condition ? records.map((row) => ({ ...row, failedAt: lookedAt })) : records,
    next,
    overhead,
    allowance: prepared.spec.scanEvery,
    async finish(outcome): Promise<void> {
      await noteBlocked(batch, outcome, hasBlocked);
      await finish(outcome.destroyed);
    },
  };
}

/** Records the rows that a related row keeps, or that Postgres refused, so that later batches skip them. */
async function noteBlocked({ tx, policy, now }: Batch, outcome: Outcome<Row>, hadBlocked: boolean): Promise<void> {
  const { judged, gone, blocked } = outcome;
  const staying = judged.flatMap(({ record, verdict }) => {
    const cause = verdict.destroyAt > now ? record.linked?.cause : blocked?.get(record);
    return cause ? { relation: record.relation, ctid: record.ctid, cause } : [];
  });
  await recordBlocked(tx, policy.id, staying);
  if (hadBlocked) await clearBlocked(tx, policy.id, recordsOf(gone));
}

interface Found extends Pick<Candidates<Row>, "records" | "next"> {
  /** When these rows were last looked at. */
  lookedAt?: number | undefined;
  finish(destroyed: number): Promise<void>;
}

async function alongIndex({ batch, prepared, progress, due, zoneOffset }: Scanning): Promise<Found> {
  const { tx, policy, now } = batch;
  const { plan } = prepared;
  const { limit, isParallel } = progress;
  const [start, end, lookedAt] = [progress.start ?? due.from, due.to, progress.lookedAt(false)];
  const startedAt = performance.now();
  const unclaimed = progress.start === null ? start : Math.max(start, prepared.hints.claimedTo);
  const { from, to } = isParallel
    ? await ownWindow(batch, plan, { from: unclaimed, to: end }, limit)
    : await windowFrom(tx, plan, start, end, limit + STEPPED_OVER);
  if (isParallel) prepared.hints.claimedTo = to;
  const { records, stoppedAt, lockedAt } = await lockWindow(batch, prepared, { ...due, from, to });

  const stoppedShort = stoppedAt !== undefined;
  const reached = stoppedShort ? Math.max(from, stoppedAt) : to;
  if (isParallel && stoppedShort) prepared.hints.claimedTo = -Infinity;
  const spent = stoppedShort ? 0 : lockedAt - startedAt;
  const { hasMore, rescanEnded } = progress.advance(reached, !stoppedShort && to >= end, spent);
  return {
    records,
    lookedAt,
    next: hasMore ? reached : undefined,
    async finish(destroyed: number): Promise<void> {
      if (rescanEnded !== undefined && due.blockedFor) await dropStaleBlocked(tx, policy.id, rescanEnded);
      if (hasMore) return progress.save(now, destroyed);
      const awaitsDrop = plan.partitions.some(({ lastClock }) => lastClock <= due.cutoff);
      const mayIdle = records.length === 0 && !due.blockedFor && !awaitsDrop;
      const probe = mayIdle ? await probeFor(tx, prepared, now - due.cutoff, zoneOffset, 2 * IDLE) : undefined;
      if (probe) return progress.save(now + IDLE, 0, probe);
      const soon = await nextClock(tx, plan, end, positionAt(plan, due.cutoff + IDLE, zoneOffset) + 1);
      return progress.save(Math.min(now + IDLE, (soon ?? Infinity) + now - due.cutoff + 1), destroyed);
    },
  };
}

/** Reads the same pages of every partition at once, so that one number says how far the pass has come. */
async function inPhysicalOrder({ batch, scan, prepared, progress, due }: Scanning): Promise<Found> {
  const { tx, policy, now } = batch;
  const { scanEvery } = prepared.spec;
  // Without scanEvery, a sweep makes its own pass. With it, the sweep only helps with the scheduled pass.
  const isOwnPass = scan.kind === "sweep" && scanEvery === undefined;
  if (!isOwnPass && progress.pass.dueAt > now) return progress.rest(progress.pass.dueAt - now);
  const [first, lookedAt] = [isOwnPass ? (progress.start ?? 0) : progress.pass.page, progress.lookedAt(true)];
  const { pages, parts } = await extentOf(tx, prepared.plan.table, first);
  const last = first + Math.ceil(scan.limit / ROWS_PER_PAGE / Math.max(1, parts));
  const startedAt = performance.now();
  const { records, stoppedAt, lockedAt } = await lockWindow(batch, prepared, { ...due, pages: [first, last] });

  const next = stoppedAt !== undefined ? first : last < pages ? last : undefined;
  const began = isOwnPass ? undefined : progress.advancePass(next, scanEvery ?? IDLE, lockedAt - startedAt);
  return {
    records,
    lookedAt,
    next,
    async finish(destroyed: number): Promise<void> {
      if (began !== undefined && due.blockedFor) await dropStaleBlocked(tx, policy.id, began);
      return progress.save(Math.max(now, progress.pass.dueAt), destroyed);
    },
  };
}
