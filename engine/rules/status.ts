import { z } from "zod";

const condition = z.object({
  type: z.string().max(64).describe("What the condition is about."),
  status: z.enum(["True", "False", "Unknown"]).describe("Whether it holds."),
  reason: z.string().max(128).describe("Why, in one word."),
  message: z.string().describe("Why, for people, with the way out."),
  observedGeneration: z.int().describe("The generation that it speaks of.").optional(),
  lastTransitionTime: z.string().meta({ description: "When the status last changed.", format: "date-time" }),
});

const STALLED = "Stalled: it is not Ready, and needs a person.";

const observedGeneration = z.int().describe("The generation that this status speaks of. At first it is -1.");
const conditions = z.array(condition).meta({ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"] });

export const policyStatus = z
  .object({
    observedGeneration,
    conditions: conditions.describe(
      `Ready: in force in every store it concerns, or counted as a dry run. OnTime: lag is within the objective. ${STALLED}`,
    ),
    source: z.string().describe("messages, external or table."),
    version: z.int().describe("The version in force. Versions only rise."),
    ages: z.string().describe("The ages of the version in force, in words."),
    digest: z.string().describe("The value of the lapse.dev/approve annotation that approves this spec."),
    wouldDestroy: z
      .int()
      .describe("Under dryRun or AwaitingApproval: records this spec would make due within an hour."),
    wouldDestroyByTable: z.record(z.string(), z.int()).describe("The same for each table of a table policy."),
    warnings: z.array(z.string()).describe("What the policy does, or leaves behind, that you may not expect."),
    due: z.int().describe("Records that are destroyable and not yet destroyed."),
    held: z.int().describe("Records past their deadline that a hold preserves."),
    retained: z.int().describe("Rows past their deadline that a RetentionMinimum keeps."),
    blocked: z.int().describe("Rows that a constraint, a trigger or a held dependent protects."),
    blockedBy: z.record(z.string(), z.int()).describe("Blocked rows by cause."),
    lagSeconds: z.number().describe("How long the oldest destroyable record has waited."),
    forecast: z
      .object({
        nextHour: z.int().describe("Records that fall due within an hour."),
        nextDay: z.int().describe("Records that fall due within a day. Estimated for large sources."),
      })
      .describe("Deletes to come."),
  })
  .partial()
  .describe("What the operator last saw.");

export const holdStatus = z
  .object({
    observedGeneration,
    conditions: conditions.describe(
      `Active: every store enforces this generation. Complete: it reaches every table. Protected: the application's own writes are copied. Ready: it is Active, or released. ${STALLED}`,
    ),
    effectiveAt: z
      .string()
      .meta({ description: "From when this generation's subjects are held.", format: "date-time" }),
    releasedAt: z.string().meta({ description: "When the hold ended.", format: "date-time" }),
    preserved: z.int().describe("Records that the hold covers, whether or not they are past their deadline."),
    unmatched: z.array(z.string()).describe("Subjects that match no record so far, and may be typos. At most 50."),
  })
  .partial()
  .describe("What the operator last saw.");

const dateTime = (description: string): z.ZodString => z.string().meta({ description, format: "date-time" });

export const minimumStatus = z
  .object({
    observedGeneration,
    conditions: conditions.describe(
      `Active: every store enforces this generation. Ready: it is Active, or released. ${STALLED}`,
    ),
    effectiveAt: dateTime("From when this generation's records are kept."),
    releasedAt: dateTime("When the minimum ended."),
    keeps: z.string().describe("What is in force, in words."),
    kept: z.int().describe("Records that are younger than minAge. Estimated for a large table."),
  })
  .partial()
  .describe("What the operator last saw.");

export const erasureStatus = z
  .object({
    observedGeneration,
    conditions: conditions.describe(
      `Ready: it has taken effect, or been counted as a dry run. Complete: nothing is left, and every purge is acknowledged. ${STALLED}`,
    ),
    digest: z.string().describe("The value of the lapse.dev/approve annotation that approves this request."),
    wouldErase: z.int().describe("Under dryRun or AwaitingApproval: the records that it would reach."),
    effectiveAt: dateTime("When it took effect. It reaches nothing that was made later."),
    completedAt: dateTime("When the last record went."),
    erased: z.int().describe("Records that are gone or cleared, with their dependents."),
    kept: z.int().describe("Records that a legal obligation keeps. They go when it ends."),
    remaining: z.int().describe("Records that are still there, and that no obligation keeps."),
    blockedBy: z.record(z.string(), z.int()).describe("Those of them that something blocks, by cause."),
    reached: z.array(z.string()).describe("The policies that had opted in when it took effect, as store/policy."),
    notReached: z.array(z.string()).describe("Policies whose records have accounts, and that it does not reach."),
  })
  .partial()
  .describe("What the operator last saw.");

export type MinimumStatus = z.output<typeof minimumStatus>;
export type ErasureStatus = z.output<typeof erasureStatus>;
export type Condition = z.output<typeof condition>;
export type PolicyStatus = z.output<typeof policyStatus>;
export type HoldStatus = z.output<typeof holdStatus>;

export const DRY_RUN = "DryRun";

/** Whether a condition is true, and not only of a dry run: one is Ready once it is counted, and is not in force. */
export function isInEffect(condition: Condition | undefined): boolean {
  return condition?.status === "True" && condition.reason !== DRY_RUN;
}
