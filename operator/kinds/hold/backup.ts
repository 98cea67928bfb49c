import { z } from "zod";
import type { Store } from "../../../engine/db/store.ts";
import { holdSpec, type Scope, scopeOf, storedScope, widen } from "../../../engine/rules/hold.ts";
import { Refusal } from "../../../engine/rules/refusal.ts";
import { causeOf } from "../../../engine/runtime/log.ts";
import type { Cluster } from "../../runtime/cluster.ts";
import { copyKey, parseCopy } from "../../stores/ruleBackups.ts";
import { keyOf, splitKey } from "../../runtime/statusBoard.ts";

/** The operator's own copy of an unreleased hold: the union of all that its resources ever said. */
export const holdCopy = z.object({
  uid: z.string(),
  scope: storedScope,
  reason: z.string(),
  requestedBy: z.string().nullable(),
});

export type HoldCopy = z.output<typeof holdCopy>;

export function readCopy(text: string): HoldCopy | undefined {
  return parseCopy(holdCopy, text);
}

/** Two copies of one hold as their union, or an unreadable one if either is. */
export function mergeCopies(first: string, second: string): string {
  const [older, newer] = [readCopy(first), readCopy(second)];
  return older && newer ? JSON.stringify({ ...newer, scope: widen(older.scope, newer.scope) }) : "";
}

export function covers(wide: Scope, narrow: Scope): boolean {
  return JSON.stringify(widen(wide, narrow)) === JSON.stringify(widen(wide, wide));
}

/**
 * Compares a fresh list of holds and of their copies with one store, in bulk. `enforced` are those that the store
 * already holds in full. Every other, whatever the reason, is `doubtful` and must be reconciled, as are all minimums.
 */
export async function compareHolds(
  cluster: Pick<Cluster, "list" | "ruleBackups">,
  store: Store,
): Promise<{ enforced: string[]; doubtful: string[] }> {
  const resources = new Map((await cluster.list("LegalHold")).map((resource) => [keyOf(resource.metadata), resource]));
  const copies = await cluster.ruleBackups.list().catch((error) => {
    throw new Refusal("unavailable", `The rule backups cannot be listed: ${causeOf(error)}`);
  });
  const minimums = (await cluster.list("RetentionMinimum")).map(({ metadata }) =>
    copyKey("RetentionMinimum", keyOf(metadata)),
  );
  const keys = [...new Set([...resources.keys(), ...copies.keys(), ...minimums])];
  const inForce = new Map<string, Scope>();
  for (const namespace of new Set(keys.map((key) => splitKey(key).namespace))) {
    const { rules } = await store.snapshot(namespace);
    for (const { name, scope } of rules.holds.holds) inForce.set(keyOf({ namespace, name }), scope);
  }

  function isEnforced(key: string): boolean {
    const spec = holdSpec.safeParse(resources.get(key)?.spec).data;
    const copy = readCopy(copies.get(key) ?? "");
    const stored = inForce.get(key);
    if (!spec || spec.release || !copy || !stored) return false;
    return covers(copy.scope, scopeOf(spec)) && covers(stored, copy.scope);
  }

  const { enforced = [], doubtful = [] } = Object.groupBy(keys, (key) => (isEnforced(key) ? "enforced" : "doubtful"));
  return { enforced, doubtful };
}
