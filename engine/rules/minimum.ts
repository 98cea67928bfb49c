import { z } from "zod";
import { aboutFields } from "./about.ts";
import { duration, durationInWords } from "./duration.ts";
import { person, reason } from "./hold.ts";
import { SOURCES, type SourceName } from "./policy.ts";
import { namesSchema } from "./sqlName.ts";
import { NAME_WITH_SCHEMAS, rowSelection } from "./tablePolicy.ts";

const ONE_SOURCE = "needs exactly one of messages, external and table";

const accepted = z.strictObject({
  policies: z.array(z.string().min(1).max(253)).max(100).describe("The policies' names. Default: all.").default([]),
});

export const minimumSpec = z
  .strictObject({
    reason: reason.describe("Why the records are kept, such as the law that says so."),
    requestedBy: person.describe("Who asked for the minimum.").optional(),
    ...aboutFields,
    minAge: duration("Nothing that it covers is destroyed before this age. It can be lengthened, never shortened."),
    messages: accepted.describe("Covers messages, from when they were sent. Write {} for all.").optional(),
    external: accepted.describe("Covers external ids, from when they were registered. Write {} for all.").optional(),
    table: rowSelection
      .refine(({ schemas, name }) => !schemas || !namesSchema(name), { path: ["name"], error: NAME_WITH_SCHEMAS })
      .describe("Covers the rows of a table. A row whose clock or condition is NULL is kept.")
      .optional(),
    release: z
      .strictObject({
        reason: reason.describe("Why the minimum ends."),
        requestedBy: person.describe("Who asked for the release.").optional(),
      })
      .describe("Ends the minimum for good. What it alone kept past its deadline is then destroyed.")
      .optional(),
  })
  .refine((spec) => SOURCES.filter((source) => spec[source]).length === 1, `${ONE_SOURCE}.`)
  .meta({
    description: "What to keep, and for how long at least.",
    "x-kubernetes-validations": [
      { rule: "[has(self.messages), has(self.external), has(self.table)].exists_one(set, set)", message: ONE_SOURCE },
      {
        rule: "has(self.messages) == has(oldSelf.messages) && has(self.table) == has(oldSelf.table)",
        message: "a minimum is never moved: create another, and release this one",
      },
      { rule: "!has(oldSelf.release) || has(self.release)", message: "a release is final: create another minimum" },
    ],
  });

export type MinimumSpec = z.output<typeof minimumSpec>;

/** A minimum in force. */
export interface Minimum extends MinimumSpec {
  name: string;
}

export function sourceKeptBy(spec: MinimumSpec): SourceName {
  return spec.messages ? "messages" : spec.external ? "external" : "table";
}

/** Whether it covers the messages or external ids of a policy. Only the catalog can say which rows it covers. */
export function coversPolicy(spec: MinimumSpec, { source, name }: { source: SourceName; name: string }): boolean {
  const policies = source === "table" ? undefined : spec[source]?.policies;
  return policies !== undefined && (policies.length === 0 || policies.includes(name));
}

export function minimumInWords({ minAge, messages, external, table }: MinimumSpec): string {
  const policies = (messages ?? external)?.policies ?? [];
  const what = table
    ? `rows of ${table.name}${table.schemas ? ` in schemas like ${table.schemas.like}` : ""}`
    : messages
      ? "messages"
      : "external ids";
  return `${what}${policies.length > 0 ? ` under ${policies.join(", ")}` : ""} for ${durationInWords(minAge)}`;
}

export function overruledBy({ name, ...spec }: Minimum): string {
  return `The minimum ${name} overrules this policy where they differ: it keeps ${minimumInWords(spec)}.`;
}

/** A minimum's spec as written, without its release. */
export type WrittenMinimum = z.input<typeof minimumSpec>;

/** What is in force once a minimum that has been Active is edited: the longer age, and all that it covered. */
export function extendMinimum(earlier: WrittenMinimum, edited: WrittenMinimum): WrittenMinimum {
  const [before, after] = [minimumSpec.parse(earlier), minimumSpec.parse(edited)];
  if (isMoved(before, after)) return earlier;
  return after.minAge < before.minAge ? { ...edited, minAge: earlier.minAge } : edited;
}

/** Whether `after` has another source or table selection, or leaves out a policy that `before` covered. */
export function isMoved(before: MinimumSpec, after: MinimumSpec): boolean {
  if (sourceKeptBy(before) !== sourceKeptBy(after)) return true;
  if (before.table) return JSON.stringify(before.table) !== JSON.stringify(after.table);
  const [was = [], is = []] = [before, after].map((spec) => (spec.messages ?? spec.external)?.policies);
  return is.length > 0 && (was.length === 0 || was.some((name) => !is.includes(name)));
}
