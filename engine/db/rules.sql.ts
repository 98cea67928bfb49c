import { mapWithArchives } from "../rules/archivePolicies.ts";
import { type Hold, HoldIndex } from "../rules/coverage.ts";
import { dataMapSpec } from "../rules/dataMap.ts";
import { storedSpecOf } from "../rules/derivedPolicies.ts";
import { type Erasure, ErasureIndex } from "../rules/erasure.ts";
import { type Scope, storedScope } from "../rules/hold.ts";
import { type Minimum, minimumSpec } from "../rules/minimum.ts";
import { type SourceName, sourceOf } from "../rules/policy.ts";
import { check, inOneLine } from "../rules/problems.ts";
import { governingVersions, type Policy, type PolicyVersion, type Rules, versionInSchema } from "../rules/rules.ts";
import { one, type Sql } from "./database.ts";

export interface StoredRules {
  rules: Pick<Rules, "policies" | "templates" | "holds" | "released" | "minimums" | "erasures" | "map">;
  /** All the rules but the erasures, as they were read. */
  standing: string;
  revision: string | null;
  hasUnreadableHold: boolean;
  /** By the version of each one's row. Null if it cannot be read. */
  scopes: ReadonlyMap<string, Scope | null>;
}

interface PolicyRow extends Omit<Policy, "versions" | "fault"> {
  isTemplate: boolean;
  versions: { version: number; inForceAt: number; spec: unknown }[] | null;
}

/** A template's part for one schema. */
type PartRow = [id: number, templateId: number, schema: string, version: number, coveredAt: number, deleted: boolean];

/** As a policy's `schema_name`: it is a template. */
export const EVERY_SCHEMA = "*";

interface RulesRow {
  parts: PartRow[] | null;
  revision: string | null;
  policies: PolicyRow[] | null;
  holds: { name: string; version: string; scope: unknown; releasedAt: number | null }[] | null;
  map: { name: string; deleted: boolean; spec: unknown } | null;
  minimums: { name: string; spec: unknown }[] | null;
  erasures: Erasure[] | null;
}

export interface SnapshotRow {
  now: number;
  revision: string | null;
  keyring_id: string | null;
  confirmed: boolean;
  paused: boolean;
  unreadable_hold: boolean;
  resumed_at: number;
}

type FenceLock = "shared" | "exclusive" | "none";

/** Takes the namespace's fence, and then reads the clock and its state. With "none" it only reads. */
export async function enterFence(sql: Sql, namespace: string, lock: FenceLock): Promise<SnapshotRow> {
  if (lock === "none") return one(sql, "SELECT * FROM lapse.state_of($1)", [namespace]);
  if (lock === "shared") return one(sql, "SELECT * FROM lapse.fence($1, false)", [namespace]);
  // A database may be set to commit without waiting for the disk. A hold must not be.
  await sql.query(
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
  );
  return one(sql, "SELECT * FROM lapse.fence($1, true)", [namespace]);
}

/** The same for every namespace that has, or has had, a rule. */
export function readEveryStanding(sql: Sql): Promise<(SnapshotRow & { name: string })[]> {
  return sql.query(
    "SELECT name, standing.* FROM lapse.namespaces, lapse.state_of(name) standing WHERE name <> '*' ORDER BY name",
  );
}

/** Claims one of the store's batch slots until the transaction ends. False if the first `slots` are all taken. */
export async function takeBatchSlot(tx: Sql, slots: number): Promise<boolean> {
  return (await one<{ taken: boolean }>(tx, "SELECT lapse.take_slot($1) AS taken", [slots])).taken;
}

