import { PATIENT_LIMITS, type Sql } from "../../../../db/database.ts";
import type { Snapshot } from "../../../../db/store.ts";
import type { Batch, Engine, Listed } from "../../../../expiry/engine.ts";
import { type Doomed, type Judged, recordsOf } from "../../../../expiry/judge.ts";
import { type Left, OBLIGATION, WAITING } from "../../../../expiry/reporting.ts";
import type { Candidates, Destruction } from "../../../../expiry/work.ts";
import { subjectsNamedBy } from "../../../../rules/coverage.ts";
import { HOUR } from "../../../../rules/duration.ts";
import type { Scope } from "../../../../rules/hold.ts";
import { type Policy, policiesOf } from "../../../../rules/rules.ts";
import { actionsOf } from "../../actions/actions.ts";
import { takenWith } from "../../cascade/cascade.ts";
import { Unusable } from "../../catalog/requirements.ts";
import { mergeKeys } from "../../plan/plan.ts";
import { prepareToRead } from "../../plan/prepare.ts";
import type { Prepared } from "../../plan/prepared.ts";
import { canonicalValues, SubjectMatcher, subjectName } from "../../plan/subjects.ts";
import { lockCandidates } from "../../scan/candidates.ts";
import { keepDeleted } from "../../scan/deleteFirst.ts";
import { advanceRank, countListed, leaveErasures, retryEntries, stalledErasures } from "../../scan/erasureList.sql.ts";
import { listingOf } from "../../scan/erasureList.ts";
import { rowsWithSubjects, rowsWithValue } from "../../scan/lookups.sql.ts";
import { rescanNow, resetProgress, WAKING_TABLES } from "../../scan/progress.sql.ts";
import { type Row, toRow } from "../../scan/row.ts";
import { guarded } from "../../sql/failures.sql.ts";
import { filePurges, filesInTable, filesOf, originsOf, purgesOf } from "../files.ts";
import type { RowPlace } from "../place.ts";
import { continueReview, reviewOf, workIn } from "../reviews.ts";
import { beginCopy, keepPrinted } from "../undo/keep.ts";
import { HAS_VACUUM } from "./vacuum.sql.ts";
import { noteForVacuum, vacuumNext } from "./vacuum.ts";

const LIVE = "table";
const askForReview = reviewOf(LIVE, "lapse.erasure_rows WHERE policy_id = p.id");

/** The table itself. The application reads it directly, so Lapse cannot hide its rows. */
export const livePlace: RowPlace<Row> = {
  ...workIn(LIVE, WAKING_TABLES),
  hasUpkeep: HAS_VACUUM,
  tend: vacuumNext,
  wake: async ({ database }) => void (await database.query("SELECT lapse.wake_tables()")),
  lockCandidates(batch, scan): Promise<Candidates<Row>> {
    if (scan.kind !== "review") return lockCandidates(batch, scan);
    return continueReview(batch, LIVE, async ({ position }) => ({
      last: await retryEntries(batch.tx, batch.policy.namespace, position),
    }));
  },
  async reconsider(tx, namespace, change): Promise<void> {
    if (change.kind === "erasure") return;
    if (change.kind === "version") await resetProgress(tx, change.policyId);
    if (
      change.kind === "version" &&
      (change.before?.table?.name !== change.after.table?.name || change.after.table?.keep)
    )
      await leaveErasures(tx, change.policyId);
    // An idle table has no old row at all, so only a minimum that had raised its age can free any.
    await rescanNow(tx, namespace, change.kind === "minimumReleased");
    await askForReview(tx, namespace);
  },
  destroy,
  identify: (row) => row,
  list: (_engine, snapshot, scope, forExport) => listRows(snapshot, scope, forExport),
  exportRecords: async (_engine, _snapshot, rows) =>
    rows.map(({ id, raw: { row, dependents }, prepared }) => ({
      fields: { id, table: prepared.plan.table.sql, row, dependents },
    })),
  async surveyErasures({ store, rules }, hastening): Promise<Left[]> {
    const { erasures } = rules.erasures;
    // A table that has left the map no longer holds up the ranks above it.
    if (hastening && rules.map) await advanceRank(store.database, await stalledErasures(store.database, erasures));
    return countListed(store.database, erasures);
  },
  async keepFiles({ tx, columns }, files): Promise<string[]> {
    return (await Array.fromAsync(columns, (column) => filesInTable(tx, column, files))).flat();
  },
};

async function destroy(batch: Batch, all: Doomed<Row>): Promise<Destruction<Row>> {
  const { target } = all[0]?.record.prepared.spec.archive ?? {};
  const destruction = await takeRows(batch, all);
  await noteForVacuum(batch, destruction);
  return target ? { ...destruction, moved: { to: target, has: ({ listedBy }) => !listedBy } } : destruction;
}

