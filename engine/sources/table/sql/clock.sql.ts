// A clock has a value in the row, an instant that it stands for, and a position along its index.

import pg from "pg";
import { DAY } from "../../../rules/duration.ts";
import { EARLIEST_CLOCK } from "../../../rules/verdict.ts";
import type { Clock, Selection } from "../plan/plan.ts";

const LATEST_CLOCK = Date.UTC(9999, 0, 1);

type Clocked = Pick<Selection, "clock">;

function isInteger({ type }: Clock): boolean {
  return /^int[248]$/.test(type);
}

/** Only in version 7 are a UUID's first bits a time. In any other they could pass for one long past. */
function isVersion7(uuid: string): string {
  return `get_byte(uuid_send(${uuid}), 6) >> 4 = 7`;
}

/** The instant that the clock stands for, in epoch milliseconds, rounded up. Postgres reads an ambiguous time as the later. */
export function clockInstant({ clock }: Clocked): string {
  const { sql, type, timeZone, unit, packing } = clock;
  const position = clockPosition({ clock });
  if (type === "uuid") return `CASE WHEN ${isVersion7(sql)} THEN ${position} END`;
  // An id with no time in it, such as 0 or -1, is unset.
  if (packing)
    return `CASE WHEN ${position} > 0 THEN ceil(${position} * ${unit}) + ${packing.epoch} WHEN ${position} <= 0 THEN 0 END`;
  if (isInteger(clock)) return `ceil(${sql}::float8 * ${unit})`;
  const local = type === "date" ? `(${sql} + 1)::timestamp` : sql;
  return `ceil(date_part('epoch', ${timeZone ? `${local} AT TIME ZONE ${pg.escapeLiteral(timeZone)}` : local}) * 1000)`;
}

/** The same for a partition's bound, which may be any UUID. */
export function boundInstant({ clock }: Clocked): string {
  return clock.type === "uuid" ? clockPosition({ clock }) : clockInstant({ clock });
}

/** A row's position along the clock's index: an integer's count of its units, or else milliseconds with no regard to zones. */
export function clockPosition({ clock }: Clocked): string {
  const { sql, type, packing } = clock;
  if (type === "uuid") return `('x' || encode(substr(uuid_send(${sql}), 1, 6), 'hex'))::bit(48)::int8::float8`;
  if (packing) return `(${sql}::int8 >> ${packing.shift})::float8`;
  return isInteger(clock) ? `${sql}::float8` : `floor(date_part('epoch', ${sql}) * 1000 - 0.001)`;
}

/** The position of an instant, given how far the policy's zone is ahead of UTC then. Rows before it have clocks before it. */
export function positionAt({ clock }: Clocked, instant: number, zoneOffset: number): number {
  if (isInteger(clock)) return Math.ceil((instant - (clock.packing?.epoch ?? 0)) / clock.unit);
  return instant + zoneOffset - (clock.type === "date" ? DAY : 0);
}

/** The most units that an int8 has room for. */
function mostUnits(shift: number): bigint {
  return (2n ** 63n - 1n) >> BigInt(shift);
}

/** The first value at a position. */
function valueAt(clock: Clock, position: number): string {
  const { type, packing } = clock;
  if (packing) {
    const [units, most] = [BigInt(Math.trunc(Math.min(2 ** 63, Math.max(0, position)))), mostUnits(packing.shift)];
    return `${(units < most ? units : most) << BigInt(packing.shift)}::int8`;
  }
  if (isInteger(clock)) return `${Math.trunc(position)}::int8`;
  const time = Math.trunc(Math.min(LATEST_CLOCK, Math.max(0, position)));
  if (type === "uuid") return `'${time.toString(16).padStart(12, "0").padEnd(32, "0")}'::uuid`;
  return `'${new Date(time).toISOString()}'::${type === "timestamptz" ? "timestamptz" : "timestamp"}`;
}

/** Whether the clock may be before the instant that some SQL gives. */
export function clockBefore({ clock }: Clocked, instant: string, zoneOffset: number): string {
  const { sql, type, unit, packing } = clock;
  const time = `greatest(${instant} + ${positionAt({ clock: { ...clock, packing: undefined, unit: 1 } }, 0, zoneOffset)}, 0)`;
  if (type === "uuid")
    return `${clockFrom({ clock }, 0)} AND ${sql} < rpad(lpad(to_hex(${time}::int8), 12, '0'), 32, '0')::uuid`;
  if (packing)
    return `${sql} < least(greatest((${time} - ${packing.epoch}) / ${unit} + 1, 0)::int8, ${mostUnits(packing.shift)}) << ${packing.shift}`;
  if (isInteger(clock)) return `${sql} < (${time} / ${unit})::int8`;
  return `${sql} < (to_timestamp(${time} / 1000)${type === "timestamptz" ? "" : " AT TIME ZONE 'UTC'"})`;
}

/** For a query over a subquery that has selected the clock as `lapse_clock`. */
export function selectedClock({ clock }: Clocked): Clocked {
  return { clock: { ...clock, sql: "t.lapse_clock" } };
}

export function firstPosition(plan: Clocked): number {
  return Math.max(1, positionAt(plan, EARLIEST_CLOCK, 0));
}

// These compare the bare clock, so that its index and partition pruning both apply.

export function clockIsEarly(plan: Clocked): string {
  return `${plan.clock.sql} < ${valueAt(plan.clock, firstPosition(plan))}`;
}

/** No index finds these. Undefined for a clock whose every value is a time. */
export function clockIsNoTime({ clock: { sql, type } }: Clocked): string | undefined {
  return type === "uuid" ? `NOT ${isVersion7(sql)}` : undefined;
}

export function clockFrom(plan: Clocked, from: number): string {
  const { sql, type } = plan.clock;
  return `${sql} >= ${valueAt(plan.clock, Math.max(from, firstPosition(plan)))}${type === "uuid" ? ` AND ${isVersion7(sql)}` : ""}`;
}

export function clockBetween(plan: Clocked, from: number, to: number): string {
  return `${clockFrom(plan, from)} AND ${plan.clock.sql} < ${valueAt(plan.clock, to)}`;
}
