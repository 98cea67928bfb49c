import type { Snapshot } from "../../../../db/store.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import type { Batch, Engine, Listed } from "../../../../expiry/engine.ts";
import { type Doomed, type Judged, only, recordsOf } from "../../../../expiry/judge.ts";
import { earliest } from "../../../../expiry/purges.ts";
import { type ExportedRecord, type Left, OBLIGATION, sumLeft, WAITING } from "../../../../expiry/reporting.ts";
import type { Cleanup } from "../../../../expiry/tombstones.sql.ts";
import type { Candidates, Destruction, Outcome } from "../../../../expiry/work.ts";
import { sumOf } from "../../../../rules/count.ts";
import { MINUTE } from "../../../../rules/duration.ts";
import type { OrphanFacts } from "../../../../rules/facts.ts";
import type { Scope } from "../../../../rules/hold.ts";
import { formatInstant } from "../../../../rules/instant.ts";
import { policiesOf } from "../../../../rules/rules.ts";
import { isUnderObligation } from "../../../../rules/verdict.ts";
import { mayBeInUpload } from "../archive/bundles.sql.ts";
import { underLaterRules } from "../archive/laterRules.ts";
import { CopyMatcher } from "../copySubjects.ts";
import { type AskingAboutFiles, filePurges, handOver, purgesOf } from "../files.ts";
import type { RowPlace } from "../place.ts";
import { continueReview, policiesIn, reviewOf, workIn } from "../reviews.ts";
import {
  type CopyHead,
  checkCopiesAgain,
  copiesWithFiles,
  copyBefore,
  countBlockedCopies,
  countLeftInCopies,
  DUE_COPIES,
  deleteCopy,
  lockDueCopy,
  openCopy,
  postponeCheck,
  type SealedCopy,
  SHRED_COPY,
  sealCopy,
  UNREADABLE,
} from "./copy.ts";
import { type Content, withOnly } from "./format.ts";
import { factsOf, recordsIn, type UndoRecord } from "./records.ts";

const UNDO = "undo";
const askForReview = reviewOf(UNDO, "lapse.undo_copies WHERE policy_id = p.id");
const RETRY_BLOCKED = MINUTE;

/** A record in a copy. A copy that is empty, or whose key is lost, is judged as one record. */
type InCopy = (UndoRecord | OrphanFacts) & { copy: SealedCopy; content: Content | undefined };

/** Sealed copies of deleted rows, for `undoFor` or on their way to an archive target. A batch takes one copy. */
export const undoPlace: RowPlace<InCopy> = {
  ...workIn(UNDO, DUE_COPIES),
  lockCandidates(batch, scan): Promise<Candidates<InCopy>> {
    if (scan.kind !== "review") return lockNextCopy(batch);
    return continueReview(batch, UNDO, async (review) => ({
      last: await checkCopiesAgain(batch.tx, batch.policy.namespace, review),
    }));
  },
  reconsider: (tx, namespace, change) =>
    askForReview(tx, namespace, change.kind === "erasure" ? change.effectiveAt : undefined),
  destroy,
  identify: ({ id }) => ({ id }),
  list: listRecords,
  exportRecords: async (_engine, _snapshot, records) => records.map(exported),
  surveyErasures: ({ store, rules }) => countLeftInCopies(store.database, rules.namespace, UNDO),
  policiesKept: policiesIn("lapse.undo_copies"),
  keepFiles,
  countBlocked: countBlockedCopies,
};

/** A copy that has gone by the time that the purge is handed to it may have been sealed anew, so its files are looked for again. */
async function keepFiles(asking: AskingAboutFiles, files: readonly string[]): Promise<string[]> {
  const uses = files.length > 0 ? await copiesWithFiles(asking, files) : [];
  const kept = await handOver(asking, { table: "undo_copies", idType: "uuid" }, uses);
  const missed = new Set(uses.map(({ file }) => file)).difference(new Set(kept));
  return missed.size > 0 ? [...kept, ...(await keepFiles(asking, [...missed]))] : kept;
}

async function lockNextCopy(batch: Batch): Promise<Candidates<InCopy>> {
  const { tx, engine, store, policy, now } = batch;
  const copy = await lockDueCopy(tx, policy.id);
  if (!copy) return { records: [], next: undefined };
  const next = "another copy";
  try {
    const records = await withSavepoint(tx, () => read(batch, copy));
    // If any record goes, `destroy` reseals the rest and has it judged again at once.
    const finish = async ({ judged, gone }: Outcome<InCopy>): Promise<void> => {
      if (gone.length === 0) await postponeCheck(tx, copy.id, earliest(judged, "destroyAt"), leftOf(batch, judged));
    };
    return { records, next, finish };
  } catch (error) {
    // If the store itself is at fault, this write fails too, and so does the batch.
    await postponeCheck(tx, copy.id, now + RETRY_BLOCKED, UNREADABLE);
    engine.metrics.count("lapse_loop_failures_total", { loop: "copies" });
    engine.log.warn(
      { store: store.name, tenant: policy.namespace, policy: policy.name, err: error },
      "an undo copy could not be judged",
    );
    return { records: [], next };
  }
}

