import { appendEntry } from "../audit/entries.sql.ts";
import { canonicalJson } from "../crypto/hashes.ts";
import type { Sql } from "../db/database.ts";
import type { Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import type { Objection } from "../expiry/reporting.ts";
import { reconsider, storesFor } from "../expiry/sources.ts";
import { type Release, unreleased, wasReleased } from "../holds/ruleTable.ts";
import {
  extendMinimum,
  type Minimum,
  type MinimumSpec,
  minimumInWords,
  minimumSpec,
  sourceKeptBy,
  type WrittenMinimum,
} from "../rules/minimum.ts";
import { type MinimumOrder, markEffective, minimumTable, type StoredMinimum, writeMinimum } from "./minimums.sql.ts";

/** Of the stores that may have a namespace's records, those that need the minimum. */
export function storesToKeep(engine: Engine, namespace: string, spec: MinimumSpec, known: readonly Store[]): Store[] {
  if (!spec.table) return [...known];
  return storesFor(engine, namespace, sourceKeptBy(spec)).filter(({ name }) => name === spec.table?.store);
}

export function admitMinimum(
  engine: Engine,
  tx: Sql,
  namespace: string,
  minimum: Minimum,
): Promise<Objection | undefined> | undefined {
  return engine.sources[sourceKeptBy(minimum)].guest?.admitMinimum(tx, namespace, minimum);
}

/** What the store must write to cover `order`, or undefined if it does already. A released resource stays released. */
function toWrite(known: readonly StoredMinimum[], order: MinimumOrder): MinimumOrder | undefined {
  if (wasReleased(known, order.uid)) return undefined;
  const current = unreleased(known);
  if (current && !minimumSpec.safeParse(current.spec).success) return undefined;
  const isSettled = current !== undefined && current.effectiveAt !== null;
  const spec = isSettled ? extendMinimum(current.spec as WrittenMinimum, order.spec as WrittenMinimum) : order.spec;
  return current?.uid === order.uid && canonicalJson(current.spec) === canonicalJson(spec)
    ? undefined
    : { ...order, spec };
}

export interface Placed {
  stored: StoredMinimum | undefined;
  /** Why it does not fit. It is stored all the same, and stops the policies whose rows it may cover. */
  objection?: Objection | undefined;
}

/** After these refusals Lapse cannot inspect the minimum's table, so it cannot tell which policies delete its rows. */
const UNINSPECTABLE = [
  "NotATable",
  "UnsupportedTable",
  "ProtectedTable",
  "MissingGrant",
  "RowSecurity",
  "OtherNamespace",
];

/** Whether a refusal must stop the whole namespace. After any other, the table policies that it may cover stop by themselves. */
export function stopsNamespace(objection: Objection | undefined): boolean {
  return objection !== undefined && UNINSPECTABLE.includes(objection.reason);
}

/** Puts a minimum in force in one store. It takes the fence only if there is something to write. */
export async function placeMinimum(engine: Engine, store: Store, order: MinimumOrder): Promise<Placed> {
  const { namespace, name } = order;
  const check = async (tx: Sql, spec: unknown): Promise<Objection | undefined> => {
    const parsed = minimumSpec.safeParse(spec).data;
    const message = "The stored minimum cannot be read by this release, so its namespace destroys nothing.";
    return parsed ? admitMinimum(engine, tx, namespace, { ...parsed, name }) : { reason: "Unreadable", message };
  };
  const claim = async (tx: Sql, { spec }: StoredMinimum): Promise<void> => {
    const minimum = { ...minimumSpec.parse(spec), name };
    await engine.sources[sourceKeptBy(minimum)].guest?.claimMinimum(tx, namespace, minimum);
  };

  const known = await minimumTable.named(store.database, namespace, name);
  if (!toWrite(known, order)) {
    const stored = unreleased(known);
    const objection =
      stored &&
      (await store.database.transaction(
        async (tx) => (await check(tx, stored.spec)) ?? void (await claim(tx, stored)),
      ));
    if (!stored || objection || stored.isEffective) return { stored, objection };
  }
  return store.changingRules(namespace, async (tx, at) => {
    const current = await minimumTable.named(tx, namespace, name);
    const [before, wanted] = [unreleased(current), toWrite(current, order)];
    if (!wanted && !before) return { stored: undefined };
    const objection = await check(tx, (wanted ?? before)?.spec);
    // The table is another namespace's. Storing the minimum would stop that namespace's policies.
    if (objection?.reason === "OtherNamespace") return { stored: before, objection };
    const stored = wanted ? await writeMinimum(tx, wanted, at) : (before as StoredMinimum);
    if (wanted) {
      const spec = minimumSpec.parse(stored.spec);
      const { reason, requestedBy } = spec;
      const event = before ? "amended" : "placed";
      const detail = { minimum: name, event, keeps: minimumInWords(spec), reason, requestedBy };
      await appendEntry(tx, { at, namespace, kind: "minimum", detail });
      await reconsider(engine, tx, namespace, { kind: "resume" });
    }
    if (objection) return { stored, objection };
    await claim(tx, stored);
    return { stored: stored.isEffective ? stored : ((await markEffective(tx, stored.id, at)) ?? stored) };
  });
}

export function releaseMinimum(
  engine: Engine,
  store: Store,
  seen: readonly StoredMinimum[],
  uid: string,
  release: Release,
): Promise<number | null> {
  return minimumTable.release(store, seen, uid, async (tx, { namespace, name }, at) => {
    // Lag counts from the release.
    await tx.query("UPDATE lapse.namespaces SET resumed_at = lapse.at($2) WHERE name = $1", [namespace, at]);
    await appendEntry(tx, { at, namespace, kind: "minimum", detail: { minimum: name, event: "released", ...release } });
    await reconsider(engine, tx, namespace, { kind: "minimumReleased" });
  });
}
