// Finding archived rows, for exports and `explain`.

import { PATIENT_LIMITS, type Sql } from "../../../../db/database.ts";
import type { Snapshot } from "../../../../db/store.ts";
import type { Engine, Listed } from "../../../../expiry/engine.ts";
import type { PersonRows } from "../../../../expiry/reporting.ts";
import { HoldIndex } from "../../../../rules/coverage.ts";
import { ErasureIndex } from "../../../../rules/erasure.ts";
import type { Scope } from "../../../../rules/hold.ts";
import { Refusal } from "../../../../rules/refusal.ts";
import { type Policy, policiesOf, type Rules } from "../../../../rules/rules.ts";
import { pinRowsInMap } from "../../people/pins.ts";
import { NO_SUBJECTS } from "../../plan/subjects.ts";
import { CopyMatcher } from "../copySubjects.ts";
import { type CopyHead, copyBefore, openCopy } from "../undo/copy.ts";
import type { Content, CopiedRow } from "../undo/format.ts";
import { factsOf, recordsIn, type UndoRecord } from "../undo/records.ts";
import { type Bundle, unseenBundles, withHashes } from "./bundles.sql.ts";
import { filesOf, readBundle } from "./files.ts";
import { underLaterRules } from "./laterRules.ts";
import { hashesOf, mayHave } from "./search.ts";

export type InBundle = UndoRecord & { copy: CopyHead; content: Content };

type Choose = (tx: Sql, bundles: Bundle[]) => Promise<Bundle[]>;
type Opened<Head = CopyHead> = { head: Head; content: Content };

function reading<T>({ store }: Snapshot, work: (tx: Sql) => Promise<T>): Promise<T> {
  return store.database.transaction(work, PATIENT_LIMITS);
}

/** The chosen bundles, opened. Its caller has read the copies first, so it throws if one has gone back into a copy since. */
async function* chosenBundles(
  engine: Engine,
  snapshot: Snapshot,
  policies: readonly Policy[],
  choose: Choose,
): AsyncIterable<Opened<Bundle>> {
  const { store, rules, now } = snapshot;
  for (const seen: number[] = []; ; ) {
    const page = await unseenBundles(
      store.database,
      policies.map(({ id }) => id),
      seen,
      now,
    );
    if (page.length === 0) return;
    seen.push(...page.map(({ serial }) => serial));
    for (const bundle of await reading(snapshot, (tx) => choose(tx, page))) {
      if (bundle.state !== "listed")
        throw new Refusal("unavailable", "An archive file is being rewritten. Try again in a moment.");
      const content = await readBundle(engine, bundle);
      yield await reading(snapshot, (tx) => underLaterRules(tx, rules, bundle, content));
    }
  }
}

/** The rows that are on their way to a target, and then the chosen bundles. */
async function* archived(
  engine: Engine,
  snapshot: Snapshot,
  policies: readonly Policy[],
  choose: Choose,
): AsyncIterable<Opened<CopyHead | Bundle>> {
  const { database } = snapshot.store;
  const text =
    'SELECT policy_id AS "policyId", sequence::float8 FROM lapse.undo_copies WHERE archive IS NOT NULL AND policy_id = ANY($1::int[])';
  for (const { policyId, sequence } of await database.query<{ policyId: number; sequence: number }>(text, [
    policies.map(({ id }) => id),
  ])) {
    const copy = await copyBefore(database, policyId, sequence + 1, 0, false);
    const content = copy?.sequence === sequence && (await openCopy({ ...snapshot, engine, tx: database }, copy));
    if (copy && content) yield await reading(snapshot, (tx) => underLaterRules(tx, snapshot.rules, copy, content));
  }
  yield* chosenBundles(engine, snapshot, policies, choose);
}

export async function* listArchived(engine: Engine, snapshot: Snapshot, scope: Scope): AsyncIterable<Listed<InBundle>> {
  const { store, rules } = snapshot;
  const matcher = new CopyMatcher(store.database, scope);
  const choose: Choose = async (tx, page) =>
    scope.all ? page : mayHave(tx, engine.keyring(), rules, page, scope, false);
  for await (const { head: copy, content } of chosenBundles(engine, snapshot, policiesOf(rules, "table"), choose)) {
    const records = await factsOf(matcher, copy, content);
    yield {
      policy: rules.policies.get(copy.policyId) as Policy,
      records: records.map((record) => ({ ...record, copy, content })),
    };
  }
}

export async function findArchived(
  engine: Engine,
  snapshot: Snapshot,
  policy: Policy,
  id: string,
): Promise<(UndoRecord & { note: string })[]> {
  const choose: Choose = (tx, page) => withHashes(tx, page, hashesOf(engine.keyring(), [id]));
  const found: (UndoRecord & { note: string })[] = [];
  for await (const { head, content } of archived(engine, snapshot, [policy], choose)) {
    const records = content.records.filter((record) => record.id.toLowerCase() === id.toLowerCase());
    const file = "files" in head && (await filesOf(engine, head)).locate(head.files[0]?.key ?? "");
    const note = file ? `It is in ${file}.` : `It is in the store, on its way to the archive target ${head.archive}.`;
    for (const record of await reading(snapshot, (tx) => recordsIn(tx, snapshot.rules, head, { ...content, records })))
      if (!record.partOf) found.push({ ...record, note });
  }
  return found;
}

/** The rows that an erasure of these accounts would take if every policy had opted in, less the dependents that may be someone else's. */
export async function* archivedRowsOf(
  engine: Engine,
  real: Snapshot,
  given: readonly string[],
): AsyncIterable<PersonRows> {
  const text =
    "SELECT FROM lapse.archive_bundles UNION ALL SELECT FROM lapse.undo_copies WHERE archive IS NOT NULL LIMIT 1";
  if ((await real.store.database.query(text)).length === 0) return;
  const accounts = [...given, ...(await reading(real, (tx) => pinRowsInMap(tx, real, given)))];
  const policies = policiesOf(real.rules, "table");
  const erasures = new ErasureIndex([
    { id: 0, accounts, effectiveAt: real.now, policyIds: policies.map(({ id }) => id) },
  ]);
  // A hold widens the columns through which a row is reached.
  const rules: Rules = { ...real.rules, erasures, holds: new HoldIndex([]) };
  const [snapshot, named] = [
    { ...real, rules },
    { ...NO_SUBJECTS, accounts },
  ];
  const matcher = new CopyMatcher(real.store.database, named);
  const choose: Choose = (tx, page) => mayHave(tx, engine.keyring(), rules, page, named, true);
  for await (const { head, content } of archived(engine, snapshot, policies, choose)) {
    const isTheirs = async ([table, , values]: CopiedRow): Promise<boolean> => {
      const stored = (content.tables[table]?.subjects ?? []).map((type, at) => ({
        ...type,
        value: values[at] ?? null,
      }));
      // A key to the parent names nobody, and nor does a way through rows that have gone.
      const owners = stored.filter(
        ({ kind, value, pinsOf, identifier }) => kind === "accounts" && value?.length && (identifier || !pinsOf),
      );
      return owners.length === 0 || (await matcher.subjectsOn(owners)).accounts.length > 0;
    };
    const own: CopiedRow[] = [];
    for (const { owners, rows, partOf } of await reading(snapshot, (tx) =>
      recordsIn(tx, rules, { ...head, archive: null }, content),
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
