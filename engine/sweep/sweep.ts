import { readBookmark, writeBookmark } from "../db/bookmarks.sql.ts";
import type { Store } from "../db/store.ts";
import { checkLedger } from "../erasures/ledger.ts";
import type { Reaped } from "../expiry/batch.ts";
import { attemptCleanup, type Targets } from "../expiry/cleanup.ts";
import type { Engine } from "../expiry/engine.ts";
import { Reaper, type Run } from "../expiry/reaper.ts";
import { dueKinds } from "../expiry/tombstones.sql.ts";
import { isDerived } from "../rules/derivedPolicies.ts";
import type { Rules } from "../rules/rules.ts";
import { causeOf } from "../runtime/log.ts";
import { delay, orAfter } from "../runtime/loop.ts";
import { keepUp, tendPlaces } from "./upkeep.ts";

export const FINDINGS_BOOKMARK = "sweep.findings";

/** What a sweep had to mend. On a healthy store every count is zero. */
export interface Findings {
  /** Destroyed later than the lag objective. */
  overdue: number;
  wrongDeadlines: number;
  unpaidTombstones: number;
  orphanKeys: number;
  orphanBlobs: number;
}

export function noFindings(): Findings {
  return { overdue: 0, wrongDeadlines: 0, unpaidTombstones: 0, orphanKeys: 0, orphanBlobs: 0 };
}

const SCAN_BOOKMARK = "sweep.walk";
const STRIDE = 1000;

export interface SweepReport extends Findings {
  store: string;
  destroyed: number;
  archived: number;
  /** False if time ran out. The next sweep goes on from there. */
  finished: boolean;
  /** Why the store destroys nothing, if that is so. */
  halt?: Rules["stoppedBy"];
  errors: string[];
}

/** Finds and mends what the workers missed, trusting neither the queue nor the stored deadlines. It needs no worker. */
export class StoreSweep {
  readonly #engine: Engine;
  readonly #store: Store;
  readonly #targets: Targets;
  readonly #reaper: Reaper;
  readonly #signal: AbortSignal;
  /** Whether less than this share of the time is spent. Each step stops at its own share, to leave time for the next. */
  readonly #signalWithin: (share: number) => AbortSignal;
  readonly #within: (share: number) => boolean;
  readonly #findings = noFindings();
  readonly #errors = new Set<string>();
  readonly #gone = { destroyed: 0, archived: 0 };

  constructor(engine: Engine, store: Store, targets: Targets, budget: number, signal: AbortSignal) {
    const startedAt = performance.now();
    this.#engine = engine;
    this.#store = store;
    this.#targets = targets;
    this.#reaper = new Reaper(engine, store);
    this.#signal = signal;
    this.#signalWithin = (share) => orAfter(signal, Math.max(0, startedAt + budget * share - performance.now()));
    this.#within = (share) => !signal.aborted && performance.now() - startedAt < budget * share;
  }

