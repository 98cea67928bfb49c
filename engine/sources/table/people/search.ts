import { one, PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { Person, Search } from "../../../expiry/reporting.ts";
import type { Erasure } from "../../../rules/erasure.ts";
import { isOptedIn } from "../../../rules/reach.ts";
import { type Policy, policiesOf } from "../../../rules/rules.ts";
import { foreignKeysTo, type KeyConstraint } from "../catalog/foreignKeys.sql.ts";
import type { Column, Relation } from "../catalog/relations.sql.ts";
import { areKin, describeRelation, primaryKeyOf, resolveTables } from "../catalog/relations.sql.ts";
import { findColumn } from "../catalog/requirements.ts";
import { specOf, type TablePlan } from "../plan/plan.ts";
import { prepare } from "../plan/prepare.ts";
import { accountValues, canonicalValues, NO_SUBJECTS, SubjectMatcher } from "../plan/subjects.ts";
import { type SubjectValues, subjectColumns } from "../scan/rows.sql.ts";
import { despiteFailures } from "../sql/failures.sql.ts";
import { hasSubject, hasValue, isUncleared, passes, rowIdentity } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";

/** Looks in the tables themselves for what is left of an erasure's accounts. */
export function searchForErasure({ store, rules }: Snapshot, erasure: Erasure): Promise<Search> {
  const reached = policiesOf(rules, "table").filter(
    (policy) => erasure.policyIds.includes(policy.id) && isOptedIn(policy),
  );
  async function search(tx: Sql): Promise<Search> {
    const found: Search = { policies: [], unmapped: [] };
    const plans = await Array.fromAsync(reached, async (policy) => ({
      policy,
      plan: (await prepare(tx, policy, rules, false)).plan,
    }));
    const withAccounts = policiesOf(rules, "table")
      .flatMap((policy) => specOf(policy) ?? [])
      .filter(({ subjects }) => subjects.accounts.length > 0);
    // These are searched by their own accounts, or named on the certificate as not reached.
    const covered = await resolveTables(
      tx,
      withAccounts.map(({ name }) => name),
    );
    const followed = plans.flatMap(({ plan }) => plan.cascade.map(({ table }) => table));
    for (const { policy, plan } of plans) {
      found.policies.push({ policyId: policy.id, ...(await countOwn(tx, plan, erasure.accounts)) });
      found.unmapped.push(
        ...(await findReferring(tx, {
          plan,
          policyId: policy.id,
          erasure,
          covered,
          followed,
          all: plans.map(({ plan }) => plan),
        })),
      );
    }
    return { ...found, unmapped: [...new Map(found.unmapped.map((each) => [each.table, each])).values()] };
  }
  return reached.length > 0
    ? store.database.transaction(search, PATIENT_LIMITS)
    : Promise.resolve({ policies: [], unmapped: [] });
}

async function countOwn(
  tx: Sql,
  plan: TablePlan,
  accounts: readonly string[],
): Promise<Omit<Search["policies"][number], "policyId">> {
  const exact = await accountValues(tx, plan, accounts);
  const near = await SubjectMatcher.of(tx, plan.nearAccounts, { ...NO_SUBJECTS, accounts });
  return despiteFailures(tx, plan, (safe) => {
    const parameters = new Parameters();
    const isOwn = `${hasSubject({ subjects: plan.accounts }, exact, parameters)} IS TRUE`;
    const text = `SELECT count(*) FILTER (WHERE is_own AND passes)::int AS rows, count(*) FILTER (WHERE is_own AND NOT passes)::int AS spared,
                         count(*) FILTER (WHERE NOT is_own)::int AS "nearMatches"
      FROM (SELECT ${isOwn} AS is_own, ${passes(safe, parameters)} IS TRUE AS passes FROM ${plan.table.sql} t
             WHERE ${hasSubject({ subjects: near.columns }, near.values(), parameters)} AND ${isUncleared(plan.clear)} OFFSET 0) found`;
    return one(tx, text, parameters.values);
  });
}

interface Referred {
  plan: TablePlan;
  policyId: number;
  erasure: Erasure;
  covered: readonly (number | undefined)[];
  /** The tables in the cascade of some policy that the erasure reaches. */
  followed: readonly Relation[];
  /** The plan of each policy that it reaches. */
  all: readonly TablePlan[];
}

/** The rows that refer to the account's rows of one table, and that nothing takes. Every partition counts, with or without the key. */
async function findReferring(
  tx: Sql,
  { plan, policyId, erasure, covered, followed, all: plans }: Referred,
): Promise<Search["unmapped"]> {
  const found: Search["unmapped"] = [];
  const all = await foreignKeysTo(tx, plan.table);
  const text = "SELECT key FROM lapse.erasure_keys WHERE erasure_id = $1 AND policy_id = $2";
  const listed =
    all.length > 0 ? (await tx.query<{ key: string }>(text, [erasure.id, policyId])).map(({ key }) => key) : [];
  for (const keys of Map.groupBy(all, (key) => `${key.referringRoot} ${key.referringColumns}`).values()) {
    const { referringRoot, referringColumns, referredColumns } = keys[0] as KeyConstraint;
    const table = await describeRelation(tx, referringRoot);
    const [column, referred] = [
      findColumn(table, referringColumns[0] ?? ""),
      findColumn(plan.table, referredColumns[0] ?? ""),
    ];
    if (!column || !referred || referringColumns.length > 1) continue;
    const isCovered = covered.some((oid) => areKin(table, oid));
    // A policy that knows a person by this key finds nothing for a request that names them otherwise, as by their address.
    const lookups = plans.flatMap((each) => (areKin(table, each.table.oid) ? each.accounts : []));
    const isKnownByKey =
      lookups.some((each) => !each.via && each.column.name === column.name) &&
      !lookups.some(({ via }) => areKin(plan.table, via?.table.oid));
    if (isCovered && !isKnownByKey) continue;
    const isAccount = plan.accounts.some(({ column, via }) => !via && column.name === referred.name);
    const named = [
      ...(isAccount ? erasure.accounts : []),
      ...(plan.table.primaryKey.join() === referred.name ? listed : []),
    ].filter((key) => !isCovered || !erasure.accounts.includes(key));
    const count = async (from: Relation, by: Column, test = "true"): Promise<number> => {
      const parameters = new Parameters();
      const values = (await canonicalValues(tx, by, named)).filter((value) => value !== null);
      const text = `SELECT count(*)::int AS rows FROM ${from.sql} t WHERE ${hasValue(by, values, parameters)} AND ${test}`;
      return (await one<{ rows: number }>(tx, text, parameters.values)).rows;
    };
    if (named.length === 0) continue;
    // A row that is still there keeps its dependents until it goes itself. And where the key binds every row, none can refer to one that is gone.
    const isFollowed = followed.some((each) => areKin(each, referringRoot));
    const isBound = table.leaves.every(({ oid }) => keys.some(({ referringOids }) => referringOids.includes(oid)));
    if (isBound && (isFollowed || (await count(plan.table, referred)) === 0)) continue;
    const isOrphan = `NOT EXISTS (SELECT FROM ${plan.table.sql} p WHERE p.${referred.sql} ${referred.equals} t.${column.sql}::${referred.typeSql})`;
    const canRead = table.canUseSchema && table.canSelect && !table.hidesRows;
    const rows = canRead ? await count(table, column, isFollowed ? isOrphan : "true") : null;
    if (rows !== 0) found.push({ table: table.sql, rows });
  }
  return found;
}

/** The rows that stand for a person: one whose own key is the account, and one in which others look up an e-mail address. */
export function peopleNamed(
  { store, rules }: Snapshot,
  policy: Policy,
  accounts: readonly string[],
): Promise<Person[]> {
  async function find(tx: Sql): Promise<Person[]> {
    const { plan } = await prepare(tx, policy, rules, false);
    const people: Person[] = [];
    for (const subject of plan.accounts) {
      const { column, via } = subject;
      const table = via?.table ?? plan.table;
      const isKey = table.primaryKey.join() === column.name && !(await refersElsewhere(tx, table, column));
      const named = accounts.filter((account) => isKey || (via && !via.refersToUs && account.includes("@")));
      if (named.length === 0) continue;
      const matcher = await SubjectMatcher.of(tx, [{ ...subject, via: undefined }], {
        ...NO_SUBJECTS,
        accounts: named,
      });
      const [subjects, parameters] = [matcher.columns, new Parameters()];
      const rows = await tx.query<SubjectValues & { key: string }>(
        `SELECT ${rowIdentity({ table, identity: primaryKeyOf(table) })} AS key${subjectColumns(subjects, "t", parameters)}
           FROM ${table.sql} t WHERE ${hasSubject({ subjects }, matcher.values(), parameters)}`,
        parameters.values,
      );
      for (const row of rows)
        for (const account of matcher.subjectsOn(row).accounts)
          people.push({ account, table: table.sql, key: row.key });
    }
    return people;
  }
  return store.database.transaction(find, PATIENT_LIMITS);
}

/** A table whose key is a foreign key only extends another, as a profile does a customer. */
async function refersElsewhere(sql: Sql, { family }: Relation, { number }: Column): Promise<boolean> {
  const text =
    "SELECT FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY($1::oid[]) AND conkey = ARRAY[$2::int2]";
  return (await sql.query(text, [family, number])).length > 0;
}
