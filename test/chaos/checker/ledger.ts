// Checks each end of a row against every set of rules that could have been in force at that instant.
import { binds, type Report } from "./check.ts";
import { isLost, surely } from "./deadlines.ts";
import type { Span } from "./history.ts";
import type { Change, LedgerEvidence, LedgerHistory, LedgerRow } from "./ledgerHistory.ts";
import { countReceipts } from "./receipts.ts";

/** Between a batch's reading of the clock and its trigger's. */
const BATCH_TIME = 2000;

interface Case {
  row: LedgerRow;
  /** Its deletes, its clearing, or its partition's drop. */
  ends: Change[];
  inserts: Change[];
  purges: number[];
  isWhole: boolean;
}

/** Returns how often each thing that it checks has happened. */
export function checkLedger(history: LedgerHistory, evidence: LedgerEvidence, report: Report) {
  const changes = Map.groupBy(evidence.changes, ({ id }) => id);
  const purges = Map.groupBy(evidence.filePurges, ({ id }) => id);
  const whole = new Set(evidence.whole);
  const cases = history.rows
    .filter(({ table }) => table !== "profile")
    .map((row): Case => {
      const { inserts = [], ends = [] } = Object.groupBy(changes.get(row.id) ?? [], ({ operation }) =>
        operation === "INSERT" ? "inserts" : "ends",
      );
      const drops = (changes.get(row.partition) ?? []).filter(
        (drop) => surely(row.accepted, history.lost) && !ends.some((end) => end.at < drop.at && end.lost <= drop.lost),
      );
      const purgedAt = (purges.get(row.id) ?? []).map(({ at }) => at);
      return { row, ends: [...ends, ...drops], inserts, purges: purgedAt, isWhole: whole.has(row.id) };
    });
  for (const each of cases) {
    checkEnds(each, history, report);
    if (surely(each.row.accepted, history.lost)) checkRemains(each, history, evidence, report);
    if (each.row.table === "upload") checkUndo(each, history, report);
  }
  checkReceipts(cases, evidence, report);
  const overwritten = history.overwritten.filter((call) => surely(call, history.lost));
  for (const call of overwritten) if (!evidence.copiesWhileHeld.includes(call.text)) report("held and lost", call);
  if (evidence.copiesLeft > 0) report("never destroyed", `${evidence.copiesLeft} copies`);

  const count = (test: (each: Case) => unknown) => cases.filter(test).length;
  return {
    "policy changes": history.terms.length,
    "holds placed or widened": history.holds.length,
    minimums: history.minimums.length,
    "rows erased": count(({ row, ends }) => ends.length > 0 && erasureOf(row, history)),
    "rows cleared": count(({ ends }) => ends.some(({ operation }) => operation === "UPDATE")),
    "rows dropped with a partition": count(({ ends }) => ends.some(({ operation }) => operation === "DROP")),
    "rows deleted with no trigger": count(({ row, ends }) => row.table === "visit" && ends.length > 0),
    "rows restored": count(({ inserts }) => inserts.length > 1),
    "files purged": count(({ purges }) => purges.length > 0),
    "held rows overwritten": overwritten.length,
  };
}

function erasureOf({ table, owner }: LedgerRow, { erasures }: LedgerHistory) {
  return table === "note" || table === "contact" ? erasures.find((erasure) => erasure.owner === owner) : undefined;
}

/** An erasure reaches only the policies that exist when it takes effect. It has to own up to one that is deleted later. */
function isSurelyErased(row: LedgerRow, history: LedgerHistory, { notReached }: LedgerEvidence) {
  const erasure = erasureOf(row, history);
  if (!erasure) return false;
  const wasDeleted = (span: Span) => termsDuring(span, row, history).some(({ state }) => state === "deleted");
  const ownsUp = notReached[history.erasures.indexOf(erasure)]?.includes(row.table);
  return !wasDeleted(erasure) && !(ownsUp && wasDeleted({ ...erasure, until: Infinity }));
}

/** Every state that the row's policy may have been in. */
function termsDuring({ from, until }: Span, row: LedgerRow, history: LedgerHistory) {
  const terms = history.terms.filter(({ table }) => table === row.table);
  return terms.filter((each, index) => each.from <= until && from <= (terms[index + 1]?.until ?? Infinity));
}

const passesCondition = ({ table, isDone }: LedgerRow) => table !== "note" || isDone;

function checkEnds(each: Case, history: LedgerHistory, report: Report) {
  const { row } = each;
  for (const { at, operation } of each.ends) {
    const possible = termsDuring({ from: at, until: at }, row, history).filter(({ state }) => state === "running");
    const isErased = erasureOf(row, history)?.from <= at;
    const isDue = possible.some(({ age }) => isErased || (passesCondition(row) && row.clock + age <= at));
    const isRetained = history.minimums.some(
      ({ table, age, effectiveAt = Infinity, releaseAskedAt = Infinity }) =>
        table === row.table && effectiveAt < at && at < Math.min(releaseAskedAt, row.clock + age),
    );
    if (!isDue || (row.table === "contact" && operation !== "UPDATE")) report("early", { ...each, possible });
    if (isRetained) report("lost under a minimum", each);
    if (history.holds.some((hold) => hold.accounts.includes(row.owner) && binds(hold, at)))
      report("held and lost", each);
  }
}

/** By the end every policy runs at its shortest age, and nothing is held. */
function checkRemains(each: Case, history: LedgerHistory, evidence: LedgerEvidence, report: Report) {
  const { row, ends, purges, isWhole } = each;
  const isFarOff = row.clock > row.accepted.until;
  const isDue = isFarOff ? isSurelyErased(row, history, evidence) : passesCondition(row);
  if (isDue && (isWhole || (row.table === "upload" && purges.length === 0)))
    report("never destroyed", { ...each, notReached: evidence.notReached });
  if (!isWhole && ends.length === 0) report("early", each);
}

function checkUndo(each: Case, { undoFor, restores, lost }: LedgerHistory, report: Report) {
  const { row, ends, inserts, purges } = each;
  const isBack = (end: Change, by: number) =>
    inserts.some((insert) => !insert.lost && end.at < insert.at && insert.at <= by);
  const copyEnd = (end: Change) => end.at + undoFor - BATCH_TIME;
  for (const at of purges)
    if (!ends.some((end) => copyEnd(end) <= at && (end.lost || !isBack(end, at)))) report("early", each);
  if (inserts.some(({ text }) => text !== row.text)) report("not restored", each);
  for (const restore of restores) {
    if (isLost({ from: restore.from - undoFor, until: restore.until }, lost)) continue;
    const isOwed = (end: Change) => !end.lost && end.at < restore.from && restore.from < copyEnd(end);
    if (ends.some((end) => isOwed(end) && !isBack(end, restore.until))) report("not restored", { ...each, restore });
  }
}

function checkReceipts(cases: Case[], evidence: LedgerEvidence, report: Report) {
  const receipts = countReceipts(evidence, []);
  // A metric's key has two columns, and its receipt is not under its id.
  for (const each of cases.filter(({ row }) => row.table !== "metric")) {
    const owed = each.ends.filter(({ operation, lost }) => operation !== "DROP" && !lost).length;
    if (receipts.of(each.row.id) < owed) report("receipts missing", each);
    if (receipts.of(each.row.id) > owed && each.row.table !== "upload") report("receipts doubled", each);
  }
}
