const LONGEST_BACKOFF = 30_000;

export interface Outcome {
  /** Stores that may not have what the resource says. */
  failedStores: ReadonlySet<string>;
  /** It is tried again soon, though every store is safe meanwhile. */
  isFailed?: boolean;
  /** Milliseconds until the resource should be looked at again, changed or not. */
  again: number;
  /** If this is true when `again` has passed, the reconcile is skipped, and it waits that long again. */
  isQuiet?: (() => boolean) | undefined;
}

/** Reconciles a few keys at a time, never the same key twice at once. One that fails is retried with backoff. */
export class WorkQueue {
  readonly #reconcile: (key: string) => Promise<Outcome>;
  readonly #concurrency: number;
  readonly #onError: ((key: string, error: unknown) => void) | undefined;
  readonly #signal: AbortSignal;
  readonly #waiting = new Map<string, PromiseWithResolvers<Outcome | undefined>>();
  /** Those of them that go first, in the order in which they came. */
  readonly #urgent = new Set<string>();
  readonly #running = new Map<string, Promise<void>>();
  readonly #timers = new Map<string, NodeJS.Timeout>();
  readonly #failures = new Map<string, number>();

  constructor(
    reconcile: (key: string) => Promise<Outcome>,
    concurrency: number,
    signal: AbortSignal,
    onError?: (key: string, error: unknown) => void,
  ) {
    this.#reconcile = reconcile;
    this.#concurrency = concurrency;
    this.#onError = onError;
    this.#signal = signal;
    signal.addEventListener("abort", () => this.#next(), { once: true });
  }

  /** Resolves after a run that begins after this call: with its outcome, or undefined if it threw. */
  add(key: string): Promise<Outcome | undefined> {
    const waiting = this.#waiting.get(key) ?? Promise.withResolvers<Outcome | undefined>();
    this.#waiting.set(key, waiting);
    this.#next();
    return waiting.promise;
  }

  /** As `add`, ahead of keys that are only being looked at again. */
  addFirst(key: string): Promise<Outcome | undefined> {
    this.#urgent.add(key);
    return this.add(key);
  }

  /** Whether the last run for this key failed. */
  isFailing(key: string): boolean {
    return this.#failures.has(key);
  }

  get hasWaiting(): boolean {
    return this.#waiting.size > 0;
  }

  async drained(): Promise<void> {
    while (this.#running.size > 0) await Promise.all(this.#running.values());
  }

  #next(): void {
    if (this.#signal.aborted) {
      for (const timer of this.#timers.values()) clearTimeout(timer);
      for (const { resolve } of this.#waiting.values()) resolve(undefined);
      this.#waiting.clear();
    }
    for (const key of [this.#urgent, this.#waiting].values().flatMap((keys) => keys.keys())) {
      if (this.#running.size >= this.#concurrency) return;
      const { resolve } = this.#waiting.get(key) ?? {};
      if (!resolve || this.#running.has(key)) continue;
      this.#urgent.delete(key);
      this.#waiting.delete(key);
      clearTimeout(this.#timers.get(key));
      this.#timers.delete(key);
      const finish = (outcome: Outcome | undefined): void => {
        resolve(outcome);
        this.#running.delete(key);
        this.#schedule(key, outcome);
        this.#next();
      };
      const failed = (error: unknown): undefined => void (this.#signal.aborted || this.#onError?.(key, error));
      this.#running.set(key, this.#reconcile(key).catch(failed).then(finish));
    }
  }

  #schedule(key: string, outcome: Outcome | undefined): void {
    const failures = outcome?.failedStores.size === 0 && !outcome.isFailed ? 0 : (this.#failures.get(key) ?? 0) + 1;
    if (failures > 0) this.#failures.set(key, failures);
    else this.#failures.delete(key);
    const backoff = failures > 0 ? Math.min(LONGEST_BACKOFF, 125 * 2 ** failures) : Infinity;
    const delay = Math.min(outcome?.again ?? Infinity, backoff);
    if (delay === Infinity) return;
    const rerun = (): unknown =>
      failures === 0 && outcome?.isQuiet?.() ? this.#schedule(key, outcome) : this.add(key);
    // With jitter, so that resources made together are not reconciled together for ever.
    this.#timers.set(key, setTimeout(rerun, delay * (0.8 + Math.random() * 0.2)));
  }
}
