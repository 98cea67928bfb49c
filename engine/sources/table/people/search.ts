import { one, PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { KeptByMinimum, Search } from "../../../expiry/reporting.ts";
import type { Erasure } from "../../../rules/erasure.ts";
import { formatInstantOrNull } from "../../../rules/instant.ts";
import { isFromMap, MAP_PREFIX } from "../../../rules/mapPolicies.ts";
import { PIN, pinOf } from "../../../rules/people.ts";
import { isOptedIn } from "../../../rules/reach.ts";
import { type Policy, partsOf, policiesOf, type Rules } from "../../../rules/rules.ts";
import { inSchema } from "../../../rules/sqlName.ts";
import { describeRelation, resolveTables } from "../catalog/relations.sql.ts";
import { requireColumn } from "../catalog/requirements.ts";
import { matchingSchemas } from "../catalog/schemas.sql.ts";
import { identifyInMap } from "../map/identities.ts";
import { type Owning, owningInMap, owningOf, pinRows, subjectOfLink } from "../map/owning.ts";
import { type MapPlan, readMap, readWholeMap } from "../map/read.ts";
import { type MappedTable, type MinimumOn, specOf, type TablePlan } from "../plan/plan.ts";
import { prepare } from "../plan/prepare.ts";
import { asHoldsCompare, NO_SUBJECTS, SubjectMatcher } from "../plan/subjects.ts";
import { despiteFailures } from "../sql/failures.sql.ts";
import { comparesDirectly, hasSubject, isUncleared, minimumClock, passes } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import { searchArchives } from "./archives.ts";
import { findReferring } from "./referring.ts";
import { lookPersonal, type Suspect } from "./uncovered.ts";

type Counts = Omit<Search["policies"][number], "policyId">;

/** Looks in the tables themselves for what is left of an erasure's people. */
export async function searchForErasure({ store, rules, now }: Snapshot, erasure: Erasure): Promise<Search> {
  const reached = policiesOf(rules, "table").filter(
    (policy) => erasure.policyIds.includes(policy.id) && isOptedIn(policy),
  );
  async function search(tx: Sql): Promise<Search> {
    const map = reached.some(isFromMap) ? await readWholeMap(tx, rules) : undefined;
    const accounts = map ? await accountsInMap(tx, map, erasure) : erasure.accounts;
    const found: Search = map
      ? await searchMap(tx, { rules, now }, map, { ...erasure, accounts })
      : { policies: [], unmapped: [] };
    const plans = await Array.fromAsync(
      reached.filter((policy) => !isFromMap(policy)),
      async (policy) => ({
        policy,
        plan: (await prepare(tx, policy, rules, false)).plan,
      }),
    );
    const withAccounts = policiesOf(rules, "table")
      .flatMap((policy) => specOf(policy) ?? [])
      .filter(({ subjects, isFromMap }) => subjects.accounts.length > 0 || isFromMap);
    // These are searched by their own accounts, or named on the certificate as not reached.
    const covered = [
      ...(await resolveTables(
        tx,
        withAccounts.map(({ name }) => name),
      )),
      ...(map?.impersonal ?? []),
    ];
    const all = plans.map(({ plan }) => plan);
    const followed = all.flatMap(({ cascade }) => cascade.map(({ table }) => table));
    for (const { policy, plan } of plans) {
      const owning = await owningOf(tx, plan, erasure.accounts);
      const counts = await countOwn(tx, plan, owning, erasure.accounts);
      const minimums = counts.rows > 0 ? await keptByMinimums(tx, { rules, now }, plan, owning) : undefined;
      found.policies.push({ policyId: policy.id, ...counts, minimums });
      found.unmapped.push(...(await findReferring(tx, { plan, policyId: policy.id, erasure, covered, followed, all })));
    }
    for (const templateId of new Set(reached.flatMap((policy) => policy.templateId ?? [])))
      found.unmapped.push(...(await searchOtherSchemas(tx, rules, templateId, erasure)));
    found.unmapped.push(...(await searchArchives(tx, rules, erasure, { plans: all, map, accounts })));
    for (const suspect of await lookPersonal(tx, rules, map ?? (await readMap(tx, rules)))) {
      // A map can say that a table is nobody's. Without one, only the person's own values in it count.
      const rows = map && !suspect.isView ? null : await countSuspect(tx, suspect, erasure);
      if (rows !== 0 && !found.unmapped.some(({ table }) => table === suspect.table))
        found.unmapped.push({ table: suspect.table, rows });
    }
    return { ...found, unmapped: [...new Map(found.unmapped.map((each) => [each.table, each])).values()] };
  }
  return reached.length > 0 ? store.database.transaction(search, PATIENT_LIMITS) : { policies: [], unmapped: [] };
}

/** The template's tables in which the erasure listed nothing: they were not covered when it took effect, or still are not. */
async function searchOtherSchemas(
  tx: Sql,
  rules: Rules,
  templateId: number,
  erasure: Erasure,
): Promise<Search["unmapped"]> {
  const [spec, parts] = [specOf(rules.templates.get(templateId) as Policy), partsOf(rules, templateId)];
  const found: Search["unmapped"] = [];
  for (const { schema, oid } of spec ? await matchingSchemas(tx, spec) : []) {
    const part = parts.get(schema);
    if (oid === null) continue;
    if (!part || part.deleted) found.push({ table: inSchema(spec?.name ?? "", schema), rows: null });
    else if (!erasure.policyIds.includes(part.id)) {
      const { plan } = await prepare(tx, part, rules, false);
      const { rows } = await countOwn(tx, plan, await owningOf(tx, plan, erasure.accounts), erasure.accounts);
      if (rows > 0) found.push({ table: plan.table.sql, rows, policyId: part.id });
    }
  }
  return found;
}

/** It looks the people up again, and goes down the map again, as well as using what the erasure has pinned. */
async function accountsInMap(tx: Sql, map: MapPlan, erasure: Erasure): Promise<string[]> {
  const { pins } = await identifyInMap(
    tx,
    map,
    erasure.accounts.filter((account) => account[0] !== PIN),
    "erasure",
  );
  const accounts = [...new Set([...erasure.accounts, ...[...pins.values()].flat()])];
  return [...accounts, ...(await pinRows(tx, map, accounts))];
}

async function searchMap(
  tx: Sql,
  moment: Pick<Snapshot, "rules" | "now">,
  map: MapPlan,
  erasure: Erasure,
): Promise<Search> {
  const [{ rules }, { accounts }] = [moment, erasure];
  const found: Search = { policies: [], unmapped: [] };
  const policies = new Map(policiesOf(rules, "table").map((policy) => [policy.name, policy]));
  for (const mapped of map.tables) {
    const policy = policies.get(MAP_PREFIX + mapped.name) as Policy;
    const owning = await owningInMap(tx, mapped, accounts);
    const counts = await countMapped(tx, mapped, owning, accounts);
    const isKept = counts.rows > 0 && rules.minimums.length > 0;
    const minimums = isKept
      ? await keptByMinimums(tx, moment, (await prepare(tx, policy, rules, false)).plan, owning)
      : undefined;
    // The table has come into the map since the request took effect, so its rows were never listed.
    const isUnlisted = isOptedIn(policy) && !erasure.policyIds.includes(policy.id) && counts.rows > 0;
    if (isUnlisted) found.unmapped.push({ table: mapped.table.sql, rows: counts.rows, policyId: policy.id });
    else found.policies.push({ policyId: policy.id, ...counts, minimums });
  }
  return found;
}

async function countMapped(tx: Sql, mapped: MappedTable, owning: Owning, accounts: readonly string[]): Promise<Counts> {
  const { table, clear, links, person } = mapped;
  // Only text and JSON can nearly match. A foreign key is exact.
  const loose = [...(person?.identifiers ?? []), ...links.map(subjectOfLink)].filter(
    ({ column }) => !column.isExact && !comparesDirectly(column),
  );
  const near = await SubjectMatcher.of(tx, loose.map(asHoldsCompare), { ...NO_SUBJECTS, accounts });
  if (owning.isEmpty && near.isEmpty) return { rows: 0, spared: 0, nearMatches: 0 };
  const parameters = new Parameters();
  const isOwn = owning.isOwn(parameters);
  return one(
    tx,
    `SELECT count(*) FILTER (WHERE is_taken)::int AS rows, 0 AS spared, count(*) FILTER (WHERE is_own AND NOT is_taken)::int AS shared,
            count(*) FILTER (WHERE NOT is_own)::int AS "nearMatches"
       FROM (SELECT ${isOwn} IS TRUE AS is_own, ${owning.isTaken(parameters)} IS TRUE AS is_taken FROM ${table.sql} t
              WHERE (${isOwn} OR ${hasSubject({ subjects: near.columns }, near.values(), parameters)}) AND ${isUncleared(clear)} OFFSET 0) found`,
    parameters.values,
  );
}

async function countOwn(tx: Sql, plan: TablePlan, { isOwn }: Owning, accounts: readonly string[]): Promise<Counts> {
  const near = await SubjectMatcher.of(tx, plan.nearAccounts, { ...NO_SUBJECTS, accounts });
  return despiteFailures(tx, plan, (safe) => {
    const parameters = new Parameters();
    const text = `SELECT count(*) FILTER (WHERE is_own AND passes)::int AS rows, count(*) FILTER (WHERE is_own AND NOT passes)::int AS spared,
                         count(*) FILTER (WHERE NOT is_own)::int AS "nearMatches"
      FROM (SELECT ${isOwn(parameters)} IS TRUE AS is_own, ${passes(safe, parameters)} IS TRUE AS passes FROM ${plan.table.sql} t
             WHERE ${hasSubject({ subjects: near.columns }, near.values(), parameters)} AND ${isUncleared(plan.clear)} OFFSET 0) found`;
    return one(tx, text, parameters.values);
  });
}

/** It reads the rows' own clocks, so it says the same with or without a hold. */
async function keptByMinimums(
  tx: Sql,
  { rules, now }: Pick<Snapshot, "rules" | "now">,
  plan: TablePlan,
  { isTaken }: Owning,
): Promise<KeptByMinimum[] | undefined> {
  const kept: KeptByMinimum[] = [];
  for (const [index, { name, table, minAge }] of plan.minimums.entries()) {
    if (table !== plan.table) continue;
    const { rows, clock } = await despiteFailures(tx, plan, (safe) => {
      const parameters = new Parameters();
      const text = `SELECT count(*)::int AS rows, max(clock) AS clock FROM (SELECT ${minimumClock(safe.minimums[index] as MinimumOn, parameters)} AS clock
        FROM ${table.sql} t WHERE ${isTaken(parameters)} AND ${isUncleared(plan.clear)} OFFSET 0) own WHERE clock > ${now - minAge}`;
      return one<{ rows: number; clock: number }>(tx, text, parameters.values);
    });
    const { reason = "" } = rules.minimums.find((each) => each.name === name) ?? {};
    if (rows > 0) kept.push({ reason, rows, until: formatInstantOrNull(clock + minAge) });
  }
  return kept.length > 0 ? kept : undefined;
}

/** The rows of a table that nothing covers which have one of the erasure's values, in a column that looks personal. Null if it cannot be read. */
async function countSuspect(tx: Sql, { oid, canRead, clues }: Suspect, erasure: Erasure): Promise<number | null> {
  const text = 'SELECT policy_id::text AS "policyId", key FROM lapse.erasure_keys WHERE erasure_id = $1';
  const listed = clues.some(({ pinsOf }) => pinsOf)
    ? await tx.query<{ policyId: string; key: string }>(text, [erasure.id])
    : [];
  const accounts = [...erasure.accounts, ...listed.map(({ policyId, key }) => pinOf(policyId, key))];
  const table = await describeRelation(tx, oid);
  const columns = clues.map(({ name, ...matching }) =>
    asHoldsCompare({
      kind: "accounts",
      column: requireColumn(table, name, "The search"),
      takesLess: true,
      ...matching,
    }),
  );
  const matcher = await SubjectMatcher.of(tx, columns, { ...NO_SUBJECTS, accounts });
  if (matcher.isEmpty || !canRead) return matcher.isEmpty ? 0 : null;
  const parameters = new Parameters();
  const test = hasSubject({ subjects: matcher.columns }, matcher.values(), parameters);
  return (
    await one<{ rows: number }>(tx, `SELECT count(*)::int AS rows FROM ${table.sql} t WHERE ${test}`, parameters.values)
  ).rows;
}
