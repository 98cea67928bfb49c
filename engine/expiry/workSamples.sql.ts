import type { Sql } from "../db/database.ts";
import { SAMPLE_WIDTH, type WorkSample } from "./forecast.ts";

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
