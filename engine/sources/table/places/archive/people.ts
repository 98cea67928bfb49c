// What an archive has of some people, for an access request and for an erasure's search.

import type { Snapshot } from "../../../../db/store.ts";
import type { Engine } from "../../../../expiry/engine.ts";
import type { PersonRows, Search } from "../../../../expiry/reporting.ts";
import { HoldIndex } from "../../../../rules/coverage.ts";
import { type Erasure, ErasureIndex } from "../../../../rules/erasure.ts";
import { type Policy, policiesOf, type Rules } from "../../../../rules/rules.ts";
import { causeOf } from "../../../../runtime/log.ts";
import { resolveTables } from "../../catalog/relations.sql.ts";
import { pinRowsInMap } from "../../people/pins.ts";
import { specOf } from "../../plan/plan.ts";
import { NO_SUBJECTS } from "../../plan/subjects.ts";
import { CopyMatcher } from "../copySubjects.ts";
import { OwnerFinder } from "../owners.ts";
import { IN_NAMESPACE } from "../undo/copy.ts";
import type { CopiedRow } from "../undo/format.ts";
import { ownersIn, recordsIn, subjectsIn, tablesNow } from "../undo/records.ts";
import { archived, type Opened, reading } from "./reading.ts";
import { mayHave } from "./search.ts";

/** The copies and files that may have these accounts, each with rules under which they are being erased from these policies. */
async function* asIfErased(
  engine: Engine,
  real: Snapshot,
  given: readonly string[],
  from: readonly Policy[],
): AsyncIterable<Opened & { snapshot: Snapshot; matcher: CopyMatcher }> {
  const { database } = real.store;
  // `plan` also runs where Lapse has never been installed.
  if ((await resolveTables(database, ["lapse.archive_bundles"]))[0] === undefined) return;
  const text = `SELECT FROM lapse.archive_bundles WHERE ${IN_NAMESPACE}
    UNION ALL SELECT FROM lapse.undo_copies WHERE archive IS NOT NULL AND ${IN_NAMESPACE} LIMIT 1`;
  if ((await database.query(text, [real.rules.namespace])).length === 0) return;
  const accounts = [...given, ...(await reading(real, (tx) => pinRowsInMap(tx, real, given)))];
  const erasures = new ErasureIndex([{ id: 0, accounts, effectiveAt: real.now, policyIds: from.map(({ id }) => id) }]);
  // A hold widens the columns through which a row is reached.
  const rules: Rules = { ...real.rules, erasures, holds: new HoldIndex([]) };
  const snapshot = { ...real, rules };
  const named = { ...NO_SUBJECTS, accounts };
  const matcher = new CopyMatcher(database, named);
  const all = archived(engine, snapshot, policiesOf(rules, "table"), (tx, page) =>
    mayHave(tx, engine.keyring(), rules, page, named, true),
  );
  for await (const opened of all) yield { ...opened, snapshot, matcher };
}

/** Counts the rows that an erasure leaves here: those that the map keeps, and those that only nearly match. */
export async function searchArchived(engine: Engine, real: Snapshot, erasure: Erasure): Promise<Search> {
  const isKeeping = (policy: Policy): boolean => !policy.deleted && specOf(policy)?.keep !== undefined;
  const from = policiesOf(real.rules, "table").filter((each) => erasure.policyIds.includes(each.id) || isKeeping(each));
  // No erasure lists a deleted policy, and every erasure reaches its archive.
  const counted = [...from, ...policiesOf(real.rules, "table").filter(({ deleted }) => deleted)];
  const counts = new Map(counted.map(({ id }) => [id, { policyId: id, rows: 0, spared: 0, nearMatches: 0 }]));
  const keeping = new Set(from.filter(isKeeping).map(({ id }) => id));
  try {
    for await (const { snapshot, matcher, head, content } of asIfErased(engine, real, erasure.accounts, from)) {
      await reading(snapshot, async (tx) => {
        const [finder, tables] = [await OwnerFinder.of(tx, snapshot.rules), await tablesNow(tx, content)];
        const exact = await ownersIn(finder, content, tables);
        const found = new Map([...(await ownersIn(finder, content, tables, true)), ...exact]);
        // Only the stored subjects say whose a row is if it names its owner through a parent, or its policy is gone.
        for (const row of content.records.flatMap(({ rows }) => rows.slice(0, 1))) {
          const stored = found.has(row) ? [] : subjectsIn(content.tables, row);
          const accounts = await matcher.ownersOn(stored, true);
          if (accounts.length > 0 && (await matcher.ownersOn(stored)).length === 0)
            found.set(row, [{ policyId: head.policyId, accounts }]);
        }
        for (const [row, owners] of found) {
          const kept = owners.find(({ policyId }) => keeping.has(policyId));
          const count = counts.get((kept ?? owners[0])?.policyId ?? 0);
          if (count && !exact.has(row)) count.nearMatches++;
          else if (count && kept) count.rows++;
        }
      });
    }
    return { policies: [...counts.values()].filter(({ rows, nearMatches }) => rows + nearMatches > 0), unmapped: [] };
  } catch (error) {
    return { policies: [], unmapped: [{ table: `the archive files (${causeOf(error)})`, rows: null }] };
  }
}

/** The rows that an erasure of these accounts would take if every policy had opted in, less the dependents that may be someone else's. */
export async function* archivedRowsOf(
  engine: Engine,
  real: Snapshot,
  accounts: readonly string[],
): AsyncIterable<PersonRows> {
  const all = asIfErased(engine, real, accounts, policiesOf(real.rules, "table"));
  for await (const { snapshot, matcher, head, content } of all) {
    const isTheirs = async (row: CopiedRow): Promise<boolean> => {
      // A key to the parent names nobody, and nor does a way through rows that have gone.
      const owners = subjectsIn(content.tables, row).filter(
        ({ kind, value, pinsOf, identifier }) => kind === "accounts" && value?.length && (identifier || !pinsOf),
      );
      return owners.length === 0 || (await matcher.ownersOn(owners)).length > 0;
    };
    const own: CopiedRow[] = [];
    for (const { owners, rows, partOf } of await reading(snapshot, (tx) =>
      recordsIn(tx, snapshot.rules, { ...head, archive: null }, content),
    ))
      for (const [at, row] of owners.some((owner) => owner.accounts.length > 0) ? rows.entries() : [])
        if ((at === 0 && !partOf) || (await isTheirs(row))) own.push(row);
    for (const [index, rows] of Map.groupBy(own, ([table]) => table)) {
      const { name = "", columns = [] } = content.tables[index] ?? {};
      yield {
        table: name,
        rows: rows.map(([, values]) => Object.fromEntries(columns.map((column, at) => [column, values[at] ?? null]))),
      };
    }
  }
}
