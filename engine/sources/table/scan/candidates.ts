import type { Batch } from "../../../expiry/engine.ts";
import { judge, recordsOf } from "../../../expiry/judge.ts";
import type { Candidates, Outcome, Scan } from "../../../expiry/work.ts";
import { HOUR, SECOND } from "../../../rules/duration.ts";
import { currentVersion } from "../../../rules/rules.ts";
import { servesErasureAlone } from "../../../rules/tablePolicy.ts";
import { OLDEST_ROW } from "../../../rules/verdict.ts";
import { PERIODS } from "../../../runtime/periods.ts";
import { actionsOf } from "../actions/actions.ts";
import { asUnusable, Unusable } from "../catalog/requirements.ts";
import { isBacklogged } from "../places/archive/bundles.sql.ts";
import { ageOfScan, specOf } from "../plan/plan.ts";
import { prepare } from "../plan/prepare.ts";
import type { Prepared } from "../plan/prepared.ts";
import { firstPosition, positionAt } from "../sql/clock.sql.ts";
import { deleteWindow, mayDeleteFirst } from "./deleteFirst.ts";
import { lockListed } from "./erasureList.ts";
import { type Locked, lockWindow } from "./lock.ts";
import { clearBlocked, dropStaleBlocked, readSurroundings, recordBlocked } from "./progress.sql.ts";
import { PARALLEL_SLICES, Progress } from "./progress.ts";
import type { Row } from "./row.ts";
import type { Window } from "./window.sql.ts";
import { extentOf, nextClock, ownWindow, probeFor, windowFrom } from "./windows.ts";

/** Index entries that a batch may step over, beyond those it takes. */
const STEPPED_OVER = 10_000;
/** In physical order, a batch reads one page for this many rows that it may take. */
const ROWS_PER_PAGE = 16;
/** A batch that deletes first takes this many times the rows in the same time. */
const DELETE_FIRST_GAIN = 3;

interface Scanning {
  batch: Batch;
  scan: Scan;
  prepared: Prepared;
  progress: Progress;
  /** All that is due. */
  due: Window;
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
  if (!isErasure && judge(batch, [OLDEST_ROW]).doomed.length === 0) return progress.rest(PERIODS.table);
  const startedAt = performance.now();
  const prepared = await prepare(tx, policy, rules, true).catch(asUnusable);
  const overhead = performance.now() - startedAt;
  if (prepared instanceof Unusable) return progress.rest(PERIODS.table, isErasure);
  // An erasure archives nothing.
  const isExempt = isErasure && prepared.obstacle === prepared.plan.archive?.trouble;
  if (prepared.obstacle && !isExempt) return progress.rest(PERIODS.table, isErasure);

  const { plan } = prepared;
  const cutoff = now - ageOfScan(plan, prepared.spec.maxAge) - 1;
  const { zoneOffset, laggingReplica, hasBlocked } = await readSurroundings(tx, store, policy.id, plan, cutoff);
  if (laggingReplica !== null || scan.isThrottled) return progress.rest(SECOND, isErasure);
  if (isErasure) return { ...(await lockListed(batch, prepared, progress)), overhead };
  if (await isBacklogged(batch, prepared.spec)) return progress.rest(SECOND);

  for (const action of actionsOf(prepared.spec)) {
    const records = (await action.lockWhole?.(batch, prepared, cutoff, scan.limit)) ?? [];
    if (records.length > 0)
      return { records, next: scan.position ?? null, overhead, finish: () => progress.save(now, 0) };
  }

  const span = { from: firstPosition(plan), to: positionAt(plan, cutoff, zoneOffset) };
  const held = prepared.hints.metHeld.map((values) => [...values]);
  const due = { ...span, cutoff, now, held, blockedFor: hasBlocked ? policy.id : undefined, limit: progress.limit };
  const lockNext = plan.index.absent ? inPhysicalOrder : alongIndex;
  const asCandidates = ({ records, next, lookedAt, veto, finish }: Found): Candidates<Row> => ({
    records: plan.condition ? records.map((row) => ({ ...row, failedAt: lookedAt })) : records,
    next,
    overhead,
    allowance: prepared.spec.scanEvery,
    veto: veto && (() => veto().then(asCandidates)),
    async finish(outcome): Promise<void> {
      await noteBlocked(batch, outcome, hasBlocked);
      await finish(outcome.destroyed);
    },
  });
  return asCandidates(await lockNext({ batch, scan, prepared, progress, due, zoneOffset }));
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
  veto?: (() => Promise<Found>) | undefined;
  finish(destroyed: number): Promise<void>;
}

