import { z } from "zod";
import { boundInCel, SPEC_TRANSITIONS, subjectTransitions, WHOLE_DAY } from "./holdTransitions.ts";
import { instant } from "./instant.ts";
import { accountsOf, personName } from "./people.ts";

export const SUBJECT_KINDS = ["accounts", "conversations", "records"] as const;
export type SubjectKind = (typeof SUBJECT_KINDS)[number];
export type Subjects = Record<SubjectKind, readonly string[]>;

// What `trim` would leave something of, in the API server's dialect.
const NOT_BLANK = "[^\\s\\v\\p{Z}\\x{FEFF}]";

export const LONGEST_SUBJECT_LIST = 10_000;

const subject = z
  .union([z.string().max(256), z.int()], { error: "must be text of at most 256 characters. Put it in quotes." })
  .transform((written) => String(written).trim())
  .refine((text) => text !== "", "is blank.")
  .meta({
    "x-kubernetes-int-or-string": true,
    maxLength: 256,
    pattern: NOT_BLANK,
    minimum: Number.MIN_SAFE_INTEGER,
    maximum: Number.MAX_SAFE_INTEGER,
  });

export const subjectList = z.array(subject).max(LONGEST_SUBJECT_LIST).default([]);

export const peopleList = z
  .array(
    z
      .record(personName, subject, {
        error: 'must be a kind of person or an identifier with its value, such as { customer: "2" }.',
      })
      .refine((person) => Object.keys(person).length === 1, "needs exactly one name and value. Give each its own item.")
      .meta({ minProperties: 1, maxProperties: 1 }),
  )
  .max(1000)
  .default([]);

const DATE_OR_INSTANT =
  "^[0-9]{4}-[0-9]{2}-[0-9]{2}([Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2}))?$";

/** One end of a window: an instant, or a date that is covered whole. */
function bound(end: keyof typeof WHOLE_DAY, description: string): z.ZodType<number, string> {
  const rule = `!self.matches('${DATE_OR_INSTANT}') || ${boundInCel("self", end)} > timestamp('0001-01-02T00:00:00Z')`;
  return z
    .string()
    .max(64)
    .transform((written) =>
      z.iso.date().safeParse(written.trim()).success ? written.trim() + WHOLE_DAY[end] : written,
    )
    .pipe(instant(description, 'or a date alone as "2026-01-31"'))
    .meta({
      description,
      pattern: DATE_OR_INSTANT,
      "x-kubernetes-validations": [{ rule, message: "must be a real date" }],
    });
}

const LISTS = [...SUBJECT_KINDS, "people"] as const;
const NEEDS_SUBJECT = "needs a person, an account, a conversation, a record, or all: true";
const WINDOW_ORDER = "from must not be after until";
export const person = z.string().min(1).max(320);
export const reason = z.string().trim().min(1).max(2048).meta({ pattern: NOT_BLANK });

export const holdSpec = z
  .strictObject({
    reason: reason.describe("Why the records are held, such as the order's number."),
    requestedBy: person.describe("Who asked for the hold.").optional(),
    subjects: z
      .strictObject({
        all: z.boolean().describe("Holds every record in the namespace.").default(false),
        accounts: subjectList.describe("Holds what these accounts sent or received."),
        people: peopleList.describe(
          'Holds these people of the DataMap, each as { customer: "2" } or { email: anna@example.com }.',
        ),
        conversations: subjectList.describe("Holds everything in these conversations."),
        records: subjectList.describe("Message ids, external ids, or values of a table's subjects.records."),
      })
      .refine((subjects) => subjects.all || LISTS.some((kind) => subjects[kind].length > 0), `${NEEDS_SUBJECT}.`)
      .meta({
        description: "Any match holds a record. Subjects can be added and never removed.",
        "x-kubernetes-validations": [
          {
            rule: `(has(self.all) && self.all) || ${LISTS.map((kind) => `(has(self.${kind}) && size(self.${kind}) > 0)`).join(" || ")}`,
            message: NEEDS_SUBJECT,
          },
          ...subjectTransitions(SUBJECT_KINDS),
        ],
      }),
    window: z
      .strictObject({
        from: bound(
          "from",
          "Holds only records sent or registered at or after this time, or on or after this date.",
        ).optional(),
        until: bound(
          "until",
          "Holds only records sent or registered at or before this time, or on or before this date.",
        ).optional(),
      })
      .refine((window) => (window.from ?? -Infinity) <= (window.until ?? Infinity), `is empty: ${WINDOW_ORDER}.`)
      .meta({
        description: "Limits the hold in time. Tables ignore it. It can be widened and never narrowed.",
        "x-kubernetes-validations": [
          {
            rule: `!has(self.from) || !has(self.until) || ${boundInCel("self.from", "from")} <= ${boundInCel("self.until", "until")}`,
            message: WINDOW_ORDER,
          },
        ],
      })
      .optional(),
    release: z
      .strictObject({
        reason: reason.describe("Why the hold ends."),
        requestedBy: person.describe("Who asked for the release.").optional(),
      })
      .describe("Ends the hold for good. What it alone preserved past its deadline is then destroyed.")
      .optional(),
  })
  .meta({
    description: "What to preserve, and why.",
    "x-kubernetes-validations": SPEC_TRANSITIONS,
  });

export type HoldSpec = z.output<typeof holdSpec>;

/** What a hold covers. A null bound is open. */
export interface Scope extends Subjects {
  all: boolean;
  from: number | null;
  until: number | null;
  /** Further accounts: the people whom it has found, and their identifiers. Absent if there are none. */
  pins?: readonly string[] | undefined;
}

export function scopeOf(spec: HoldSpec): Scope {
  const scope = {
    ...spec.subjects,
    accounts: accountsOf(spec.subjects),
    from: spec.window?.from ?? null,
    until: spec.window?.until ?? null,
  };
  return widen(scope, scope);
}

/** The smallest scope that covers both, with each subject once and in order. */
export function widen(first: Scope, second: Scope): Scope {
  const union = (kind: SubjectKind | "pins"): string[] =>
    [...new Set([...(first[kind] ?? []), ...(second[kind] ?? [])])].sort();
  return {
    all: first.all || second.all,
    accounts: union("accounts"),
    conversations: union("conversations"),
    records: union("records"),
    from: first.from === null || second.from === null ? null : Math.min(first.from, second.from),
    until: first.until === null || second.until === null ? null : Math.max(first.until, second.until),
    ...((first.pins?.length || second.pins?.length) && { pins: union("pins") }),
  };
}

/** A scope as stored. Strict, so that a field from a newer release makes the hold unreadable rather than narrower. */
export const storedScope: z.ZodType<Scope> = z.strictObject({
  all: z.boolean(),
  accounts: z.array(z.string()),
  conversations: z.array(z.string()),
  records: z.array(z.string()),
  from: z.number().nullable(),
  until: z.number().nullable(),
  pins: z.array(z.string()).optional(),
});
