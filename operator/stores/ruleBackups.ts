import type { z } from "zod";
import type { Kind } from "../../engine/rules/resource.ts";

/** The operator keeps its copies of all three kinds together. No resource's name has a colon. */
const PREFIXES = { RetentionMinimum: "minimum:", ErasureRequest: "erasure:" } as const;

export function copyKey(kind: keyof typeof PREFIXES, key: string): string {
  return key.replace("/", `/${PREFIXES[kind]}`);
}

export function ownerOfCopy(stored: string): { kind: Kind; key: string } {
  const [kind = "LegalHold", prefix = ""] =
    Object.entries(PREFIXES).find(([, each]) => stored.includes(`/${each}`)) ?? [];
  return { kind: kind as Kind, key: stored.replace(`/${prefix}`, "/") };
}

/** Undefined if the copy is damaged, or from a newer release. */
export function parseCopy<T>(schema: z.ZodType<T>, text: string): T | undefined {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
