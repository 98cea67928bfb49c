import type { Batch } from "../../../expiry/engine.ts";
import type { Scan } from "../../../expiry/work.ts";
import { SECOND } from "../../../rules/duration.ts";
import { DUTIES, PERIODS } from "../../../runtime/periods.ts";
import { actionsOf } from "../actions/actions.ts";
import { specOf, standsAlone } from "../plan/plan.ts";
import type { Prepared } from "../plan/prepared.ts";
import {
  addToSharedThrottle,
  claimPart,
  readProgress,
  readSharedThrottle,
  type ScanProgress,
  writeProgress,
} from "./progress.sql.ts";

/** A batch spends at most this much of the rate limit at once. */
const BURST = SECOND / 2;
/** Up to this rate one batch at a time keeps up, which makes the limit exact. */
const SERIAL_RATE = 50_000;
export const PARALLEL_SLICES = 3;
/** A pass in physical order rests this many times as long as it reads. */
const PASS_REST = 2;
/** The next pass begins after this share of the period, so that no row waits a whole period. */
const PASS_SHARE = 0.9;

type Turn = "sweep" | "rescan" | "ahead";

/**
 * How far a table's scan has come, and how fast it may go. The high-water mark moves on past held and blocked rows.
 * A rescan, taking turns with it, goes over them again now and then, and finds rows inserted with old clocks.
 */
export class Progress {
  /** Null for the very beginning. */
  readonly start: number | null;
  readonly limit: number;
  /** The most rows that the rate limit lets one batch take. */
  readonly most: number;
  readonly isParallel: boolean;
  readonly #batch: Batch;
  readonly #state: ScanProgress;
  readonly #rate: number;
  readonly #turn: Turn;
  #rest = 0;

