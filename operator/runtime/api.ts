import type { z } from "zod";
import type { Kind, ResourceName } from "../../engine/rules/resource.ts";
import type { CommonStatus } from "../../engine/rules/status.ts";
import type { Keeping } from "./placing/keeping.ts";

/** A column of `kubectl get`. */
export type Column = [name: string, type: string, jsonPath: string, shown?: "wide"];

export function conditionPath(type: string, field = "status"): string {
  return `.status.conditions[?(@.type=="${type}")].${field}`;
}

/** What a kind is. Its CRD, the chart's roles and the reference are generated from this. */
export interface KindApi<Spec = unknown, Status extends CommonStatus = CommonStatus> {
  name: Kind;
  plural: string;
  shortName: string;
  description: string;
  spec: z.ZodType<Spec>;
  status: z.ZodType<Status>;
  columns: Column[];
  /** The chart's role that may write it. The other role may read it, unless it is secret. */
  writtenBy: "policy-author" | "compliance";
  /** Set if only compliance may learn that one exists. It gets no Events, and logs say this in place of its name. */
  secretAs?: string;
  /** Set if it has rule backups, whose names start with this. It ends in a colon, which no resource's name has. */
  backupPrefix?: string;
  /** Set if it keeps records. A namespace destroys nothing while such a rule is not in place. */
  keeping?: Keeping<Spec>;
  /** Whether it asks for something once, and is no standing rule. No worker waits for one that is stuck. */
  isRequest?: boolean;
}

/** Holds and minimums. */
export interface KeepingKind<Spec = unknown, Status extends CommonStatus = CommonStatus> extends KindApi<Spec, Status> {
  keeping: Keeping<Spec>;
}

export function isKeeping(kind: KindApi): kind is KeepingKind {
  return kind.keeping !== undefined;
}

/** A valid resource, as read from a file. */
export interface Manifest<Spec = unknown> extends ResourceName {
  kind: Kind;
  annotations: Record<string, string>;
  /** The spec as written, which is what the approval digest covers. */
  written: unknown;
  spec: Spec;
}
