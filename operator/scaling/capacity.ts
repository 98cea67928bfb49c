import { SAMPLE_WIDTH, type StoreLoad, type WorkSample } from "../../engine/expiry/forecast.ts";
import { SECOND } from "../../engine/rules/duration.ts";

/** A fleet that spends more than this share of its time in batches is saturated. */
const SATURATED = 0.8;
/** Below this many busy workers, batches are small and mostly overhead, so their pace understates capacity. */
const TELLING = 0.25;
/** Added workers must bring at least this share of a proportional gain. Otherwise the database is the limit. */
const WORTHWHILE_GAIN = 0.25;

const sum = (samples: readonly WorkSample[], field: "records" | "busyMilliseconds"): number =>
  samples.reduce((total, sample) => total + sample[field], 0);

/** The samples whose ten seconds are over, oldest first, back to `span` ago. */
function finished(load: StoreLoad, span = Infinity): WorkSample[] {
  return load.samples
    .filter(({ at }) => at + SAMPLE_WIDTH <= load.now && at + SAMPLE_WIDTH > load.now - span)
    .sort((first, second) => first.at - second.at);
}

/** Records a second that one worker destroys in this store. `known` is the last answer. */
export function measureCapacity(load: StoreLoad, known: number | undefined): number | undefined {
  const samples = finished(load, 6 * SAMPLE_WIDTH).filter((sample) => sample.records > 0);
  const telling = samples.filter((sample) => sample.busyMilliseconds >= TELLING * SAMPLE_WIDTH);
  const pace = (of: WorkSample[]): number => (sum(of, "records") * SECOND) / Math.max(1, sum(of, "busyMilliseconds"));
  if (telling.length > 0) return pace(telling);
  return samples.length > 0 ? Math.max(known ?? 0, pace(samples)) : known;
}

/** Records a second destroyed of late. It counts those too short-lived to have been in any forecast. */
export function recentRate(load: StoreLoad): number {
  const span = 3 * SAMPLE_WIDTH;
  return (sum(finished(load, span), "records") * SECOND) / span;
}

/** Whether the store is turning batches away at its `maxBatches`. */
export function refusesBatches(load: StoreLoad): boolean {
  return finished(load, 2 * SAMPLE_WIDTH).some((sample) => sample.refusedBatches > 0);
}

/** Whether the fleet has grown while flat out, and destroys hardly more for it. */
export function growthWasInVain(load: StoreLoad): boolean {
  const isFlatOut = (sample: WorkSample): boolean =>
    sample.workers > 0 && sample.busyMilliseconds >= SATURATED * sample.workers * SAMPLE_WIDTH;
  const samples = finished(load);
  const latest = finished(load, 2 * SAMPLE_WIDTH).at(-1);
  if (!latest || !isFlatOut(latest)) return false;
  const earlier = samples.findLast((sample) => isFlatOut(sample) && sample.workers <= 0.8 * latest.workers);
  if (!earlier) return false;
  const meanWith = (workers: number): number => {
    const alike = samples.filter((sample) => sample.workers === workers && isFlatOut(sample)).slice(-3);
    return sum(alike, "records") / alike.length;
  };
  const gain = meanWith(latest.workers) / meanWith(earlier.workers) - 1;
  return gain < WORTHWHILE_GAIN * (latest.workers / earlier.workers - 1);
}
