import type { Kind } from "../../../engine/rules/resource.ts";

/** Takes charge of a thing, so that it ends with the run. */
export type Owner = <T extends { stop(): unknown }>(thing: T) => T;

export interface Declared {
  apiVersion: string;
  kind: Kind;
  metadata: { name: string; namespace: string };
  spec: object;
}

/** Where a run declares its policies and holds, and how its operator is started. */
export interface Control {
  /** Whether operators elect a leader. If not, only one may run. */
  elects: boolean;
  operator: { program: string; env: Record<string, string> };
  /** Creates or replaces a resource. Safe to repeat. */
  apply(resource: Declared): Promise<unknown>;
  status(kind: Kind, name: string): Promise<{ effectiveAt?: string; conditions: { type: string; reason: string }[] }>;
  /** Throws until the operator has made the keyring. */
  keyring(): Promise<Buffer>;
}
