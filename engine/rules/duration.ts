import { z } from "zod";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const UNITS: Record<string, { word: string; milliseconds: (count: number) => number }> = {
  y: { word: "year", milliseconds: (count) => Math.ceil(count * 365.25) * DAY },
  w: { word: "week", milliseconds: (count) => count * 7 * DAY },
  d: { word: "day", milliseconds: (count) => count * DAY },
  h: { word: "hour", milliseconds: (count) => count * HOUR },
  m: { word: "minute", milliseconds: (count) => count * MINUTE },
  s: { word: "second", milliseconds: (count) => count * SECOND },
};

// Any letter case but a capital M, which many tools read as months.
export const DURATION_SPELLING = "^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$";
const LONGEST = 1000 * 365.25 * DAY;

class DurationError extends Error {}

/** Reads `90s`, `1h30m` or `7y` as milliseconds. Anything else is refused with the spelling to use. */
export function parseDuration(text: string): number {
  if (!new RegExp(DURATION_SPELLING).test(text))
    throw new DurationError(`${JSON.stringify(text)} ${explainRefusal(text)}`);
  let total = 0;
  for (const [, count, unit = ""] of text.toLowerCase().matchAll(/(\d+)([a-z])/g)) {
    total += UNITS[unit]?.milliseconds(Number(count)) ?? 0;
  }
  if (total > LONGEST) throw new DurationError(`"${text}" is longer than the limit of 1000y.`);
  return total;
}

function explainRefusal(text: string): string {
  const [, digits, unit] = /^\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*$/i.exec(text) ?? [];
  const count = Number(digits);
  if (unit === "") return `has no unit. Write "${digits}d" for days or "${digits}s" for seconds.`;
  if (unit === "M") return `is ambiguous. Write "${digits}m" for minutes, or "${count * 30}d" for months.`;
  if (unit && /^mo(n|ns|s|nths?)?$/i.test(unit)) {
    return `is ambiguous: months differ in length. Write "${count * 30}d".`;
  }
  const letter =
    unit && /^(y|yrs?|years?|w|wks?|weeks?|d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)$/i.test(unit);
  const meant = letter ? UNITS[unit.charAt(0).toLowerCase()]?.milliseconds(count) : undefined;
  if (meant !== undefined && meant % SECOND === 0) return `is not a duration. Write "${formatDuration(meant)}".`;
  return 'is not a duration. Write whole numbers with s, m, h, d, w or y, such as "90s", "1h30m" or "30d".';
}

function split(milliseconds: number): [count: number, unit: string][] {
  const parts: [number, string][] = [];
  let rest = milliseconds;
  for (const unit of ["d", "h", "m", "s"]) {
    const size = UNITS[unit]?.milliseconds(1) ?? SECOND;
    if (rest >= size) parts.push([Math.floor(rest / size), unit]);
    rest %= size;
  }
  return parts.length > 0 ? parts : [[0, "s"]];
}

/** The spelling that `parseDuration` reads back, to the second: `1h30m`. */
export function formatDuration(milliseconds: number): string {
  return split(milliseconds).flat().join("");
}

/** An age in words, so that a misread unit shows: `6 minutes`. */
export function durationInWords(milliseconds: number): string {
  const years = Math.round(milliseconds / (365.25 * DAY));
  const isYears = years > 0 && UNITS.y?.milliseconds(years) === milliseconds;
  return (isYears ? [[years, "y"] as const] : split(milliseconds))
    .map(([count, unit]) => `${count} ${UNITS[unit]?.word}${count === 1 ? "" : "s"}`)
    .join(" ");
}

/** A measured time, to its two largest units. */
export function roughly(milliseconds: number): string {
  return durationInWords(milliseconds).split(" ").slice(0, 4).join(" ");
}

/** `parseDuration` in CEL, to seconds. It never fails: a misspelling is left to the rule that explains it. */
export function secondsInCel(field: string): string {
  const units = "{'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's': 1}";
  const part = `u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 * 86400 : int(n[i]) * ${units}[u[i]]`;
  // CEL has no variables, so a list of one binds a name. Literal indexes keep the estimated cost bounded.
  const parts = `[0, 1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), ${part})`;
  const letters = `[${field}.lowerAscii().findAll('[ywdhms]')]`;
  return `[${field}.findAll('[0-9]{1,9}')].map(n, ${letters}.map(u, ${parts}.sum())[0])[0]`;
}

export interface DurationBounds {
  shortest: string;
  longest: string;
}

/** A duration field: text in a manifest, milliseconds in code. `bounds` are for the API server to enforce. */
export function duration(
  description: string,
  { shortest, longest }: DurationBounds = { shortest: "0s", longest: "1000y" },
): z.ZodType<number, string | number> {
  const inBounds = `seconds >= ${parseDuration(shortest) / SECOND} && seconds <= ${parseDuration(longest) / SECOND}`;
  return z
    .union([z.string().max(64), z.number()], { error: 'must be a duration, such as "30d".' })
    .transform((written, context) => {
      try {
        return parseDuration(String(written));
      } catch (error) {
        context.addIssue({ code: "custom", message: (error as DurationError).message });
        return z.NEVER;
      }
    })
    .meta({
      description,
      // A number is let through to the rule, whose message is more help than a type error.
      "x-kubernetes-int-or-string": true,
      maxLength: 64,
      "x-kubernetes-validations": [
        {
          rule: `type(self) == string && self.matches('${DURATION_SPELLING}')`,
          message:
            'write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"',
        },
        {
          rule: `type(self) != string || [${secondsInCel("self")}].all(seconds, ${inBounds})`,
          message: `must be from ${shortest} to ${longest}`,
        },
      ],
    });
}
