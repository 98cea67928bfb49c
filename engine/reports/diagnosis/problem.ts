import type { Kind } from "../../rules/resource.ts";
import { CAUSES, type CauseName, type Severity } from "./causes.ts";

export interface Subject {
  kind: Kind;
  namespace?: string | undefined;
  /** Null where it is secret. */
  name?: string | null | undefined;
}

export interface Problem {
  cause: CauseName;
  severity: Severity;
  /** In one word, as a condition has it. */
  reason: string;
  subject: Subject;
  /** The subject, and what is wrong with it. */
  title: string;
  /** The cause, and the way out. */
  message: string;
  since: string | null;
  stores: string[];
  /** Those that it stops or delays, as namespace/name. */
  policies: string[];
}

/** A problem as one part of the diagnosis finds it. Its reason defaults to its cause, and its message to the cause's words. */
export interface Symptom extends Partial<Pick<Problem, "reason" | "message" | "stores" | "policies">> {
  cause: CauseName;
  subject: Subject;
  /** It follows the subject, as "is stopped" does. */
  state: string;
  since?: number | undefined;
}

export const POLICY = "RetentionPolicy";
export const ERASURE = "ErasureRequest";

export function needsPerson({ severity }: Problem): boolean {
  return severity !== "notice";
}

/** For each policy, by namespace/name, the problems that touch it, in order. */
export function byPolicy(problems: readonly Problem[]): Map<string, Problem[]> {
  const pairs = problems.flatMap((problem) => problem.policies.map((key) => ({ key, problem })));
  const groups = Map.groupBy(pairs, ({ key }) => key);
  return new Map([...groups].map(([key, own]) => [key, own.map(({ problem }) => problem)]));
}

/** The first of a policy's problems that keeps its records from going. */
export function obstacleAmong(problems: readonly Problem[] = []): Problem | undefined {
  return problems.find(({ cause }) => CAUSES[cause].effect || cause === "CatchingUp");
}