async function takeRows(batch: Batch, all: Doomed<Row>): Promise<Destruction<Row>> {
  const { prepared, whole, deleted } = (all[0] as Judged<Row>).record;
  const { plan } = prepared;
  if (deleted?.copied) await keepPrinted(batch, plan, deleted.copied);
  if (deleted) return keepDeleted(batch, all);
  const [byRow, inBulk] = actionsOf(prepared.spec);
  if (whole && inBulk) return inBulk.apply(batch, plan, all);
  const { doomed, tooLarge, keep } = await beginCopy(batch, plan, all);
  const files = await filesOf(batch.tx, plan, plan.files.length > 0 ? takenWith(recordsOf(doomed)) : []);
  const applied = doomed.length > 0 ? await byRow.apply(batch, plan, doomed) : { gone: doomed };
  const { gone, blocked = [], dependents, moved } = applied;
  const origins = await originsOf(batch.tx, plan);
  const uncopied = await keep(gone, files, origins);
  return {
    gone,
    dependents,
    moved,
    blocked: new Map([...blocked, ...tooLarge.map((row) => [row, "TooLargeToCopy"] as const)]),
    cleanups: filePurges(gone, (row) => purgesOf(batch.policy.id, origins, uncopied.get(row) ?? [])),
  };
}

async function* listRows(snapshot: Snapshot, scope: Scope, whole: boolean): AsyncIterable<Listed<Row>> {
  const { store, rules } = snapshot;
  const all: { policy: Policy; prepared: Prepared }[] = [];
  for (const policy of policiesOf(snapshot.rules, "table")) {
    const prepared = await prepareToRead(snapshot, policy);
    // An export that left a governed table out would look complete.
    if (prepared instanceof Unusable && whole && !policy.deleted)
      throw new Unusable(prepared.reason, `Policy ${policy.name}: ${prepared.message}`);
    if (!(prepared instanceof Unusable)) all.push({ policy, prepared });
  }
  all.sort((first, second) => Number(first.policy.deleted) - Number(second.policy.deleted));
  const sharing = Map.groupBy(
    all,
    ({ prepared: { plan } }) => `${plan.table.oid} ${plan.subjects.map(subjectName).sort()}`,
  );
  for (const group of sharing.values()) {
    // Another policy's rows may be held through this table's.
    const views = all.flatMap(({ prepared: { plan } }) => [plan, ...plan.owners]);
    const oid = group[0]?.prepared.plan.table.oid;
    const preserving = mergeKeys(views.flatMap((view) => (view.table.oid === oid ? view.preserving : [])));
    for (const [index, { policy, prepared }] of group.entries()) {
      const { subjects } = prepared.plan;
      const wanted = await SubjectMatcher.of(store.database, subjects, scope);
      // A row also has to show the other holds that cover it.
      const named = subjectsNamedBy([{ scope }, ...rules.holds.holds]);
      const matcher = await SubjectMatcher.of(store.database, subjects, named);
      const earlier = group.slice(0, index).map((other) => other.prepared.plan);
      const values = scope.all ? undefined : wanted.values();
      const scan = { values, earlier, isLast: index === group.length - 1, whole };
      // Pages that have been handed on cannot be read again, so no expression may fail.
      const readable = snapshot.keyringId === null ? prepared.plan : guarded(prepared.plan, true);
      const plan = { ...readable, subjects: matcher.columns, preserving };
      for await (const page of rowsWithSubjects(store.database, plan, scan))
        yield { policy, records: page.map((raw) => toRow(raw, prepared, matcher)) };
    }
  }
}

type FoundRow = Row & { note?: string };

export async function findRows(_engine: Engine, snapshot: Snapshot, policy: Policy, id: string): Promise<FoundRow[]> {
  const { store } = snapshot;
  const prepared = policy.deleted ? undefined : await prepareToRead(snapshot, policy, HOUR);
  if (!prepared || prepared instanceof Unusable) return [];
  const [column, ...others] = prepared.plan.identity;
  const [value] = column && others.length === 0 ? await canonicalValues(store.database, column, [id]) : [];
  if (!column || !value) return [];
  const { archived } = prepared.spec;
  const read = async (tx: Sql): Promise<FoundRow[]> =>
    Array.fromAsync(await rowsWithValue(tx, guarded(prepared.plan, true), policy.id, column, value), async (raw) => {
      const row = toRow(raw, prepared);
      const { listedBy, cause = raw.cause } = (await listingOf(tx, snapshot.rules, policy, row)) ?? {};
      return {
        ...row,
        ...(listedBy && { listedBy }),
        ...(archived && { note: `It is in ${prepared.plan.table.sql}, the archive of ${archived.of}.` }),
        ...(cause && cause !== WAITING && { note: whyLeft(cause) }),
      };
    });
  return store.database.transaction(read, PATIENT_LIMITS);
}

function whyLeft(cause: string): string {
  return cause === OBLIGATION
    ? "The erasure takes it once no hold or minimum keeps it, or a row that is tied to it."
    : `It is blocked (${cause}), and will be tried again.`;
}
