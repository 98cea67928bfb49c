import { randomUUID } from "node:crypto";
import { canonicalJson } from "../../engine/crypto/hashes.ts";
import { formatInstant } from "../../engine/rules/instant.ts";
import type { Kind, Resource } from "../../engine/rules/resource.ts";
import type { CommonStatus } from "../../engine/rules/status.ts";
import type { Manifest } from "../runtime/api.ts";
import type { Cluster, ClusterEvent, KeyValueStore } from "../runtime/cluster.ts";

export type KeyValueStores = Pick<Cluster, "keyring" | "ruleBackups" | "checkpoints">;
export type Applied = Pick<Manifest, "kind" | "namespace" | "name" | "annotations" | "written"> & {
  /** Default: a new one when the resource is first applied. */
  uid?: string | undefined;
  fileOwner?: string | undefined;
};

/** Stands in for the API server where there is none: it keeps resources in memory, for the same reconcilers. */
export class LocalCluster implements Cluster {
  readonly keyring: KeyValueStore;
  readonly ruleBackups: KeyValueStore;
  readonly checkpoints: KeyValueStore;
  readonly #resources = new Map<string, Resource>();
  readonly #watchers = new Set<(resource: Resource) => void>();
  readonly #onEvent: (resource: Resource, event: ClusterEvent) => void;

  constructor(stores: KeyValueStores, onEvent: (resource: Resource, event: ClusterEvent) => void) {
    this.keyring = stores.keyring;
    this.ruleBackups = stores.ruleBackups;
    this.checkpoints = stores.checkpoints;
    this.#onEvent = onEvent;
  }

  apply({ kind, namespace, name, annotations, written, uid, fileOwner }: Applied): void {
    const before = this.#resources.get(`${kind}/${namespace}/${name}`);
    const identity = before?.metadata ?? {
      namespace,
      name,
      uid: randomUUID(),
      generation: 0,
      creationTimestamp: formatInstant(Date.now()),
    };
    const generation = identity.generation + (before && canonicalJson(before.spec) === canonicalJson(written) ? 0 : 1);
    const metadata = { ...identity, uid: uid ?? identity.uid, generation, annotations, fileOwner };
    const resource = { ...before, kind, metadata, spec: written };
    this.#resources.set(`${kind}/${namespace}/${name}`, resource);
    for (const watcher of this.#watchers) watcher(resource);
  }

  remove(kind: Kind, namespace: string, name: string): void {
    const resource = this.#resources.get(`${kind}/${namespace}/${name}`);
    if (!resource) return;
    this.#resources.delete(`${kind}/${namespace}/${name}`);
    const deleted = { ...resource, metadata: { ...resource.metadata, deletionTimestamp: formatInstant(Date.now()) } };
    for (const watcher of this.#watchers) watcher(deleted);
  }

  all(): Resource[] {
    return [...this.#resources.values()];
  }

  async list(kind: Kind, namespace?: string): Promise<Resource[]> {
    return this.all().filter(
      (resource) => resource.kind === kind && (namespace === undefined || resource.metadata.namespace === namespace),
    );
  }

  async get(kind: Kind, namespace: string, name: string): Promise<Resource | undefined> {
    return this.#resources.get(`${kind}/${namespace}/${name}`);
  }

  watch(kind: Kind, onChange: (resource: Resource) => void, signal: AbortSignal): void {
    const watcher = (resource: Resource): void => void (resource.kind === kind && onChange(resource));
    this.#watchers.add(watcher);
    signal.addEventListener("abort", () => this.#watchers.delete(watcher), { once: true });
  }

  async writeStatus({ kind, metadata }: Resource, status: CommonStatus): Promise<void> {
    const key = `${kind}/${metadata.namespace}/${metadata.name}`;
    const current = this.#resources.get(key);
    if (current?.metadata.uid === metadata.uid) this.#resources.set(key, { ...current, status });
  }

  async recordEvent(resource: Resource, event: ClusterEvent): Promise<void> {
    this.#onEvent(resource, event);
  }

  async missingCrdFields(): Promise<string[]> {
    return [];
  }
}
