import { sha256 } from "../../engine/crypto/hashes.ts";
import type { Store } from "../../engine/db/store.ts";
import { unreleased, wasReleased } from "../../engine/holds/ruleTable.ts";
import type { Resource } from "../../engine/rules/resource.ts";
import { COUNTING, type Condition, conditionIn, WAITING_FOR_RULES } from "../../engine/rules/status.ts";
import type { Operator } from "../operator.ts";
import { isKeeping } from "../runtime/api.ts";
import { kindNamed } from "../runtime/kinds.ts";
import { WrittenRule } from "../runtime/placing/writtenRule.ts";
import type { Applied, LocalCluster } from "./localCluster.ts";
import type { ManifestFolder } from "./manifestFolder.ts";

// Each instance of `lapse run` may have an older or newer folder. A change of leader must never end a hold.

/** A uid made from the manifest, so that every instance has the same one. Adding a release does not change it. */
export function uidOf({ kind, namespace, name, written }: Applied): string {
  const { release: _, ...placed } = written as { release?: unknown };
  return sha256([kind, namespace, name, placed]).slice(0, 32);
}

/** Undefined unless the manifest is a hold or a minimum. */
export function keepingRuleIn(manifest: Applied): WrittenRule | undefined {
  const kind = kindNamed(manifest.kind);
  return isKeeping(kind) ? new WrittenRule(kind, manifest, manifest.written) : undefined;
}

/** Whether a manifest releases a hold or a minimum that has ended already, and whose name a later one has taken. */
async function isSpentRelease(stores: readonly Store[], manifest: Applied): Promise<boolean> {
  const { kind, namespace, name } = manifest;
  for (const { database } of stores) {
    const history = (await kindNamed(kind).keeping?.table.named(database, namespace, name)) ?? [];
    if (wasReleased(history, uidOf(manifest)) && unreleased(history)) return true;
  }
  return false;
}

const UNDECIDED = [COUNTING, "PurgesInFlight", WAITING_FOR_RULES];
/** Reasons for which a hold or a minimum is not Active, and that are no fault. */
const UNTROUBLED = ["PurgesInFlight", "Releasing", "Released"];

function readyOf({ metadata, status }: Resource): Condition | undefined {
  const ready = conditionIn(status, "Ready");
  return ready?.observedGeneration === metadata.generation ? ready : undefined;
}

/** A folder's manifests as the resources of a local cluster, and what the operator has made of them. */
export class FolderRules {
  readonly #folder: ManifestFolder;
  readonly #cluster: LocalCluster;
  readonly #stores: readonly Store[];
  /** Whether a release has been left out, because a store could not be asked about it. */
  hasWaitingRelease = false;

  constructor(folder: ManifestFolder, cluster: LocalCluster, stores: readonly Store[]) {
    this.#folder = folder;
    this.#cluster = cluster;
    this.#stores = stores;
  }

  /** An old release must not end a later hold of its name, which any store may have. So a release waits until all answer. */
  async apply(allAnswer: boolean): Promise<void> {
    // A uid ties a rule to its backup, so it must be the same after a restart.
    const withUid = (manifest: Applied): Applied =>
      kindNamed(manifest.kind).backupPrefix === undefined ? manifest : { ...manifest, uid: uidOf(manifest) };
    const isRelease = (manifest: Applied): boolean => keepingRuleIn(manifest)?.spec?.release !== undefined;
    // Holds and minimums wait for no store.
    for (const manifest of this.#folder.manifests())
      if (kindNamed(manifest.kind).keeping && !isRelease(manifest)) this.#cluster.apply(withUid(manifest));
    const isSpent = new Map<Applied, boolean | undefined>();
    for (const manifest of allAnswer ? this.#folder.manifests().filter(isRelease) : []) {
      isSpent.set(manifest, await isSpentRelease(this.#stores, manifest).catch(() => undefined));
      if (isSpent.get(manifest) === undefined) break;
    }
    this.hasWaitingRelease = this.#folder
      .manifests()
      .some((each) => isRelease(each) && isSpent.get(each) === undefined);
    this.#folder.applyTo(this.#cluster, (manifest) =>
      isRelease(manifest) && isSpent.get(manifest) !== false ? undefined : withUid(manifest),
    );
  }

  /** Whether every resource has been accepted or refused. An erasure that is stuck on a failure counts as decided. */
  areDecided(operator: Operator): boolean {
    const all = this.#cluster.all();
    const stuck = new Set(
      all.filter((each) => readyOf(each)?.reason === "StoreUnavailable").map(({ metadata }) => metadata.namespace),
    );
    return all.every((resource) => {
      const ready = readyOf(resource);
      if (ready && !UNDECIDED.includes(ready.reason)) return true;
      if (!kindNamed(resource.kind).isRequest) return false;
      return ready ? stuck.has(resource.metadata.namespace) : operator.isFailing(resource);
    });
  }

  /** The namespaces with a hold or a minimum that is not in place. */
  troubledNamespaces(): string[] {
    return this.#cluster.all().flatMap((resource) => {
      const ready = kindNamed(resource.kind).keeping ? readyOf(resource) : undefined;
      return ready?.status === "False" && !UNTROUBLED.includes(ready.reason) ? resource.metadata.namespace : [];
    });
  }
}
