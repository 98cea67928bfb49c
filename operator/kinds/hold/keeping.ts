import { z } from "zod";
import { holdTable, type StoredHold } from "../../../engine/holds/holds.sql.ts";
import { placeHold } from "../../../engine/holds/write.ts";
import { type HoldSpec, type Scope, scopeOf, storedScope, widen } from "../../../engine/rules/hold.ts";
import type { Rules } from "../../../engine/rules/rules.ts";
import type { Keeping } from "../../runtime/api.ts";
import { parseBackup } from "../../stores/ruleBackups.ts";

/** The backup of an unreleased hold: the union of all that its resources ever said. */
export const holdBackup = z.object({
  uid: z.string(),
  scope: storedScope,
  reason: z.string(),
  requestedBy: z.string().nullable(),
});

export type HoldBackup = z.output<typeof holdBackup>;

export function backupOf(uid: string, spec: HoldSpec): HoldBackup {
  return { uid, scope: scopeOf(spec), reason: spec.reason, requestedBy: spec.requestedBy ?? null };
}

/** The last of these versions, with the scope of them all. */
export function union(versions: readonly (HoldBackup | undefined)[]): HoldBackup | undefined {
  return versions.reduce((earlier, later) =>
    earlier && later ? { ...later, scope: widen(earlier.scope, later.scope) } : (later ?? earlier),
  );
}

/** Two backups of one hold as their union. If either is unreadable, so is the result: it is empty. */
export function mergeBackups(first: string, second: string): string {
  const both = [first, second].map((text) => parseBackup(holdBackup, text));
  return both.every(Boolean) ? JSON.stringify(union(both)) : "";
}

function covers(wide: Scope | undefined, narrow: Scope): boolean {
  return wide !== undefined && JSON.stringify(widen(wide, narrow)) === JSON.stringify(widen(wide, wide));
}

export function scopeIn(rules: Rules, name: string): Scope | undefined {
  return rules.holds.holds.find((hold) => hold.name === name)?.scope;
}

export const holdKeeping: Keeping<HoldSpec, StoredHold> = {
  table: holdTable,
  isInForce: (rules, name, spec) => covers(scopeIn(rules, name), scopeOf(spec)),
  isSettled(rules, name, spec, backup): boolean {
    const scope = parseBackup(holdBackup, backup)?.scope;
    return scope !== undefined && covers(scope, scopeOf(spec)) && covers(scopeIn(rules, name), scope);
  },
  addToBackup(backup, stored): string | undefined {
    const hold = holdBackup.safeParse(stored).data;
    if (!hold) return backup;
    return backup === undefined ? JSON.stringify(hold) : mergeBackups(backup, JSON.stringify(hold)) || backup;
  },
  async placeAsFollower(_engine, store, { namespace, name, uid, spec }, current): Promise<boolean> {
    const order = { namespace, name, ...backupOf(uid, spec) };
    const effective = current?.effectiveAt ? storedScope.safeParse(current.scope).data : undefined;
    if (!covers(effective, order.scope)) await placeHold(store, order);
    return true;
  },
};
