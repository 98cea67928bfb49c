import type { z } from "zod";

export interface FieldProblem {
  path: PropertyKey[];
  /** A sentence that starts with the field's name. */
  message: string;
}

export function fieldName(path: readonly PropertyKey[]): string {
  return path
    .map((step, index) => (typeof step === "number" ? `[${step}]` : `${index > 0 ? "." : ""}${String(step)}`))
    .join("");
}

export type Checked<T> = { value: T; problems?: undefined } | { value?: undefined; problems: FieldProblem[] };

/** Parses with a schema, and words each problem for the person who wrote the input. */
export function check<T>(schema: z.ZodType<T>, input: unknown, under: PropertyKey[] = []): Checked<T> {
  const result = schema.safeParse(input, { reportInput: true });
  if (result.success) return { value: result.data };
  const problem = (path: PropertyKey[], text: string): FieldProblem => ({
    path: [...under, ...path],
    message: `${fieldName([...under, ...path]) || "The document"} ${text}${/[.?]$/.test(text) ? "" : "."}`,
  });
  const problems = result.error.issues.flatMap((issue) => {
    if (issue.code === "unrecognized_keys") {
      return issue.keys.map((key) =>
        problem([...issue.path, key], "is not a known field. Check its spelling and letter case."),
      );
    }
    if (issue.input === undefined && issue.code !== "custom") return problem(issue.path, "is required.");
    const message = issue.code === "invalid_key" ? (issue.issues[0]?.message ?? issue.message) : issue.message;
    const reworded = message
      .replace(/^Invalid (input|option|string): /, "is invalid: ")
      .replace(/^Too /, "is too ")
      .replace(/^Invalid /, "is not a valid ");
    return problem(issue.path, reworded);
  });
  return { problems };
}

export function inOneLine(problems: readonly FieldProblem[]): string {
  return problems
    .slice(0, 5)
    .map((problem) => problem.message)
    .join(" ");
}

/** A field that is null counts as left out, as it does for the API server. The depth bounds an alias that contains itself. */
export function withoutNulls(value: unknown, depth = 0): unknown {
  if (value === null || typeof value !== "object" || depth > 8) return value;
  if (Array.isArray(value)) return value.map((item) => withoutNulls(item, depth + 1));
  // In `clear`, null is a value. Left out itself, it would turn a policy that clears into one that deletes.
  const fields = Object.entries(value).filter(([key, field]) => field !== null || key === "clear");
  return Object.fromEntries(
    fields.map(([key, field]) => [key, key === "clear" ? field : withoutNulls(field, depth + 1)]),
  );
}
