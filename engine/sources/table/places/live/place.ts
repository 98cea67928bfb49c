import type { Batch } from "../../../../expiry/engine.ts";
import type { Doomed, Judged } from "../../../../expiry/judge.ts";
import { recordsOf } from "../../../../expiry/judge.ts";
import type { Candidates, Destruction } from "../../../../expiry/work.ts";
import { actionsOf } from "../../actions/actions.ts";
import { takenWith } from "../../cascade/cascade.ts";
import { lockCandidates } from "../../scan/candidates.ts";
import { countListed, leaveErasures, retryEntries } from "../../scan/erasureList.sql.ts";
import { wakeTables } from "../../scan/idle.sql.ts";
import { rescanNow, resetProgress, WAKING_TABLES } from "../../scan/progress.sql.ts";
import type { Row } from "../../scan/row.ts";
import { filePurges, filesOf, originsOf, purgesOf } from "../files.ts";
import { filesInTable } from "../fileUse.ts";
import type { RowPlace } from "../place.ts";
import { askForReview, continueReview, workIn } from "../reviews.ts";
import { beginCopy } from "../undo/keep.ts";
import { listRows } from "./lookups.ts";

const LIVE = "table";

/** The table itself. Lapse does not own its reads, so it hides nothing. */
export const livePlace: RowPlace<Row> = {
  ...workIn(LIVE, WAKING_TABLES),
  wake: (store) => wakeTables(store.database),
  lockCandidates(batch, scan): Promise<Candidates<Row>> {
    if (scan.kind !== "review") return lockCandidates(batch, scan);
    return continueReview(batch, LIVE, async ({ position }) => ({
      last: await retryEntries(batch.tx, batch.policy.namespace, position),
    }));
  },
  async reconsider(tx, namespace, change): Promise<void> {
    if (change.kind === "erasure") return;
    if (change.kind === "version") await resetProgress(tx, change.policyId);
    if (change.kind === "version" && change.before?.table?.name !== change.after.table?.name)
      await leaveErasures(tx, change.policyId);
    await rescanNow(tx, namespace);
    await askForReview(tx, LIVE, namespace);
  },
  destroy,
  identify: (row) => row,
  list: (_engine, snapshot, scope, forExport) => listRows(snapshot, scope, forExport),
  exportRecords: async (_engine, _snapshot, rows) =>
    rows.map(({ id, raw: { row, dependents }, prepared }) => ({
      fields: { id, table: prepared.plan.table.sql, row, dependents },
    })),
  surveyErasures: ({ store, rules }) => countListed(store.database, rules.erasures.erasures),
  async keepFiles({ tx, columns }, files): Promise<string[]> {
    return (await Array.fromAsync(columns, (column) => filesInTable(tx, column, files))).flat();
  },
};

async function destroy(batch: Batch, all: Doomed<Row>): Promise<Destruction<Row>> {
  const { prepared, whole } = (all[0] as Judged<Row>).record;
  const { plan } = prepared;
  const [byRow, inBulk] = actionsOf(prepared.spec);
  if (whole && inBulk) return inBulk.apply(batch, plan, all);
  const { doomed, tooLarge, keep } = await beginCopy(batch, plan, all);
  const files = await filesOf(batch.tx, plan, plan.files.length > 0 ? takenWith(recordsOf(doomed)) : []);
  const {
    gone,
    blocked = [],
    dependents,
  } = doomed.length > 0 ? await byRow.apply(batch, plan, doomed) : { gone: doomed };
  const origins = await originsOf(batch.tx, plan);
  const uncopied = await keep(gone, files, origins);
  return {
    gone,
    dependents,
    blocked: new Map([...blocked, ...tooLarge.map((row) => [row, "TooLargeToCopy"] as const)]),
    cleanups: filePurges(gone, (row) => purgesOf(batch.policy.id, origins, uncopied.get(row) ?? [])),
  };
}
