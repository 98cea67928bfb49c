import { canonicalJson } from "../../engine/crypto/hashes.ts";
import { formatInstant } from "../../engine/rules/instant.ts";
import type { Kind, Resource, StatusByKind } from "../../engine/rules/resource.ts";
import type { Condition } from "../../engine/rules/status.ts";
import type { Logger } from "../../engine/runtime/log.ts";
import type { Cluster } from "./cluster.ts";
import { isReady, stalledBy } from "./conditions.ts";
import { loggable } from "./secrecy.ts";

export interface Finding {
  type: "Ready" | "OnTime" | "Active" | "Complete" | "Protected";
  /** Null for unknown. */
  isMet: boolean | null;
  reason: string;
  message: string;
}

/** Conditions that are false because someone asked for it. */
const INTENDED = ["DryRun", "Counting", "Released", "Suspended", "NotInForce"];

/** A measure is not worth asking again sooner for a write that was refused. */
const AFTER_REFUSAL = 5000;

interface Entry<K extends Kind> {
  resource: Resource<K>;
  status: StatusByKind[K];
  written: string;
  writing: Promise<boolean>;
  /** When a write was last refused. Monotonic. */
  refusedAt?: number;
}

export function keyOf({ namespace, name }: { namespace: string; name: string }): string {
  return `${namespace}/${name}`;
}

export function splitKey(key: string): { namespace: string; name: string } {
  const [namespace = "", name = ""] = key.split("/");
  return { namespace, name };
}

/**
 * The status of one kind's resources. Several loops each set their part, and it is written only when it changes.
 * A write that fails gives false and never throws: the rule is in force either way, and other resources have theirs to write.
 */
export class StatusBoard<K extends Kind> {
  readonly #cluster: Cluster;
  readonly #log: Logger;
  readonly #entries = new Map<string, Entry<K>>();

  constructor(cluster: Cluster, log: Logger) {
    this.#cluster = cluster;
    this.#log = log;
  }

  /** Every resource that has been reconciled, with its status as last set. */
  all(): Resource<K>[] {
    return [...this.#entries.values()].map(({ resource, status }) => ({ ...resource, status }));
  }

  statusOf(resource: Resource<K>): StatusByKind[K] {
    const entry = this.#entries.get(keyOf(resource.metadata));
    return (entry?.resource.metadata.uid === resource.metadata.uid ? entry.status : resource.status) ?? {};
  }

  /** A condition, if it speaks of the resource's current generation. */
  findingOn(resource: Resource<K>, type: Finding["type"]): Condition | undefined {
    const found = this.statusOf(resource).conditions?.find((condition) => condition.type === type);
    return found?.observedGeneration === resource.metadata.generation ? found : undefined;
  }

  forget(key: string): void {
    this.#entries.delete(key);
  }

  /** Sets the reconciler's part, for a resource that was just read. */
  report(resource: Resource<K>, fields: StatusByKind[K], findings: readonly Finding[]): Promise<boolean> {
    const key = keyOf(resource.metadata);
    const known = this.#entries.get(key);
    const entry: Entry<K> =
      known?.resource.metadata.uid === resource.metadata.uid
        ? known
        : {
            resource,
            status: resource.status ?? {},
            written: canonicalJson(resource.status ?? {}),
            writing: Promise.resolve(true),
          };
    // Someone else may have changed or cleared it.
    if (entry.written !== canonicalJson(resource.status ?? {})) entry.written = "";
    entry.resource = resource;
    entry.refusedAt &&= -Infinity;
    this.#entries.set(key, entry);
    return this.amend(resource, { ...fields, observedGeneration: resource.metadata.generation }, findings);
  }

  /** Sets a measured part. It is dropped if the resource has changed since the measuring began. */
  amend({ metadata }: Resource<K>, fields: StatusByKind[K], findings: readonly Finding[]): Promise<boolean> {
    const entry = this.#entries.get(keyOf(metadata));
    if (entry?.resource.metadata.uid !== metadata.uid || entry.resource.metadata.generation !== metadata.generation)
      return Promise.resolve(true);
    const conditions = new Map(entry.status.conditions?.map((condition) => [condition.type, condition]));
    for (const finding of findings) {
      const before = conditions.get(finding.type);
      const after = toCondition(finding, before, metadata.generation);
      conditions.set(finding.type, after);
      if (finding.type === "Ready") {
        const stalled = stalledBy(after, conditions.get("Stalled"));
        if (stalled) conditions.set("Stalled", stalled);
        else conditions.delete("Stalled");
      }
      // Where there is an Active, Ready only repeats it.
      if (finding.type === "Ready" && conditions.has("Active")) continue;
      const isDecision = finding.type === "Ready" || finding.type === "Active";
      const changed =
        before?.reason !== after.reason || (isDecision && before.observedGeneration !== after.observedGeneration);
      const expected = finding.isMet === true || INTENDED.includes(finding.reason);
      if (changed && (isDecision || before || !expected)) {
        void this.#cluster.recordEvent(entry.resource, {
          type: expected ? "Normal" : "Warning",
          reason: finding.reason,
          message: finding.message,
        });
      }
    }
    entry.status = JSON.parse(JSON.stringify({ ...entry.status, ...fields, conditions: [...conditions.values()] }));
    entry.writing = entry.writing.then(() => this.#write(entry));
    return entry.writing;
  }

  async #write(entry: Entry<K>): Promise<boolean> {
    const { resource, status, refusedAt } = entry;
    const text = canonicalJson(status);
    if (text === entry.written) return true;
    if (performance.now() < (refusedAt ?? -Infinity) + AFTER_REFUSAL) return false;
    try {
      await this.#cluster.writeStatus(resource, status);
      Object.assign(entry, { written: text, refusedAt: undefined });
      return true;
    } catch (error) {
      if (refusedAt === undefined)
        this.#log.warn(loggable(resource.kind, keyOf(resource.metadata), error), "a status was not written");
      entry.refusedAt = performance.now();
      return false;
    }
  }
}

function toCondition(
  { type, isMet, reason, message }: Finding,
  before: Condition | undefined,
  observedGeneration: number,
): Condition {
  const isTrue = type === "Ready" ? isReady(reason, isMet) : isMet;
  const status = isTrue === null ? "Unknown" : isTrue ? "True" : "False";
  const lastTransitionTime =
    before?.status === status ? before.lastTransitionTime : formatInstant(Date.now()).replace(/\.\d+/, "");
  return { type, status, reason, message, observedGeneration, lastTransitionTime };
}
