import { LOCK_NOT_AVAILABLE, type Sql, sqlState } from "../../../db/database.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import { type Doomed, only, recordsOf } from "../../../expiry/judge.ts";
import type { Destruction } from "../../../expiry/work.ts";
import { DoomedRows, type Effects } from "../cascade/doomedRows.ts";
import type { Row } from "../scan/row.ts";
import { type RowKey, rowKey } from "../sql/locations.sql.ts";

/** How long a batch spends halving to find the rows that fail. A later rescan picks up the rest. */
const HALVING_MILLISECONDS = 1500;
const STATEMENT_TIMEOUT = "57014";

/** A trigger skipped a row's delete, or has moved the row since it was locked. */
export class RowsMissed extends Error {}

/** A soft delete has stamped a row, and the policy's condition is still true. */
export class StillDue extends Error {}
/** Postgres deleted or changed a row that the verdict was not told of. */
export class UnseenChange extends Error {}
/** A row was deleted, and did not reach its archive. */
export class NotArchived extends Error {}

/**
 * Runs `write` on all the rows, and on each half of any part that fails, until the failing rows are known.
 * Those are returned as blocked, with the cause. `write` returns how many rows it took.
 */
export async function applyByHalves(
  tx: Sql,
  doomed: Doomed<Row>,
  write: (effects: Effects) => Promise<number>,
): Promise<Destruction<Row>> {
  const all = new DoomedRows(doomed);
  const [causes, went] = [new Map(all.obstacles), new Set<RowKey>()];
  const deadline = performance.now() + HALVING_MILLISECONDS;
  let [rows, hasProgressed] = [0, false];
  const pending = [{ start: 0, end: all.free.length }];
  for (let part = pending.pop(); part && !(hasProgressed && performance.now() > deadline); part = pending.pop()) {
    const { start, end } = part;
    const effects = all.effects(start, end, went);
    if (effects.taken.length === 0) continue;
    try {
      rows += await withSavepoint(tx, () => write(effects));
      for (const row of effects.taken) went.add(row);
      hasProgressed = true;
    } catch (error) {
      const cause = causeOfBlock(error, end - start);
      const middle = Math.ceil((start + end) / 2);
      if (middle < end) pending.push({ start: middle, end }, { start, end: middle });
      else causes.set(all.free[start] as RowKey, cause);
      hasProgressed ||= middle === end;
    }
  }
  const gone = only(doomed, (row) => went.has(rowKey(row)));
  const blocked = new Map<Row, string>();
  for (const row of causes.size > 0 ? recordsOf(doomed) : []) {
    const cause = causes.get(rowKey(row));
    if (cause && !went.has(rowKey(row))) blocked.set(row, cause);
  }
  return { gone, blocked, dependents: rows - gone.length };
}

/** Names what refused a delete, without the error's text, which can quote the row. Rethrows other errors. */
function causeOfBlock(error: unknown, rows: number): string {
  if (error instanceof RowsMissed) return "Trigger";
  if (error instanceof StillDue) return "StillDue";
  if (error instanceof UnseenChange) return "UnseenChange";
  if (error instanceof NotArchived) return "NotArchived";
  const code = sqlState(error) ?? "";
  if (code === STATEMENT_TIMEOUT && rows === 1) return "TooSlow";
  if (!/^[0-9A-Z]{5}$/.test(code) || /^(08|25|53|57|58|XX|EP)/.test(code)) throw error;
  if (code === LOCK_NOT_AVAILABLE || code === "40P01") return "Locked";
  const { constraint, column, routine } = error as { constraint?: string; column?: string; routine?: string };
  if (routine === "ExecFindPartition") return "NoPartition";
  if (code === "23503" || code === "23001") return `ForeignKey ${constraint ?? ""}`.trim();
  return code.startsWith("23") && (constraint ?? column) ? `Constraint ${constraint ?? column}` : "Trigger";
}
