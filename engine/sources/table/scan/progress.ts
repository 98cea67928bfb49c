import type { Batch } from "../../../expiry/engine.ts";
import type { Scan } from "../../../expiry/work.ts";
import { SECOND } from "../../../rules/duration.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import { actionsOf } from "../actions/actions.ts";
import { specOf } from "../plan/plan.ts";
import { IDLE, readProgress, type ScanProgress, writeProgress } from "./progress.sql.ts";

/** Rescanning held and blocked rows takes no more than this share of the time. */
const RESCAN_DUTY = 0.02;
/** A batch spends at most this much of the rate limit at once. */
const BURST = SECOND / 2;
/** Up to this rate one batch at a time keeps up, which makes the limit exact. */
const SERIAL_RATE = 50_000;
const PARALLEL_SLICES = 3;
/** A pass in physical order rests this many times as long as it reads. */
const PASS_REST = 2;
/** The next pass begins after this share of the period, so that no row waits a whole period. */
const PASS_SHARE = 0.9;

/**
 * How far a table's scan has come, and how fast it may go. The high-water mark moves on past held and blocked rows.
 * A rescan, taking turns with it, goes over them again now and then, and finds rows inserted with old clocks.
 */
export class Progress {
  /** Null for the very beginning. */
  readonly start: number | null;
  readonly limit: number;
  readonly isParallel: boolean;
  readonly #batch: Batch;
  readonly #state: ScanProgress;
  readonly #rate: number;
  readonly #isSerial: boolean;
  readonly #turn: "sweep" | "rescan" | "ahead";
  #slices = 1;
  #rest = 0;

  private constructor(batch: Batch, scan: Scan, state: ScanProgress, rate: number) {
    [this.#batch, this.#state, this.#rate] = [batch, state, rate];
    const isRescanDue = state.highWaterMark !== null && (state.rescan !== null || state.rescanDueAt <= batch.now);
    this.#turn = scan.kind === "sweep" ? "sweep" : state.rescanHasTurn && isRescanDue ? "rescan" : "ahead";
    const swept = (scan.position ?? null) as number | null;
    this.start = { sweep: swept, rescan: state.rescan, ahead: state.highWaterMark }[this.#turn];
    this.limit = Math.min(scan.limit, Math.ceil((rate * BURST) / SECOND));
    this.#isSerial = isSerial(specOf(batch.policy));
    this.isParallel = !this.#isSerial && this.#turn === "ahead";
  }

  /** Undefined while the rate limit is used up, or another batch has the scan. */
  static async resume(batch: Batch, scan: Scan): Promise<Progress | undefined> {
    const spec = specOf(batch.policy);
    const rate = spec?.maxRowsPerSecond ?? 1;
    const state = await readProgress(batch.tx, batch.policy.id, isSerial(spec));
    return state && state.throttledUntil <= batch.now ? new Progress(batch, scan, state, rate) : undefined;
  }

  /** Moves on to `reached`. `spent` counts against RESCAN_DUTY. If a rescan ends, `rescanEnded` is when it began. */
  advance(reached: number, atEnd: boolean, spent: number): { hasMore: boolean; rescanEnded: number | undefined } {
    const [state, { now }] = [this.#state, this.#batch];
    const ends = this.#turn === "rescan" && (atEnd || reached > (state.highWaterMark ?? -Infinity));
    if (this.#turn === "rescan") {
      const isAskedAgain = state.rescan !== null && state.rescanDueAt === -Infinity;
      if (state.rescan === null) Object.assign(state, { rescanBeganAt: now, rescanSpent: 0 });
      state.rescan = ends ? null : reached;
      state.rescanSpent += spent;
      if (ends) state.passedAt = state.rescanBeganAt;
      if (!isAskedAgain) state.rescanDueAt = now + Math.max(IDLE / 2, state.rescanSpent / RESCAN_DUTY);
    }
    state.highWaterMark = reached;
    // A finished rescan keeps the turn, so that an idle table costs one batch a wake and not two.
    state.rescanHasTurn = this.#turn !== "rescan" || ends;
    this.#slices = !atEnd && !this.#isSerial ? PARALLEL_SLICES : 1;
    const hasMore = !atEnd || (this.#turn !== "sweep" && (state.rescan !== null || state.rescanDueAt <= now));
    return { hasMore, rescanEnded: ends ? state.rescanBeganAt : undefined };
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

  save(wakeAt: number, destroyed: number, probe?: string): Promise<void> {
    const { tx, policy, now } = this.#batch;
    const throttle = { cost: Math.max(this.#rest, (destroyed / this.#rate) * SECOND), throttledFrom: now - BURST / 2 };
    return writeProgress(tx, policy.id, { ...this.#state, ...throttle, wakeAt, probe, slices: this.#slices });
  }

  /** Has the scan sleep. With `stops`, erasure batches wait too. */
  rest(milliseconds: number, stops = false): { records: never[]; next: undefined; finish(): Promise<void> } {
    if (stops) this.#rest = milliseconds;
    return { records: [], next: undefined, finish: () => this.save(this.#batch.now + milliseconds, 0) };
  }
}

/** Only a scan along a column's index can be cut into windows that do not depend on each other. */
function isSerial(spec: TableSpec | undefined): boolean {
  if (!spec || actionsOf(spec).length > 1) return true;
  return spec.maxRowsPerSecond <= SERIAL_RATE || !spec.clock?.column || spec.scanEvery !== undefined;
}
