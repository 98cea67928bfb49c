import { type Database, one, PATIENT_LIMITS, type Sql } from "../../db/database.ts";
import type { Bucket } from "../../expiry/forecast.ts";
import { DAY, MINUTE, SECOND } from "../../rules/duration.ts";
import type { ScheduleTable } from "./schedule.sql.ts";

export const NEAR_BUCKET = 5 * SECOND;
export const FAR_BUCKET = 5 * MINUTE;
/** Beyond the near window the forecast reads this many pages, however large the table. */
export const SAMPLED_PAGES = 4000;

export interface LaneCounts {
  policyId: number;
  due: number;
  held: number;
  halted: number;
  oldestDueAt: number | null;
  oldestHaltedAt: number | null;
}

export function countLanes(database: Database, table: ScheduleTable, now: number): Promise<LaneCounts[]> {
  const lane = (name: string, until: string): string =>
    `(SELECT count(*)::float8 AS records, min(due_at) AS oldest FROM ${table.name}
       WHERE policy_id = p.id AND lane = '${name}' AND due_at <= ${until}) ${name}`;
  // A review that has stopped moving may be sitting on records that are due.
  const text = `SELECT p.id AS "policyId", scheduled.records + purging.records AS due, held.records AS held, halted.records AS halted,
         lapse.ms(least(scheduled.oldest, purging.oldest, (SELECT min(advanced_at) FROM lapse.reviews WHERE policy_id = p.id))) AS "oldestDueAt",
         lapse.ms(halted.oldest) AS "oldestHaltedAt"
    FROM lapse.policies p, LATERAL ${lane("scheduled", "lapse.at($2)")}, LATERAL ${lane("purging", "lapse.at($2)")},
         LATERAL ${lane("held", "'infinity'")}, LATERAL ${lane("halted", "lapse.at($2)")}
   WHERE p.source = $1`;
  return database.transaction((tx) => tx.query<LaneCounts>(text, [table.source, now]), PATIENT_LIMITS);
}

/** Counts the next `near` milliseconds exactly from the index, and estimates the rest of the day from a sample of pages. */
export function countBuckets(
  database: Database,
  table: ScheduleTable,
  now: number,
  near: number,
): Promise<(Bucket & { policyId: number })[]> {
  const bucket = (width: number, from: string): string =>
    `date_bin('${width} milliseconds', due_at - interval '1 millisecond', lapse.at(${from}))`;
  const percent = `(SELECT least(100, 100.0 * ${SAMPLED_PAGES} / greatest(1, pg_relation_size('${table.name}') / 8192))::float8)`;
  const text = `SELECT p.id AS "policyId", lapse.ms(b.at) AS at, ${NEAR_BUCKET} AS width, b.records
         FROM lapse.policies p, LATERAL (
           SELECT ${bucket(NEAR_BUCKET, "$2")} AS at, count(*)::float8 AS records FROM ${table.name}
            WHERE policy_id = p.id AND lane = 'scheduled' AND due_at > lapse.at($2) AND due_at <= lapse.at($3) GROUP BY 1) b
        WHERE p.source = $1
       UNION ALL
       SELECT policy_id, lapse.ms(at), ${FAR_BUCKET}, records FROM (
         SELECT policy_id, ${bucket(FAR_BUCKET, "$3")} AS at, count(*) * 100 / ${percent} AS records
           FROM ${table.name} TABLESAMPLE SYSTEM (${percent})
          WHERE lane = 'scheduled' AND due_at > lapse.at($3) AND due_at <= lapse.at($4) GROUP BY 1, 2) far`;
  return database.transaction((tx) => tx.query(text, [table.source, now, now + near, now + DAY]), PATIENT_LIMITS);
}

export async function countAcceptedAfter(
  database: Database,
  table: ScheduleTable,
  policyIds: readonly number[],
  after: number,
): Promise<number> {
  const text = `SELECT count(*)::float8 AS records FROM ${table.name} WHERE policy_id = ANY($1::int[]) AND accepted_at > lapse.at($2)`;
  if (policyIds.length === 0) return 0;
  const read = (tx: Sql): Promise<{ records: number }> => one(tx, text, [policyIds, after]);
  return (await database.transaction(read, PATIENT_LIMITS)).records;
}
