import type { Batch } from "../../../expiry/engine.ts";
import { traceRows } from "../cascade/trace.ts";
import { expressionsOf } from "../plan/plan.ts";
import type { Prepared } from "../plan/prepared.ts";
import { causeOfFailure, despiteFailures } from "../sql/failures.sql.ts";
import { rowKey } from "../sql/locations.sql.ts";
import { recordBlocked } from "./progress.sql.ts";
import type { Row } from "./row.ts";
import { toRow } from "./row.ts";
import { evaluateAgain, failingRows, lockRows, type Window } from "./rows.sql.ts";

export interface Locked {
  records: Row[];
  /** The position of the last of them, if the window may have more. */
  stoppedAt: number | undefined;
  /** On the monotonic clock: when the window had been read. */
  lockedAt: number;
}

/** Locks the due rows in a window, and gathers all that the verdict needs to know of them. */
export async function lockWindow(batch: Batch, prepared: Prepared, bounds: Omit<Window, "held">): Promise<Locked> {
  const { tx, policy } = batch;
  const window = { ...bounds, held: prepared.hints.metHeld.map((values) => [...values]) };
  const locked = await despiteFailures(tx, prepared.plan, async (plan) => {
    const failing = plan.failure ? await failingRows(tx, plan, window) : [];
    await recordBlocked(
      tx,
      policy.id,
      failing.map((row) => ({ ...row, cause: causeOfFailure(row.code) })),
    );
    return lockRows(tx, plan, window);
  });
  const lockedAt = performance.now();
  const traced = await traceRows(
    batch,
    prepared,
    locked.map((row) => toRow(row, prepared)),
  );
  // Postgres tests a row again when it locks it, but any subquery as of before the lock.
  const readsOthers = expressionsOf(prepared.plan).some(({ reads }) => reads.length > 0);
  const records = readsOthers ? await evaluateLocked(batch, prepared, traced) : traced;
  rememberHeld(prepared, records);
  const stoppedShort = records.length === window.limit || records.length < locked.length;
  return {
    records,
    lockedAt,
    stoppedAt: stoppedShort ? (locked[records.length - 1]?.position ?? -Infinity) : undefined,
  };
}

/** The rows with their clocks as they now are. Those that pass `where` and `condition` also get the fields of `ifPassing`. */
export async function evaluateLocked(
  { tx }: Batch,
  { plan }: Prepared,
  rows: readonly Row[],
  ifPassing: Partial<Row> = {},
): Promise<Row[]> {
  if (rows.length === 0) return [];
  const found = await despiteFailures(tx, plan, (safe) => evaluateAgain(tx, safe, rows.map(rowKey)), true);
  const byKey = new Map(found.map((each) => [each.key, each]));
  return rows.map((row) => {
    const { passes, clock = null, failure } = byKey.get(rowKey(row)) ?? {};
    return passes
      ? { ...row, ...ifPassing, clockAt: clock }
      : { ...row, clockAt: null, failure: failure ? causeOfFailure(failure) : undefined };
  });
}

/** So that later batches leave rows with the same held values in the database. */
function rememberHeld({ heldMatcher, hints }: Prepared, rows: readonly Row[]): void {
  for (const { raw, accounts, conversations, records } of rows)
    if (accounts.length + conversations.length + records.length > 0) heldMatcher.collect(raw, hints.metHeld);
}
