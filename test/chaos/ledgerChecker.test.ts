import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { packReceipts } from "../../engine/crypto/receipts.ts";
import { checkLedger } from "./checker/ledger.ts";
import type { LedgerEvidence, LedgerHistory, Table, Terms } from "./checker/ledgerHistory.ts";

const hashKey = randomBytes(32).toString("base64");
const done = (from) => ({ from, until: from + 10, outcome: "done" as const });

/** One row under a 5 s policy, deleted as it should be at 6 s. */
function cleanRun(table: Table) {
  const terms = (from, age, state: Terms["state"] = "running") => ({ ...done(from), table, age, state });
  const history: LedgerHistory = {
    rows: [{ table, id: "r-1", owner: "ann", clock: 0, isDone: true, text: "t", accepted: done(0) }],
    terms: [terms(0, 5000)],
    ...{ holds: [], minimums: [], erasures: [], restores: [], overwritten: [], lost: [] },
    undoFor: 6000,
  };
  const evidence: LedgerEvidence = {
    changes: [{ operation: "DELETE", id: "r-1", text: null, at: 6000, lost: false }],
    filePurges: table === "upload" ? [{ id: "r-1", at: 12_000 }] : [],
    ...{ whole: [], copiesWhileHeld: [], copiesLeft: 0, notReached: [], namespace: "ledger", hashKey },
    receipts: [packReceipts({ hashKey } as never, "ledger", ["r-1"], [0]).toString("hex")],
  };
  return { history, evidence, change: (...args: Parameters<typeof terms>) => history.terms.push(terms(...args)) };
}

const hold = { name: "case", accounts: ["ann"], appliedAt: 0, effectiveAt: 100 };
const minimum = { table: "note" as const, age: 7000, effectiveAt: 100 };

test.each<[string, Table, string[], (run: ReturnType<typeof cleanRun>) => unknown]>([
  ["a clean run", "upload", [], () => {}],
  ["a delete after the policy was lengthened", "note", ["early"], (run) => run.change(1000, 9000)],
  ["a delete while it was being lengthened", "note", [], (run) => run.change(5995, 9000)],
  ["a delete under a suspended policy", "note", ["early"], (run) => run.change(1000, 5000, "suspended")],
  ["a delete under a deleted policy", "note", ["early"], (run) => run.change(1000, 5000, "deleted")],
  ["a delete that fails the condition", "note", ["early"], (run) => (run.history.rows[0].isDone = false)],
  ["a delete in place of a clearing", "contact", ["early"], () => {}],
  ["a delete under a hold", "note", ["held and lost"], (run) => run.history.holds.push(hold)],
  ["a delete under a minimum", "note", ["lost under a minimum"], (run) => run.history.minimums.push(minimum)],
  ["a row that stays", "note", ["never destroyed"], (run) => run.evidence.whole.push("r-1")],
  ["a file that stays", "upload", ["never destroyed"], (run) => run.evidence.filePurges.pop()],
  ["a file purged within the undo period", "upload", ["early"], (run) => (run.evidence.filePurges[0].at = 7000)],
  ["a restore that leaves a row out", "upload", ["not restored"], (run) => run.history.restores.push(done(7000))],
  [
    "a held row overwritten with no copy",
    "note",
    ["held and lost"],
    (run) => run.history.overwritten.push({ ...done(0), text: "t" }),
  ],
  ["a delete with no receipt", "note", ["receipts missing"], (run) => run.evidence.receipts.pop()],
])("the checker judges %s", (_, table, expected, spoil) => {
  const run = cleanRun(table);
  spoil(run);
  const found = [];
  checkLedger(run.history, run.evidence, (breach) => found.push(breach));
  expect(found).toEqual(expected);
});