  async run(): Promise<SweepReport> {
    const [engine, store, findings] = [this.#engine, this.#store, this.#findings];
    const namespaces = (await this.#step(() => store.snapshots()))?.map(({ rules }) => rules);
    let finished = false;
    if (namespaces) {
      findings.unpaidTombstones = (await this.#step(() => this.#cleanUp(engine.settings.lagObjective, 0.2))) ?? 0;
      await this.#step(() => this.#reaper.wake());
      await this.#followAll(0.5);
      finished = (await this.#step(() => this.#judgeAll(namespaces))) ?? false;
      const tending = { isLast: false, signal: this.#signalWithin(0.8) };
      while (this.#within(0.8) && (await this.#step(() => tendPlaces(engine, store, tending))));
      await this.#step(() => this.#cleanUp(0, 0.85));
      const searches = Object.values(engine.sources).flatMap(({ orphans = {} }) => Object.entries(orphans));
      for (const [index, [finding, search]] of searches.entries()) {
        const hasTime = (): boolean => this.#within(0.85 + (0.1 * (index + 1)) / searches.length);
        findings[finding as keyof Findings] += (await this.#step(() => search(engine, store, hasTime))) ?? 0;
      }
      await this.#step(() => checkLedger(engine, store, () => this.#within(0.98)));
      for (const step of ["trim", "catchUp"] as const)
        while (this.#within(1) && (await this.#step(() => keepUp(engine, store, step))));
      if (this.#errors.size === 0) await this.#step(() => writeBookmark(store.database, FINDINGS_BOOKMARK, findings));
    }
    const halt = namespaces?.find(({ stoppedBy }) => stoppedBy)?.stoppedBy ?? undefined;
    return { store: store.name, ...this.#gone, ...findings, finished, halt, errors: [...this.#errors] };
  }

  /** A step that fails stops no other. */
  #step<T>(work: () => Promise<T>): Promise<T | undefined> {
    return work().catch((error) => void this.#errors.add(causeOf(error)));
  }

  /** Does the work that a worker would find. Reviews go first, since they can make more due. Erasures go next, or their rows could be copied for an undo. */
  async #followAll(share: number): Promise<void> {
    for (const scan of ["review", "erasure", "due"])
      for (const work of (await this.#step(() => this.#reaper.detect())) ?? [])
        if (work.scan === scan) await this.#step(() => this.#follow({ ...work, slices: 1 }, share));
  }

  /** Judges every record of every policy, from where the last sweep stopped. True if it reached the end. */
  async #judgeAll(namespaces: readonly Rules[]): Promise<boolean> {
    const { database } = this.#store;
    const mark = (await readBookmark<{ policyId: number; position?: unknown }>(database, SCAN_BOOKMARK))?.value;
    const policies = namespaces
      .flatMap((rules) => [...rules.policies.values()].filter((policy) => !isDerived(policy)))
      .sort((first, second) => first.id - second.id);
    let markedAt = -Infinity;
    for (const { id: policyId, namespace, source } of policies.filter(({ id }) => id >= (mark?.policyId ?? 0))) {
      const position = policyId === mark?.policyId ? mark.position : undefined;
      const onBatch = async ({ next }: Reaped): Promise<void> => {
        // Among many small policies, losing the place costs less than noting it after each.
        if (next === undefined && performance.now() < markedAt + 100) return;
        markedAt = performance.now();
        await writeBookmark(database, SCAN_BOOKMARK, {
          policyId: policyId + Number(next === undefined),
          position: next,
        });
      };
      const place = this.#engine.sources[source].places[0].name;
      const run = { source, place, policyId, namespace, slices: 1, scan: "sweep", position, onBatch } as const;
      if ((await this.#step(() => this.#follow(run, 0.75))) === false) return false;
    }
    await writeBookmark(database, SCAN_BOOKMARK, { policyId: 0 });
    return true;
  }

  /** Follows one scan to its end, and says whether it got there. */
  async #follow(run: Omit<Run, "budget">, share: number): Promise<boolean> {
    // Checked before the first batch too, or many small scans would together overrun the time.
    if (!this.#within(1)) return false;
    let { position } = run;
    const onBatch = (reaped: Reaped): Promise<void> | void => {
      const late = reaped.began.now - this.#engine.settings.lagObjective - (reaped.allowance ?? 0);
      position = reaped.next;
      this.#gone.destroyed += reaped.destroyAts.length - reaped.archived;
      this.#gone.archived += reaped.archived;
      this.#findings.overdue += reaped.destroyAts.filter((destroyAt) => destroyAt < late).length;
      this.#findings.wrongDeadlines += run.scan === "due" ? reaped.early : (reaped.wrongDeadlines ?? 0);
      return run.onBatch?.(reaped);
    };
    do {
      const { end } = await this.#reaper.run({ ...run, position, budget: STRIDE, onBatch });
      if (end === "done") return true;
      if (end !== "yielded") await delay(100, this.#signal);
    } while (this.#within(share));
    return false;
  }

  /** Works through the tombstones that have been ready for `readyFor`, and returns how many. */
  async #cleanUp(readyFor: number, share: number): Promise<number> {
    let done = 0;
    const attempt = (kind: string): Promise<unknown> =>
      attemptCleanup(this.#engine, this.#store, this.#targets, kind, readyFor);
    const drain = async (kind: string): Promise<void> => {
      while (this.#within(share) && (await attempt(kind)) === "done") done++;
    };
    await Promise.all((await dueKinds(this.#store.database)).map(drain));
    return done;
  }
}
