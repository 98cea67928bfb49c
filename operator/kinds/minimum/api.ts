import { z } from "zod";
import { type MinimumSpec, minimumSpec } from "../../../engine/rules/minimum.ts";
import { dateTime, statusSchema } from "../../../engine/rules/status.ts";
import { conditionPath, type KeepingKind } from "../../runtime/api.ts";
import { minimumKeeping } from "./keeping.ts";

const status = statusSchema("Active: every store enforces this generation. Ready: it is Active, or released.", {
  effectiveAt: dateTime("From when this generation's records are kept."),
  releasedAt: dateTime("When the minimum ended."),
  keeps: z.string().describe("What is in force, in words."),
  kept: z.int().describe("Records that are younger than minAge. Estimated for a large table."),
});

export type MinimumStatus = z.output<typeof status>;

export const minimumApi: KeepingKind<MinimumSpec, MinimumStatus> = {
  name: "RetentionMinimum",
  plural: "retentionminimums",
  shortName: "rmin",
  description:
    "Keeps records until an age, whatever a policy or an erasure says. It can be lengthened and never shortened.",
  spec: minimumSpec,
  status,
  columns: [
    ["Active", "string", conditionPath("Active")],
    ["Reason", "string", conditionPath("Active", "reason")],
    ["Kept", "integer", ".status.kept"],
    ["Keeps", "string", ".status.keeps"],
    ["Effective", "string", ".status.effectiveAt", "wide"],
  ],
  writtenBy: "compliance",
  backupPrefix: "minimum:",
  keeping: minimumKeeping,
};
