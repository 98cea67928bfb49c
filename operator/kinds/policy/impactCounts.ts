import { delay } from "../../../engine/runtime/loop.ts";
import { type Outcome, WorkQueue } from "../../runtime/workQueue.ts";

const CONCURRENCY = 4;
/** Most counts end within this, and their policy is settled in one reconcile. */
const GRACE = 1000;

export interface Counted<T> {
  result: Promise<T>;
  milliseconds: number;
}

interface Job<T> {
  /** Identifies the spec and versions that are counted. If it changes, the count starts again. */
  basis: string;
  count(): Promise<T>;
  counted?: Counted<T>;
  isLate?: boolean;
}

/** Runs the counts for dry runs and the guard apart from reconciling, which a count that takes minutes must not hold up. */
export class ImpactCounts<T> {
  readonly #jobs = new Map<string, Job<T>>();
  readonly #queue: WorkQueue;
  readonly #signal: AbortSignal;
  #runningLate = 0;

  /** `onLate` is called when a count ends that nobody is waiting for. */
  constructor(onLate: (key: string) => void, signal: AbortSignal) {
    const run = async (key: string): Promise<Outcome> => {
      const job = this.#jobs.get(key);
      if (job && !job.counted) {
        const [startedAt, result] = [performance.now(), job.count()];
        await Promise.allSettled([result]);
        job.counted = { result, milliseconds: performance.now() - startedAt };
        if (job.isLate) onLate(key);
      }
      return { failedStores: new Set(), again: Infinity };
    };
    this.#queue = new WorkQueue(run, CONCURRENCY, signal);
    this.#signal = signal;
  }

  /** Starts the count if it is not running. Returns its result once, or undefined while it has not ended. */
  async take(key: string, basis: string, count: () => Promise<T>): Promise<Counted<T> | undefined> {
    let job = this.#jobs.get(key);
    if (job?.basis !== basis) {
      job = { basis, count };
      this.#jobs.set(key, job);
      const ended = this.#queue.add(key);
      const waited = new AbortController();
      // If slow counts fill every slot, this one cannot begin, so there is no use in waiting.
      const grace = this.#runningLate < CONCURRENCY ? GRACE : 0;
      await Promise.race([ended, delay(grace, AbortSignal.any([this.#signal, waited.signal]))]);
      waited.abort();
      if (!job.counted) {
        job.isLate = true;
        this.#runningLate++;
        void ended.then(() => this.#runningLate--);
      }
    }
    if (job.counted) this.#jobs.delete(key);
    return job.counted;
  }

  /** Drops a count that its policy no longer needs, which would be stale by the time it was next wanted. */
  forget(key: string): void {
    this.#jobs.delete(key);
  }

  drained(): Promise<void> {
    return this.#queue.drained();
  }
}