async function read(batch: Batch, stored: SealedCopy): Promise<InCopy[]> {
  const { id, neededUntil } = stored;
  const opened = await openCopy(batch, stored);
  // Only while the copy is there can the upload be told from one that failed, whose files are removed.
  if (!opened && stored.archive && (await mayBeInUpload(batch.tx, stored)))
    throw new Error("Its key is lost, and its rows may be in an upload that has not ended.");
  if (!opened) return [{ source: "orphan", id, neededUntil, isKeptElsewhere: false, copy: stored, content: opened }];
  const { head: copy, content } = await underLaterRules(batch.tx, batch.rules, stored, opened);
  const restored = content.records.length > 0 ? content : { ...content, records: [{ id, rows: [] }] };
  const records = await recordsIn(batch.tx, batch.rules, copy, restored);
  return records.map((record) => Object.assign(record, { copy, content }));
}

export function leftOf(
  { policy, rules }: Pick<Batch, "policy" | "rules">,
  judged: readonly Judged<UndoRecord | OrphanFacts>[],
): Left[] {
  const left = judged.flatMap(({ record, verdict }) => {
    const cause = isUnderObligation(verdict) ? OBLIGATION : WAITING;
    const { name: minimum = "", minAge = 0 } = rules.minimums.find(({ name }) => name === verdict.minimum) ?? {};
    // The verdict's own time would show that a hold keeps it too.
    const clock = record.source === "copy" ? record.minimumClocks?.[minimum] : undefined;
    const kept = clock !== undefined && { minimum, until: clock + minAge };
    return verdict.erasures.map(({ id }) => ({ erasureId: id, policyId: policy.id, cause, records: 1, ...kept }));
  });
  return sumLeft(left);
}

/** Deletes the copy, and has its key shredded. What is not doomed is first sealed anew, under another key. */
async function destroy(batch: Batch, doomed: Doomed<InCopy>): Promise<Destruction<InCopy>> {
  const { copy, content } = (doomed[0] as Judged<InCopy>).record;
  // In an archive, whole records and parts get different receipts, so the parts wait for the next batch.
  const wholes = only(doomed, (record) => !("partOf" in record));
  const gone = copy.archive && wholes.length > 0 ? wholes : doomed;
  const going = recordsOf(gone).filter((record) => record.source === "copy");
  const ended = new Set(going.flatMap(({ rows, partOf }) => (partOf ? [] : [rows])));
  const rests = new Map(going.flatMap(({ partOf }) => (partOf ? [[partOf.whole.rows, partOf.rest] as const] : [])));
  const left = (content?.records ?? []).flatMap((record) =>
    ended.has(record.rows) ? [] : (rests.get(record.rows) ?? record),
  );
  await deleteCopy(batch.tx, gone);
  if (content && left.length > 0) await sealCopy(batch, copy, withOnly(content, left), -Infinity);

  const purges = filePurges(gone, (record) => [
    ...(record === gone[0]?.record ? (copy.purges ?? []) : []),
    ...purgesOf(copy.policyId, content?.purges ?? [], record.source === "copy" ? (record.files ?? []) : []),
  ]);
  // A failover may bring the old copy back. Only its key can then give the rows that were left, and the names of its files.
  // It waits even if the server shows no standby: one that has lost its connection is the one that will forget.
  const isNeeded = left.length + purges.length > 0;
  const owedSince = batch.now + (isNeeded ? batch.store.settings.maxReplicaLag : 0);
  const shred: Cleanup = { kind: SHRED_COPY, stage: "destroy", conditional: false, items: [copy.id], owedSince };
  const cleanups = [shred, ...purges];
  if (!copy.archive || !content?.records.length || wholes.length === 0) return { gone, cleanups };
  return { gone, cleanups, lastKeptIn: copy.archive, dependents: sumOf(going, ({ rows }) => rows.length - 1) };
}

async function* listRecords(engine: Engine, snapshot: Snapshot, scope: Scope): AsyncIterable<Listed<InCopy>> {
  const { database } = snapshot.store;
  const matcher = new CopyMatcher(database, scope);
  for (const policy of policiesOf(snapshot.rules, "table")) {
    for (let before = Number.MAX_SAFE_INTEGER; ; ) {
      const copy = await copyBefore(database, policy.id, before, 0, false);
      if (!copy) break;
      const content = await openCopy({ ...snapshot, engine, tx: database }, copy);
      // A copy that was resealed meanwhile has lost its key, so its replacement is read instead.
      if (!content && (await copyBefore(database, policy.id, before, 0, false))?.id !== copy.id) continue;
      before = copy.sequence ?? 0;
      if (!content) continue;
      const later = await database.transaction((tx) => underLaterRules(tx, snapshot.rules, copy, content));
      const records = await factsOf(matcher, copy, later.content);
      yield { policy, records: records.map((record) => ({ ...record, copy, content })) };
    }
  }
}

export function exported(
  record: (UndoRecord | OrphanFacts) & { copy: CopyHead; content: Content | undefined },
): ExportedRecord {
  const [own, ...dependents] = (record.source === "copy" ? record.rows : []).map(([index, values]) => {
    const { name, columns = [] } = record.content?.tables[index] ?? {};
    return { table: name, row: Object.fromEntries(columns.map((column, at) => [column, values[at]])) };
  });
  const copiedAt = formatInstant(record.copy.destroyedAt);
  return { fields: { id: record.id, ...own, dependents, copy: record.copy.archive ? "archive" : UNDO, copiedAt } };
}
