import { LOCK_NOT_AVAILABLE, type Sql, sqlState } from "../../../../db/database.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import { type Doomed, type Judged, only, recordsOf } from "../../../../expiry/judge.ts";
import { earliest } from "../../../../expiry/purges.ts";
import type { Batch, Destruction } from "../../../../expiry/source.ts";
import { deleteExactly, RowsMissed, UnseenChange } from "../../actions/delete/deleteExactly.ts";
import { checkDeferred, clearRows, deleteRows } from "../../actions/delete/deletes.sql.ts";
import { dropWhole } from "../../actions/dropPartition/dropPartition.ts";
import { Cascade, type Effects, takenWith } from "../../cascade/cascade.ts";
import { type TablePlan, tablesIn } from "../../plan/plan.ts";
import type { Row } from "../../plan/prepared.ts";
import { clearBlocked, recordBlocked } from "../../scan/progress.sql.ts";
import { type RowKey, rowKey } from "../../sql/locations.sql.ts";
import { filesOf, purgesOf } from "../files.ts";
import { beginCopy } from "../undo/keep.ts";

/** How long a batch goes on halving to find the rows that fail. The rescan comes round to the rest. */
const HALVING_MILLISECONDS = 1500;
const STATEMENT_TIMEOUT = "57014";

/** Deletes or clears condemned rows. One that something protects is counted as blocked, and stops no other. */
export async function destroyRows(batch: Batch, all: Doomed<Row>): Promise<Destruction<Row>> {
  const { tx, policy } = batch;
  const { prepared, partition } = (all[0] as Judged<Row>).record;
  if (partition) return dropWhole(batch, all);
  const { plan } = prepared;
  const { doomed, keep } = await beginCopy(batch, plan, all);
  const files = await filesOf(tx, plan, plan.files.length > 0 ? takenWith(recordsOf(doomed)) : []);
  const isPlain = plan.clear.length + plan.keys.length === 0 && !tablesIn(plan).some((each) => each.hasTriggers);
  const { gone, dependents } =
    doomed.length === 0
      ? { gone: doomed, dependents: 0 }
      : await (isPlain ? deleteAll : destroyByHalves)(tx, plan, doomed);

  for (const { record } of gone) record.isGone = true;
  const blocked = recordsOf(all).flatMap((row) =>
    row.blockedBy && !row.isListed ? { ...row, cause: row.blockedBy } : [],
  );
  await recordBlocked(tx, policy.id, blocked);
  if (!isPlain) await clearBlocked(tx, policy.id, recordsOf(gone));
  const uncopied = await keep(gone, files);
  return { gone, dependents, cleanups: await purgesOf(batch, plan.files, uncopied, earliest(gone, "destroyAt")) };
}

async function deleteAll(tx: Sql, { table }: TablePlan, doomed: Doomed<Row>): Promise<Destruction<Row>> {
  const rows = doomed.map(({ record }) => rowKey(record));
  if ((await deleteRows(tx, doomed, [{ table, rows }])) !== rows.length) throw new RowsMissed();
  return { gone: doomed };
}

async function clearExactly(
  tx: Sql,
  plan: TablePlan,
  doomed: Doomed<Row>,
  { deleted: rows }: Effects,
): Promise<number> {
  const part = only(doomed, (row) => rows.has(rowKey(row)));
  if ((await clearRows(tx, plan, part)) !== part.length) throw new RowsMissed();
  await checkDeferred(tx);
  return part.length;
}

/** Destroys all the rows that Postgres will let go, and names the cause for the others. */
async function destroyByHalves(tx: Sql, plan: TablePlan, doomed: Doomed<Row>): Promise<Destruction<Row>> {
  const destroy = plan.clear.length > 0 ? clearExactly : deleteExactly;
  const keys = doomed.map(({ record }) => rowKey(record));
  const cascade = doomed[0]?.record.cascade ?? new Cascade(keys);
  const removal = cascade.removal();
  const [causes, deleted] = [removal.obstacles(new Set(keys)), new Set<RowKey>()];
  const free = keys.filter((row) => !causes.has(row));
  const deadline = performance.now() + HALVING_MILLISECONDS;
  let [rows, settled] = [0, false];
  const pending = [free];
  for (let part = pending.pop(); part && !(settled && performance.now() > deadline); part = pending.pop()) {
    const effects = cascade.effectsOf(removal.takenWith(part, free, deleted).keys(), deleted);
    if (effects.deleted.size === 0) continue;
    try {
      rows += await withSavepoint(tx, () => destroy(tx, plan, doomed, effects));
      for (const row of effects.deleted) deleted.add(row);
      settled = true;
    } catch (error) {
      const cause = causeOfBlock(error, part.length);
      const half = Math.ceil(part.length / 2);
      if (part.length > 1) pending.push(part.slice(half), part.slice(0, half));
      else causes.set(part[0] as RowKey, cause);
      settled ||= part.length === 1;
    }
  }
  for (const { record } of doomed) if (!deleted.has(rowKey(record))) record.blockedBy = causes.get(rowKey(record));
  const gone = only(doomed, (row) => deleted.has(rowKey(row)));
  return { gone, dependents: rows - gone.length };
}

/** Names what refused a delete, never with the error's own text, which can quote the row. Throws on what is no row's fault. */
export function causeOfBlock(error: unknown, rows: number): string {
  if (error instanceof RowsMissed) return "Trigger";
  if (error instanceof UnseenChange) return "UnseenChange";
  const code = sqlState(error) ?? "";
  if (code === STATEMENT_TIMEOUT && rows === 1) return "TooSlow";
  if (!/^[0-9A-Z]{5}$/.test(code) || /^(08|25|53|57|58|XX|EP)/.test(code)) throw error;
  if (code === LOCK_NOT_AVAILABLE || code === "40P01") return "Locked";
  const { constraint, column } = error as { constraint?: string; column?: string };
  if (code === "23503" || code === "23001") return `ForeignKey ${constraint ?? ""}`.trim();
  return code.startsWith("23") && (constraint ?? column) ? `Constraint ${constraint ?? column}` : "Trigger";
}

/** Files the rows that the verdict keeps for another row's sake, so that later batches step over them. */
export function spareRows({ tx, policy }: Batch, spared: readonly Judged<Row>[]): Promise<void> {
  const blocked = spared.flatMap(({ record: { relation, ctid, linked, isListed } }) =>
    linked && !isListed ? { relation, ctid, cause: linked.cause } : [],
  );
  return recordBlocked(tx, policy.id, blocked);
}
