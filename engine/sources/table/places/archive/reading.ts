// Finding archived rows, for a hold's export and `explain`.

import { PATIENT_LIMITS, type Sql } from "../../../../db/database.ts";
import type { Snapshot } from "../../../../db/store.ts";
import type { Engine, Listed } from "../../../../expiry/engine.ts";
import type { Scope } from "../../../../rules/hold.ts";
import { Refusal } from "../../../../rules/refusal.ts";
import { type Policy, policiesOf } from "../../../../rules/rules.ts";
import { CopyMatcher } from "../copySubjects.ts";
import { archivedCopies, type CopyHead } from "../undo/copy.ts";
import type { Content } from "../undo/format.ts";
import { factsOf, recordsIn, type UndoRecord } from "../undo/records.ts";
import { type Bundle, unseenBundles, withHashes } from "./bundles.sql.ts";
import { filesOf, readBundle } from "./files.ts";
import { underLaterRules } from "./laterRules.ts";
import { hashesOf, mayHave } from "./search.ts";

export type InBundle = UndoRecord & { copy: CopyHead; content: Content };

type Choose = (tx: Sql, bundles: Bundle[]) => Promise<Bundle[]>;
export type Opened<Head = CopyHead> = { head: Head; content: Content };

export function reading<T>({ store }: Snapshot, work: (tx: Sql) => Promise<T>): Promise<T> {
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
export async function* archived(
  engine: Engine,
  snapshot: Snapshot,
  policies: readonly Policy[],
  choose: Choose,
): AsyncIterable<Opened<CopyHead | Bundle>> {
  const [opening, ids] = [{ ...snapshot, engine, tx: snapshot.store.database }, policies.map(({ id }) => id)];
  for await (const { head, content } of archivedCopies(opening, ids))
    yield await reading(snapshot, (tx) => underLaterRules(tx, snapshot.rules, head, content));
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
