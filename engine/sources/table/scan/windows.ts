import type { Sql } from "../../../db/database.ts";
import type { Batch } from "../../../expiry/engine.ts";
import type { TablePlan } from "../plan/plan.ts";
import { claimWindow, medianOfSome, positionAfter } from "./rows.sql.ts";

/** A stretch of the clock's index. */
interface Span {
  from: number;
  to: number;
}

/** The stretch from `from` that has about `entries` in it. It never ends among rows with one clock. */
export async function windowFrom(tx: Sql, plan: TablePlan, from: number, end: number, entries: number): Promise<Span> {
  if (plan.index.ordered)
    return { from, to: Math.min(end, ((await positionAfter(tx, plan, from, end, entries)) ?? end) + 2) };
  // A sample's median finds it at once where the table is roughly in the clock's order, and halving does in any other.
  for (let to = end, round = 0; ; round++) {
    const median = await medianOfSome(tx, plan, from, to, entries);
    const nearer = Math.min((median ?? to) + 2, round < 3 ? to : Math.ceil((from + to) / 2));
    if (median === undefined || nearer >= to) return { from, to };
    to = nearer;
  }
}

/** The first window that no other batch is in, so that workers do not step over each other's locked rows. */
export async function ownWindow(
  batch: Batch,
  plan: TablePlan,
  from: number,
  end: number,
  limit: number,
): Promise<Span> {
  // A little under the limit, so that a batch finishes its window.
  const window = await windowFrom(batch.tx, plan, from, end, Math.floor(limit * 0.95));
  const isOwn = window.to >= end || (await claimWindow(batch.tx, batch.policy.id, from));
  return isOwn ? window : ownWindow(batch, plan, window.to, end, limit);
}
