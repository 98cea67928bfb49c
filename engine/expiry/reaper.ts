import { setTimeout as sleep } from "node:timers/promises";
import type { Store } from "../db/store.ts";
import { isHung } from "../runtime/outage.ts";
import { DUTIES } from "../runtime/periods.ts";
import { type Reaped, reapBatch } from "./batch.ts";
import { PastHourlyLimit, setBreaker } from "./breaker.ts";
import { finishBatch } from "./cleanup.ts";
import type { Engine } from "./engine.ts";
import { Pace } from "./pace.ts";
import { placesOf } from "./sources.ts";
import type { Scan, Work } from "./work.ts";

export const FIRST_BATCH = 250;
const SMALL_BATCH = 1000;
const LARGEST_BATCH = 4000;
/** A batch holds row locks and the fence, so its size is steered towards this duration. */
const BATCH_MILLISECONDS = 200;
/** In a busy store, others' commits wait behind a batch's WAL, so there is less of it at a time. */
const GENTLE_BATCH_MILLISECONDS = 50;
/**
 * A small batch may take this long. Its time is mostly round trips and the commit, so shrinking it would not help, and a
 * slow database would end up with one record a batch. This is less than a rule's writer waits for the fence.
 */
const SMALL_BATCH_MILLISECONDS = 1500;

const LONGEST_SLEEP = 400;
const wokenUntil = new WeakMap<Store, number>();

/** The size of a policy's next batch. It grows only after a batch that left more to do. */
export function nextBatchSize(size: number, took: number, hadMore: boolean, isGentle = false): number {
  const steeredTo = (target: number): number =>
    Math.ceil(size * Math.min(hadMore ? 2 : 1, Math.max(0.25, target / took)));
  return Math.max(
    Math.min(LARGEST_BATCH, steeredTo(isGentle ? GENTLE_BATCH_MILLISECONDS : BATCH_MILLISECONDS)),
    Math.min(SMALL_BATCH, steeredTo(SMALL_BATCH_MILLISECONDS)),
  );
}

export interface Run extends Omit<Work, "scan"> {
  scan: Scan["kind"];
  slice?: number;
  position?: unknown;
  /** No batch begins after this many milliseconds. */
  budget: number;
  onBatch?(reaped: Reaped): Promise<void> | void;
}

export interface RunOutcome {
  /** "yielded" if the budget ran out first; "busy" if the store turned a batch away; "waiting" on a rate limit, or on the store's pace. */
  end: "done" | "yielded" | "busy" | "waiting";
  /** Candidates handled. */
  records: number;
}

/** Runs batches in one store, and learns for each policy how large they should be. */
export class Reaper {
  readonly #engine: Engine;
  readonly #store: Store;
  readonly #pace: Pace;
  readonly #sizes = new Map<string, number>();
  /** On the monotonic clock: until when each backlog rests. */
  readonly #rests = new Map<string, number>();

  constructor(engine: Engine, store: Store) {
    this.#engine = engine;
    this.#store = store;
    this.#pace = Pace.of(store);
  }

  async wake(): Promise<void> {
    await this.#store.requireSchema();
    const startedAt = performance.now();
    if (startedAt < (wokenUntil.get(this.#store) ?? 0)) return;
    for (const { place } of placesOf(this.#engine)) await place.wake?.(this.#store);
    wokenUntil.set(this.#store, startedAt + (performance.now() - startedAt) / DUTIES.wake);
  }

  async detect(): Promise<Work[]> {
    await this.#store.requireSchema();
    const found: Work[] = [];
    for (const { source, place } of placesOf(this.#engine))
      for (const work of await place.detect(this.#store)) found.push({ ...work, source, place: place.name });
    return found;
  }

  /** Follows one scan until it ends or the budget does. Each batch is finished while the next is condemned. */
  async run(run: Run): Promise<RunOutcome> {
    const deadline = performance.now() + run.budget;
    let { position } = run;
    let records = 0;
    let finishing: Promise<void> | undefined;
    const key = `${run.place} ${run.policyId} ${run.scan} ${run.slice ?? 0}`;
    try {
      for (;;) {
        const rest = (this.#rests.get(key) ?? 0) - performance.now();
        // The worker has other policies to serve meanwhile.
        if (rest > LONGEST_SLEEP) return { end: "waiting", records };
        this.#rests.delete(key);
        if (rest > 0) await sleep(rest);
        const reaped = await this.#batch(run, position);
        if (reaped === "busy") return { end: "busy", records };
        if (!reaped) break;
        if (reaped.waiting) return { end: "waiting", records };
        const committedAt = performance.now();
        await finishing;
        finishing = finishBatch(this.#engine, this.#store, reaped).catch((err) =>
          this.#engine.log.warn({ store: this.#store.name, err }, "shredding failed, and is left to its tombstone"),
        );
        await reaped.afterCommit?.();
        await run.onBatch?.(reaped);
        records += reaped.candidates;
        position = reaped.next;
        if (position === undefined) break;
        this.#rests.set(key, (await this.#restAfter(reaped, committedAt)) + performance.now());
        if (performance.now() > deadline) return { end: "yielded", records };
      }
      return { end: "done", records };
    } finally {
      await finishing;
    }
  }

  async #restAfter(
    { policy, began, doneAt, ids, dependents, destroyAts }: Reaped,
    committedAt: number,
  ): Promise<number> {
    const { sources, settings } = this.#engine;
    // Lapse's own records give way only early in the objective, since a storm needs the rest to catch up.
    const isLate = began.now - (destroyAts[0] ?? Infinity) > settings.lagObjective / 4;
    if (isLate && !sources[policy.source].guest) return 0;
    const [took, commit] = [committedAt - began.elapsed, committedAt - doneAt];
    return this.#pace.restAfter({ took, commit, records: ids.length + dependents });
  }

  async #batch(run: Run, position: unknown): ReturnType<typeof reapBatch> {
    const key = `${run.place} ${run.policyId}`;
    const limit = this.#sizes.get(key) ?? FIRST_BATCH;
    const scan = { kind: run.scan, limit, position, isThrottled: await this.#pace.isThrottled() };
    try {
      const reaped = await reapBatch(this.#engine, this.#store, run, scan);
      if (typeof reaped !== "object") return reaped;
      const took = performance.now() - reaped.began.elapsed;
      const labels = { store: this.#store.name, source: reaped.policy.source };
      this.#engine.metrics.observe("lapse_batch_seconds", labels, took);
      this.#sizes.set(
        key,
        nextBatchSize(limit, took - (reaped.overhead ?? 0), reaped.next !== undefined, this.#pace.isSlowed),
      );
      return reaped;
    } catch (error) {
      if (!isHung(error)) this.#sizes.set(key, Math.ceil(limit / 4));
      if (!(error instanceof PastHourlyLimit)) throw error;
      // Retry with smaller batches until the limit is used up exactly, so that each resume makes progress.
      if (limit > 1) return this.#batch(run, position);
      if (await setBreaker(this.#engine, this.#store, run))
        this.#engine.log.warn({ store: this.#store.name, tenant: run.namespace }, "a policy's breaker has tripped");
      return undefined;
    }
  }
}
