import { appendEntry } from "../audit/entries.sql.ts";
import { canonicalJson, sha256 } from "../crypto/hashes.ts";
import type { Sql } from "../db/database.ts";
import type { Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { reconsider } from "../expiry/sources.ts";
import { dropRetiredMap } from "../maps/maps.sql.ts";
import { type Scope, SUBJECT_KINDS, storedScope, widen } from "../rules/hold.ts";
import { type HoldOrder, holdTable, markEffective, type StoredHold, writeHold } from "./holds.sql.ts";
import { type Release, unreleased, wasReleased } from "./ruleTable.ts";

export class UnreadableHold extends Error {}

/** The entry has the digest of the subjects, which are kept beside it: the audit log itself names nobody who is held. */
async function audit(tx: Sql, hold: StoredHold, now: number, detail: Record<string, unknown>): Promise<void> {
  const scope = storedScope.safeParse(hold.scope).data;
  const subjects = scope?.all ? "all" : SUBJECT_KINDS.reduce((count, kind) => count + (scope?.[kind].length ?? 0), 0);
  const entry = { hold: hold.name, ...detail, subjects, scopeDigest: sha256(hold.scope) };
  const auditId = await appendEntry(tx, { at: now, namespace: hold.namespace, kind: "hold", detail: entry });
  const text = "INSERT INTO lapse.hold_history (audit_id, hold_id, scope) VALUES ($1, $2, $3)";
  await tx.query(text, [auditId, hold.id, JSON.stringify(hold.scope)]);
}

/** What the store must write to cover `order`, or undefined if it does already. A released resource stays released. */
function toWrite(holds: readonly StoredHold[], order: HoldOrder): HoldOrder | undefined {
  if (wasReleased(holds, order.uid)) return undefined;
  const current = unreleased(holds);
  if (!current) return order;
  const stored = storedScope.safeParse(current.scope);
  if (!stored.success)
    throw new UnreadableHold("The stored hold cannot be read by this release, so its namespace destroys nothing.");
  const wanted = { ...order, scope: widen(stored.data, order.scope) };
  const same = (["uid", "reason", "requestedBy", "scope"] as const).every(
    (field) => canonicalJson(wanted[field]) === canonicalJson(current[field]),
  );
  return same ? undefined : wanted;
}

function eventOf(before: StoredHold | undefined, after: StoredHold): string {
  if (!before) return "placed";
  const named = ({ scope }: StoredHold): string => canonicalJson({ ...(scope as Scope), pins: undefined });
  if (canonicalJson(before.scope) !== canonicalJson(after.scope))
    return named(before) === named(after) ? "pinned" : "widened";
  return before.uid === after.uid ? "amended" : "adopted";
}

/** Puts a hold in force in one store, as the union of all that the store was ever told of it. Returns it as stored. */
export async function placeHold(store: Store, order: HoldOrder): Promise<StoredHold | undefined> {
  const { namespace, name } = order;
  const own = (holds: StoredHold[]): StoredHold | undefined => holds.find(({ uid }) => uid === order.uid);
  const known = await holdTable.named(store.database, namespace, name);
  if (!toWrite(known, order) && (own(known)?.effectiveAt ?? own(known)?.releasedAt ?? null) !== null) return own(known);

  return store.changingRules(namespace, async (tx, now) => {
    const holds = await holdTable.named(tx, namespace, name);
    const before = unreleased(holds);
    const wanted = toWrite(holds, order);
    const hold = wanted ? await writeHold(tx, wanted, now) : own(holds);
    if (!hold || hold.releasedAt !== null) return hold;
    const effectiveAt = await markEffective(tx, hold.id, now);
    const { reason, requestedBy } = hold;
    if (wanted) await audit(tx, hold, now, { event: eventOf(before, hold), reason, requestedBy });
    if (effectiveAt === undefined) return hold;
    await audit(tx, hold, effectiveAt, { event: "effective" });
    return { ...hold, effectiveAt };
  });
}

export function releaseHold(
  engine: Engine,
  store: Store,
  seen: readonly StoredHold[],
  uid: string,
  { reason, requestedBy }: Release,
): Promise<number | null> {
  return holdTable.release(store, seen, uid, async (tx, hold, now) => {
    await audit(tx, hold, now, { event: "released", reason, requestedBy: requestedBy ?? null });
    await dropRetiredMap(tx, hold.namespace);
    await reconsider(engine, tx, hold.namespace, { kind: "release" });
  });
}
