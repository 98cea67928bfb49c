import type { Sql } from "../db/database.ts";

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

export type WorkDone = Pick<WorkSample, "records" | "busyMilliseconds" | "refusedBatches">;

const KEPT = "interval '15 minutes'";

export async function addWorkSample(sql: Sql, worker: string, done: WorkDone): Promise<void> {
  await sql.query(
    `WITH old AS (DELETE FROM lapse.work_samples WHERE ctid = ANY(ARRAY(
       SELECT ctid FROM lapse.work_samples WHERE at < now() - ${KEPT} FOR UPDATE SKIP LOCKED)))
     INSERT INTO lapse.work_samples AS s (at, worker, records, busy_milliseconds, refused_batches)
     VALUES (date_bin('${SAMPLE_WIDTH} milliseconds', now(), 'epoch'), $1, $2, $3, $4)
     ON CONFLICT (at, worker) DO UPDATE
       SET records = s.records + $2, busy_milliseconds = s.busy_milliseconds + $3, refused_batches = s.refused_batches + $4`,
    [worker, done.records, done.busyMilliseconds, done.refusedBatches],
  );
}

/** The samples whose ten seconds have ended, oldest first. */
export function readWorkSamples(sql: Sql): Promise<WorkSample[]> {
  return sql.query(
    `SELECT lapse.ms(s.at) AS at, count(*)::int AS workers, sum(records) AS records, sum(busy_milliseconds) AS "busyMilliseconds",
            sum(refused_batches)::int AS "refusedBatches"
       FROM lapse.work_samples s WHERE s.at BETWEEN now() - ${KEPT} AND now() - interval '${SAMPLE_WIDTH} milliseconds'
      GROUP BY s.at ORDER BY s.at`,
  );
}
