import { z } from "zod";

const RFC_3339 = z.iso.datetime({ offset: true });

/** A point in time: RFC 3339 in text, epoch milliseconds in code. One with no offset is ambiguous, so it is refused. */
export function instant(description: string, alternative?: string): z.ZodType<number, string> {
  return z
    .string()
    .max(64)
    .transform((written, context) => {
      const spelled = written.trim().toUpperCase().replace(" ", "T");
      if (RFC_3339.safeParse(spelled).success) return Date.parse(spelled);
      context.addIssue({
        code: "custom",
        message: `${JSON.stringify(written)} needs a valid date, a time and an offset. Write it as "2026-01-31T00:00:00Z"${alternative ? `, ${alternative}` : ""}.`,
      });
      return z.NEVER;
    })
    .meta({ description, format: "date-time" });
}

export function formatInstant(milliseconds: number): string {
  return new Date(milliseconds).toISOString();
}

/** As `formatInstant`, with null for a time that is unset or never comes. */
export function formatInstantOrNull(milliseconds: number | null): string | null {
  return milliseconds !== null && !Number.isNaN(new Date(milliseconds).getTime()) ? formatInstant(milliseconds) : null;
}
