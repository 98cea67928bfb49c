import type { ErasureStatus, HoldStatus, MinimumStatus, PolicyStatus } from "./status.ts";

export const API_GROUP = "lapse.dev";
export const API_VERSION = `${API_GROUP}/v1`;
export const APPROVE_ANNOTATION = `${API_GROUP}/approve`;
export const NAMESPACE_NAME = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;

export interface StatusByKind {
  RetentionPolicy: PolicyStatus;
  LegalHold: HoldStatus;
  RetentionMinimum: MinimumStatus;
  ErasureRequest: ErasureStatus;
}

export type Kind = keyof StatusByKind;

/** A resource as the cluster holds it. The spec is as written, since it may be invalid. */
export interface Resource<K extends Kind = Kind> {
  kind: K;
  metadata: {
    namespace: string;
    name: string;
    uid: string;
    generation: number;
    creationTimestamp: string;
    resourceVersion?: string;
    deletionTimestamp?: string;
    annotations?: Record<string, string>;
  };
  spec: unknown;
  status?: StatusByKind[K];
}

export function isApproved(annotations: Record<string, string> | undefined, digest: string): boolean {
  return annotations?.[APPROVE_ANNOTATION]?.trim().toLowerCase() === digest;
}

/** Those that keep come before those that destroy. */
export const KINDS: readonly Kind[] = ["LegalHold", "RetentionMinimum", "RetentionPolicy", "ErasureRequest"];

/** Whether only compliance may learn that one exists. */
export function isSecret(kind: Kind): boolean {
  return kind === "LegalHold" || kind === "ErasureRequest";
}
