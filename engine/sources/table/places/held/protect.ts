import pg from "pg";
import { one, type Sql } from "../../../../db/database.ts";
import type { Snapshot, Store } from "../../../../db/store.ts";
import type { Protection } from "../../../../expiry/reporting.ts";
import { subjectsNamedBy } from "../../../../rules/coverage.ts";
import { SUBJECT_KINDS } from "../../../../rules/hold.ts";
import { Refusal } from "../../../../rules/refusal.ts";
import { type Policy, policiesOf } from "../../../../rules/rules.ts";
import type { TableSpec } from "../../../../rules/tablePolicy.ts";
import { aboveRow, asTexts, wholeDependents } from "../../cascade/related.sql.ts";
import type { Answers } from "../../catalog/reading.ts";
import {
  areKin,
  type Column,
  describeRelation,
  primaryKeyOf,
  type Relation,
  resolveTables,
} from "../../catalog/relations.sql.ts";
import { Unusable } from "../../catalog/requirements.ts";
import { foundThrough } from "../../map/holding.ts";
import { readMap } from "../../map/read.ts";
import { readClaims } from "../../plan/claims.ts";
import { inspect } from "../../plan/inspect.ts";
import { mergeKeys, type Owner, type SubjectColumn, specOf, type TablePlan, tablesEmptiedBy } from "../../plan/plan.ts";
import { prepareToRead } from "../../plan/prepare.ts";
import { distinctSubjects, SubjectMatcher } from "../../plan/subjects.ts";
import { hasSubject, rowIdentity, subjectValue, type ValueLists } from "../../sql/fragments.sql.ts";
import type { OidList } from "../../sql/locations.sql.ts";
import { Literals } from "../../sql/parameters.ts";
import { subjectTypeOf } from "../copySubjects.ts";
import { forgetFilters } from "./copies.sql.ts";

/** The statements that protect a table which some policy governs, and the role to run them as. */
export async function protectionFor(
  { database }: Store,
  name: string,
): Promise<{ owner: string; statements: string[] } | undefined> {
  const [oid] = await resolveTables(database, [name]);
  if (oid === undefined) return undefined;
  const table = await describeRelation(database, oid);
  const claims = await readClaims(database);
  const claim = claims.find(({ relation, policyId }) => policyId !== null && areKin(table, relation));
  if (!claim)
    throw new Refusal(
      "invalid",
      `Neither a policy nor the DataMap names ${table.sql}, so no hold can reach its rows. Apply one first.`,
    );
  const ownerOf = `SELECT relowner::regrole::text AS owner, has_schema_privilege(relowner, 'lapse', 'USAGE') AS "mayUse" FROM pg_class WHERE oid = $1`;
  const { owner, mayUse } = await one<{ owner: string; mayUse: boolean }>(database, ownerOf, [oid]);
  // This lets the owner name the trigger's function. It opens none of Lapse's tables. Of two grants at once, Postgres fails one.
  if (!mayUse) await database.query(`GRANT USAGE ON SCHEMA lapse TO ${owner}`);
  return { owner, statements: triggerStatements(table, claim.namespace) };
}

/** Every table that a policy destroys rows of, or that a map gives to people. */
export async function tablesToProtect(store: Store, namespace: string | undefined): Promise<string[]> {
  const tables = new Set<string>();
  for (const snapshot of namespace === undefined ? await store.snapshots() : [await store.snapshot(namespace)]) {
    for (const policy of policiesOf(snapshot.rules, "table")) {
      if (policy.deleted && snapshot.rules.holds.holds.length === 0) continue;
      const prepared = await prepareToRead(snapshot, policy);
      if (!(prepared instanceof Unusable)) for (const { sql } of tablesEmptiedBy(prepared.plan)) tables.add(sql);
      else if (!policy.deleted) throw new Refusal("invalid", `Policy ${policy.name}: ${prepared.message}`);
    }
  }
  return [...tables].sort();
}

/** A table's subjects, keys and owners, merged over all the policies that name it. */
function reachOf(plans: readonly TablePlan[], { oid }: Relation): Pick<TablePlan, keyof Owner | "identity" | "owners"> {
  const naming = plans.filter((plan) => tablesEmptiedBy(plan).some((each) => each.oid === oid));
  const views = naming.flatMap((plan) => [plan, ...plan.cascade].filter(({ table }) => table.oid === oid));
  const { table } = views[0] as Owner;
  const above = plans.flatMap(({ owners }) => owners);
  return {
    table,
    subjects: distinctSubjects(views.flatMap(({ subjects }) => subjects)),
    preserving: mergeKeys(
      [...naming, ...above.filter(({ table }) => table.oid === oid)].flatMap(({ preserving }) => preserving),
    ),
    identity: naming.find((plan) => plan.table.oid === oid)?.identity ?? primaryKeyOf(table),
    owners: [...naming, ...above.filter((owner) => !naming.some(({ table }) => table.oid === owner.table.oid))].filter(
      ({ subjects, preserving }) => subjects.length > 0 && preserving.some(({ from }) => from.oid === oid),
    ),
  };
}

