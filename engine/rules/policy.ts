import { z } from "zod";
import { aboutFields } from "./about.ts";
import { DAY, duration, durationInWords, HOUR, SECOND, secondsInCel } from "./duration.ts";
import { isSoftDelete, servesErasureAlone, tableSpec } from "./tablePolicy.ts";

export const SOURCES = ["messages", "external", "table"] as const;
export type SourceName = (typeof SOURCES)[number];

export const CONVERSATION_KINDS = ["direct", "group", "story"] as const;
export type ConversationKind = (typeof CONVERSATION_KINDS)[number];

/** The keyring holds a key for each day up to the longest age, and must fit in a Secret. */
const LONGEST_MESSAGE_AGE = 3653 * DAY;

const AGE = { shortest: "1s", longest: "10y" };
const timerBound = (bound: string, otherwise: string): string =>
  `(has(self.timer.${bound}) ? ${secondsInCel(`self.timer.${bound}`)} : ${otherwise})`;

const messagesSpec = z
  .strictObject({
    maxAge: duration("A message is gone this long after sending, opened or not, unless saved. From 1s to 10y.", AGE),
    groupMaxAge: duration("The age for group conversations. Default: maxAge.", AGE).optional(),
    storyMaxAge: duration("The age for stories. Default: the shorter of 24h and maxAge.", AGE).optional(),
    afterAllViewed: duration("Gone this long after the last recipient's first open. Default: unset.").optional(),
    timer: z
      .strictObject({
        min: duration("The shortest ttlSeconds a sender may set. Default: 1s.").optional(),
        max: duration("The longest ttlSeconds a sender may set. Default: maxAge.").optional(),
      })
      .describe("Bounds on a sender's ttlSeconds.")
      .optional(),
    replays: z.int().min(0).max(1000).describe("Further opens after the first. Default: unlimited.").optional(),
    saving: z.boolean().describe("Whether participants may save a message. Default: false.").default(false),
    fetchGrace: duration("How long an open that ended a message can be retried. Default: 30s.").default(30 * SECOND),
  })
  .meta({
    "x-kubernetes-validations": [
      {
        rule: `!has(self.timer) || ${timerBound("min", "1")} <= ${timerBound("max", secondsInCel("self.maxAge"))}`,
        message: "timer.min must not be above timer.max, which defaults to maxAge",
      },
    ],
  })
  .transform((spec) => ({
    ...spec,
    groupMaxAge: spec.groupMaxAge ?? spec.maxAge,
    storyMaxAge: spec.storyMaxAge ?? Math.min(24 * HOUR, spec.maxAge),
    timer: { min: spec.timer?.min ?? SECOND, max: spec.timer?.max ?? spec.maxAge },
  }))
  .check(({ value: spec, issues }) => {
    const outOfRange = (["maxAge", "groupMaxAge", "storyMaxAge"] as const).find(
      (field) => spec[field] < SECOND || spec[field] > LONGEST_MESSAGE_AGE,
    );
    if (outOfRange) {
      issues.push({ code: "custom", input: spec, path: [outOfRange], message: "must be from 1s to 10y." });
    } else if (spec.timer.min > spec.timer.max) {
      const message = `has a min of ${durationInWords(spec.timer.min)}, above its max of ${durationInWords(spec.timer.max)}.`;
      issues.push({ code: "custom", input: spec, path: ["timer"], message });
    }
  });

const externalSpec = z.strictObject({
  maxAge: duration("A registered id is purged this long after it was registered, at the latest."),
});

export const guardSpec = z.strictObject({
  maxRecords: z.int().min(0).describe("The most records a change may make due. Default: 10000.").default(10_000),
  maxPercent: z
    .number()
    .min(0)
    .max(100)
    .describe("The largest share of the source a change may make due, once above 100 records. Default: 25.")
    .default(25),
  maxPerHour: z
    .int()
    .min(1)
    .describe("The most records destroyed in an hour, in each store. Past it the policy stops until it is resumed.")
    .optional(),
});

const ONE_SOURCE = "needs exactly one of messages, external and table";
const EXTERNAL_NEEDS_PURGE = "an external policy needs a purge target, which does the deleting";
const TABLE_HAS_NO_PURGE =
  "a table policy needs table.purgeId to have purge targets: its rows have no other id to send";