  private constructor(batch: Batch, scan: Scan, state: ScanProgress, turn: Turn) {
    [this.#batch, this.#state, this.#turn] = [batch, state, turn];
    this.#rate = specOf(batch.policy)?.maxRowsPerSecond ?? Infinity;
    const swept = (scan.position ?? null) as number | null;
    this.start = { sweep: swept, rescan: state.rescan, ahead: state.highWaterMark }[turn];
    this.most = Math.ceil((this.#rate * BURST) / SECOND);
    this.limit = Math.min(scan.limit, this.most);
    this.isParallel = state.slices > 1 && turn === "ahead";
  }

  /** Undefined while the rate limit is used up, or another batch has the scan. */
  static async resume(batch: Batch, scan: Scan): Promise<Progress | undefined> {
    const { tx, policy, now } = batch;
    const state = await readProgress(tx, policy.id);
    if (!state || state.throttledUntil > now) return undefined;
    const isShared = specOf(policy)?.maxRowsPerSecond !== undefined;
    if (isShared && policy.templateId && (await readSharedThrottle(tx, policy.templateId)) > now) return undefined;
    if (scan.kind === "sweep") return new Progress(batch, scan, state, "sweep");
    const isRescanDue = state.highWaterMark !== null && (state.rescan !== null || state.rescanDueAt <= now);
    const rescans =
      state.rescanHasTurn && isRescanDue && (state.slices === 1 || (await claimPart(tx, policy.id, "rescan")));
    return new Progress(batch, scan, state, rescans ? "rescan" : "ahead");
  }

  /** Moves on to `reached`. `spent` counts against the rescan's duty. If a rescan ends, this returns when it began. */
  advance(reached: number, atEnd: boolean, spent: number, prepared: Prepared, end: number): number | undefined {
    const [state, { now }] = [this.#state, this.#batch];
    const ends = this.#turn === "rescan" && (atEnd || reached >= Math.min(end, state.highWaterMark ?? -Infinity));
    if (this.#turn === "rescan") {
      const isAskedAgain = state.rescan !== null && state.rescanDueAt === -Infinity;
      if (state.rescan === null) Object.assign(state, { rescanBeganAt: now, rescanSpent: 0 });
      state.rescan = ends ? null : reached;
      state.rescanSpent += spent;
      if (ends) state.passedAt = state.rescanBeganAt;
      if (!isAskedAgain) state.rescanDueAt = now + Math.max(PERIODS.table / 2, state.rescanSpent / DUTIES.rescan);
    }
    // A scan from the very beginning leaves nothing behind it to look at again just yet.
    if (this.isAhead && this.start === null)
      Object.assign(state, { passedAt: now, rescanDueAt: now + PERIODS.table / 2 });
    state.highWaterMark = reached;
    // A finished rescan keeps the turn, so that an idle table costs one batch a wake and not two.
    state.rescanHasTurn = this.#turn !== "rescan" || ends;
    if (this.#turn !== "rescan" || atEnd) state.slices = !atEnd && mayOverlap(prepared) ? PARALLEL_SLICES : 1;
    return ends ? state.rescanBeganAt : undefined;
  }

  /** Whether the scan goes on after this batch. At the end of the index it does only for a rescan that is still owed. */
  hasMoreAfter(atEnd: boolean): boolean {
    const { rescan, rescanDueAt } = this.#state;
    if (!atEnd || this.#turn === "sweep") return !atEnd;
    // A rescan that was asked for again on its way begins anew.
    if (this.#turn === "rescan") return rescan !== null && rescanDueAt === -Infinity;
    return this.start !== null && (rescan !== null || rescanDueAt <= this.#batch.now);
  }

  /** Where this batch's window has to end. A rescan keeps out of the windows that other batches have `begun`, and may still be in. */
  endBefore(begun: readonly number[]): number {
    const { slices, highWaterMark } = this.#state;
    return this.#turn === "rescan" && slices > 1 ? Math.min(highWaterMark ?? Infinity, ...begun) : Infinity;
  }

  get isAhead(): boolean {
    return this.#turn === "ahead";
  }

  /** When the rows that this batch meets were last looked at. Undefined ahead of the high-water mark. */
  lookedAt(isPass: boolean): number | undefined {
    return isPass || this.#turn !== "ahead" ? (this.#state.passedAt ?? undefined) : undefined;
  }

  /** For a pass in physical order: the page that it goes on from, or else when the next pass is due. */
  get pass(): { page: number; dueAt: number } {
    const { rescan, rescanDueAt } = this.#state;
    return { page: rescan ?? 0, dueAt: rescan === null ? rescanDueAt : -Infinity };
  }

  /** Moves such a pass on to a page, or ends it. If it ends, this returns when it began. */
  advancePass(page: number | undefined, period: number, spent: number): number | undefined {
    const state = this.#state;
    if (state.rescan === null) state.rescanBeganAt = this.#batch.now;
    state.rescan = page ?? null;
    this.#rest = spent * PASS_REST;
    if (page !== undefined) return undefined;
    state.passedAt = state.rescanBeganAt;
    state.rescanDueAt = state.passedAt + period * PASS_SHARE;
    return state.passedAt;
  }

  async save(wakeAt: number, destroyed: number, probe?: string): Promise<void> {
    const { tx, policy, now } = this.#batch;
    const [spent, throttledFrom] = [(destroyed / this.#rate) * SECOND, now - BURST / 2];
    if (policy.templateId && spent > 0) await addToSharedThrottle(tx, policy.templateId, throttledFrom, spent);
    const throttle = { cost: Math.max(this.#rest, spent), throttledFrom };
    return writeProgress(tx, policy.id, { ...this.#state, ...throttle, wakeAt, probe, ownsRescan: !this.isParallel });
  }

  /** Has the scan sleep. With `stops`, erasure batches wait too. */
  rest(milliseconds: number, stops = false): { records: never[]; next: undefined; finish(): Promise<void> } {
    if (stops) this.#rest = milliseconds;
    this.#state.slices = 1;
    return { records: [], next: undefined, finish: () => this.save(this.#batch.now + milliseconds, 0) };
  }
}

/**
 * Only a scan along a column's index can be cut into windows that do not depend on each other.
 * Batches that touch other rows could get in each other's way, so they overlap only if the policy asks for a high rate.
 */
function mayOverlap({ spec, plan }: Prepared): boolean {
  if (actionsOf(spec).length > 1 || !spec.clock?.column || spec.scanEvery !== undefined) return false;
  return spec.maxRowsPerSecond === undefined ? standsAlone(plan) : spec.maxRowsPerSecond > SERIAL_RATE;
}