async function alongIndex(scanning: Scanning): Promise<Found> {
  const { batch, prepared, progress, due } = scanning;
  const { plan, hints } = prepared;
  const { limit, isParallel } = progress;
  const [from, lookedAt, startedAt] = [progress.start ?? due.from, progress.lookedAt(false), performance.now()];
  // A window has no exact number of rows, so one that is deleted whole could overshoot a low limit.
  const isExact = progress.most < 10 * limit || currentVersion(batch.policy)?.spec.guard.maxPerHour !== undefined;
  // Most of what a rescan or a sweep meets stays. Blocked rows are noted by their place, which a deleted row no longer has.
  const deletesFirst = progress.isAhead && !isExact && !due.blockedFor && mayDeleteFirst(batch, prepared);
  // A little under the limit, so that a batch finishes its window.
  const rows = Math.floor(limit * (deletesFirst ? DELETE_FIRST_GAIN : 0.95));
  if (progress.isAhead && !isParallel) Object.assign(hints, { claimedTo: -Infinity, begun: [] });
  const end = progress.endBefore(hints.begun);
  const span = isParallel
    ? await ownWindow(batch, prepared, { from, to: due.to }, rows)
    : await windowFrom(batch.tx, plan, from, Math.min(due.to, end), deletesFirst ? rows : limit + STEPPED_OVER);
  if (isParallel) hints.begun = [...hints.begun.slice(-2 * PARALLEL_SLICES), span.from];

  const asFound = ({ records, stoppedAt, lockedAt, veto }: Locked): Found => {
    const reached = stoppedAt === undefined ? span.to : Math.max(span.from, stoppedAt);
    if (isParallel && stoppedAt !== undefined) hints.unfinished.push({ from: reached, to: span.to });
    const atEnd = stoppedAt === undefined && span.to >= due.to && !(progress.isAhead && hints.unfinished.length > 0);
    const spent = stoppedAt === undefined ? lockedAt - startedAt : 0;
    const hasMore = progress.hasMoreAfter(atEnd);
    return {
      records,
      lookedAt,
      next: hasMore ? reached : undefined,
      veto: veto && (() => veto().then(asFound)),
      async finish(destroyed: number): Promise<void> {
        const rescanEnded = progress.advance(reached, atEnd, spent, prepared, end);
        if (rescanEnded !== undefined && due.blockedFor) await dropStaleBlocked(batch.tx, batch.policy.id, rescanEnded);
        // A sweep that found nothing leaves an idle table idle.
        if (scanning.scan.kind === "sweep" && !hasMore && records.length === 0) return;
        return hasMore
          ? progress.save(batch.now, destroyed)
          : sleepUntilDue(scanning, destroyed < records.length, destroyed);
      },
    };
  };
  return asFound(await (deletesFirst ? deleteWindow : lockWindow)(batch, prepared, { ...due, ...span }));
}

/** At the end of the index: the scan sleeps until its next row is due, or until a probe finds one. */
async function sleepUntilDue(scanning: Scanning, keptRows: boolean, destroyed: number): Promise<void> {
  const { batch, prepared, progress, due, zoneOffset } = scanning;
  const [{ tx, now }, { plan }] = [batch, prepared];
  const awaitsDrop = plan.partitions.some(({ lastClock }) => lastClock <= due.cutoff);
  const soon = await nextClock(tx, plan, due.to, positionAt(plan, due.cutoff + PERIODS.table, zoneOffset) + 1);
  const mayIdle = soon === undefined && !keptRows && !due.blockedFor && !awaitsDrop;
  const probe = mayIdle ? await probeFor(batch, prepared, now - due.cutoff, zoneOffset, 2 * PERIODS.table) : undefined;
  return progress.save(Math.min(now + PERIODS.table, (soon ?? Infinity) + now - due.cutoff + 1), destroyed, probe);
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
  const began = isOwnPass ? undefined : progress.advancePass(next, scanEvery ?? PERIODS.table, lockedAt - startedAt);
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
