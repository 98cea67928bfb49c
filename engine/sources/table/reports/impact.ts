import { type Database, PATIENT_LIMITS, type Sql } from "../../../db/database.ts";
import type { Snapshot } from "../../../db/store.ts";
import type { Objection, Proposal } from "../../../expiry/reporting.ts";
import { mergeCounts, sumOf } from "../../../rules/count.ts";
import { subjectsNamedBy } from "../../../rules/coverage.ts";
import { DAY } from "../../../rules/duration.ts";
import { addImpacts, countChange, type Impact, NO_IMPACT, totalNeeded } from "../../../rules/guard.ts";
import type { Policy } from "../../../rules/rules.ts";
import { currentVersion } from "../../../rules/rules.ts";
import { tableReadings } from "../../../rules/sqlName.ts";
import { isSoftDelete, servesErasureAlone, type TableSpec } from "../../../rules/tablePolicy.ts";
import { verdict } from "../../../rules/verdict.ts";
import { dropsAction } from "../actions/actions.ts";
import { countRows } from "../catalog/relations.sql.ts";
import { asUnusable, Unusable } from "../catalog/requirements.ts";
import { owningOf } from "../map/owning.ts";
import { admitOne, agreeOn } from "../plan/admit.ts";
import { inspect } from "../plan/inspect.ts";
import { proposalsBySchema, proposesTemplate, type TableProposal } from "../plan/parts.ts";
import { specOf, type TablePlan, tablesEmptiedBy } from "../plan/plan.ts";
import { prepare } from "../plan/prepare.ts";
import { SubjectMatcher } from "../plan/subjects.ts";
import { countRowsOf } from "../scan/erasureList.sql.ts";
import { type ProposedRow, proposedRows } from "../scan/lookups.sql.ts";
import { rowFacts } from "../scan/row.ts";
import { positionAt } from "../sql/clock.sql.ts";
import { despiteFailures, guarded, orGuarded } from "../sql/failures.sql.ts";
import { type RowKey, relationOf, rowKey } from "../sql/locations.sql.ts";

/** Beyond this many rows, a dependent that two parents share counts twice. */
const MOST_REMEMBERED = 5_000_000;

/** A template's is the sum over the schemas that it fits, by the tables' names alone. */
export async function tableImpact(proposal: Proposal): Promise<Impact> {
  if (!proposesTemplate(proposal)) return impactOnTable(proposal);
  const impacts = [...(await assessSchemas(proposal)).values()].filter((outcome) => "total" in outcome);
  const byName = impacts.flatMap(({ byTable = {} }) => Object.entries(byTable));
  const byTable = mergeCounts(byName.map(([table, rows]) => ({ [tableReadings(table)[0]?.name ?? table]: rows })));
  return { ...impacts.reduce(addImpacts, NO_IMPACT), byTable };
}

export async function assessSchemas(proposal: Proposal): Promise<Map<string, Impact | Objection>> {
  const outcomes = new Map<string, Impact | Objection>();
  for (const [schema, part] of await proposalsBySchema(proposal))
    outcomes.set(schema, (await admitOne(part)).objection ?? (await impactOnTable(part).catch(asUnusable)));
  return outcomes;
}

