import type { Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import { subjectsNamedBy } from "../../../rules/coverage.ts";
import type { Policy, Rules } from "../../../rules/rules.ts";
import type { Answers } from "../catalog/reading.ts";
import type { Relation } from "../catalog/relations.sql.ts";
import { asUnusable, Unusable } from "../catalog/requirements.ts";
import { shapeStamp } from "../catalog/stamps.sql.ts";
import { type Inspection, inspect } from "./inspect.ts";
import { specOf, type TablePlan, tablesEmptiedBy, tablesIn, tablesReadBy } from "./plan.ts";
import type { Prepared } from "./prepared.ts";
import { sharedReading } from "./sharedReading.ts";
import { SubjectMatcher, subjectName } from "./subjects.ts";

/** Sizes, role attributes and other namespaces' policies change without changing the stamp. */
const FRESH_MILLISECONDS = 30_000;
/** Up to this many held values are left out of a scan from the start. With more, only those that a batch has met are. */
const FEW_HELD = 1000;

// A policy is a new object for each revision of the rules, so a change of holds empties this by itself.
const cache = new WeakMap<Policy, Prepared>();

/** By namespace: the relations behind each policy when it was last prepared. Stamping them first usually saves reading the catalog twice. */
const lastRelations = new Map<string, Map<number, number[]>>();

export function relationsBehind(plan: TablePlan): number[] {
  const above = plan.owners.flatMap(({ table, preserving }) => [table, ...preserving.map(({ from }) => from)]);
  return [...tablesIn(plan), ...above, ...tablesReadBy(plan)].flatMap(({ family }) => family);
}

/** What can change while the stamp stays: a table grows, or another policy's name comes to mean this table. */
function shapeOf(plan: TablePlan, obstacle: Unusable | undefined): string {
  const reached = [plan, ...plan.cascade, ...plan.owners];
  return JSON.stringify([
    plan.index,
    plan.hasLargeObjects,
    plan.files.map(({ policy, table }) => [policy, table.oid]),
    obstacle?.message,
    reached.map(({ table, subjects }) => [table.oid, subjects.map(subjectName)]),
    plan.minimums.map(({ name, table }) => [name, table.oid]),
    plan.mapped?.rank,
  ]);
}

async function prepareAnew(sql: Sql, policy: Policy, rules: Rules, locking: boolean): Promise<Prepared> {
  const spec = specOf(policy);
  if (!spec) throw new Unusable("Unreadable", policy.fault ?? "The policy has no version.");
  const earlier = cache.get(policy);
  cache.delete(policy);
  const look = async (answers?: Answers): Promise<Inspection> => {
    const inspection = await inspect(sql, policy, spec, rules, answers);
    if (inspection.lostReach) throw inspection.lostReach;
    return inspection;
  };
  const last = lastRelations.get(rules.namespace) ?? new Map<number, number[]>();
  const { answers, stampBefore } = await sharedReading(sql, rules, () => [...last.values()].flat());
  const first = await look(answers);
  if (locking) await lockTables(sql, first.plan);
  const stamp = await shapeStamp(sql, relationsBehind(first.plan));
  lastRelations.set(rules.namespace, last.set(policy.id, relationsBehind(first.plan)));
  const shape = shapeOf(first.plan, first.lostRule ?? first.unfit);
  if (earlier?.stamp === stamp && shapeOf(earlier.plan, earlier.obstacle) === shape) {
    earlier.hints.checkedAt = performance.now();
    cache.set(policy, earlier);
    return earlier;
  }
  // The plan must be read after its stamp, or a change between the two would go unnoticed.
  // The first plan will do only if the stamp from before it is unchanged.
  const { plan, unfit, lostRule } = stampBefore(relationsBehind(first.plan)) === stamp ? first : await look();
  const held = subjectsNamedBy(rules.holds.holds);
  const heldMatchers = new Map<Relation, SubjectMatcher>();
  for (const { table, subjects } of [plan, ...plan.cascade, ...plan.owners])
    if (!heldMatchers.has(table)) heldMatchers.set(table, await SubjectMatcher.of(sql, subjects, held));
  const heldMatcher = heldMatchers.get(plan.table) as SubjectMatcher;
  const named = subjectsNamedBy([...rules.holds.holds, ...rules.released.holds]);
  const matcher = rules.released.holds.length === 0 ? heldMatcher : await SubjectMatcher.of(sql, plan.subjects, named);
  const metHeld = heldMatcher
    .values()
    .map((values, index) => new Set(values.length > FEW_HELD || plan.subjects[index]?.via ? [] : values));
  const prepared = {
    spec,
    plan: { ...plan, subjects: matcher.columns },
    matcher,
    heldMatcher,
    heldMatchers,
    obstacle: lostRule ?? unfit,
    stamp,
    hints: {
      dropRetries: new Map(),
      busyUntil: 0,
      metHeld,
      claimedTo: -Infinity,
      begun: [],
      unfinished: [],
      vetoes: 0,
      carefulBatches: 0,
      checkedAt: performance.now(),
    },
  };
  cache.set(policy, prepared);
  return prepared;
}

/**
 * The policy's plan as the catalog now has it. It needs a transaction. With `locking`, it stays so until the transaction ends:
 * a foreign key added a moment ago could otherwise cascade into a table that nobody listed.
 */
export async function prepare(
  sql: Sql,
  policy: Policy,
  rules: Rules,
  locking: boolean,
  freshFor = FRESH_MILLISECONDS,
): Promise<Prepared> {
  const cached = cache.get(policy);
  if (!cached || performance.now() - cached.hints.checkedAt > freshFor) return prepareAnew(sql, policy, rules, locking);
  if (locking) {
    await lockTables(sql, cached.plan).catch((error) => {
      cache.delete(policy);
      throw error;
    });
  }
  const stamp = await shapeStamp(sql, relationsBehind(cached.plan));
  return stamp === cached.stamp ? cached : prepareAnew(sql, policy, rules, locking);
}

export function prepareToRead(snapshot: Snapshot, policy: Policy, freshFor?: number): Promise<Prepared | Unusable> {
  const { store, rules } = snapshot;
  return store.database.transaction((tx) => prepare(tx, policy, rules, false, freshFor)).catch(asUnusable);
}

/** Keeps the tables' columns and keys as they are until the batch ends, and gives way quickly to the application's own locks. */
async function lockTables(tx: Sql, plan: TablePlan): Promise<void> {
  const emptied = plan.write === "delete" ? tablesEmptiedBy(plan) : [];
  // LOCK TABLE needs a right on the whole table. Planning an update takes the same lock with a right on one column.
  const locks = tablesIn(plan).map((table) =>
    emptied.includes(table)
      ? `LOCK TABLE ${table.sql} IN ROW EXCLUSIVE MODE`
      : `EXPLAIN UPDATE ${table.sql} SET ${table.columns.find(({ canUpdate }) => canUpdate)?.sql} = DEFAULT`,
  );
  const { moves = [], trouble } = plan.archive ?? {};
  if (!trouble) locks.push(...moves.map(({ to }) => `LOCK TABLE ${to.sql} IN ROW EXCLUSIVE MODE`));
  await tx.query(`SET LOCAL lock_timeout = 500; ${locks.join("; ")}`);
}
