import { sha256 } from "../../engine/crypto/hashes.ts";
import type { Store } from "../../engine/db/store.ts";
import { unreleased, wasReleased } from "../../engine/holds/ruleTable.ts";
import { isKeeping } from "../runtime/api.ts";
import { kindNamed } from "../runtime/kinds.ts";
import { WrittenRule } from "../runtime/placing/writtenRule.ts";
import type { Applied } from "./localCluster.ts";

// Instances of `lapse run` may have folders of different ages. Whichever of them leads, that must never end a hold.

/** What stands in for the uid that an API server would give: the same in every instance, and before and after the release. */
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
export async function isSpentRelease(stores: readonly Store[], manifest: Applied): Promise<boolean> {
  const { kind, namespace, name } = manifest;
  for (const { database } of stores) {
    const history = (await kindNamed(kind).keeping?.table.named(database, namespace, name)) ?? [];
    if (wasReleased(history, uidOf(manifest)) && unreleased(history)) return true;
  }
  return false;
}
