import { vetoClockAhead } from "../../../../db/installation.ts";
import type { Snapshot, Store } from "../../../../db/store.ts";
import { condemn } from "../../../../expiry/condemn.ts";
import type { Engine } from "../../../../expiry/engine.ts";
import { type Doomed, judge, recordsOf } from "../../../../expiry/judge.ts";
import { earliest } from "../../../../expiry/purges.ts";
import type { Copy } from "../../../../expiry/reporting.ts";
import type { Batch, Destruction } from "../../../../expiry/source.ts";
import { type Cleanup, writeTombstone } from "../../../../expiry/tombstones.sql.ts";
import { subjectsNamedBy } from "../../../../rules/coverage.ts";
import type { OrphanFacts } from "../../../../rules/facts.ts";
import type { Subjects } from "../../../../rules/hold.ts";
import { formatInstant } from "../../../../rules/instant.ts";
import { type Policy, policiesOf, type Rules } from "../../../../rules/rules.ts";
import { describeRelation, resolveTables } from "../../catalog/relations.sql.ts";
import { CopyMatcher } from "../copySubjects.ts";
import { purgesOf } from "../files.ts";
import { copyBefore, lockDueCopy, postponeCheck } from "./copies.sql.ts";
import { factsOf, openCopy, type RecordFacts, replaceCopy } from "./copy.ts";
import { type Content, type CopiedRow, withOnly } from "./format.ts";

/** What the receipts of a copy's end name as their target. */
const UNDO = "undo";

export function subjectsThatMatter({ holds, erasures }: Rules, policyId: number): Subjects {
  const held = subjectsNamedBy(holds.holds);
  return { ...held, accounts: [...held.accounts, ...erasures.accountsIn(policyId)] };
}

/** Asks the verdict about each record of an undo copy, and destroys those that it dooms. False if another worker has it. */
export function judgeCopy(engine: Engine, store: Store, namespace: string, id: string): Promise<boolean> {
  return store.behindFence(namespace, async (fenced) => {
    vetoClockAhead(engine, fenced);
    const copy = await lockDueCopy(fenced.tx, id);
    const policy = copy && fenced.rules.policies.get(copy.policyId);
    if (!copy || !policy) return false;
    const batch = { ...fenced, engine, policy };
    const content = await openCopy(batch, copy);
    if (content?.records.length === 0) {
      // All of it has been restored, so there is nothing to judge.
      if (copy.neededUntil > fenced.now) await postponeCheck(fenced.tx, id, copy.neededUntil, []);
      else await writeTombstone(fenced.tx, policy.id, await replaceCopy(batch, copy, undefined), fenced.now);
      return true;
    }
    const matcher = new CopyMatcher(fenced.tx, subjectsThatMatter(fenced.rules, policy.id));
    const lost: OrphanFacts = { source: "orphan", id, neededUntil: copy.neededUntil, isKeptElsewhere: false };
    const { doomed, spared } = judge<RecordFacts | OrphanFacts>(
      batch,
      content ? await factsOf(matcher, copy, content) : [lost],
    );
    if (doomed.length === 0) {
      const keptFrom = spared.flatMap(({ verdict }) => verdict.erasures.map((erasure) => erasure.id));
      await postponeCheck(fenced.tx, id, earliest(spared, "destroyAt"), keptFrom);
      return true;
    }
    async function destroy(_batch: Batch, gone: typeof doomed): Promise<Destruction<RecordFacts | OrphanFacts>> {
      const shred = await replaceCopy(
        batch,
        copy as NonNullable<typeof copy>,
        content && withOnly(content, recordsOf(spared) as RecordFacts[]),
      );
      return { gone, cleanups: [shred, ...(content ? await purgesWaiting(batch, content, gone) : [])] };
    }
    await condemn(batch, { identify: (record) => record, destroy }, doomed, UNDO);
    return true;
  });
}

async function purgesWaiting(
  batch: Batch,
  { purges }: Content,
  gone: Doomed<RecordFacts | OrphanFacts>,
): Promise<Cleanup[]> {
  const files = recordsOf(gone).flatMap((record) => ("files" in record && record.files) || []);
  if (files.length === 0) return [];
  const columns = await Array.fromAsync(purges, async ({ table: name, column: written, targets, cleared }) => {
    const [oid] = await resolveTables(batch.tx, [name]);
    const table = oid === undefined ? undefined : await describeRelation(batch.tx, oid);
    const column = table?.columns.find((each) => each.name === written);
    if (!table?.canSelect || !column) {
      const about = { tenant: batch.policy.namespace, policy: batch.policy.name };
      return void batch.engine.log.warn(
        about,
        "files were not purged: their table can no longer say whether other rows have them",
      );
    }
    const clear = table.columns.flatMap((each) =>
      each.name in cleared ? { column: each, value: cleared[each.name] ?? null } : [],
    );
    return { table, column, clear, targets };
  });
  return purgesOf(batch, columns, files, earliest(gone, "destroyAt"));
}

/** Every record in the namespace's undo copies, for an export. */
export async function* undoCopiesIn(
  engine: Engine,
  snapshot: Snapshot,
  named: Subjects,
): AsyncIterable<{ policy: Policy; records: Copy[] }> {
  const { database } = snapshot.store;
  const matcher = new CopyMatcher(database, named);
  for (const policy of policiesOf(snapshot.rules, "table")) {
    for (let before = Number.MAX_SAFE_INTEGER; ; ) {
      const copy = await copyBefore(database, policy.id, before, 0, false);
      if (!copy) break;
      const content = await openCopy({ ...snapshot, engine, tx: database }, copy);
      // Its key is shredded once it has been sealed anew, so its successor is read in its place.
      if (!content && (await copyBefore(database, policy.id, before, 0, false))?.id !== copy.id) continue;
      before = copy.sequence ?? 0;
      if (!content) continue;
      const inFull = ([index, values]: CopiedRow): object => {
        const { name, columns = [] } = content.tables[index] ?? {};
        return { table: name, row: Object.fromEntries(columns.map((column, at) => [column, values[at]])) };
      };
      const records = (await factsOf(matcher, copy, content)).map((facts): Copy => {
        const [own, ...dependents] = facts.rows.map(inFull);
        return {
          ...facts,
          fields: { id: facts.id, ...own, dependents, copy: UNDO, copiedAt: formatInstant(copy.destroyedAt) },
        };
      });
      yield { policy, records };
    }
  }
}
