// Reads the witnessed changes to the ledger's tables and their final state, without asking Lapse.
import { query } from "../../support/postgres.ts";
import type { Evidence } from "../checker/history.ts";
import type { Change, LedgerEvidence } from "../checker/ledgerHistory.ts";
import { countReceipts } from "../checker/receipts.ts";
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

/** Nothing witnesses a visit's end, so its first receipt says when that was. One that is gone with none has gone early. */
async function visitsEnded(url: string, { history }: Ledger, hashKey: string): Promise<Change[]> {
  const { hashOf } = countReceipts({ receipts: [], hashKey, namespace: LEDGER }, []);
  const entries = await query(
    url,
    `SELECT encode(receipts, 'hex') AS hex, date_part('epoch', at) * 1000 AS at FROM lapse.audit WHERE kind = 'receipt' AND detail->>'policy' = 'visit' ORDER BY id`,
  );
  return history.rows.flatMap(({ table, id }) => {
    const hash = table === "visit" && hashOf(id);
    const entry = hash && entries.find(({ hex }) => hex.includes(hash));
    return entry ? { operation: "DELETE", id, text: null, at: entry.at, lost: false } : [];
  });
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
    changes: await withLost(world, async (url) => [
      ...(await witnessed(url)),
      ...(await visitsEnded(url, ledger, hashKey)),
    ]),
    filePurges: world.filePurges,
    whole: whole.map(({ id }) => id),
    copiesWhileHeld: ledger.copiesWhileHeld(),
    copiesLeft: (await read("SELECT FROM lapse.held_copies UNION ALL SELECT FROM lapse.undo_copies")).length,
    receipts: receipts.map(({ hex }) => hex),
    namespace: LEDGER,
    hashKey,
  };
}
