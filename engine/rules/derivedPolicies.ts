// The policies that nobody wrote: those of a map, and those of archive tables.

import type { z } from "zod";
import { archivePolicySpec, isFromArchive } from "./archivePolicies.ts";
import { isFromMap, liveMap, mapPolicySpec, withMap } from "./mapPolicies.ts";
import { type PolicySpec, policySpec } from "./policy.ts";
import { type DerivedPolicy, type Rules, withDerived } from "./rules.ts";

export function isDerived(policy: { name: string }): boolean {
  return isFromMap(policy) || isFromArchive(policy);
}

/** How a policy's spec is stored. */
export function storedSpecOf(policy: { name: string }): z.ZodType<PolicySpec> {
  return isFromMap(policy) ? mapPolicySpec : isFromArchive(policy) ? archivePolicySpec : policySpec;
}

/** The rules as they would be with these as the policies of their archive tables, at `now`. */
export function withArchives(rules: Rules, wanted: readonly DerivedPolicy[], now: number): Rules {
  const changed = { ...rules, policies: withDerived(rules, isFromArchive, wanted, now) };
  const map = liveMap(rules);
  return map ? withMap(changed, map.name, map.spec, now) : changed;
}