/** Reads a namespace's rules in one statement, so that they belong to one revision. It reuses what has not changed since `earlier`. */
export async function loadRules(sql: Sql, namespace: string, earlier?: StoredRules): Promise<StoredRules> {
  const known = earlier?.scopes ?? new Map<string, Scope | null>();
  const row = await one<RulesRow>(
    sql,
    `SELECT (SELECT revision FROM lapse.namespaces WHERE name = $1) AS revision,
       (SELECT json_agg(p ORDER BY id) FROM (
          SELECT id, namespace, name, source, suspended, retired_at IS NOT NULL AS deleted, tripped_at IS NOT NULL AS tripped,
                 coalesce(lapse.ms(resumed_at), 0) AS "resumedAt", schema_name = '${EVERY_SCHEMA}' AS "isTemplate",
                 (SELECT json_agg(json_build_object('version', version, 'inForceAt', lapse.ms(in_force_at), 'spec', spec) ORDER BY version)
                    FROM lapse.policy_versions WHERE policy_id = policies.id) AS versions
            FROM lapse.policies WHERE namespace = $1 AND template_id IS NULL) p) AS policies,
       (SELECT json_agg(json_build_array(id, template_id, schema_name, template_version, lapse.ms(covered_at), retired_at IS NOT NULL) ORDER BY id)
          FROM lapse.policies WHERE template_id IN (SELECT id FROM lapse.policies WHERE namespace = $1 AND template_id IS NULL)) AS parts,
       (SELECT json_agg(json_build_object('name', name, 'version', version, 'releasedAt', lapse.ms(released_at),
                                          'scope', CASE WHEN version NOT IN (SELECT unnest($2::text[])) THEN scope END) ORDER BY id)
          FROM lapse.holds h, concat(stamp, h.xmin) version
         WHERE namespace = $1 AND (released_at IS NULL OR released_at > now() - interval '7 days')) AS holds,
       (SELECT json_agg(json_build_object('name', name, 'spec', spec) ORDER BY name)
          FROM lapse.minimums WHERE namespace = $1 AND released_at IS NULL) AS minimums,
       (SELECT json_build_object('name', name, 'deleted', retired_at IS NOT NULL, 'spec', spec) FROM lapse.data_maps WHERE namespace = $1) AS map,
       (SELECT json_agg(json_build_object('id', id, 'accounts', accounts, 'effectiveAt', lapse.ms(effective_at), 'policyIds', policy_ids))
          FROM lapse.erasures WHERE namespace = $1 AND effective_at IS NOT NULL AND accounts IS NOT NULL) AS erasures`,
    [namespace, [...known.keys()]],
  );
  const erasures = new ErasureIndex(row.erasures ?? []);
  const standing = JSON.stringify([
    row.policies,
    row.parts,
    row.minimums,
    row.map,
    row.holds?.map(({ scope: _, ...hold }) => hold),
  ]);
  // Plans are cached by their policy's object, and erasures come and go far more often than they would be worth making again.
  if (earlier?.standing === standing)
    return { ...earlier, revision: row.revision, rules: { ...earlier.rules, erasures } };

  const scopes = new Map<string, Scope | null>();
  const holds: Hold[] = [];
  let hasUnreadableHold = false;
  for (const { name, version, scope: stored, releasedAt } of row.holds ?? []) {
    const scope = known.get(version) ?? storedScope.safeParse(stored).data ?? null;
    scopes.set(version, scope);
    if (scope) holds.push({ name, scope, releasedAt });
    else if (releasedAt === null) hasUnreadableHold = true;
  }
  const minimums: Minimum[] = [];
  for (const { name, spec } of row.minimums ?? []) {
    const parsed = minimumSpec.safeParse(spec);
    if (parsed.success) minimums.push({ ...parsed.data, name });
    else hasUnreadableHold = true;
  }
  const mapSpec = row.map && dataMapSpec.safeParse(row.map.spec).data;
  // A hold may reach rows through it.
  if (row.map && !mapSpec) hasUnreadableHold = true;
  const policies = readPolicies(row.policies ?? [], row.parts ?? []);
  const rules = {
    minimums,
    erasures,
    map: row.map && mapSpec ? { ...row.map, spec: mapWithArchives(mapSpec, policies) } : undefined,
    ...policies,
    holds: new HoldIndex(holds.filter((hold) => hold.releasedAt === null)),
    released: new HoldIndex(holds.filter((hold) => hold.releasedAt !== null)),
  };
  return { rules, standing, revision: row.revision, scopes, hasUnreadableHold };
}

function readPolicies(rows: readonly PolicyRow[], parts: readonly PartRow[]): Pick<Rules, "policies" | "templates"> {
  const byId = (all: Policy[]): Map<number, Policy> => new Map(all.map((policy) => [policy.id, policy]));
  const { templates = [], plain = [] } = Object.groupBy(rows, ({ isTemplate }) => (isTemplate ? "templates" : "plain"));
  const policies = plain.map(readPolicy);
  for (const row of templates) {
    const own = parts.filter(([, templateId]) => templateId === row.id);
    for (const [followed, alike] of Map.groupBy(own, ([, , , version]) => version)) {
      const template = readPolicy({
        ...row,
        versions: row.versions?.filter(({ version }) => version === followed) ?? null,
      });
      for (const [id, templateId, schema, , inForceAt, deleted] of alike) {
        const versions = template.versions.map((version) => versionInSchema({ ...version, inForceAt }, schema));
        policies.push({ ...template, id, templateId, schema, versions, deleted: deleted || template.deleted });
      }
    }
  }
  return { policies: byId(policies), templates: byId(templates.map(readPolicy)) };
}

function readPolicy({ isTemplate: _, ...row }: PolicyRow): Policy {
  const governing = row.versions && governingVersions(row.source, row.versions);
  const versions: PolicyVersion[] = [];
  let fault = governing ? null : "The policy has no version in this store.";
  for (const { version, inForceAt, spec } of governing ?? []) {
    const checked = check(storedSpecOf(row), spec, ["spec"]);
    const cause = checked.problems
      ? inOneLine(checked.problems)
      : mismatch(sourceOf(checked.value), row.source, inForceAt);
    if (cause) fault = `Version ${version} cannot be read by this release: ${cause}`;
    else if (checked.value) versions.push({ version, inForceAt, spec: checked.value });
  }
  return { ...row, versions, fault };
}

function mismatch(found: SourceName, expected: SourceName, inForceAt: number): string | undefined {
  if (!Number.isFinite(inForceAt)) return "it has no time of coming into force.";
  return found === expected ? undefined : `it is for ${found}, and the policy is for ${expected}.`;
}
