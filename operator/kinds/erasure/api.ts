import { z } from "zod";
import { type ErasureSpec, erasureSpec } from "../../../engine/rules/erasure.ts";
import { dateTime, statusSchema } from "../../../engine/rules/status.ts";
import { conditionPath, type KindApi } from "../../runtime/api.ts";

const status = statusSchema(
  "Ready: it has taken effect, or been counted as a dry run. Complete: nothing is left, and every purge is acknowledged.",
  {
    digest: z.string().describe("The value of the lapse.dev/approve annotation that approves this request."),
    wouldErase: z.int().describe("Under dryRun or AwaitingApproval: the records that it would reach."),
    effectiveAt: dateTime("When it took effect. It reaches nothing that was made later."),
    completedAt: dateTime("When the last record went."),
    erased: z.int().describe("Records that are gone or cleared, with their dependents."),
    kept: z.int().describe("Records that a legal obligation keeps. They go when it ends."),
    remaining: z.int().describe("Records that are still there, and that no obligation keeps."),
    left: z
      .int()
      .describe(
        "The account's rows that stay: the map or a policy spares them, someone else shares them, or they are newer than the request.",
      ),
    nearMatches: z
      .int()
      .describe("Rows that have the account in another letter case, or inside a JSON object. They keep it open."),
    unmapped: z
      .array(z.string())
      .describe("Tables that have the person's rows, or may, and that nothing takes. They keep it open."),
    reappeared: z.record(z.string(), z.int()).describe("Rows that it erased and that are back, by table."),
    blockedBy: z.record(z.string(), z.int()).describe("The remaining records that something blocks, by cause."),
    reached: z.array(z.string()).describe("The policies that had opted in when it took effect, as store/policy."),
    notReached: z.array(z.string()).describe("Policies whose records have accounts, and that it does not reach."),
  },
);

export type ErasureStatus = z.output<typeof status>;

export const erasureApi: KindApi<ErasureSpec, ErasureStatus> = {
  name: "ErasureRequest",
  plural: "erasurerequests",
  shortName: "erasure",
  description: "Destroys an account's records before their age, under the policies that opt in.",
  spec: erasureSpec,
  status,
  columns: [
    ["Reference", "string", ".spec.reference"],
    ["Ready", "string", conditionPath("Ready", "reason")],
    ["Complete", "string", conditionPath("Complete")],
    ["Reason", "string", conditionPath("Complete", "reason")],
    ["Erased", "integer", ".status.erased"],
    ["Kept", "integer", ".status.kept"],
    ["Remaining", "integer", ".status.remaining", "wide"],
  ],
  writtenBy: "compliance",
  secretAs: "a request",
  backupPrefix: "erasure:",
  isRequest: true,
};
