import { z } from "zod";
import { type HoldSpec, holdSpec } from "../../../engine/rules/hold.ts";
import { dateTime, statusSchema } from "../../../engine/rules/status.ts";
import { conditionPath, type KeepingKind } from "../../runtime/api.ts";
import { holdKeeping } from "./keeping.ts";

const status = statusSchema(
  "Active: every store enforces this generation. Complete: it reaches every table. Protected: the application's own writes are copied. Ready: it is Active, or released.",
  {
    effectiveAt: dateTime("From when this generation's subjects are held."),
    releasedAt: dateTime("When the hold ended."),
    preserved: z.int().describe("Records that the hold covers, whether or not they are past their deadline."),
    unmatched: z.array(z.string()).describe("Subjects that match no record so far, and may be typos. At most 50."),
  },
);

export type HoldStatus = z.output<typeof status>;

export const holdApi: KeepingKind<HoldSpec, HoldStatus> = {
  name: "LegalHold",
  plural: "legalholds",
  shortName: "hold",
  description: "Preserves records past their deadline until it is released. It can be widened and never narrowed.",
  spec: holdSpec,
  status,
  columns: [
    ["Active", "string", conditionPath("Active")],
    ["Reason", "string", conditionPath("Active", "reason")],
    ["Complete", "string", conditionPath("Complete")],
    ["Protected", "string", conditionPath("Protected"), "wide"],
    ["Preserved", "integer", ".status.preserved"],
    ["Effective", "string", ".status.effectiveAt"],
    ["Released", "string", ".status.releasedAt", "wide"],
    ["Requested-By", "string", ".spec.requestedBy", "wide"],
  ],
  writtenBy: "compliance",
  secretAs: "a hold",
  backupPrefix: "",
  keeping: holdKeeping,
};
