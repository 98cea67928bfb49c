import { z } from "zod";

export const dateTime = (description: string): z.ZodString => z.string().meta({ description, format: "date-time" });

const condition = z.object({
  type: z.string().max(64).describe("What the condition is about."),
  status: z.enum(["True", "False", "Unknown"]).describe("Whether it holds."),
  reason: z.string().max(128).describe("Why, in one word."),
  message: z.string().describe("Why, for people, with the way out."),
  observedGeneration: z.int().describe("The generation that it speaks of.").optional(),
  lastTransitionTime: dateTime("When the status last changed."),
});

export type Condition = z.output<typeof condition>;

export interface CommonStatus {
  observedGeneration?: number;
  conditions?: Condition[];
}

/** A kind's status: the common fields and its own, all optional. `aboutConditions` says what its conditions mean. */
export function statusSchema<Fields extends z.ZodRawShape>(
  aboutConditions: string,
  fields: Fields,
): z.ZodType<CommonStatus & Partial<z.output<z.ZodObject<Fields>>>> {
  const observedGeneration = z.int().describe("The generation that this status speaks of. At first it is -1.");
  const conditions = z
    .array(condition)
    .meta({ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"] })
    .describe(`${aboutConditions} Stalled: it is not Ready, and needs a person.`);
  const schema: z.ZodType = z.object({ observedGeneration, conditions, ...fields }).partial();
  return schema.describe("What the operator last saw.") as ReturnType<typeof statusSchema<Fields>>;
}

export function conditionIn(status: CommonStatus | undefined, type: string): Condition | undefined {
  return status?.conditions?.find((each) => each.type === type);
}

export const DRY_RUN = "DryRun";
export const COUNTING = "Counting";
export const WAITING_FOR_RULES = "WaitingForRules";

/** Whether a condition is true, and not only of a dry run: one is Ready once it is counted, and is not in force. */
export function isInEffect(condition: Condition | undefined): boolean {
  return condition?.status === "True" && condition.reason !== DRY_RUN;
}
