import { canonicalJson } from "../engine/crypto/hashes.ts";
import { formatInstant } from "../engine/rules/instant.ts";
import type { Kind, Resource, StatusByKind } from "../engine/rules/resource.ts";
import type { Condition } from "../engine/rules/status.ts";
import type { Cluster } from "./cluster.ts";

export interface Finding {
  type: "Ready" | "OnTime" | "Active" | "Complete";
  /** Null for unknown. */
  holds: boolean | null;
  reason: string;
  message: string;
}

/** Conditions that are false because someone asked for it. */
const INTENDED = ["DryRun", "Released", "Suspended", "NotInForce"];

interface Entry<K extends Kind> {
  resource: Resource<K>;
  status: StatusByKind[K];
  written: string;
  writing: Promise<void>;
}

export function keyOf({ namespace, name }: { namespace: string; name: string }): string {
  return `${namespace}/${name}`;
}

export function splitKey(key: string): { namespace: string; name: string } {
  const [namespace = "", name = ""] = key.split("/");
  return { namespace, name };
}

/** The status of one kind's resources. Several loops each set their part, and it is written only when it changes. */
export class StatusBoard<K extends Kind> {
  readonly #cluster: Cluster;
  readonly #entries = new Map<string, Entry<K>>();

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  /** Every resource that has been reconciled, with its status as last set. */
  all(): Resource<K>[] {
    return [...this.#entries.values()].map(({ resource, status }) => ({ ...resource, status }));
  }

  statusOf(resource: Resource<K>): StatusByKind[K] {
    const entry = this.#entries.get(keyOf(resource.metadata));
    return (entry?.resource.metadata.uid === resource.metadata.uid ? entry.status : resource.status) ?? {};
  }

  forget(key: string): void {
    this.#entries.delete(key);
  }

  /** Sets the reconciler's part, for a resource that was just read. */
  report(resource: Resource<K>, fields: StatusByKind[K], findings: readonly Finding[]): Promise<void> {
    const key = keyOf(resource.metadata);
    const known = this.#entries.get(key);
    const entry =
      known?.resource.metadata.uid === resource.metadata.uid
        ? known
        : {
            resource,
            status: resource.status ?? {},
            written: canonicalJson(resource.status ?? {}),
            writing: Promise.resolve(),
          };
    // Someone else may have changed or cleared it.
    if (entry.written !== canonicalJson(resource.status ?? {})) entry.written = "";
    entry.resource = resource;
    this.#entries.set(key, entry);
    return this.amend(resource, { ...fields, observedGeneration: resource.metadata.generation }, findings);
  }

  /** Sets a measured part. It is dropped if the resource has changed since the measuring began. */
  amend({ metadata }: Resource<K>, fields: StatusByKind[K], findings: readonly Finding[]): Promise<void> {
    const entry = this.#entries.get(keyOf(metadata));
    if (entry?.resource.metadata.uid !== metadata.uid || entry.resource.metadata.generation !== metadata.generation)
      return Promise.resolve();
    const conditions = new Map(entry.status.conditions?.map((condition) => [condition.type, condition]));
    for (const finding of findings) {
      const before = conditions.get(finding.type);
      const after = toCondition(finding, before, metadata.generation);
      conditions.set(finding.type, after);
      const isDecision = finding.type === "Ready" || finding.type === "Active";
      const changed =
        before?.reason !== after.reason || (isDecision && before.observedGeneration !== after.observedGeneration);
      const expected = finding.holds === true || INTENDED.includes(finding.reason);
      if (changed && (isDecision || before || !expected)) {
        void this.#cluster.recordEvent(entry.resource, {
          type: expected ? "Normal" : "Warning",
          reason: finding.reason,
          message: finding.message,
        });
      }
    }
    entry.status = JSON.parse(JSON.stringify({ ...entry.status, ...fields, conditions: [...conditions.values()] }));
    const write = async (): Promise<void> => {
      const status = canonicalJson(entry.status);
      if (status !== entry.written) await this.#cluster.writeStatus(entry.resource, entry.status);
      entry.written = status;
    };
    entry.writing = entry.writing.then(write, write);
    return entry.writing;
  }
}

function toCondition(
  { type, holds, reason, message }: Finding,
  before: Condition | undefined,
  observedGeneration: number,
): Condition {
  const status = holds === null ? "Unknown" : holds ? "True" : "False";
  const lastTransitionTime =
    before?.status === status ? before.lastTransitionTime : formatInstant(Date.now()).replace(/\.\d+/, "");
  return { type, status, reason, message, observedGeneration, lastTransitionTime };
}
