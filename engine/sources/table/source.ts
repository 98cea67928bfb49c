import { keyDatabase } from "../../db/installation.ts";
import type { Store } from "../../db/store.ts";
import type { Engine, Source } from "../../expiry/engine.ts";
import { SECOND } from "../../rules/duration.ts";
import { blankPolicy } from "../../rules/rules.ts";
import { deleteKeys } from "../keys/keys.sql.ts";
import { sweepKeys } from "../keys/orphans.ts";
import { heldCopiesIn, judgeHeldCopies } from "./places/held/copies.ts";
import { renewProtection } from "./places/held/protect.ts";
import { destroyRows, spareRows } from "./places/live/destroy.ts";
import { COPIES_TO_CHECK, checkCopiesAgain, copiesToCheck } from "./places/undo/copies.sql.ts";
import { SHRED_COPY, UNDO_KEYS } from "./places/undo/copy.ts";
import { judgeCopy, undoCopiesIn } from "./places/undo/expire.ts";
import { admitTable } from "./plan/admit.ts";
import { claimTables } from "./plan/claims.ts";
import type { Row } from "./plan/prepared.ts";
import { erasureImpact, listForErasure, surveyListed } from "./reports/erasures.ts";
import { tableImpact } from "./reports/impact.ts";
import { findRows, listRows } from "./reports/lookups.ts";
import { measureTables } from "./reports/measure.ts";
import { admitMinimum, claimMinimum, countRetainedRows } from "./reports/minimums.ts";
import { lockCandidates } from "./scan/candidates.ts";
import { leaveErasures, retryAll } from "./scan/erasureList.sql.ts";
import { wakeTables } from "./scan/idle.sql.ts";
import { rescanNow, resetProgress, WAKING_TABLES, wakingTables } from "./scan/progress.sql.ts";

// Lapse does not own a table's reads, so it hides nothing.
export const tableSource: Source<Row> = {
  hasWork: `EXISTS (${WAKING_TABLES}) OR EXISTS (${COPIES_TO_CHECK})`,
  wake: (store) => wakeTables(store.database),
  detect: (store) => wakingTables(store.database),
  lockCandidates,
  spare: spareRows,
  destroy: destroyRows,
  identify: (row) => row,
  async reconsider(tx, namespace, change): Promise<void> {
    await checkCopiesAgain(tx, namespace, change.kind === "erasure");
    if (change.kind === "erasure") return;
    if (change.kind === "version") await resetProgress(tx, change.policyId);
    if (change.kind === "version" && change.before?.table?.name !== change.after.table?.name)
      await leaveErasures(tx, change.policyId);
    await rescanNow(tx, namespace);
    await retryAll(tx, namespace);
  },
  cleanups: {
    [SHRED_COPY]: {
      run: async (engine, ids) => void (await deleteKeys(keyDatabase(engine), ids)),
      longestDelay: 5 * SECOND,
    },
  },
  catchUp: judgeCopies,
  orphans: { orphanKeys: (engine, store, hasTime) => sweepKeys(engine, store, UNDO_KEYS, hasTime) },

  chooseStores: (open, { table }) => open.filter(({ name }) => name === table?.store),
  admit: admitTable,
  claim: claimTables,
  impact: tableImpact,
  measure: measureTables,
  list: listRows,
  find: findRows,
  exportRecords: async (_engine, _snapshot, rows) =>
    rows.map(({ id, raw: { row, dependents }, prepared }) => ({
      fields: { id, table: prepared.plan.table.sql, row, dependents },
    })),
  async *copies(engine, snapshot, named): ReturnType<typeof undoCopiesIn> {
    yield* undoCopiesIn(engine, snapshot, named);
    const policy = blankPolicy(snapshot.rules.namespace, "", "table");
    for await (const records of heldCopiesIn(snapshot, named)) yield { policy, records };
  },
  protect: renewProtection,
  ...{ admitMinimum, claimMinimum, countRetained: countRetainedRows },
  ...{ erasureImpact, listForErasure, surveyErasures: (_engine, snapshot) => surveyListed(snapshot) },
};

/** One copy's trouble must not hold up the others, nor the audit log, whose upkeep shares this loop. */
async function judgeCopies(engine: Engine, store: Store): Promise<boolean> {
  let hasMore = false;
  for (const { namespace, id } of await copiesToCheck(store.database)) {
    const judging = id === null ? judgeHeldCopies(engine, store, namespace) : judgeCopy(engine, store, namespace, id);
    const failed = (err: unknown): boolean => {
      engine.metrics.count("lapse_loop_failures_total", { loop: "copies" });
      engine.log.warn({ store: store.name, tenant: namespace, err }, "a copy could not be judged");
      return false;
    };
    hasMore = (await judging.catch(failed)) || hasMore;
  }
  return hasMore;
}
