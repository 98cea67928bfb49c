import type { CommonStatus } from "./status.ts";

export const API_GROUP = "lapse.dev";
export const API_VERSION = `${API_GROUP}/v1`;
export const APPROVE_ANNOTATION = `${API_GROUP}/approve`;
export const NAMESPACE_NAME = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;

/** A kind's name, such as `LegalHold`. */
export type Kind = string;

export interface ResourceName {
  namespace: string;
  name: string;
}

/** A resource as the cluster holds it. The spec is as written, since it may be invalid. */
export interface Resource<Status extends CommonStatus = CommonStatus> {
  kind: Kind;
  metadata: ResourceName & {
    uid: string;
    generation: number;
    creationTimestamp: string;
    resourceVersion?: string;
    deletionTimestamp?: string;
    annotations?: Record<string, string>;
    managedFields?: { manager?: string; time?: string; fieldsV1?: unknown }[];
    /** Set where it comes from a folder. */
    fileOwner?: string | undefined;
  };
  spec: unknown;
  status?: Status;
}

export function isApproved(annotations: Record<string, string> | undefined, digest: string): boolean {
  return annotations?.[APPROVE_ANNOTATION]?.trim().toLowerCase() === digest;
}

export function keyOf({ namespace, name }: ResourceName): string {
  return `${namespace}/${name}`;
}

export function splitKey(key: string): ResourceName {
  const [namespace = "", name = ""] = key.split("/");
  return { namespace, name };
}
