import type { Sql } from "../../../db/database.ts";
import { subjectsNamedBy } from "../../../rules/coverage.ts";
import type { RowFacts } from "../../../rules/facts.ts";
import { currentVersion, type Policy, type Rules } from "../../../rules/rules.ts";
import type { TableSpec } from "../../../rules/tablePolicy.ts";
import type { Cascade, Link } from "../cascade/cascade.ts";
import { type Relation, shapeStamp } from "../catalog/relations.sql.ts";
import { Unusable } from "../catalog/unusable.ts";
import type { WholeRow } from "../reports/lookups.sql.ts";
import { lockTables, type RawRow } from "../scan/rows.sql.ts";
import type { RowLocation } from "../sql/locations.sql.ts";
import { type Inspection, inspect } from "./inspect.ts";
import { type TablePlan, tablesIn, tablesReadBy } from "./plan.ts";
import { subjectName } from "./subjectColumns.ts";
import { SubjectMatcher } from "./subjects.ts";

/** Sizes, role attributes and other namespaces' policies change without changing the stamp. */
const FRESH_MILLISECONDS = 30_000;
/** So many values cost a statement little, and spare the batch that would meet them after each change of rules. */
const FEW_HELD = 1000;

/** A table policy made ready for one revision of its namespace's rules. */
export interface Prepared {
  spec: TableSpec;
  plan: TablePlan;
  /** For holds in force and those lately released, and for open erasures. */
  matcher: SubjectMatcher;
  /** For holds in force alone. */
  heldMatcher: SubjectMatcher;
  /** The same for the table, each in its cascade, and each owner. */
  heldMatchers: Map<Relation, SubjectMatcher>;
  /** Why nothing may be deleted, though the table can be read. */
  obstacle: Unusable | undefined;
  /** When each partition that could not be dropped is next tried. */
  dropRetries: Map<number, number>;
  /** The table was too busy for a drop, so none is tried until then. */
  busyUntil: number;
  /** For each subject column, the held values met so far, or all if they are few. Batches leave those rows in the database. */
  metHeld: Set<string>[];
  /** The end of the last window that a batch of this process took. The next starts there, and not at the high-water mark. */
  claimedTo: number;
  stamp: string;
  madeAt: number;
}

export interface Row extends RowFacts, RowLocation {
  id: string;
  raw: RawRow & WholeRow;
  prepared: Pick<Prepared, "plan"> & Partial<Prepared>;
  note?: string;
  /** What the batch that has it locked would touch. */
  cascade?: Cascade;
  linked?: Link | undefined;
  /** Why the batch left it, though the verdict would have let it go. */
  blockedBy?: string | undefined;
  isGone?: boolean;
  /** An erasure's list keeps track of it, and not the policy's blocked rows. */
  isListed?: boolean;
  /** It stands for every row of this partition. */
  partition?: { table: Relation; rows: number };
}

export function toRow(raw: RawRow, matcher: SubjectMatcher, prepared: Row["prepared"]): Row {
  const { accounts, conversations, records } = matcher.subjectsOn(raw);
  return {
    source: "table",
    accounts,
    conversations,
    records,
    acceptedAt: null,
    clockAt: raw.clock,
    minimumClocks: raw.minimums && minimumClocksOf(prepared.plan, prepared.plan.table, raw.minimums),
    relation: raw.relation,
    ctid: raw.ctid,
    id: raw.id,
    raw,
    prepared,
  };
}

/** The clocks that `minimumClocks` selected from a table, by their minimum's name. */
export function minimumClocksOf(
  plan: TablePlan,
  table: Relation,
  clocks: readonly (number | null)[],
): Record<string, number> {
  const own = plan.minimums.filter((minimum) => minimum.table === table);
  return Object.fromEntries(
    own.flatMap(({ name }, index) => (clocks[index] === null ? [] : [[name, Number(clocks[index])]])),
  );
}

// A policy is a new object for each revision of the rules, so a change of holds empties this by itself.
const cache = new WeakMap<Policy, Prepared>();

/** The relations behind each policy when it was last prepared. A wrong guess costs only a second look. */
const lastRelations = new Map<string, number[]>();

