import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import { HOUR } from "../../../engine/rules/duration.ts";
import { MANY_OTHERS } from "../../sources/table/tables.ts";
import { type Dice, dice } from "../../support/dice.ts";
import { query } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";
import type { LedgerEvidence, LedgerHistory } from "../checker/ledgerHistory.ts";
import type { World } from "../world.ts";
import { CUSTOMERS, ruleChanges, SHORTEST_AGE } from "./changes.ts";
import { createTables, TABLES, UNDO_FOR } from "./install.ts";
import { application } from "./rows.ts";

const HELD_THROUGHOUT = "litigant";

const OUTSTANDING = `SELECT FROM note WHERE is_done AND at < now() UNION ALL SELECT FROM lapse.erasures WHERE effective_at IS NOT NULL AND completed_at IS NULL
  UNION ALL SELECT FROM contact WHERE text <> '' AND at < now() UNION ALL SELECT FROM upload WHERE at < now()
  UNION ALL SELECT FROM visit UNION ALL SELECT FROM metric UNION ALL SELECT FROM lapse.held_copies UNION ALL SELECT FROM lapse.undo_copies
  UNION ALL SELECT FROM lapse.tombstones LIMIT 1`;

/** Writes to the ledger's tables, and changes their rules, until `finish`. */
export async function startLedger(world: World, pool: pg.Pool, seed: number) {
  const history: LedgerHistory = {
    rows: [],
    terms: [],
    holds: [],
    minimums: [],
    erasures: [],
    restores: [],
    overwritten: [],
    undoFor: UNDO_FOR,
    lost: world.lost,
  };
  const app = application(pool, history, await createTables(world));
  const ending = new AbortController();
  const changes = ruleChanges(world, history, app, ending.signal);
  await Promise.all(TABLES.map((table) => changes.setPolicy(table, table === "profile" ? HOUR : SHORTEST_AGE)));
  const protection = await world.command("protect", "profile");
  if (protection.code !== 0) throw new Error(protection.output);
  await query(world.storeUrl(), protection.output.replace(/^\{.*/gm, ""));
  const lasting = await changes.holds.place([HELD_THROUGHOUT, ...MANY_OTHERS]);

  const streams: Record<string, (dice: Dice) => Promise<unknown>> = {
    async rows(dice) {
      for (const table of ["note", "contact", "upload", "metric"] as const)
        await app.insert(table, dice.pick(CUSTOMERS), { isDone: dice.chance(0.8) });
      await sleep(250);
    },
    async visits(dice) {
      await app.insert("visit", dice.pick([...CUSTOMERS, HELD_THROUGHOUT]));
      await sleep(100);
    },
    profiles: () => app.overwrite(HELD_THROUGHOUT).then(() => sleep(500)),
    notes: (dice) => changes.changePolicy("note", dice),
    contacts: (dice) => changes.changePolicy("contact", dice),
    holds: changes.holdAndWiden,
    minimums: changes.keepForMinimum,
    erasures: changes.erase,
    restores: changes.undo,
  };
  const running = Promise.allSettled(
    Object.entries(streams).map(async ([name, live]) => {
      for (let count = 0; !ending.signal.aborted; count++) await live(dice(seed, `ledger ${name} ${count}`));
    }),
  );
  let copiesWhileHeld: LedgerEvidence["copiesWhileHeld"];

  return {
    history,
    copiesWhileHeld: () => copiesWhileHeld,
    abandon: () => ending.abort(),
    /** Ends every rule that keeps a row, and gives the workers time for what that leaves. */
    async finish(patience: number) {
      ending.abort();
      for (const result of await running) if (result.status === "rejected") throw result.reason;
      const copies = await query(world.storeUrl(), "SELECT content->>'text' AS text FROM lapse.held_copies");
      copiesWhileHeld = copies.map(({ text }) => text);
      await Promise.all([
        changes.holds.release(lasting),
        changes.setPolicy("note", SHORTEST_AGE),
        changes.setPolicy("contact", SHORTEST_AGE),
      ]);
      const isClear = async () => (await query(world.storeUrl(), OUTSTANDING)).length === 0;
      await eventually(isClear, patience + UNDO_FOR, 400).catch(() => undefined);
    },
  };
}

export type Ledger = Awaited<ReturnType<typeof startLedger>>;
