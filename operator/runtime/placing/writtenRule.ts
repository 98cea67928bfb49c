import type { Store } from "../../../engine/db/store.ts";
import type { Engine } from "../../../engine/expiry/engine.ts";
import { storesToKeep } from "../../../engine/minimums/write.ts";
import { holdSpec, scopeOf } from "../../../engine/rules/hold.ts";
import { isMoved, minimumSpec } from "../../../engine/rules/minimum.ts";
import type { Kind } from "../../../engine/rules/resource.ts";
import { copyKey } from "../../stores/ruleBackups.ts";
import { covers } from "../../kinds/hold/backup.ts";
import { keyOf } from "../statusBoard.ts";

export const KEEPING_KINDS = ["LegalHold", "RetentionMinimum"] as const;
export type KeepingKind = (typeof KEEPING_KINDS)[number];

/** A hold or a minimum, with its spec as written. */
export interface WrittenRule {
  kind: Kind;
  namespace: string;
  name: string;
  written: unknown;
}

export function isKeeping(kind: Kind): kind is KeepingKind {
  return KEEPING_KINDS.includes(kind as KeepingKind);
}

/** The key of a rule's copy. Its second part is the rule's flag in a store. */
export function ruleKey({ kind, ...id }: Omit<WrittenRule, "written">): string {
  return kind === "RetentionMinimum" ? copyKey(kind, keyOf(id)) : keyOf(id);
}

/** Undefined if the spec is invalid. */
export function specOf({ kind, written }: Pick<WrittenRule, "kind" | "written">): { release?: unknown } | undefined {
  return (kind === "LegalHold" ? holdSpec : minimumSpec).safeParse(written).data;
}

/** Whether it is a minimum on a table of some other store. One that names no store at all is nobody's, and so everybody's. */
export function isForOtherStore(engine: Engine, store: Store, { kind, namespace, written }: WrittenRule): boolean {
  const spec = kind === "RetentionMinimum" ? minimumSpec.safeParse(written).data : undefined;
  const stores = spec ? storesToKeep(engine, namespace, spec, [store]) : [];
  return stores.length > 0 && !stores.includes(store);
}

/** Whether the rules that a store's batches read keep all that this one asks them to. */
export async function isInForce(engine: Engine, store: Store, rule: WrittenRule): Promise<boolean> {
  if (isForOtherStore(engine, store, rule)) return true;
  const { rules } = await store.snapshot(rule.namespace);
  if (rule.kind === "LegalHold") {
    const spec = holdSpec.safeParse(rule.written).data;
    const stored = rules.holds.holds.find(({ name }) => name === rule.name);
    return spec !== undefined && stored !== undefined && covers(stored.scope, scopeOf(spec));
  }
  const spec = minimumSpec.safeParse(rule.written).data;
  const stored = rules.minimums.find(({ name }) => name === rule.name);
  return spec !== undefined && stored !== undefined && !isMoved(spec, stored) && stored.minAge >= spec.minAge;
}
