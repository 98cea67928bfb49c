// A policy with `schemas` is a template. Each schema that it covers has a part, which is a policy like any other.

import { appendEntry } from "../audit/entries.sql.ts";
import { approvalDigest } from "../crypto/hashes.ts";
import type { Snapshot, Store } from "../db/store.ts";
import type { Engine } from "../expiry/engine.ts";
import type { Objection } from "../expiry/reporting.ts";
import { reconsider } from "../expiry/sources.ts";
import { addImpacts, brokenLimit, type Impact, NO_IMPACT } from "../rules/guard.ts";
import { Refusal } from "../rules/refusal.ts";
import { currentVersion, type Policy, type PolicyVersion, partsOf, versionInSchema } from "../rules/rules.ts";
import { concernsArchives, renewArchives, type Writing } from "./derived.ts";

/** Has these schemas follow a template's version, from now. */
async function writeParts(
  engine: Engine,
  { tx, rules, now }: Writing,
  template: Policy,
  version: number,
  schemas: readonly string[],
): Promise<void> {
  const rows = await tx.query<{ id: number; schema: string }>(
    `INSERT INTO lapse.policies (namespace, name, source, schema_name, template_id, template_version, covered_at)
     SELECT namespace, name, source, unnest($2::text[]), id, $3, lapse.at($4) FROM lapse.policies WHERE id = $1
     ON CONFLICT (template_id, schema_name) DO UPDATE SET template_version = $3, covered_at = lapse.at($4), retired_at = NULL
     RETURNING id, schema_name AS schema`,
    [template.id, schemas, version, now],
  );
  const followed = currentVersion(template) as PolicyVersion;
  const parts = rows.map((row) => ({ ...template, ...row, versions: [versionInSchema(followed, row.schema)] }));
  await engine.sources[template.source].guest?.claim(tx, rules, parts);
}

async function retireParts({ tx, now }: Writing, templateId: number, schemas: readonly string[]): Promise<void> {
  const text =
    "UPDATE lapse.policies SET retired_at = lapse.at($3) WHERE template_id = $1 AND schema_name = ANY($2::text[]) AND retired_at IS NULL";
  await tx.query(text, [templateId, schemas, now]);
}

/** With a new version, in its transaction: no schema goes on under the old one, which may destroy sooner. */
export async function replaceParts(
  engine: Engine,
  writing: Writing,
  template: Policy,
  version: number,
  schemas: readonly string[],
): Promise<void> {
  const left = new Set(partsOf(writing.rules, template.id).keys()).difference(new Set(schemas));
  await retireParts(writing, template.id, [...left]);
  await writeParts(engine, writing, template, version, schemas);
}

/** How the schemas that a template matches differ from those that it covers. */
export interface SchemaChanges {
  /** Each with a stamp that changes when its table comes or goes. */
  added: Map<string, string>;
  removed: string[];
}

export async function schemaChanges(
  engine: Engine,
  { store, rules }: Snapshot,
  template: Policy,
): Promise<SchemaChanges> {
  const spec = currentVersion(template)?.spec.table;
  const matching = spec && (await engine.sources[template.source].guest?.schemasOf(store.database, spec));
  if (!matching) return { added: new Map(), removed: [] };
  const covered = new Set([...partsOf(rules, template.id)].flatMap(([schema, { deleted }]) => (deleted ? [] : schema)));
  return {
    added: new Map([...matching].filter(([schema]) => !covered.has(schema))),
    removed: [...covered].filter((schema) => !matching.has(schema)),
  };
}

/** What the guard makes of the schemas that have appeared since a template came into force. */
export interface Newcomers {
  passing: string[];
  unfit: Map<string, Objection>;
  /** Each of these would break a limit by itself. The digest approves these very tables under this version, and no others. */
  waiting?: { schemas: string[]; impact: Impact; broken: string; digest: string };
}

export async function assessNewcomers(
  engine: Engine,
  snapshot: Snapshot,
  template: Policy,
  added: SchemaChanges["added"],
): Promise<Newcomers> {
  const { spec, version } = currentVersion(template) as PolicyVersion;
  const proposal = { ...snapshot, current: template, proposed: template, schemas: [...added.keys()] };
  const found: Newcomers = { passing: [], unfit: new Map() };
  for (const [schema, outcome] of (await engine.sources[template.source].guest?.assessSchemas(proposal)) ?? []) {
    const broken = "total" in outcome && brokenLimit(outcome, [spec.guard]);
    if (!("total" in outcome)) found.unfit.set(schema, outcome);
    else if (!broken) found.passing.push(schema);
    else {
      found.waiting ??= { schemas: [], impact: NO_IMPACT, broken, digest: "" };
      found.waiting.schemas.push(schema);
      found.waiting.impact = addImpacts(found.waiting.impact, outcome);
    }
  }
  if (found.waiting)
    found.waiting.digest = approvalDigest(template.namespace, template.name, {
      version,
      schemas: found.waiting.schemas.map((schema) => [schema, added.get(schema)]),
    });
  return found;
}

/** Starts and ends parts of a template, through the fence, if it still has the version that they were assessed under. */
export function coverSchemas(
  engine: Engine,
  store: Store,
  template: Policy,
  { added, removed }: { added: readonly string[]; removed: readonly string[] },
): Promise<void> {
  const { id, namespace, name, source } = template;
  const { version } = currentVersion(template) as PolicyVersion;
  return store.changingRules(namespace, async (tx, now) => {
    const { rules } = await store.snapshotIn(tx, namespace);
    const stored = rules.templates.get(id);
    if (!stored || stored.deleted || currentVersion(stored)?.version !== version)
      throw new Refusal("unavailable", "Another operator changed the policy at the same time.");
    await retireParts({ tx, rules, now }, id, removed);
    await writeParts(engine, { tx, rules, now }, stored, version, added);
    if (concernsArchives(rules, stored)) await renewArchives(engine, { tx, rules, now });
    const detail = { policy: name, event: "schemas", source, version, added, removed };
    await appendEntry(tx, { at: now, namespace, kind: "policy", detail });
    // A schema that is back may have another table under the old name.
    const returning = [...partsOf(rules, id)].flatMap(([schema, part]) => (added.includes(schema) ? part.id : []));
    const { spec: after } = currentVersion(stored) as PolicyVersion;
    for (const policyId of returning)
      await reconsider(engine, tx, namespace, { kind: "version", policyId, before: undefined, after });
  });
}