export async function renewProtection(store: Store, namespace: string): Promise<Protection[]> {
  // Read before the rules. Otherwise the trigger's filter could claim to cover a hold that arrived in between.
  const holdsThrough = await latestWidening(store.database, namespace);
  const snapshot = await store.snapshot(namespace);
  const usable = new Map<Policy, TablePlan>();
  const protections: Protection[] = [];
  for (const policy of policiesOf(snapshot.rules, "table")) {
    const prepared = await prepareToRead(snapshot, policy);
    if (!(prepared instanceof Unusable)) usable.set(policy, prepared.plan);
    else if (!policy.deleted) {
      const table = specOf(policy)?.name ?? policy.name;
      protections.push({ table, kinds: [...SUBJECT_KINDS], bare: [table] });
    }
  }
  const plans = [...usable.values()];
  const copied: Relation[] = [];
  for (const table of new Map(plans.flatMap(tablesEmptiedBy).map((each) => [each.oid, each])).values()) {
    const triggers = await countTriggers(store.database, table, namespace);
    const bare = table.leaves.filter(({ oid }) => triggers.get(oid) !== 2).map(({ sql }) => sql);
    const { subjects, owners } = reachOf(plans, table);
    const kinds = [subjects, ...owners.map((owner) => owner.subjects)].flat().map(({ kind }) => kind);
    protections.push({ table: table.sql, kinds, bare: bare.length > 0 && triggers.size === 0 ? [table.sql] : bare });
    if (triggers.size > 0) copied.push(table);
  }
  if (copied.length > 0)
    await store.database.transaction((tx) => writeAll(tx, snapshot, [...usable.keys()], copied, holdsThrough));
  return protections;
}

async function writeAll(
  tx: Sql,
  { rules: inForce }: Snapshot,
  policies: readonly Policy[],
  tables: readonly Relation[],
  holdsThrough: string,
): Promise<void> {
  // The catalog then prints every name with its schema, which the trigger's own search path needs.
  await tx.query("SET LOCAL search_path = pg_catalog");
  // A map that has been read under another path is not found in the cache.
  const rules = { ...inForce, map: inForce.map && { ...inForce.map } };
  const answers: Answers = new Map();
  const plans = await Array.fromAsync(
    policies,
    async (policy) => (await inspect(tx, policy, specOf(policy) as TableSpec, rules, answers)).plan,
  );
  const map = await readMap(tx, rules);
  const named = subjectsNamedBy(rules.holds.holds);
  const held = async <T extends Owner>(owner: T): Promise<Held<T>> => {
    const matcher = await SubjectMatcher.of(tx, owner.subjects, named);
    return { ...owner, subjects: matcher.columns, values: matcher.values() };
  };
  const holdsAll = rules.holds.holds.some(({ scope }) => scope.all);
  for (const table of tables) {
    const reach = reachOf(plans, table);
    const mapped = map?.tables.find((each) => areKin(each.table, table.oid));
    const { keys = [], columns: reliedOn = [] } = map && mapped ? foundThrough(map, mapped) : {};
    const preserving = mergeKeys([...reach.preserving, ...keys]);
    const reached = { ...(await held(reach)), preserving, reliedOn, owners: await Array.fromAsync(reach.owners, held) };
    await writeCopying(tx, rules.namespace, reached, holdsAll, holdsThrough);
  }
  await forgetFilters(tx, rules.namespace);
}

/** Subject columns, with the values that holds name in each. */
export type Held<T> = T & { values: ValueLists };

/** A table as holds reach it: through its own columns, and through its owners'. */
export interface Reached extends Held<Owner>, Pick<TablePlan, "identity"> {
  owners: Held<Owner>[];
  /** The columns through which the map finds other rows. */
  reliedOn: Column[];
}

function storedSubjects(subjects: readonly SubjectColumn[]): string {
  const stored = subjects.map(
    (each) =>
      `${pg.escapeLiteral(JSON.stringify(subjectTypeOf(each)))}::jsonb || jsonb_build_object('value', ${subjectValue(each.via?.sharing ? { ...each, named: undefined } : each, "t", new Literals())})`,
  );
  return `to_jsonb(ARRAY[${stored.join(", ")}]::jsonb[])`;
}

/**
 * Stores the queries by which the trigger lapse.keep_held_row copies a table's rows.
 * Their parameters are the relation, the row's ctid or NULL for all rows, the operation, `relations`, and the new row.
 */
