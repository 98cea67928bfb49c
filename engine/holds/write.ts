import { appendEntry } from "../audit/entries.sql.ts";
import { canonicalJson, sha256 } from "../crypto/hashes.ts";
import type { Sql } from "../db/database.ts";
import { setHoldUnreadable } from "../db/state.sql.ts";
import type { Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import { reconsider } from "../expiry/sources.ts";
import { type HoldSpec, SUBJECT_KINDS, storedScope, widen } from "../rules/hold.ts";
import { Refusal } from "../rules/refusal.ts";
import {
  addWaitingNamespace,
  flagsOf,
  type HoldOrder,
  holdsNamed,
  markEffective,
  markReleased,
  recordHoldStep,
  type StoredHold,
  writeHold,
} from "./holds.sql.ts";

export class UnreadableHold extends Error {}

/** Short, so that a stop that cannot be written one way is soon tried the other. */
const STOP_LIMITS = { statement: 2000, lock: 1000 };

/** The entry has the digest of the subjects, which are kept beside it: the audit log itself names nobody who is held. */
async function audit(tx: Sql, hold: StoredHold, now: number, detail: Record<string, unknown>): Promise<void> {
  const scope = storedScope.safeParse(hold.scope).data;
  const subjects = scope?.all ? "all" : SUBJECT_KINDS.reduce((count, kind) => count + (scope?.[kind].length ?? 0), 0);
  const entry = { hold: hold.name, ...detail, subjects, scopeDigest: sha256(hold.scope) };
  const auditId = await appendEntry(tx, { at: now, namespace: hold.namespace, kind: "hold", detail: entry });
  await recordHoldStep(tx, auditId, hold.id, hold.scope);
}

/** What the store must write to cover `order`, or undefined if it does already. A released resource stays released. */
function toWrite(holds: readonly StoredHold[], order: HoldOrder): HoldOrder | undefined {
  if (holds.some(({ uid, releasedAt }) => uid === order.uid && releasedAt !== null)) return undefined;
  const current = holds.find(({ releasedAt }) => releasedAt === null);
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

/** Puts a hold in force in one store, as the union of all that the store was ever told of it. Returns it as stored. */
export async function placeHold(store: Store, order: HoldOrder): Promise<StoredHold | undefined> {
  const { namespace, name } = order;
  const own = (holds: StoredHold[]): StoredHold | undefined => holds.find(({ uid }) => uid === order.uid);
  const known = await holdsNamed(store.database, namespace, name);
  if (!toWrite(known, order) && (own(known)?.effectiveAt ?? own(known)?.releasedAt ?? null) !== null) return own(known);

  return store.changingRules(namespace, async (tx, now) => {
    const holds = await holdsNamed(tx, namespace, name);
    const before = holds.find(({ releasedAt }) => releasedAt === null);
    const wanted = toWrite(holds, order);
    const hold = wanted ? await writeHold(tx, wanted, now) : own(holds);
    if (!hold || hold.releasedAt !== null) return hold;
    const effectiveAt = await markEffective(tx, hold.id, now);
    if (wanted) {
      const event = !before
        ? "placed"
        : canonicalJson(before.scope) !== canonicalJson(hold.scope)
          ? "widened"
          : before.uid === hold.uid
            ? "amended"
            : "adopted";
      await audit(tx, hold, now, { event, reason: hold.reason, requestedBy: hold.requestedBy });
    }
    if (effectiveAt === undefined) return hold;
    await audit(tx, hold, effectiveAt, { event: "effective" });
    return { ...hold, effectiveAt };
  });
}

/**
 * Ends the hold that was in force when `seen` was read, which was before the release was.
 * So a release that comes late cannot end a newer hold of the same name.
 */
export async function releaseHold(
  engine: Engine,
  store: Store,
  seen: readonly StoredHold[],
  uid: string,
  release: NonNullable<HoldSpec["release"]>,
): Promise<number | null> {
  const hold = seen.find(({ releasedAt }) => releasedAt === null);
  if (!hold) return seen.findLast((released) => released.uid === uid)?.releasedAt ?? null;
  return store.changingRules(hold.namespace, async (tx, now) => {
    const unchanged = (await holdsNamed(tx, hold.namespace, hold.name)).some(({ stamp }) => stamp === hold.stamp);
    if (!unchanged) throw new Refusal("unavailable", "Another operator changed the hold at the same time.");
    await markReleased(tx, hold.id, uid, now);
    await audit(tx, hold, now, { event: "released", reason: release.reason, requestedBy: release.requestedBy ?? null });
    await reconsider(engine, tx, hold.namespace, { kind: "release" });
    return now;
  });
}

/**
 * Stops a namespace for a hold or a minimum that cannot be read or placed. It does not wait for the fence, which may be
 * what keeps the rule out: every batch that begins later sees the flag.
 */
export async function stopNamespace({ database }: Store, namespace: string, flag: string): Promise<void> {
  if ((await flagsOf(database, namespace)).includes(flag)) return;
  await database.transaction((tx) => setHoldUnreadable(tx, namespace, flag, true), STOP_LIMITS);
}

/** The other way to stop a namespace, for a store that takes no flag. It lasts until its rules are confirmed again. */
export function withdrawConfirmation({ database }: Store, namespace: string): Promise<void> {
  return database.transaction((tx) => addWaitingNamespace(tx, namespace), STOP_LIMITS);
}

/** Removes the flags that `isLifted` picks. The namespace goes on when its last is gone. */
export async function liftStop(
  engine: Engine,
  store: Store,
  namespace: string,
  isLifted: (flag: string) => boolean,
): Promise<void> {
  const flags = (await flagsOf(store.database, namespace)).filter(isLifted);
  if (flags.length === 0) return;
  await store.changingRules(namespace, async (tx) => {
    for (const flag of flags) await setHoldUnreadable(tx, namespace, flag, false);
    if ((await flagsOf(tx, namespace)).length === 0) await reconsider(engine, tx, namespace, { kind: "resume" });
  });
}