export function relationsBehind(plan: TablePlan): number[] {
  const above = plan.owners.flatMap(({ table, preserving }) => [table, ...preserving.map(({ from }) => from)]);
  return [...tablesIn(plan), ...above, ...tablesReadBy(plan)].flatMap(({ family }) => family);
}

function stampOf(sql: Sql, plan: TablePlan): Promise<string> {
  return shapeStamp(sql, relationsBehind(plan));
}

/** What can change while the stamp stays: a table grows, or another policy's name comes to mean this table. */
function shapeOf(plan: TablePlan, obstacle: Unusable | undefined): string {
  const reach = [plan, ...plan.cascade, ...plan.owners].map(({ table, subjects }) => [
    table.oid,
    subjects.map(subjectName),
  ]);
  return JSON.stringify([
    plan.index,
    plan.hasLargeObjects,
    plan.files.map(({ policy, table }) => [policy, table.oid]),
    obstacle?.message,
    reach,
    plan.minimums.map(({ name, table }) => [name, table.oid]),
  ]);
}

async function prepareAnew(sql: Sql, policy: Policy, rules: Rules, locking: boolean): Promise<Prepared> {
  const spec = currentVersion(policy)?.spec.table;
  if (!spec) throw new Unusable("Unreadable", policy.fault ?? "The policy has no version.");
  const earlier = cache.get(policy);
  cache.delete(policy);
  const look = async (): Promise<Inspection> => {
    const inspection = await inspect(sql, policy.name, spec, rules);
    if (inspection.lostReach) throw inspection.lostReach;
    return inspection;
  };
  const key = `${rules.namespace}/${policy.id}`;
  const guess = lastRelations.get(key);
  const stampBefore = guess && (await shapeStamp(sql, guess));
  const first = await look();
  if (locking) await lockTables(sql, first.plan);
  const stamp = await stampOf(sql, first.plan);
  lastRelations.set(key, relationsBehind(first.plan));
  if (
    earlier?.stamp === stamp &&
    shapeOf(earlier.plan, earlier.obstacle) === shapeOf(first.plan, first.lostRule ?? first.unfit)
  ) {
    earlier.madeAt = performance.now();
    cache.set(policy, earlier);
    return earlier;
  }
  // The look that counts comes after a stamp like this one, so that any change since shows as a changed stamp.
  const { plan, unfit, lostRule } = stampBefore === stamp ? first : await look();
  const held = subjectsNamedBy(rules.holds.holds);
  const heldMatchers = new Map<Relation, SubjectMatcher>();
  for (const { table, subjects } of [plan, ...plan.cascade, ...plan.owners])
    if (!heldMatchers.has(table)) heldMatchers.set(table, await SubjectMatcher.of(sql, subjects, held));
  const heldMatcher = heldMatchers.get(plan.table) as SubjectMatcher;
  const named = subjectsNamedBy([...rules.holds.holds, ...rules.released.holds]);
  const accounts = [...new Set([...named.accounts, ...rules.erasures.accountsIn(policy.id)])];
  const isSame = rules.released.holds.length === 0 && accounts.length === held.accounts.length;
  const matcher = isSame ? heldMatcher : await SubjectMatcher.of(sql, plan.subjects, { ...named, accounts });
  const prepared = {
    spec,
    plan: { ...plan, subjects: matcher.columns },
    matcher,
    heldMatcher,
    heldMatchers,
    obstacle: lostRule ?? unfit,
    dropRetries: new Map(),
    busyUntil: 0,
    metHeld: heldMatcher
      .values()
      .map((values, index) => new Set(values.length > FEW_HELD || plan.subjects[index]?.via ? [] : values)),
    claimedTo: -Infinity,
    stamp,
    madeAt: performance.now(),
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
  if (!cached || performance.now() - cached.madeAt > freshFor) return prepareAnew(sql, policy, rules, locking);
  if (locking) {
    await lockTables(sql, cached.plan).catch((error) => {
      cache.delete(policy);
      throw error;
    });
  }
  return (await stampOf(sql, cached.plan)) === cached.stamp ? cached : prepareAnew(sql, policy, rules, locking);
}
