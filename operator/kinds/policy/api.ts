import { z } from "zod";
import { type PolicySpec, policySpec } from "../../../engine/rules/policy.ts";
import { statusSchema } from "../../../engine/rules/status.ts";
import { conditionPath, type KindApi } from "../../runtime/api.ts";

const status = statusSchema(
  "Ready: in force in every store it concerns, or counted as a dry run. OnTime: lag is within the objective.",
  {
    source: z.string().describe("messages, external or table."),
    version: z.int().describe("The version in force. Versions only rise."),
    ages: z.string().describe("The ages of the version in force, in words."),
    schemas: z.int().describe("With `schemas`: how many it covers."),
    schemasLeftOut: z.int().describe("How many more it matches, that do not fit or wait for approval."),
    digest: z.string().describe("The value of the lapse.dev/approve annotation that approves this spec."),
    wouldDestroy: z
      .int()
      .describe("Under dryRun or AwaitingApproval: records this spec would make due within an hour."),
    wouldDestroyByTable: z.record(z.string(), z.int()).describe("The same for each table of a table policy."),
    warnings: z.array(z.string()).describe("What the policy does, or leaves behind, that you may not expect."),
    due: z.int().describe("Records that are destroyable and not yet destroyed. Absent while they cannot be counted."),
    held: z.int().describe("Records past their deadline that a hold preserves."),
    retained: z.int().describe("Rows past their deadline that a RetentionMinimum keeps."),
    blocked: z.int().describe("Rows that a constraint, a trigger or a held dependent protects."),
    blockedBy: z.record(z.string(), z.int()).describe("Blocked rows by cause."),
    lagSeconds: z.number().describe("How long the oldest record that should have gone has waited."),
    forecast: z
      .object({
        nextHour: z.int().describe("Records that fall due within an hour."),
        nextDay: z.int().describe("Records that fall due within a day. Estimated for large sources."),
      })
      .describe("Deletes to come."),
  },
);

export type PolicyStatus = z.output<typeof status>;

export const policyApi: KindApi<PolicySpec, PolicyStatus> = {
  name: "RetentionPolicy",
  plural: "retentionpolicies",
  shortName: "rp",
  description: "Says when the records of one source are destroyed: messages, external ids, or the rows of a table.",
  spec: policySpec,
  status,
  columns: [
    ["Source", "string", ".status.source"],
    ["Version", "integer", ".status.version"],
    ["Ready", "string", conditionPath("Ready")],
    ["Reason", "string", conditionPath("Ready", "reason")],
    ["OnTime", "string", conditionPath("OnTime")],
    ["Due", "integer", ".status.due"],
    ["Held", "integer", ".status.held"],
    ["Lag", "number", ".status.lagSeconds"],
    ["Blocked", "integer", ".status.blocked", "wide"],
    ["Next-Hour", "integer", ".status.forecast.nextHour", "wide"],
    ["Ages", "string", ".status.ages", "wide"],
  ],
  writtenBy: "policy-author",
};
