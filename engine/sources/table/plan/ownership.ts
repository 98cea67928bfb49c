import { areKin, type Relation } from "../catalog/relations.sql.ts";
import { type ForeignKey, mergeKeys } from "./plan.ts";

/**
 * Lapse follows keys that Postgres would not, and a key between dependents can lead on to those of a live row.
 * This marks each of the `acting` keys that could, with the keys that tell whose a referring row is.
 */
export function withOwnership(
  table: Relation,
  acting: readonly ForeignKey[],
  blocking: readonly ForeignKey[],
): ForeignKey[] {
  const keys = mergeKeys(acting);
  const deleting = keys.filter(({ effect }) => effect === "delete");
  const isPlainDelete = deleting.every(({ isCascade }) => isCascade);
  const marked = keys.map((key): ForeignKey => {
    const own = [...keys, ...blocking].filter(({ from }) => from === key.from);
    const isOnlyOwner = own.length === 1 && !areKin(table, key.from.oid);
    if (isPlainDelete || key.effect !== "delete" || key.to === table || isOnlyOwner) return key;
    const higher = reachedWithout(key.from, table, deleting);
    const { above = [], others = [] } = Object.groupBy(own, ({ to }) => (higher.has(to) ? "above" : "others"));
    return { ...key, ownership: { above, others } };
  });
  return marked.some(({ ownership }) => ownership) ? marked : keys.map((key) => ({ ...key, isCascade: false }));
}

function reachedWithout(avoided: Relation, table: Relation, keys: readonly ForeignKey[]): Set<Relation> {
  const reached = new Set([table]);
  for (const parent of reached)
    for (const { from, to } of keys) if (to === parent && from !== avoided) reached.add(from);
  return reached;
}
