import { z } from "zod";

const text = (description: string): z.ZodOptional<z.ZodString> => z.string().max(1024).describe(description).optional();

/** What the retention schedule says of a rule. These decide nothing, so they change no version and no approval digest. */
export const aboutFields = {
  purpose: text("What the data is for. It is shown in the schedule."),
  legalBasis: text("The law or contract behind this period. It is shown in the schedule."),
  owner: text("The team or person who answers for the data. It is shown in the schedule."),
};

const aboutSchema = z.object(aboutFields);

export type About = z.output<typeof aboutSchema>;

/** Undefined if the spec says none of it. */
export function aboutIn(spec: unknown): About | undefined {
  const about = aboutSchema.safeParse(spec).data;
  return about && Object.keys(about).length > 0 ? about : undefined;
}
