import { vetoClockAhead } from "../db/installation.ts";
import { takeBatchSlot } from "../db/rules.sql.ts";
import type { Store } from "../db/store.ts";
import type { Facts, OrphanFacts } from "../rules/facts.ts";
import { blankPolicy, type Policy } from "../rules/rules.ts";
import { traced } from "../runtime/tracing.ts";
import { requireWithinHourlyLimit } from "./breaker.ts";
import { type Condemnation, condemn } from "./condemn.ts";
import type { Batch, Engine, Place } from "./engine.ts";
import { judge } from "./judge.ts";
import { hide } from "./purges.ts";
import { type Candidates, NO_POLICY, type Scan, type Work } from "./work.ts";

export interface Reaped extends Condemnation, Omit<Candidates<unknown>, "records" | "veto" | "finish"> {
  policy: Policy;
  /** The database's clock, and this process's monotonic one, as the batch began. */
  began: { now: number; elapsed: number };
  /** On the monotonic clock: when all but the commit was done. */
  doneAt: number;
  candidates: number;
  /** Candidates whose deadline had not come. */
  early: number;
}

/** Ends one batch of records. Safe to run twice, and beside other workers. "busy" if the store has enough in flight. */
export function reapBatch(
  engine: Engine,
  store: Store,
  work: Omit<Work, "scan">,
  scan: Scan,
): Promise<Reaped | "busy" | undefined> {
  const attributes = { "lapse.store": store.name, "lapse.namespace": work.namespace, "lapse.walk": scan.kind };
  return traced("batch", attributes, () =>
    store.behindFence(work.namespace, async (fenced) => {
      const began = { now: fenced.now, elapsed: performance.now() };
      const { places } = engine.sources[work.source];
      const place: Place | undefined = places.find(({ name }) => name === work.place);
      const policy =
        work.policyId === NO_POLICY
          ? blankPolicy(work.namespace, "", work.source)
          : fenced.rules.policies.get(work.policyId);
      if (!policy || !place) return undefined;
      vetoClockAhead(engine, fenced);
      // A policy with a large backlog leaves the last slot free, so that it cannot starve the others.
      const slots = Math.max(1, store.settings.maxBatches - (work.slices > 1 ? 1 : 0));
      if (!(await takeBatchSlot(fenced.tx, slots))) return "busy";

      const batch: Batch = { ...fenced, engine, policy };
      const candidates = await findCandidates(batch, place, scan);
      if (!candidates) return undefined;
      const { records, veto: _, finish, ...found } = candidates;
      // The stored deadline is only a hint: a save or a hold may have arrived since.
      const { judged, doomed, spared } = judge(batch, records);
      await hide(batch, place, judged);
      await place.spare?.(batch, spared);
      const hasCopies = place !== places[0];
      const target = hasCopies ? place.name : undefined;
      const { gone, blocked, ...condemnation } = await condemn(batch, place, doomed, target);
      const destroyed = condemnation.ids.length + condemnation.dependents;
      // If a later purge does the destroying, the records count now, while the batch can still be undone.
      if (!hasCopies) await requireWithinHourlyLimit(batch, place.destroysByPurge ? doomed.length : destroyed);
      await finish?.({ judged, gone, blocked, destroyed });
      const reaped = { ...found, ...condemnation, policy, began, doneAt: performance.now() };
      // A record is counted once, when it leaves the place where it lived.
      if (hasCopies) return { ...reaped, destroyAts: [], candidates: 0, early: 0 };
      const early = spared.filter(({ verdict }) => verdict.hideAt > batch.now).length;
      return { ...reaped, candidates: records.length - gone.length + condemnation.ids.length, early };
    }),
  );
}

/** Undefined if this process may not destroy now. Records that their place has deleted already stay so only if the verdict lets them all go. */
async function findCandidates<R extends Facts | OrphanFacts>(
  batch: Batch,
  place: Place<R>,
  scan: Scan,
): Promise<Candidates<R> | undefined> {
  const found = await place.lockCandidates(batch, scan);
  const mayDestroy = (): boolean => batch.engine.mayDestroy?.() !== false;
  if (found.veto && mayDestroy() && judge(batch, found.records).spared.length === 0) return found;
  const locked = (await found.veto?.()) ?? found;
  return mayDestroy() ? locked : undefined;
}
