import type { z } from "zod";
import type { Store } from "../../engine/db/store.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import type { RuleTable, StoredRule } from "../../engine/holds/ruleTable.ts";
import { type Kind, type ResourceName, splitKey } from "../../engine/rules/resource.ts";
import type { Rules } from "../../engine/rules/rules.ts";
import type { CommonStatus } from "../../engine/rules/status.ts";
import { causeOf } from "../../engine/runtime/log.ts";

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
  /** Whether a cluster that lacks its CRD counts as having none, so that the other kinds go on. */
  isOptional?: boolean;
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

/** A resource's failure as log fields. More people read logs than LegalHolds, and the API server's errors quote names. */
export function loggable({ name: kind, secretAs }: KindApi, key: string, error: unknown): Record<string, string> {
  if (!secretAs) return { resource: key, cause: causeOf(error) };
  const { namespace, name } = splitKey(key);
  const status = (error as { code?: unknown } | undefined)?.code;
  // An answer's body can quote any field of the resource.
  const cause = typeof status === "number" ? `The API server answered ${status}.` : causeOf(error);
  return { kind, namespace, cause: cause.replace(/[\w.-]*\w/g, (word) => (word === name ? secretAs : word)) };
}

/** A valid hold or minimum, as one version of its resource has it. */
export interface RuleVersion<Spec> extends ResourceName {
  uid: string;
  written: unknown;
  spec: Spec;
}

/** What confirmation, the flags and the instances of `lapse run` need to know of a kind that keeps records. */
export interface Keeping<Spec = unknown, Stored extends StoredRule = StoredRule> {
  table: RuleTable<Stored>;
  /** Whether the rule belongs in some other store, and not in this one. By default every store needs it. */
  isForOtherStore?(engine: Engine, store: Store, namespace: string, spec: Spec): boolean;
  /** Whether these rules keep all that the spec asks them to. */
  isInForce(rules: Rules, name: string, spec: Spec): boolean;
  /** Whether the backup has all of the spec, and these rules all of the backup. Confirmation then skips its reconcile. */
  isSettled?(rules: Rules, name: string, spec: Spec, backup: string): boolean;
  /** The backup with a store's rule added to it. It never shrinks, since that store may have been restored. */
  addToBackup(backup: string | undefined, stored: Stored): string | undefined;
  /**
   * Places the rule without its backup or a lock, so it may only add to what the store has. `current` is the store's
   * rule of that name, if it is known. True if the store now keeps all that the rule asks it to.
   */
  placeAsFollower(engine: Engine, store: Store, rule: RuleVersion<Spec>, current: Stored | undefined): Promise<boolean>;
}