/** Dependents count as records too: they are destroyed as surely as their parent. */
async function impactOnTable(proposal: TableProposal): Promise<Impact> {
  const { store, rules, now, current, proposed } = proposal;
  const { database } = store;
  const [before, after] = [current.deleted ? undefined : specOf(current), specOf(proposed) as TableSpec];
  const actsAlike =
    before &&
    !dropsAction(before, after) &&
    agreeOn(before, after, ["cascade", "children", "clear", ...(isSoftDelete(after) ? (["stamp"] as const) : [])]);
  const isLonger =
    actsAlike && agreeOn(before, after, ["name", "clock", "where", "condition"]) && after.maxAge >= before.maxAge;
  if (isLonger || servesErasureAlone(after)) return { ...NO_IMPACT };

  const look = (spec: TableSpec): Promise<TablePlan> =>
    database.transaction(async (tx) => (await inspect(tx, proposed, spec, rules, proposal.answers)).plan);
  const plan = await look(after);
  const earlier = actsAlike ? await look(before).catch(asUnusable) : undefined;
  const comparable = earlier instanceof Unusable || earlier?.table.oid !== plan.table.oid ? undefined : earlier;
  const matcher = await SubjectMatcher.of(database, plan.subjects, subjectsNamedBy(rules.holds.holds));
  const total = await countAllRows(database, plan);
  // No zone is a whole day from UTC.
  const end = positionAt(plan, now + DAY - after.maxAge + 1, DAY);
  return orGuarded(async (isGuarded) => {
    const [counts, tally] = [{ ...NO_IMPACT, total }, new Tally(plan)];
    const asked = { ...plan, subjects: matcher.columns };
    const compared = isGuarded ? comparable && guarded(comparable, true) : comparable;
    for await (const page of proposedRows(database, isGuarded ? guarded(asked) : asked, compared, end)) {
      for (const raw of page) {
        const row = rowFacts(raw, plan, matcher);
        const was = verdict({ ...row, clockAt: raw.currentClock }, current, rules);
        const uncounted = tally.uncounted(raw);
        const records = uncounted.reduce((sum, { rows }) => sum + rows, 0);
        if (countChange(counts, was, verdict(row, proposed, rules, now), now, records)) tally.add(uncounted);
      }
    }
    return { ...counts, byTable: tally.byTable };
  });
}

export async function erasureImpact(
  { store: { database }, rules }: Snapshot,
  policy: Policy,
  accounts: readonly string[],
): Promise<Pick<Impact, "withinHour" | "total">> {
  async function count(tx: Sql): Promise<Pick<Impact, "withinHour" | "total">> {
    const { plan } = await prepare(tx, policy, rules, false);
    const owning = await owningOf(tx, plan, accounts);
    const withinHour = owning.isEmpty ? 0 : await despiteFailures(tx, plan, (safe) => countRowsOf(tx, safe, owning));
    // The table is counted only as far as the guard needs, so that the cost follows the person's rows.
    const most = totalNeeded(withinHour, currentVersion(policy)?.spec.guard, policy.schema !== undefined);
    const totals = await Array.fromAsync(most > 0 ? tablesEmptiedBy(plan) : [], (table) => countRows(tx, table, most));
    return { withinHour, total: sumOf(totals, Number) };
  }
  return database.transaction(count, PATIENT_LIMITS);
}

async function countAllRows(database: Database, plan: TablePlan): Promise<number> {
  let total = 0;
  for (const table of tablesEmptiedBy(plan))
    total += await database.transaction((tx) => countRows(tx, table), PATIENT_LIMITS);
  return total;
}

interface Part {
  relation: number;
  rows: number;
  key?: RowKey;
}

/** Counts rows by their table, each once. */
class Tally {
  readonly byTable: Record<string, number>;
  readonly #tableOf: Map<number, string>;
  readonly #counted = new Set<RowKey>();

  constructor(plan: TablePlan) {
    const tables = tablesEmptiedBy(plan);
    this.byTable = Object.fromEntries(tables.map(({ sql }) => [sql, 0]));
    this.#tableOf = new Map(tables.toReversed().flatMap(({ family, sql }) => family.map((oid) => [oid, sql] as const)));
  }

  uncounted(row: ProposedRow): Part[] {
    const { dependents } = row;
    if (Array.isArray(dependents)) {
      const keys = [rowKey(row), ...dependents].filter((key) => !this.#counted.has(key));
      return keys.map((key) => ({ relation: relationOf(key), rows: 1, key }));
    }
    const below = Object.entries(dependents ?? {}).map(([relation, rows]) => ({ relation: Number(relation), rows }));
    return [{ relation: row.relation, rows: 1 }, ...below];
  }

  add(parts: readonly Part[]): void {
    for (const { relation, rows, key } of parts) {
      const table = this.#tableOf.get(relation) ?? "a new partition";
      this.byTable[table] = (this.byTable[table] ?? 0) + rows;
      if (key && this.#counted.size < MOST_REMEMBERED) this.#counted.add(key);
    }
  }
}
