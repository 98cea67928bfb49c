import { type Database, PATIENT_LIMITS } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { PersonRows } from "../../../expiry/reporting.ts";
import { liveMap } from "../../../rules/mapPolicies.ts";
import { policiesOf } from "../../../rules/rules.ts";
import { asTexts, wholeDependents } from "../cascade/related.sql.ts";
import { areKin, type Relation } from "../catalog/relations.sql.ts";
import { Unusable } from "../catalog/requirements.ts";
import { isPersonKey } from "../map/links.ts";
import { type Owning, owningOf, ownRowsOf } from "../map/owning.ts";
import { readWholeMap } from "../map/read.ts";
import { type ForeignKey, type MappedTable, mergeKeys, specOf, type TablePlan } from "../plan/plan.ts";
import { prepareToRead } from "../plan/prepare.ts";
import { pagesOf, type WholeRow } from "../scan/lookups.sql.ts";
import { joins } from "../sql/fragments.sql.ts";
import { Parameters } from "../sql/parameters.ts";

const PAGE = 500;

/** For `find` and `export`. It takes the rows that an erasure would, with those that it would leave, and none that may be someone else's. */
export async function* rowsOfPeople(snapshot: Snapshot, accounts: readonly string[]): AsyncIterable<PersonRows> {
  const {
    store: { database },
    rules,
  } = snapshot;
  const map = liveMap(rules) && (await database.transaction((tx) => readWholeMap(tx, rules), PATIENT_LIMITS));
  for (const mapped of map?.tables ?? [])
    yield* rowsWhere(database, mapped.table, await belongingTo(database, mapped, accounts));

  const plans: TablePlan[] = [];
  for (const policy of policiesOf(rules, "table")) {
    if (policy.deleted || !specOf(policy)?.subjects.accounts.length) continue;
    const prepared = await prepareToRead(snapshot, policy);
    if (prepared instanceof Unusable) throw new Unusable(prepared.reason, `Policy ${policy.name}: ${prepared.message}`);
    if (!map?.tables.some(({ table }) => areKin(table, prepared.plan.table.oid))) plans.push(prepared.plan);
  }
  for (const same of Map.groupBy(plans, ({ table }) => table.oid).values()) {
    const { isOwn } = await owningOf(database, { accounts: same.flatMap((plan) => plan.accounts) }, accounts);
    // A dependent that has accounts of its own, as a comment under a post has, is not the parent's owner's.
    const isOthers = ({ oid }: Relation): boolean =>
      [...plans, ...(map?.tables ?? [])].some(({ table }) => areKin(table, oid));
    const keys = mergeKeys(same.flatMap(({ preserving }) => preserving)).filter(({ from }) => !isOthers(from));
    yield* rowsWhere(database, (same[0] as TablePlan).table, isOwn, keys);
  }
}

/** It joins its way down from the person. Pinning the keys on the way, as an erasure does, would take memory for each row. */
async function belongingTo(
  database: Database,
  mapped: MappedTable,
  accounts: readonly string[],
): Promise<Owning["isOwn"]> {
  const own = await ownRowsOf(database, mapped, accounts);
  const tests = own.isEmpty ? [] : [own.isOwn];
  for (const { parent } of mapped.links) {
    if (!parent?.comparisons || (isPersonKey(parent) && parent.mapped.links.length === 0)) continue;
    const [isAbove, join] = [
      await belongingTo(database, parent.mapped, accounts),
      joins(parent.comparisons, "above", "t", "down"),
    ];
    tests.push(
      (parameters) =>
        `EXISTS (SELECT FROM (SELECT * FROM ${parent.mapped.table.sql} t WHERE ${isAbove(parameters)}) above WHERE ${join})`,
    );
  }
  if (tests.length <= 1) return tests[0] ?? own.isOwn;
  // With OR, Postgres would read the whole table.
  return (parameters) => {
    const found = tests.map((test) => `SELECT t.tableoid, t.ctid FROM ${mapped.table.sql} t WHERE ${test(parameters)}`);
    return `(t.tableoid, t.ctid) IN (${found.join(" UNION ALL ")})`;
  };
}

async function* rowsWhere(
  database: Database,
  table: Relation,
  test: Owning["isOwn"],
  keys: readonly ForeignKey[] = [],
): AsyncIterable<PersonRows> {
  for (const { sql } of [table, ...keys.map(({ from }) => from)]) yield { table: sql, rows: [] };
  const parameters = new Parameters();
  const text = `SELECT ${asTexts("t")} AS row, ${wholeDependents(keys)} AS dependents FROM ${table.sql} t WHERE ${test(parameters)}`;
  for await (const page of pagesOf<Required<Pick<WholeRow, "row" | "dependents">>>(
    database,
    text,
    parameters.values,
    PAGE,
  )) {
    yield { table: table.sql, rows: page.map(({ row }) => row) };
    for (const [name, own] of Map.groupBy(
      page.flatMap(({ dependents }) => dependents),
      (each) => each.table,
    ))
      yield { table: name, rows: own.map(({ row }) => row) };
  }
}
