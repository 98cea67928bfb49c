import { one, type Sql } from "../../../db/database.ts";
import type { Search } from "../../../expiry/reporting.ts";
import type { Erasure } from "../../../rules/erasure.ts";
import { foreignKeysTo, type KeyConstraint } from "../catalog/foreignKeys.sql.ts";
import { areKin, type Column, describeRelation, type Relation } from "../catalog/relations.sql.ts";
import { findColumn } from "../catalog/requirements.ts";
import type { TablePlan } from "../plan/plan.ts";
import { canonicalValues } from "../plan/subjects.ts";
import { hasValue } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";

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
export async function findReferring(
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
