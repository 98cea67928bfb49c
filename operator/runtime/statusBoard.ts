import { canonicalJson } from "../../engine/crypto/hashes.ts";
import { keyOf, type Resource } from "../../engine/rules/resource.ts";
import { type CommonStatus, type Condition, conditionIn } from "../../engine/rules/status.ts";
import type { Logger } from "../../engine/runtime/log.ts";
import { type KindApi, loggable } from "./api.ts";
import type { Cluster } from "./cluster.ts";
import { type Finding, withFindings } from "./conditions.ts";

/** After a refused write, counts wait this long before they try again. A reconcile does not wait. */
const AFTER_REFUSAL = 5000;

interface Entry<Status extends CommonStatus> {
  resource: Resource<Status>;
  status: Status;
  written: string;
  writing: Promise<boolean>;
  /** When a write was last refused. Monotonic. */
  refusedAt?: number;
}

/**
 * The status of one kind's resources. Several loops each set their part, and it is written only when it changes.
 * A write that fails gives false and never throws: the rule is in force either way, and other resources have theirs to write.
 */
export class StatusBoard<Status extends CommonStatus> {
  readonly #kind: KindApi;
  readonly #cluster: Cluster;
  readonly #log: Logger;
  readonly #entries = new Map<string, Entry<Status>>();

  constructor(kind: KindApi, cluster: Cluster, log: Logger) {
    this.#kind = kind;
    this.#cluster = cluster;
    this.#log = log;
  }

  /** Every resource that has been reconciled, with its status as last set. */
  all(): Resource<Status>[] {
    return [...this.#entries.values()].map(({ resource, status }) => ({ ...resource, status }));
  }

  statusOf(resource: Resource<Status>): Status {
    const entry = this.#entries.get(keyOf(resource.metadata));
    return (entry?.resource.metadata.uid === resource.metadata.uid ? entry.status : resource.status) ?? ({} as Status);
  }

  /** A condition, if it speaks of the resource's current generation. */
  conditionOf(resource: Resource<Status>, type: string): Condition | undefined {
    const found = conditionIn(this.statusOf(resource), type);
    return found?.observedGeneration === resource.metadata.generation ? found : undefined;
  }

  /** Those whose current generation has this condition true. */
  allThatAre(type: string): Resource<Status>[] {
    return this.all().filter((resource) => this.conditionOf(resource, type)?.status === "True");
  }

  forget(key: string): void {
    this.#entries.delete(key);
  }

  /** Sets the reconciler's part, for a resource that was just read. */
  report(resource: Resource<Status>, fields: Status, findings: readonly Finding[]): Promise<boolean> {
    const key = keyOf(resource.metadata);
    const fetched = canonicalJson(resource.status ?? {});
    let entry = this.#entries.get(key);
    if (entry?.resource.metadata.uid !== resource.metadata.uid)
      entry = { resource, status: this.statusOf(resource), written: fetched, writing: Promise.resolve(true) };
    // Someone else may have changed or cleared it.
    if (entry.written !== fetched) entry.written = "";
    entry.resource = resource;
    entry.refusedAt &&= -Infinity;
    this.#entries.set(key, entry);
    return this.amend(resource, { ...fields, observedGeneration: resource.metadata.generation }, findings);
  }

  /** Sets counts or conditions from a survey. They are dropped if the resource has changed since the survey began. */
  amend({ metadata }: Resource<Status>, fields: Status, findings: readonly Finding[]): Promise<boolean> {
    const entry = this.#entries.get(keyOf(metadata));
    if (entry?.resource.metadata.uid !== metadata.uid || entry.resource.metadata.generation !== metadata.generation)
      return Promise.resolve(true);
    const { conditions, events } = withFindings(entry.status.conditions ?? [], findings, metadata.generation);
    for (const event of events) void this.#cluster.recordEvent(entry.resource, event);
    entry.status = JSON.parse(JSON.stringify({ ...entry.status, ...fields, conditions }));
    entry.writing = entry.writing.then(() => this.#write(entry));
    return entry.writing;
  }

  async #write(entry: Entry<Status>): Promise<boolean> {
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
        this.#log.warn(loggable(this.#kind, keyOf(resource.metadata), error), "a status was not written");
      entry.refusedAt = performance.now();
      return false;
    }
  }
}
