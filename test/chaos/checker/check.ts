// Proves the five promises from a history and the final state. Nothing in this folder imports the product.
import { type Bounds, boundsOf, isLost, surely } from "./deadlines.ts";
import type { Destruction, Evidence, History, Hold, Subject } from "./history.ts";
import { countReceipts } from "./receipts.ts";

const LAG_OBJECTIVE = 10_000;
export const RECOVERY_ALLOWED = 30_000;

const BREACHES = [
  "early",
  "held and lost",
  "lost under a minimum",
  "not restored",
  "not archived once",
  "readable past the deadline",
  "never destroyed",
  "receipts missing",
  "receipts doubled",
  "late after recovery",
  "leaked",
] as const;
export type Breach = (typeof BREACHES)[number];

/** One record, with all that is known of it. */
interface Case extends Bounds {
  record: Subject;
  holds: Hold[];
  /** The deletes of its row, or the purges of its id. */
  ends: Destruction[];
  shreds: Destruction[];
  /** No failover or failed request leaves it in doubt that Lapse had it. */
  certain: boolean;
}

export type Report = (breach: Breach, detail: unknown) => void;

export function check(history: History, evidence: Evidence) {
  const breaches = Object.fromEntries(BREACHES.map((name) => [name, []])) as Record<Breach, unknown[]>;
  const report: Report = (breach, detail) => breaches[breach].push(detail);
  const destructions = Map.groupBy(evidence.destructions, ({ source, id }) => `${source} ${id}`);
  const cases = history.records.map(
    (record): Case => ({
      record,
      ...boundsOf(record, history.lost),
      holds: history.holds.filter(({ accounts }) => accounts.some((account) => record.accounts.includes(account))),
      ends: destructions.get(`${record.source} ${record.id}`) ?? [],
      shreds: destructions.get(`keys ${record.id}`) ?? [],
      certain: surely(record.accepted, history.lost),
    }),
  );
  const remaining = new Set(
    Object.entries(evidence.remaining).flatMap(([part, ids]) => ids.map((id) => `${part} ${id}`)),
  );
  for (const each of cases) {
    checkDestruction(each, report);
    checkReads(each, report);
    checkRemains(each, remaining, evidence, report);
  }
  checkReceipts(cases, history, evidence, report);
  checkSecrecy(history, evidence, report);
  return {
    breaches,
    report,
    slowestRecovery: checkLag(cases, history, report),
    destroyed: Object.groupBy(
      cases.filter(({ ends }) => ends.length > 0),
      ({ record }) => record.source,
    ),
    keptByHolds: cases.filter((each) => each.holds.some((hold) => binds(hold, each.latest))).length,
  };
}

export function binds({ effectiveAt = Infinity, released }: Hold, at: number) {
  return effectiveAt < at && at < (released?.from ?? Infinity);
}

function checkDestruction(each: Case, report: Report) {
  const { record, earliest, holds, ends, shreds, certain } = each;
  // A key that goes after its message was condemned is only the end of that act.
  const unowed = shreds.filter((shred) => certain && !ends.some(({ at }) => at <= shred.at));
  for (const { at, committedAt } of [...ends, ...unowed]) {
    if (at < earliest) report("early", each);
    if (holds.some((hold) => binds(hold, at) || binds(hold, committedAt))) report("held and lost", each);
  }
  if (record.source === "messages" && certain && record.reads.some(({ seen, until }) => !seen && until < earliest))
    report("early", each);
}

function checkReads(each: Case, report: Report) {
  const { record, latest, shreds } = each;
  if (record.source !== "messages") return;
  const hiddenBy = Math.min(latest, ...shreds.map(({ committedAt }) => committedAt + 50));
  if (record.reads.some(({ seen, from }) => seen && from > hiddenBy)) report("readable past the deadline", each);
}

function checkRemains(each: Case, remaining: Set<string>, { at, blobsWhileHeld }: Evidence, report: Report) {
  const { record, earliest, latest, holds, ends, certain } = each;
  if (!certain) return;
  const mediaId = record.source === "messages" ? record.mediaId : undefined;
  const parts = [
    `${record.source} ${record.id}`,
    ...(record.source === "messages" ? [`keys ${record.id}`] : []),
    ...(mediaId ? [`blobs ${mediaId}`] : []),
  ];
  const left = parts.filter((part) => remaining.has(part)).length;
  if (latest < at && (left > 0 || ends.length === 0)) report("never destroyed", each);
  // A cancelled id is forgotten, and its content stays.
  if (earliest > at && record.source !== "external" && left < parts.length) report("early", each);
  const isKept =
    holds.some((hold) => binds(hold, blobsWhileHeld.at)) && ends.every((end) => end.at > blobsWhileHeld.at);
  if (mediaId && isKept && !blobsWhileHeld.ids.includes(mediaId)) report("held and lost", each);
}

function checkReceipts(cases: Case[], { lost }: History, evidence: Evidence, report: Report) {
  const ids = [
    ...new Set(evidence.destructions.filter((end) => end.source !== "keys" && !end.lost).map(({ id }) => id)),
  ];
  const receipts = countReceipts(evidence, ids);
  // The old primary purged these, and the new one has never heard that they were due.
  const forgotten = new Set(
    cases.flatMap(({ record }) =>
      record.source === "external" && [record.accepted, record.moved].some((call) => call && isLost(call, lost))
        ? record.id
        : [],
    ),
  );
  for (const id of ids) {
    if (receipts.of(id) === 0 && !forgotten.has(id)) report("receipts missing", id);
    if (receipts.of(id) > 1) report("receipts doubled", id);
  }
  for (let stray = 0; stray < receipts.strays; stray++) report("receipts doubled", "a receipt for nothing");
}

function checkSecrecy({ records }: History, { written, contentMark }: Evidence, report: Report) {
  const words = new Set(written.split(/[^\w-]+/));
  const secrets = new Set(records.flatMap(({ id, accounts }) => [id, ...accounts]));
  for (const secret of secrets.intersection(words)) report("leaked", secret);
  if (written.includes(contentMark) || written.includes(btoa(contentMark))) report("leaked", "content");
}

/** Returns the longest time from a fault's end until the last record that it had made late was gone. */
function checkLag(cases: Case[], { faults }: History, report: Report) {
  let slowest = 0;
  for (const each of cases) {
    const { record, latest, holds, ends, shreds } = each;
    const parts = record.source === "messages" ? [ends, shreds] : [ends];
    if (parts.some((part) => part.length === 0)) continue;
    const goneAt = Math.max(...parts.map((part) => Math.min(...part.map(({ committedAt }) => committedAt))));
    const releases = holds
      .filter(({ appliedAt }) => appliedAt < goneAt)
      .map(({ released }) => released?.until ?? Infinity);
    if (goneAt - Math.max(latest, ...releases) <= LAG_OBJECTIVE) continue;
    const faultEnd = Math.max(...faults.filter(({ from }) => from < goneAt).map(({ until }) => until));
    slowest = Math.max(slowest, goneAt - faultEnd);
    if (goneAt - faultEnd > RECOVERY_ALLOWED) report("late after recovery", each);
  }
  return slowest;
}
