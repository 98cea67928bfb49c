import type { Sql } from "../../../db/database.ts";
import type { Batch } from "../../../expiry/engine.ts";
import type { Holdable } from "../../../rules/coverage.ts";
import type { ForeignKey, MinimumOn } from "../plan/plan.ts";
import type { Prepared } from "../plan/prepared.ts";
import { NO_SUBJECTS, type SubjectMatcher } from "../plan/subjects.ts";
import { HELD_DEPENDENT, HELD_PARENT, MINIMUM } from "../scan/progress.sql.ts";
import { type Clocks, minimumClocksOf, type Row } from "../scan/row.ts";
import type { SubjectValues } from "../scan/rows.sql.ts";
import { despiteFailures } from "../sql/failures.sql.ts";
import { type RowKey, rowKey, rowsIn } from "../sql/locations.sql.ts";
import { Cascade } from "./cascade.ts";
import {
  findReferred,
  findReferrers,
  lockReferrers,
  readClocksThrough,
  readMinimumClocks,
  subjectsAbove,
} from "./related.sql.ts";

/** A row is blocked if it has more dependents than this, or if they lie more levels deep. */
const MOST_DEPENDENTS = 1_000_000;
const MOST_LEVELS = 1000;
const DEPENDENTS_PER_BATCH = 20_000;

/**
 * Locks what deleting these rows would touch, and tells each row of the held ones among it, for the verdict.
 * It returns the first of the rows: as many as touch no more than a batch's share of others, and at least one.
 */
export async function traceRows(
  { tx, rules, now }: Pick<Batch, "tx" | "rules" | "now">,
  prepared: Prepared,
  rows: Row[],
): Promise<Row[]> {
  const { keys, owners, minimums } = prepared.plan;
  if (keys.length + owners.length + minimums.length === 0) return rows;
  const budget = Math.min(DEPENDENTS_PER_BATCH, prepared.spec.maxRowsPerSecond ?? Infinity);
  // What lies below a held row is not locked, since nothing there will be deleted for it.
  const unheld = rows.filter((row) => rules.holds.covering(row).length === 0);
  let candidates = unheld.map(rowKey);
  let cascade: Cascade | undefined;
  for (;;) {
    cascade = await trace(tx, prepared, candidates, candidates.length > 1 ? budget : MOST_DEPENDENTS);
    if (cascade || candidates.length === 1) break;
    candidates = candidates.slice(0, Math.ceil(candidates.length / 4));
  }
  cascade ??= Cascade.blocked(candidates, "TooManyDependents");
  const clocks = await noteMinimums(tx, prepared, cascade, now);
  const linked = cascade.linkedSubjects();
  const traced = new Set(candidates);
  const firstLeft = unheld[candidates.length];
  return rows.slice(0, firstLeft && rows.indexOf(firstLeft)).map((row) => {
    const key = rowKey(row);
    if (!traced.has(key)) return row;
    const link = linked.get(key);
    return { ...row, cascade, linked: link, minimumClocks: link?.minimumClocks ?? clocks.get(key) };
  });
}

/** Locks parents before their dependents, so that a row cannot gain a dependent after they have been read. */
async function trace(
  tx: Sql,
  prepared: Prepared,
  candidates: readonly RowKey[],
  budget: number,
): Promise<Cascade | undefined> {
  const cascade = new Cascade(candidates);
  for (let level = candidates, depth = 0; level.length > 0; level = await nextLevel(tx, prepared, cascade), depth++) {
    if (depth > MOST_LEVELS) return undefined;
    for (const key of prepared.plan.keys) {
      const parents = rowsIn(level, key.toOids);
      if (parents.length === 0) continue;
      if (key.effect === "block") {
        for (const { parent, row } of await findReferrers(tx, key, parents, candidates)) {
          if (row === null) cascade.block(parent, `ForeignKey ${key.name}`);
          else cascade.need(parent, row, `ForeignKey ${key.name}`);
        }
      } else if (!(await follow(tx, prepared, cascade, key, parents, budget - cascade.links))) return undefined;
    }
  }
  await noteOwners(tx, prepared, cascade);
  return cascade;
}

