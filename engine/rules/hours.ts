import { z } from "zod";
import { DAY, HOUR, MINUTE } from "./duration.ts";

export const WEEKDAYS = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"] as const;
const DAY_NAME = /^(sun|mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?)(day)?$/i;

/** Postgres reads `EST` as a fixed offset and `UTC+3` as three hours west, so only full names are taken. */
export function isZoneName(name: string): boolean {
  try {
    return /^utc$|^[a-z]+(\/[\w+-]+)+$/i.test(name) && Boolean(new Intl.DateTimeFormat("en", { timeZone: name }));
  } catch {
    return false;
  }
}

const timeOfDay = z
  .string({ error: 'must be a time in quotes, such as "01:00".' })
  .max(5)
  .regex(/^(([01]?\d|2[0-3]):[0-5]\d|24:00)$/, 'must be a time from "00:00" to "24:00".')
  .transform((text) => text.padStart(5, "0"));

const weekday = z
  .string()
  .max(9)
  .refine((text) => DAY_NAME.test(text), "must be a day, such as Sat.")
  .transform((text) => WEEKDAYS.find((day) => text.toLowerCase().startsWith(day.toLowerCase())) as string);

export const hoursSpec = z.strictObject({
  from: timeOfDay.describe('When destroying may begin, such as "01:00".'),
  until: timeOfDay.describe("When it stops. A time at or before `from` is on the next day."),
  timeZone: z
    .string()
    .max(64)
    .refine(isZoneName, "is not a zone's full name. Write UTC, or one like Europe/Berlin.")
    .describe("The zone of those times, such as Europe/Berlin."),
  days: z.array(weekday).min(1).max(7).describe("The days on which the hours begin. Default: every day.").optional(),
});

export type Hours = z.output<typeof hoursSpec>;

export interface Opening {
  from: number;
  until: number;
}

/** A batch asks once for each row, and the answer changes twice a day. */
const lastFound = new WeakMap<Hours, Opening & { askedAt: number }>();

/** The hours that `instant` is in, or else the next. */
export function openingAt(hours: Hours, instant: number): Opening {
  const known = lastFound.get(hours);
  if (known && instant >= known.askedAt && instant < known.until) return known;
  const format = new Intl.DateTimeFormat("en", { timeZone: hours.timeZone, timeZoneName: "longOffset" });
  const offsetAt = (at: number): number => {
    const [, sign, time] = /GMT([+-])(\d\d:\d\d)/.exec(format.format(at)) ?? [];
    return time ? (sign === "-" ? -1 : 1) * sinceMidnight(time) : 0;
  };
  // A local time that is skipped or repeated is read as Postgres reads it: the later instant.
  const instantOf = (local: number): number => {
    const readings = [local - offsetAt(local - DAY), local - offsetAt(local + DAY)];
    const real = readings.filter((at) => at + offsetAt(at) === local);
    return Math.max(...(real.length > 0 ? real : readings));
  };
  const [from, until] = [sinceMidnight(hours.from), sinceMidnight(hours.until)];
  for (let day = (Math.floor(instant / DAY) - 2) * DAY; ; day += DAY) {
    if (hours.days && !hours.days.includes(WEEKDAYS[new Date(day).getUTCDay()] as string)) continue;
    const [start, end] = [day + from, day + until + (until > from ? 0 : DAY)];
    const opening = { from: instantOf(start), until: instantOf(end) };
    // Hours that begin in the time that the clocks skip begin that much later, and are as long as ever.
    if (opening.from + offsetAt(opening.from) !== start) opening.until = opening.from + end - start;
    if (opening.until <= Math.max(instant, opening.from)) continue;
    lastFound.set(hours, { ...opening, askedAt: instant });
    return opening;
  }
}

function sinceMidnight(time: string): number {
  return Number(time.slice(0, 2)) * HOUR + Number(time.slice(3)) * MINUTE;
}

export function hoursInWords({ from, until, timeZone, days }: Hours): string {
  return `from ${from} until ${until} ${timeZone}${days ? ` on ${days.join(", ")}` : ""}`;
}
