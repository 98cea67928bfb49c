import { PATIENT_LIMITS, type Sql } from "../../../../db/database.ts";
import type { Snapshot } from "../../../../db/store.ts";
import type { Listed } from "../../../../expiry/engine.ts";
import { recordsOf } from "../../../../expiry/judge.ts";
import { type Left, OBLIGATION, sumLeft, WAITING } from "../../../../expiry/reporting.ts";
import type { Candidates, Destruction } from "../../../../expiry/work.ts";
import { subjectsNamedBy } from "../../../../rules/coverage.ts";
import type { CopyFacts } from "../../../../rules/facts.ts";
import { formatInstant } from "../../../../rules/instant.ts";
import { blankPolicy, type Policy, policiesOf } from "../../../../rules/rules.ts";
import { readingsOf } from "../../../../rules/sqlName.ts";
import { areKin, resolveTables } from "../../catalog/relations.sql.ts";
import { findAgain } from "../../catalog/renamed.ts";
import { specOf } from "../../plan/plan.ts";
import { anyValueOf, CopyMatcher, type Texts } from "../copySubjects.ts";
import { type AskingAboutFiles, filePurges, handOver } from "../files.ts";
import { OwnerFinder, type Owners } from "../owners.ts";
import type { RowPlace } from "../place.ts";
import { continueReview, reviewOf, workIn } from "../reviews.ts";
import {
  copiesNaming,
  deleteCopies,
  forgetFilters,
  type HeldCopy,
  keptAfter,
  lockUnjudged,
  markKept,
  pagesOfCopies,
  purgeIdsEver,
  UNJUDGED,
} from "./copies.sql.ts";

const HELD = "held copies";
const askForReview = reviewOf(HELD, "lapse.held_copies WHERE namespace = p.namespace");

type HeldRecord = HeldCopy & CopyFacts;

/** Rows as they were before the application changed them under a hold. They belong to a namespace, and to no policy. */
export const heldPlace: RowPlace<HeldRecord> = {
  ...workIn(HELD, UNJUDGED),
  async lockCandidates(batch, scan): Promise<Candidates<HeldRecord>> {
    const { tx, rules } = batch;
    const matcher = new CopyMatcher(tx, subjectsNamedBy([...rules.holds.holds, ...rules.released.holds]));
    if (scan.kind !== "review") {
      const records = await factsOf(matcher, await lockUnjudged(tx, rules.namespace));
      return { records, next: records.length > 0 ? "more copies" : undefined };
    }
    return continueReview(batch, HELD, async ({ position }) => {
      const records = await factsOf(matcher, await keptAfter(tx, rules.namespace, position));
      return { records, last: records.at(-1)?.serial };
    });
  },
  async reconsider(tx, namespace, change): Promise<void> {
    if (change.kind === "erasure") return;
    await forgetFilters(tx, namespace);
    await askForReview(tx, namespace);
  },
  // A copy made after this batch read the clock is not due yet, so it is left to be judged again.
  spare: ({ tx, now }, spared) =>
    markKept(tx, recordsOf(spared.filter(({ verdict }) => verdict.destroyAt === Infinity && verdict.dueAt <= now))),
  async destroy({ tx }, gone): Promise<Destruction<HeldRecord>> {
    const purges = await deleteCopies(tx, gone);
    return { gone, cleanups: filePurges(gone, ({ serial }) => purges.get(serial) ?? []) };
  },
  identify: ({ id }) => ({ id }),
  async *list(_engine, { store, rules }, scope): AsyncIterable<Listed<HeldRecord>> {
    const [policy, matcher] = [blankPolicy(rules.namespace, "", "table"), new CopyMatcher(store.database, scope)];
    for await (const page of pagesOfCopies(store.database, rules.namespace))
      yield { policy, records: await factsOf(matcher, page) };
  },
  exportRecords: async (_engine, _snapshot, copies) =>
    copies.map(({ id, table, row, dependents, operation, copiedAt }) => ({
      fields: { id, table, row, dependents, copy: operation, copiedAt: formatInstant(copiedAt) },
    })),
  surveyErasures,
  keepFiles,
};

