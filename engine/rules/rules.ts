import { HoldIndex } from "./coverage.ts";
import type { DataMap } from "./dataMap.ts";
import { ErasureIndex } from "./erasure.ts";
import type { Minimum } from "./minimum.ts";
import type { PolicySpec, SourceName } from "./policy.ts";
import { Refusal } from "./refusal.ts";
import { specInSchema } from "./tablePolicy.ts";

export interface PolicyVersion {
  version: number;
  inForceAt: number;
  spec: PolicySpec;
}

/** A policy as one store knows it. */
export interface Policy {
  id: number;
  namespace: string;
  name: string;
  /** Set if it is the part for one schema of a policy with `schemas`, which is its template. */
  schema?: string | undefined;
  templateId?: number | undefined;
  source: SourceName;
  /** The readable versions, oldest first. A table has only its current one. */
  versions: PolicyVersion[];
  /** Why the policy cannot be read, in which case it destroys nothing. */
  fault: string | null;
  suspended: boolean;
  /** It would have passed `guard.maxPerHour`, and waits for `lapse resume`. */
  tripped?: boolean;
  /** The resource is gone: no new records, and no more expiry for a table. */
  deleted: boolean;
  /** When a suspension last ended. Lag counts from here. */
  resumedAt: number;
}

/** Why a whole namespace destroys nothing. */
export type StopReason = "unconfirmed" | "paused" | "unreadableHold";

/** All that the verdict needs to know about one namespace in one store. */
export interface Rules {
  namespace: string;
  policies: ReadonlyMap<number, Policy>;
  /** The policies with `schemas`, as they were written. They do nothing themselves: their parts are among `policies`. */
  templates: ReadonlyMap<number, Policy>;
  holds: HoldIndex;
  /** Holds released lately. Lag counts from the release. */
  released: HoldIndex;
  minimums: readonly Minimum[];
  erasures: ErasureIndex;
  map?: DataMap | undefined;
  stoppedBy: StopReason | null;
  /** When a pause last ended. */
  resumedAt: number;
}

export type PolicyName = Pick<Policy, "name" | "schema">;

export function isSamePolicy(first: PolicyName, second: PolicyName): boolean {
  return first.name === second.name && first.schema === second.schema;
}

export function currentVersion(policy: Policy): PolicyVersion | undefined {
  return policy.versions.at(-1);
}

/** A policy that no store has had. */
export function blankPolicy(namespace: string, name: string, source: SourceName): Policy {
  return { id: 0, namespace, name, source, versions: [], fault: null, suspended: false, deleted: true, resumedAt: 0 };
}

export function policiesOf({ policies }: Rules, source: SourceName): Policy[] {
  return [...policies.values()].filter((policy) => policy.source === source);
}

/** A table's rows follow its latest version alone. Records that Lapse accepted keep the promises of earlier ones. */
export function governingVersions<Version>(source: SourceName, versions: Version[]): Version[] {
  return source === "table" ? versions.slice(-1) : versions;
}

/** The policy that new records of a source get under this name. */
function livePolicy(rules: Rules, name: string, source: SourceName): Policy | undefined {
  return rules.policies.values().find((policy) => policy.name === name && policy.source === source && !policy.deleted);
}

/** The purge targets owed for a record: those of every version since it was accepted. */
export function targetsSince(policy: Policy, version: number): string[] {
  return [...new Set(policy.versions.flatMap((later) => (later.version >= version ? later.spec.purge : [])))];
}

/** The policy as it would stand with `spec` put in force at `now`. */
export function withVersion(policy: Policy, spec: PolicySpec, now: number): Policy {
  const next = { version: (currentVersion(policy)?.version ?? 0) + 1, inForceAt: now, spec };
  return { ...policy, deleted: false, versions: governingVersions(policy.source, [...policy.versions, next]) };
}

/** A policy that nobody wrote, with its spec as it is stored. */
export interface DerivedPolicy {
  name: string;
  written: object;
  spec: PolicySpec;
}

/** The policies as they would be at `now`, with these as all that are of their kind. */
export function withDerived(
  rules: Rules,
  isOfKind: (policy: Policy) => boolean,
  wanted: readonly DerivedPolicy[],
  now: number,
): Rules["policies"] {
  const own = policiesOf(rules, "table").filter(isOfKind);
  const [earlier, policies] = [new Map(own.map((policy) => [policy.name, policy])), new Map(rules.policies)];
  for (const policy of own) policies.set(policy.id, { ...policy, deleted: true });
  for (const { name, spec } of wanted) {
    // No stored policy has an id below zero.
    const policy = earlier.get(name) ?? { ...blankPolicy(rules.namespace, name, "table"), id: -1 - policies.size };
    policies.set(policy.id, withVersion(policy, spec, now));
  }
  return policies;
}

export function isTemplate(spec: PolicySpec | undefined): boolean {
  return spec?.table?.schemas !== undefined;
}

/** One of a template's versions, as its part for a schema has it. */
export function versionInSchema({ spec, ...version }: PolicyVersion, schema: string): PolicyVersion {
  return { ...version, spec: { ...spec, table: spec.table && specInSchema(spec.table, schema) } };
}

/** A template's parts, deleted ones too, by their schemas. */
export function partsOf(rules: Rules, templateId: number): Map<string, Policy> {
  const parts = policiesOf(rules, "table").filter((policy) => policy.templateId === templateId);
  return new Map(parts.map((part) => [part.schema ?? "", part]));
}

/** For each of these schemas: a template's part as it is, and as it would be under the proposed version. */
export function proposedParts(
  { rules, now, current, proposed }: { rules: Rules; now: number; current: Policy; proposed: Policy },
  schemas: readonly string[],
): { schema: string; current: Policy; proposed: Policy }[] {
  const [stored, version] = [partsOf(rules, current.id), currentVersion(proposed) as PolicyVersion];
  return schemas.map((schema) => {
    const part = stored.get(schema) ?? { ...blankPolicy(rules.namespace, proposed.name, "table"), schema };
    return { schema, current: part, proposed: withVersion(part, versionInSchema(version, schema).spec, now) };
  });
}

/** The rules of a namespace that has none. */
export function noRules(namespace: string): Rules {
  const [holds, erasures] = [new HoldIndex([]), new ErasureIndex([])];
  return {
    namespace,
    policies: new Map(),
    templates: new Map(),
    holds,
    released: holds,
    minimums: [],
    erasures,
    stoppedBy: null,
    resumedAt: 0,
  };
}

/** The policy and version that a new record comes under. Without one there is no promise to make, so it is refused. */
export function acceptingPolicy<S extends "messages" | "external">(
  rules: Rules,
  name: string,
  source: S,
): { policy: Policy; version: number; spec: NonNullable<PolicySpec[S]> } {
  const policy = livePolicy(rules, name, source);
  if (!policy)
    throw new Refusal(
      "invalid",
      `No RetentionPolicy named ${name} is in force for ${source} in namespace ${rules.namespace}.`,
    );
  const current = currentVersion(policy);
  const spec = current?.spec[source];
  if (policy.fault !== null || !current || !spec)
    throw new Refusal("unavailable", `Policy ${name} cannot be read. Its status says why.`);
  return { policy, version: current.version, spec };
}