export const policySpec = z
  .strictObject({
    ...aboutFields,
    messages: messagesSpec.describe("Governs messages sent through Lapse's API.").optional(),
    external: externalSpec
      .describe("Governs ids of content kept elsewhere, registered through /v1/expiries.")
      .optional(),
    table: tableSpec.describe("Governs the rows of a Postgres table that you already have.").optional(),
    purge: z
      .array(z.string().min(1).max(63))
      .max(16)
      .describe("Other copies to remove: names from the installation's purgeTargets.")
      .default([]),
    suspend: z.boolean().describe("Stops destroying. Messages are still hidden on time.").default(false),
    dryRun: z
      .boolean()
      .describe("Counts in status what this spec would destroy, and does not put it in force.")
      .default(false),
    erasure: z.boolean().describe("Lets an ErasureRequest take an account's records before their age.").default(false),
    guard: guardSpec.describe("How much a change may make due within an hour before it needs approval.").prefault({}),
  })
  .refine((spec) => SOURCES.filter((source) => spec[source]).length === 1, `${ONE_SOURCE}.`)
  .refine((spec) => !spec.external || spec.purge.length > 0, {
    path: ["purge"],
    error: `is empty: ${EXTERNAL_NEEDS_PURGE}.`,
  })
  .refine((spec) => !spec.table || spec.purge.length === 0 || spec.table.purgeId, {
    path: ["purge"],
    error: `is set: ${TABLE_HAS_NO_PURGE}.`,
  })
  .refine((spec) => !spec.table?.purgeId || spec.purge.length > 0, {
    path: ["purge"],
    error: "is empty: table.purgeId needs a purge target, which removes the file.",
  })
  .refine((spec) => !spec.table || spec.erasure || !servesErasureAlone(spec.table), {
    path: ["table", "clock"],
    error: "is required, unless the policy has a condition, or erasure: true.",
  })
  .refine((spec) => !spec.erasure || spec.table?.subjects.accounts.length !== 0, {
    path: ["table", "subjects", "accounts"],
    error:
      "is empty: erasure finds an account's rows by these columns. For a table in the DataMap, its erase does that.",
  })
  .refine((spec) => !spec.erasure || !spec.table || !isSoftDelete(spec.table), {
    path: ["erasure"],
    error: "needs clear: a stamp alone erases nothing.",
  })
  .meta({
    description: "What to expire, and when.",
    "x-kubernetes-validations": [
      { rule: "[has(self.messages), has(self.external), has(self.table)].exists_one(set, set)", message: ONE_SOURCE },
      { rule: "!has(self.external) || (has(self.purge) && size(self.purge) > 0)", message: EXTERNAL_NEEDS_PURGE },
      {
        rule: "!has(self.table) || !has(self.purge) || size(self.purge) == 0 || has(self.table.purgeId)",
        message: TABLE_HAS_NO_PURGE,
      },
      {
        rule: "has(self.messages) == has(oldSelf.messages) && has(self.table) == has(oldSelf.table)",
        message: "a policy's source cannot change: create another policy",
      },
    ],
  });

/** A spec with its defaults filled in and its durations in milliseconds. */
export type PolicySpec = z.output<typeof policySpec>;
export type MessagesSpec = z.output<typeof messagesSpec>;
export type GuardSpec = z.output<typeof guardSpec>;

export function sourceOf(spec: PolicySpec): SourceName {
  return spec.messages ? "messages" : spec.external ? "external" : "table";
}

export function ageFor(spec: MessagesSpec, kind: ConversationKind): number {
  return kind === "group" ? spec.groupMaxAge : kind === "story" ? spec.storyMaxAge : spec.maxAge;
}

/** The spec's ages in words, for status and plans. */
export function agesInWords(spec: PolicySpec): string {
  if (spec.table && !spec.table.clock) return spec.table.condition ? "its condition alone" : "erasure alone";
  const { maxAge } = spec.messages ?? spec.external ?? spec.table ?? { maxAge: 0 };
  const ages = [`maxAge ${durationInWords(maxAge)}`];
  if (spec.messages) {
    const { groupMaxAge, storyMaxAge, afterAllViewed } = spec.messages;
    if (groupMaxAge !== maxAge) ages.push(`groupMaxAge ${durationInWords(groupMaxAge)}`);
    if (storyMaxAge !== maxAge) ages.push(`storyMaxAge ${durationInWords(storyMaxAge)}`);
    if (afterAllViewed !== undefined) ages.push(`afterAllViewed ${durationInWords(afterAllViewed)}`);
  }
  return ages.join(", ");
}

/** Whether `next` could bring forward a message's or an external id's deadline under `current`. */
export function shortens(current: PolicySpec, next: PolicySpec): boolean {
  const ages = ({ messages, external }: PolicySpec): (number | undefined)[] => [
    external?.maxAge,
    messages?.maxAge,
    messages?.groupMaxAge,
    messages?.storyMaxAge,
    messages?.afterAllViewed,
    messages?.fetchGrace,
  ];
  const currentAges = ages(current);
  return ages(next).some((age, index) => (age ?? Infinity) < (currentAges[index] ?? Infinity));
}

/** The longest that a message can live under any of these specs, unless it is saved or held. */
export function longestMessageAge(specs: readonly PolicySpec[]): number {
  const ages = specs.flatMap(({ messages }) =>
    messages ? CONVERSATION_KINDS.map((kind) => ageFor(messages, kind)) : [],
  );
  return ages.reduce((most, age) => Math.max(most, age), 0);
}

/** The spec that a client-side `kubectl apply` was last given, if that clears anything. */
export function appliedWithClear(annotations: Record<string, string> = {}): unknown {
  const applied = annotations["kubectl.kubernetes.io/last-applied-configuration"];
  return applied?.includes('"clear"') ? JSON.parse(applied).spec : undefined;
}

/** Says which columns the author set to null in `clear`, if `kubectl apply` then took any for "remove this key". */
export function droppedNulls(applied: object | undefined, stored: object | undefined): string | undefined {
  const lost = Object.entries(applied ?? {}).flatMap(([column, value]) =>
    value === null && stored && !(column in stored) ? column : [],
  );
  if (lost.length === 0) return undefined;
  return `kubectl dropped the null of ${lost.join(", ")} from clear. Write {} in its place, or apply with --server-side.`;
}
