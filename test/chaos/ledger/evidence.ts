// Reads the witnessed changes to the ledger's tables and their final state, without asking Lapse.
import { query } from "../../support/postgres.ts";
import type { Evidence } from "../checker/history.ts";
import type { Change, LedgerEvidence } from "../checker/ledgerHistory.ts";
import { withLost } from "../evidence.ts";
import { LEDGER, type World } from "../world.ts";
import { TABLES } from "./install.ts";
import type { Ledger } from "./load.ts";

function witnessed(url: string): Promise<Change[]> {
  return query(
    url,
    "SELECT operation, id, text, date_part('epoch', at) * 1000 AS at, false AS lost FROM ledger_witness",
  );
}

/** Former primaries must be running. */
export async function gatherLedgerEvidence(
  world: World,
  ledger: Ledger,
  { hashKey }: Evidence,
): Promise<LedgerEvidence> {
  const read = (text: string) => query(world.storeUrl(), text);
  const whole = await read(TABLES.map((table) => `SELECT id FROM ${table} WHERE text <> ''`).join(" UNION ALL "));
  const receipts = await read(
    `SELECT encode(receipts, 'hex') AS hex FROM lapse.audit WHERE kind = 'receipt' AND namespace = '${LEDGER}'`,
  );
  const erasures = await read("SELECT name, not_reached FROM lapse.erasures");
  return {
    notReached: ledger.history.erasures.map(
      (_, index) => erasures.find(({ name }) => name === `request-${index}`)?.not_reached ?? [],
    ),
    changes: await withLost(world, witnessed),
    filePurges: world.filePurges,
    whole: whole.map(({ id }) => id),
    copiesWhileHeld: ledger.copiesWhileHeld(),
    copiesLeft: (await read("SELECT FROM lapse.held_copies UNION ALL SELECT FROM lapse.undo_copies")).length,
    receipts: receipts.map(({ hex }) => hex),
    namespace: LEDGER,
    hashKey,
  };
}
