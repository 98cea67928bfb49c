import { readBookmark, writeBookmark } from "../../engine/db/bookmarks.sql.ts";
import type { Store } from "../../engine/db/store.ts";
import { clockOf } from "../../engine/db/transactions.sql.ts";
import type { Engine } from "../../engine/expiry/engine.ts";
import { MINUTE } from "../../engine/rules/duration.ts";
import { sweep } from "../../workers/sweep.ts";

// As the chart's CronJob has them.
const SWEEP_EVERY = 15 * MINUTE;
const SWEEP_BUDGET = 10 * MINUTE;
const BOOKMARK = "sweep.began";

/** Sweeps a store if its turn has come. The time is kept in it, so that restarts and other instances respect it. */
export async function sweepIfDue(engine: Engine, store: Store, signal: AbortSignal): Promise<void> {
  const last = await readBookmark(store.database, BOOKMARK);
  if (signal.aborted || (last && (await clockOf(store.database)) - last.writtenAt < SWEEP_EVERY)) return;
  await writeBookmark(store.database, BOOKMARK, true);
  for (const report of await sweep(engine, [store], SWEEP_BUDGET, signal))
    engine.log[report.errors.length > 0 ? "warn" : "info"](report, "swept");
}