function factsOf(matcher: CopyMatcher, copies: readonly HeldCopy[]): Promise<HeldRecord[]> {
  return Array.fromAsync(copies, async (copy): Promise<HeldRecord> => {
    const subjects = await matcher.subjectsOn(copy.stored ?? anyValueOf(copy.row));
    // It is due from the start, and stays only while something keeps it. So no erasure can make it go sooner.
    const neededUntil = Math.floor(copy.copiedAt) - 1;
    return { ...copy, ...subjects, source: "copy", owners: [], acceptedAt: null, neededUntil };
  });
}

/** Counts the held copies that open erasures reach. No erasure lists them, since their rows have left the table. */
async function surveyErasures({ store: { database }, rules }: Snapshot): Promise<Left[]> {
  const reached = policiesOf(rules, "table").filter(({ id }) => rules.erasures.accountsIn(id).length > 0);
  const policyIds = reached.map(({ id }) => id);
  const matcher = CopyMatcher.heldOrErased(database, rules, policyIds);
  let left: Left[] = [];
  for await (const page of reached.length > 0 ? pagesOfCopies(database, rules.namespace) : []) {
    const copies = await factsOf(matcher, page);
    const owners = await database.transaction(
      async (tx) => ownersIn(tx, await OwnerFinder.of(tx, rules), reached, copies),
      PATIENT_LIMITS,
    );
    for (const copy of copies) {
      const cause = rules.holds.covering(copy).length > 0 ? OBLIGATION : WAITING;
      const reaching = (owners.get(copy) ?? []).flatMap(({ policyId, accounts }) =>
        rules.erasures.naming(policyId, accounts).map(({ id }) => [id, policyId] as const),
      );
      for (const [erasureId, policyId] of new Map(reaching)) left.push({ erasureId, policyId, cause, records: 1 });
    }
    left = sumLeft(left);
  }
  return left;
}

/**
 * Finds each copy's owners from its rows' values.
 * Its stored subjects count too, if its table is a policy's or cannot be found.
 */
async function ownersIn(
  sql: Sql,
  finder: OwnerFinder,
  policies: readonly Policy[],
  copies: readonly HeldRecord[],
): Promise<Map<HeldRecord, Owners>> {
  const owners = new Map<HeldRecord, Owners>();
  const add = (copy: HeldRecord, found: Owners): unknown => owners.set(copy, [...(owners.get(copy) ?? []), ...found]);
  const names = policies.map((policy) => specOf(policy)?.name ?? "");
  const own = await resolveTables(sql, names);
  const rows = copies.flatMap((copy) => [copy, ...copy.dependents].map(({ table, row }) => ({ copy, table, row })));
  for (const [name, ofTable] of Map.groupBy(rows, ({ table }) => table)) {
    const table = (await findAgain(sql, name, []))[0]?.table;
    const naming = policies.filter((_, index) => !table || areKin(table, own[index]));
    const namedBy = ({ accounts }: HeldRecord): Owners => naming.map(({ id }) => ({ policyId: id, accounts }));
    for (const { copy, row } of ofTable) if (row === copy.row) add(copy, namedBy(copy));
    const textsOf = (column: string): Texts => ofTable.map(({ row }) => row[column] ?? null);
    const found = table && (await finder.ownersOf(table, ofTable.length, textsOf));
    for (const [index, { copy }] of ofTable.entries()) add(copy, found?.[index] ?? []);
  }
  return owners;
}

/** A copy keeps the column names of its time, so this searches under every name that the files' column may have had. */
async function keepFiles(asking: AskingAboutFiles, files: readonly string[]): Promise<string[]> {
  const { tx, policy, purge, columns } = asking;
  const written = (await purgeIdsEver(tx, policy.namespace)).flatMap((name) => [name, ...readingsOf(name.trim())]);
  const names = new Set([purge.origin.column, ...columns.map(({ column }) => column.name), ...written]);
  const uses = await copiesNaming(tx, policy.namespace, [...names], files);
  const tables = [...new Set(uses.map(({ table }) => table))];
  const oids = tables.length > 0 ? await resolveTables(tx, tables) : [];
  const own = tables.filter(
    (_, index) => oids[index] === undefined || columns.some(({ table }) => areKin(table, oids[index])),
  );
  const ownUses = uses.filter(({ table }) => own.includes(table));
  return handOver(asking, { table: "held_copies", idType: "int8" }, ownUses);
}