async function writeCopying(
  tx: Sql,
  namespace: string,
  reached: Reached,
  holdsAll: boolean,
  holdsThrough: string,
): Promise<void> {
  const { table, subjects, owners, preserving } = reached;
  // A restore from a dump gives every table another oid, so the text has none.
  const relations: number[] = [];
  const list: OidList = (oids) => `$4[${relations.length + 1}:${relations.push(...oids)}]`;
  const above = owners.map(
    (owner) =>
      ` || (SELECT coalesce(jsonb_agg(subject), '[]') FROM (${aboveRow(owner, `${storedSubjects(owner.subjects)} AS subjects`, list)}) o, jsonb_array_elements(subjects) subject)`,
  );
  // Dependents are copied with their parent: by the time a cascade reaches them, the parent is gone.
  // So are they when a change of the row would leave them to nobody, or to someone else.
  const changes = new Set(reached.reliedOn.map(({ sql }) => ` OR t.${sql}::text IS DISTINCT FROM ($5).${sql}::text`));
  const selection = `SELECT ${pg.escapeLiteral(namespace)}, $3, ${pg.escapeLiteral(table.sql)}, ${rowIdentity(reached)}, ${storedSubjects(subjects)}${above.join("")},
           ${asTexts("t")}, CASE WHEN $3 = 'delete'${[...changes].join("")} THEN ${wholeDependents(preserving, list)} ELSE '[]' END
      FROM ${table.sql} t WHERE t.tableoid = $1 AND ($2 IS NULL OR t.ctid = $2)`;
  const isHeld = (each: Held<Owner>): string => hasSubject(each, each.values, new Literals());
  const tests = [
    isHeld(reached),
    ...owners.map((owner) => `EXISTS (${aboveRow(owner, `${isHeld(owner)} AS held`, list)} WHERE held)`),
  ];
  await tx.query(
    `INSERT INTO lapse.protected_tables AS old SELECT relation, $2, $3, $4, $5, $6::oid[]::regclass[] FROM unnest($1::oid[]) relation
     ON CONFLICT (relation) DO UPDATE SET namespace = $2, selection = $3, filter = $4, holds_through = $5, relations = excluded.relations WHERE old <> excluded`,
    [table.family, namespace, selection, holdsAll ? "true" : `(${tests.join(" OR ")})`, holdsThrough, relations],
  );
}

async function latestWidening(sql: Sql, namespace: string): Promise<string> {
  const text =
    "SELECT coalesce(max(widened_at), '-infinity')::text AS latest FROM lapse.holds WHERE namespace = $1 AND released_at IS NULL";
  return (await one<{ latest: string }>(sql, text, [namespace])).latest;
}

/** What the table's owner runs. Partitions inherit a trigger on rows, and nothing inherits one on TRUNCATE. */
function triggerStatements(table: Relation, namespace: string): string[] {
  const call = `EXECUTE FUNCTION lapse.keep_held_row(${pg.escapeLiteral(namespace)})`;
  const trigger = (name: string, events: string, on: string, each: string): string[] => [
    `CREATE OR REPLACE TRIGGER ${name} BEFORE ${events} ON ${on} FOR EACH ${each} ${call};`,
    `ALTER TABLE ${on} ENABLE ALWAYS TRIGGER ${name};`,
  ];
  return [
    ...(table.kind === "p" ? [table] : table.leaves).flatMap(({ sql }) =>
      trigger("lapse_protect", "UPDATE OR DELETE", sql, "ROW"),
    ),
    ...table.leaves.flatMap(({ sql }) => trigger("lapse_protect_truncate", "TRUNCATE", sql, "STATEMENT")),
  ];
}

/** How many of Lapse's triggers are there and enabled, on each of the table's leaves that has any. Each needs two. */
async function countTriggers(sql: Sql, { leaves }: Relation, namespace: string): Promise<Map<number, number>> {
  // The types are BEFORE UPDATE OR DELETE FOR EACH ROW, and BEFORE TRUNCATE.
  const text = `SELECT tgrelid AS oid, count(DISTINCT tgtype)::int AS found FROM pg_trigger
    WHERE tgrelid = ANY($1::oid[]) AND tgfoid = 'lapse.keep_held_row'::regproc AND tgtype IN (27, 34) AND tgenabled IN ('O', 'A')
      AND tgqual IS NULL AND tgattr = '' AND tgargs = convert_to($2, 'UTF8') || '\\x00'::bytea GROUP BY 1`;
  const rows = await sql.query<{ oid: number; found: number }>(text, [leaves.map(({ oid }) => oid), namespace]);
  return new Map(rows.map(({ oid, found }) => [oid, found]));
}
