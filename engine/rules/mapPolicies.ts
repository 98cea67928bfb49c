// Each personal table of a map has a policy that nobody wrote, and that serves erasures alone. So it goes through the
// same guard, batch and verdict as any other, and holds, exports and protection reach it in the same way.

import { z } from "zod";
import { mapWithArchives } from "./archivePolicies.ts";
import { type DataMap, type DataMapSpec, entryNamed } from "./dataMap.ts";
import { guardSpec, type PolicySpec } from "./policy.ts";
import { type DerivedPolicy, type Rules, withDerived } from "./rules.ts";
import { type TableSpec, tableSpec } from "./tablePolicy.ts";

/** No resource's name has a colon. */
export const MAP_PREFIX = "map:";

export function isFromMap({ name }: { name: string }): boolean {
  return name.startsWith(MAP_PREFIX);
}

/** Such a policy's spec, as it is stored. */
export const mapPolicySpec = z
  .strictObject({ table: tableSpec, guard: guardSpec, keep: z.string().optional() })
  .transform(
    ({ table, guard, keep }): PolicySpec => ({
      table: { ...table, isFromMap: true, keep },
      guard,
      erasure: keep === undefined,
      purge: [],
      suspend: false,
      dryRun: false,
    }),
  );

/** The policies that a map stands for, each with its spec as it is stored. */
export function policiesIn({ store, tables, guard }: DataMapSpec): DerivedPolicy[] {
  return Object.entries(tables).flatMap(([name, { erase }]) => {
    if (!erase) return [];
    const { keep, ...clearing } = erase;
    const written = { table: { store, name, ...clearing }, guard, keep };
    return { name: MAP_PREFIX + name, written, spec: mapPolicySpec.parse(written) };
  });
}

/** The rules as they would be with this map in force at `now`. */
export function withMap(rules: Rules, name: string, written: DataMapSpec, now: number): Rules {
  const spec = mapWithArchives(written, rules);
  const policies = withDerived(rules, isFromMap, policiesIn(spec), now);
  return { ...rules, policies, map: { name, spec, deleted: false } };
}

export function liveMap({ map }: Pick<Rules, "map">): DataMap | undefined {
  return map?.deleted ? undefined : map;
}

/** Whether the map says whose a policy's rows are, or that they are nobody's. */
export function isMapped({ map }: Pick<Rules, "map">, { name, needsMap }: TableSpec): boolean {
  return map !== undefined && (needsMap === true || entryNamed(map.spec, name) !== undefined);
}
