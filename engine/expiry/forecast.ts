/** Records that fall due in the `width` milliseconds from `at`. */
export interface Bucket {
  at: number;
  width: number;
  records: number;
}

/** What workers reported of their batches over the last minutes. */
export interface WorkSample {
  /** The start of the ten seconds that the sample covers. */
  at: number;
  /** Workers that reported. */
  workers: number;
  records: number;
  /** Time spent in batches, divided by each worker's concurrency, summed over workers. */
  busyMilliseconds: number;
  /** Batches turned away because the store already had `maxBatches` in flight. */
  refusedBatches: number;
}

/** One store's work, as the autoscaler sees it. */
export interface StoreLoad {
  /** The database's clock when this was read. */
  now: number;
  /** Records that are destroyable now, leaving out what a rate limit holds back. */
  backlog: number;
  /** In order of time, a day ahead. Near buckets are narrow and exact; empty ones are left out. */
  forecast: Bucket[];
  samples: WorkSample[];
}

export const SAMPLE_WIDTH = 10_000;

/** Records that fall due before `until`, with a share of the bucket that straddles it. */
export function dueBefore(forecast: readonly Bucket[], until: number): number {
  const share = (bucket: Bucket): number => Math.min(1, Math.max(0, (until - bucket.at) / bucket.width));
  return Math.round(forecast.reduce((sum, bucket) => sum + bucket.records * share(bucket), 0));
}