/** The next rows to explore. When none is left, it decides which claimed rows go too, and returns those. */
async function nextLevel(tx: Sql, { plan }: Prepared, cascade: Cascade): Promise<RowKey[]> {
  const level = cascade.takeUnexplored();
  const undecided = level.length > 0 ? [] : cascade.undecided();
  if (undecided.length === 0) return level;
  // A row of the policy's own table belongs to no dependent.
  const own = new Set(rowsIn(undecided, plan.table.family));
  const dependents = undecided.filter((row) => !own.has(row));
  const owners = new Map<RowKey, RowKey[]>();
  const byTable = new Map(plan.keys.flatMap(({ from, ownership }) => (ownership ? [[from, ownership]] : [])));
  for (const [{ family }, ownership] of byTable) {
    const rows = rowsIn(dependents, family);
    const found = rows.length > 0 ? await findReferred(tx, ownership, rows) : [];
    for (const [row, all] of Map.groupBy(found, (each) => each.row)) {
      const above = all.filter(({ isAbove }) => isAbove);
      const referredRows = (above.length > 0 ? above : all).map(({ referred }) => referred);
      owners.set(row, referredRows);
    }
  }
  cascade.decide(owners);
  return cascade.takeUnexplored();
}

/** False if more than `most` rows refer to the parents. */
async function follow(
  tx: Sql,
  { heldMatchers }: Prepared,
  cascade: Cascade,
  key: ForeignKey,
  parents: readonly RowKey[],
  most: number,
): Promise<boolean> {
  const matcher = heldMatchers.get(key.from) as SubjectMatcher;
  const found = await lockReferrers(tx, key, matcher.columns, parents, most);
  for (const [parent, groups] of Map.groupBy(found ?? [], (group) => group.parent)) {
    let unlocked = groups[0]?.total ?? 0;
    for (const group of groups) {
      const rows = group.rows?.split(" ") ?? [];
      unlocked -= rows.length;
      cascade.link(parent, key, rows);
      const subjects = namedOn(group, matcher);
      if (subjects) cascade.noteSubjects(rows, { ...subjects, cause: HELD_DEPENDENT });
    }
    if (unlocked > 0) cascade.block(parent, "Locked");
  }
  return found !== undefined;
}

async function noteOwners(tx: Sql, { plan, heldMatchers }: Prepared, cascade: Cascade): Promise<void> {
  for (const owner of plan.owners) {
    const matcher = heldMatchers.get(owner.table) as SubjectMatcher;
    const below = owner.preserving.flatMap(({ fromOids }) => fromOids);
    const rows = rowsIn(cascade.touched(), below);
    if (rows.length === 0 || matcher.isEmpty) continue;
    for (const group of await subjectsAbove(tx, { ...owner, subjects: matcher.columns }, rows)) {
      const subjects = namedOn(group, matcher);
      if (subjects) cascade.noteSubjects(group.rows.split(" "), { ...subjects, cause: HELD_PARENT });
    }
  }
}

/** Returns the clocks of every touched row under the minimums that cover it. */
async function noteMinimums(tx: Sql, { plan }: Prepared, cascade: Cascade, now: number): Promise<Map<RowKey, Clocks>> {
  const found = new Map<RowKey, Clocks>();
  const touched = cascade.touched();
  for (const table of new Set(plan.minimums.flatMap((minimum) => (minimum.through ? [] : minimum.table)))) {
    const rows = rowsIn(touched, table.family);
    if (rows.length === 0) continue;
    for (const { key, clocks } of await despiteFailures(tx, plan, (safe) => readMinimumClocks(tx, safe, table, rows)))
      found.set(key, minimumClocksOf(plan, table, clocks));
  }
  for (const [index, { name, through }] of touched.length > 0 ? plan.minimums.entries() : []) {
    if (!through) continue;
    for (const { key, clock } of await despiteFailures(tx, plan, (safe) =>
      readClocksThrough(tx, safe.minimums[index] as MinimumOn, touched),
    ))
      found.set(key, { ...found.get(key), [name]: Math.max(clock, found.get(key)?.[name] ?? clock) });
  }
  for (const [key, minimumClocks] of found) {
    const keeping = plan.minimums.find(({ name, minAge }) => (minimumClocks[name] ?? -Infinity) + minAge > now);
    if (keeping)
      cascade.noteSubjects([key], { ...NO_SUBJECTS, acceptedAt: null, cause: MINIMUM + keeping.name, minimumClocks });
  }
  return found;
}

/** The row's subjects that some hold names, if it has any. */
function namedOn(row: SubjectValues, matcher: SubjectMatcher): Holdable | undefined {
  const subjects = matcher.subjectsOn(row);
  return Object.values(subjects).some((named) => named.length > 0) ? { ...subjects, acceptedAt: null } : undefined;
}
