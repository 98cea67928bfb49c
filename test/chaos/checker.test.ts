import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { packReceipts } from "../../engine/crypto/receipts.ts";
import { check } from "./checker/check.ts";
import type { Evidence, History, SentMessage } from "./checker/history.ts";

const hashKey = randomBytes(32).toString("base64");
const receiptFor = (id) => packReceipts({ hashKey } as never, "chaos", [id], [0]).toString("hex");
const done = (from) => ({ from, until: from + 10, outcome: "done" as const });

/** One message with a 5 s timer, destroyed as it should be at `goneAt`. */
function cleanRun(goneAt = 5100) {
  const message: SentMessage = {
    source: "messages",
    id: "m-1",
    accounts: ["person-1"],
    accepted: done(0),
    createdAt: 0,
    timer: { milliseconds: 5000, startsOn: "send" },
    mediaId: "b-1",
    reads: [{ from: 4000, until: 4010, seen: true }],
  };
  const history: History = { records: [message], holds: [], faults: [], lost: [] };
  const evidence: Evidence = {
    at: 100_000,
    namespace: "chaos",
    destructions: [
      { source: "messages", id: "m-1", at: goneAt, committedAt: goneAt + 40, lost: false },
      { source: "keys", id: "m-1", at: goneAt + 50, committedAt: goneAt + 90, lost: false },
    ],
    remaining: { messages: [], external: [], table: [], keys: [], blobs: [] },
    blobsWhileHeld: { at: 90_000, ids: [] },
    receipts: [receiptFor("m-1")],
    hashKey,
    written: "started",
    contentMark: "secret",
  };
  return { message, history, evidence };
}

type Run = ReturnType<typeof cleanRun>;
const hold = (effectiveAt, releasedAt) => ({
  name: "case",
  accounts: ["person-1"],
  appliedAt: 0,
  effectiveAt,
  released: done(releasedAt),
});

test.each<[string, string[], number, (run: Run) => unknown]>([
  ["a clean run", [], 5100, () => {}],
  ["a delete before the deadline", ["early"], 4900, () => {}],
  ["a key shredded before its message", ["early"], 5100, (run) => (run.evidence.destructions[1].at = 100)],
  ["a 404 before the deadline", ["early"], 5100, (run) => (run.message.reads[0].seen = false)],
  ["a saved message deleted", ["early"], 5100, (run) => (run.message.saved = done(4000))],
  ["a save that failed half-way", [], 5100, (run) => (run.message.saved = { ...done(4000), outcome: "unknown" })],
  ["a commit after a hold was Active", ["held and lost"], 5100, (run) => run.history.holds.push(hold(5120, 9000))],
  ["a shred after a hold, of what was condemned before", [], 5100, (run) => run.history.holds.push(hold(5145, 9000))],
  ["a held message's blob removed", ["held and lost"], 96_000, (run) => run.history.holds.push(hold(10, 95_000))],
  [
    "a read after the deadline",
    ["readable past the deadline"],
    5100,
    (run) => run.message.reads.push({ from: 5001, until: 5010, seen: true }),
  ],
  ["a key left behind", ["never destroyed"], 5100, (run) => run.evidence.remaining.keys.push("m-1")],
  ["a blob left behind", ["never destroyed"], 5100, (run) => run.evidence.remaining.blobs.push("b-1")],
  ["no receipt", ["receipts missing"], 5100, (run) => run.evidence.receipts.pop()],
  ["two receipts", ["receipts doubled"], 5100, (run) => run.evidence.receipts.push(receiptFor("m-1"))],
  ["a receipt for nothing", ["receipts doubled"], 5100, (run) => run.evidence.receipts.push(receiptFor("m-2"))],
  ["a late delete with no fault", ["late after recovery"], 16_000, () => {}],
  ["a late delete soon after a fault", [], 35_000, (run) => run.history.faults.push({ name: "x", ...done(6000) })],
  [
    "a late delete long after a fault",
    ["late after recovery"],
    37_000,
    (run) => run.history.faults.push({ name: "x", ...done(6000) }),
  ],
  ["an id in a log", ["leaked"], 5100, (run) => (run.evidence.written = '{"id":"m-1"}')],
  ["content in a log", ["leaked"], 5100, (run) => (run.evidence.written = btoa("secret"))],
])("the checker judges %s as %j", (_name, expected, goneAt, change) => {
  const run = cleanRun(goneAt);
  change(run);
  const { breaches } = check(run.history, run.evidence);
  expect(Object.keys(breaches).filter((breach) => breaches[breach].length > 0)).toEqual(expected);
});

test("the checker shares no code with the product", () => {
  const folder = join(import.meta.dirname, "checker");
  const text = readdirSync(folder).map((file) => readFileSync(join(folder, file), "utf8"));
  const imports = [...text.join("").matchAll(/from "(.*)"/g)].map(([, name]) => name);
  expect(imports).toContain("node:crypto");
  expect(imports.filter((name) => !/^(node:|\.\/)/.test(name))).toEqual([]);
});
