import pg from "pg";
import { one, type Sql } from "../../../db/database.ts";
import { DAY } from "../../../rules/duration.ts";
import { shapeStampOf } from "../catalog/relations.sql.ts";
import { relationsBehind } from "../plan/prepare.ts";
import type { Prepared } from "../plan/prepared.ts";
import { INTEGER_TYPES, inIndex } from "../sql/fragments.sql.ts";
import { Literals } from "../sql/parameters.ts";

/** A probe that takes longer, as over dead index entries, is left to the rescan, which has a budget. */
const SLOWEST_PROBE = 50;

/** A query for `lapse.wake_tables`, unless some row is within `ahead` of its deadline already, or is past it and stays. */
export async function probeFor(
  tx: Sql,
  prepared: Prepared,
  age: number,
  zoneOffset: number,
  ahead: number,
): Promise<string | undefined> {
  const { plan, stamp } = prepared;
  const { sql, type, unit } = plan.clock;
  const instant = `($1::float8 + ${ahead - age + zoneOffset - (type === "date" ? DAY : 0)})`;
  const time = `to_timestamp(greatest(${instant}, 0) / 1000)`;
  const end = INTEGER_TYPES.includes(type)
    ? `(${instant} / ${unit})::int8`
    : type === "timestamptz"
      ? time
      : `(${time} AT TIME ZONE 'UTC')`;
  const probe = `SELECT EXISTS (SELECT FROM ${plan.table.sql} t WHERE ${sql} < ${end} AND ${inIndex(plan, new Literals())})
    OR ${shapeStampOf(relationsBehind(plan))} <> ${pg.escapeLiteral(stamp)} AS has_work`;
  const startedAt = performance.now();
  const { has_work } = await one<{ has_work: boolean }>(
    tx,
    probe.replace(instant, instant.replace("$1::float8", "(SELECT lapse.clock())")),
  );
  return has_work || performance.now() - startedAt > SLOWEST_PROBE ? undefined : probe;
}

export async function wakeTables(sql: Sql): Promise<void> {
  await sql.query("SELECT lapse.wake_tables()");
}
