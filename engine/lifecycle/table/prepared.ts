import { subjectsNamedBy } from "../../rules/coverage.ts";
import type { RowFacts } from "../../rules/facts.ts";
import { currentVersion, type Policy, type Rules } from "../../rules/rules.ts";
import type { TableSpec } from "../../rules/tablePolicy.ts";
import type { Sql } from "../../store/database.ts";
import { shapeStamp } from "../../store/table/catalog.ts";
import type { Place } from "../../store/table/expressions.ts";
import { dependentPaths, type Layout, type SubjectColumn, tablesIn } from "../../store/table/layout.ts";
import { lockTables, type RawRow } from "../../store/table/rows.ts";
import type { WholeRow } from "../../store/table/scans.ts";
import { inspect } from "./inspect.ts";
import { SubjectMatcher } from "./subjects.ts";
import { Unfit } from "./unfit.ts";

/** Sizes, role attributes and other namespaces' policies change without changing the stamp. */
const FRESH_MILLISECONDS = 30_000;

/** A table policy made ready for one revision of its namespace's rules. */
export interface Prepared {
  spec: TableSpec;
  layout: Layout;
  /** For holds in force and those lately released. */
  matcher: SubjectMatcher;
  /** For holds in force alone. */
  heldMatcher: SubjectMatcher;
  /** The same for each dependent's and owner's subject columns. The owners from one table share theirs. */
  relatedMatchers: Map<SubjectColumn[], SubjectMatcher>;
  /** For each subject column, the held values met so far. Later batches leave those rows in the database. */
  metHeld: Set<string>[];
  /** The end of the last window that a batch of this process took. The next starts there, and not at the front. */
  claimedTo: number;
  stamp: string;
  madeAt: number;
}

export interface Row extends RowFacts, Place {
  id: string;
  raw: RawRow & WholeRow;
  prepared: Pick<Prepared, "layout"> & Partial<Prepared>;
  note?: string;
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
    relation: raw.relation,
    ctid: raw.ctid,
    id: raw.id,
    raw,
    prepared,
  };
}

// A policy is a new object for each revision of the rules, so a change of holds empties this by itself.
const cache = new WeakMap<Policy, Prepared>();

function stampOf(sql: Sql, layout: Layout): Promise<string> {
  const above = layout.owners.flatMap(({ table, path }) => [table, ...path.map(({ from }) => from)]);
  return shapeStamp(
    sql,
    [...tablesIn(layout), ...above].flatMap(({ family }) => family),
  );
}

async function prepareAnew(sql: Sql, policy: Policy, rules: Rules, locking: boolean): Promise<Prepared> {
  const spec = currentVersion(policy)?.spec.table;
  if (!spec) throw new Unfit("Unreadable", policy.fault ?? "The policy has no version.");
  const earlier = cache.get(policy);
  cache.delete(policy);
  const look = async (): Promise<Layout> => {
    const { layout, lostReach } = await inspect(sql, policy.name, spec, rules);
    if (lostReach) throw lostReach;
    return layout;
  };
  const first = await look();
  if (locking) await lockTables(sql, first);
  // The stamp is taken before the look that counts, so a change in between shows as a changed stamp later.
  const stamp = await stampOf(sql, first);
  if (earlier?.stamp === stamp) {
    earlier.madeAt = performance.now();
    cache.set(policy, earlier);
    return earlier;
  }
  const layout = await look();
  const held = subjectsNamedBy(rules.holds.holds);
  const heldMatcher = await SubjectMatcher.of(sql, layout.subjects, held);
  const relatedMatchers = new Map([[layout.subjects, heldMatcher]]);
  for (const { subjects } of [
    ...dependentPaths(layout.dependents).flatMap((path) => path.slice(-1)),
    ...layout.owners,
  ]) {
    if (!relatedMatchers.has(subjects)) relatedMatchers.set(subjects, await SubjectMatcher.of(sql, subjects, held));
  }
  const matcher =
    rules.released.holds.length === 0
      ? heldMatcher
      : await SubjectMatcher.of(sql, layout.subjects, subjectsNamedBy([...rules.holds.holds, ...rules.released.holds]));
  const prepared = {
    spec,
    layout,
    matcher,
    heldMatcher,
    relatedMatchers,
    metHeld: layout.subjects.map(() => new Set<string>()),
    claimedTo: -Infinity,
    stamp,
    madeAt: performance.now(),
  };
  cache.set(policy, prepared);
  return prepared;
}

/**
 * The policy's layout as the catalog now has it. With `locking`, it stays so until the transaction ends:
 * a foreign key added a moment ago could otherwise cascade into a table that nobody listed.
 */
export async function prepare(sql: Sql, policy: Policy, rules: Rules, locking: boolean): Promise<Prepared> {
  const cached = cache.get(policy);
  if (!cached || performance.now() - cached.madeAt > FRESH_MILLISECONDS)
    return prepareAnew(sql, policy, rules, locking);
  if (locking) {
    await lockTables(sql, cached.layout).catch((error) => {
      cache.delete(policy);
      throw error;
    });
  }
  return (await stampOf(sql, cached.layout)) === cached.stamp ? cached : prepareAnew(sql, policy, rules, locking);
}
