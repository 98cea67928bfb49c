// Locking a row costs Postgres twice as much as deleting it. So where nothing can notice a delete that is rolled back,
// a batch deletes its window at once, and the verdict is asked before the commit.

import { one, USUAL_LIMITS } from "../../../db/database.ts";
import type { Batch } from "../../../expiry/engine.ts";
import { type Doomed, judge } from "../../../expiry/judge.ts";
import type { Destruction, Members } from "../../../expiry/work.ts";
import { copyPeriod } from "../../../rules/tablePolicy.ts";
import { EARLIEST_CLOCK } from "../../../rules/verdict.ts";
import { isHung } from "../../../runtime/outage.ts";
import { actionsOf } from "../actions/actions.ts";
import { archiveAction } from "../actions/archive/action.ts";
import { insertMoved, movedColumns } from "../actions/archive/move.sql.ts";
import { deleteAction } from "../actions/delete/action.ts";
import { rowsOf } from "../catalog/relations.sql.ts";
import { COPY_BYTES, copiedRecord } from "../places/undo/keep.ts";
import { movedBy, standsAlone } from "../plan/plan.ts";
import type { Prepared } from "../plan/prepared.ts";
import { NO_SUBJECTS } from "../plan/subjects.ts";
import { clockInstant } from "../sql/clock.sql.ts";
import { rowIdentity, subjectValue } from "../sql/fragments.sql.ts";
import { oidList } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import { type Locked, lockWindow, rememberHeld } from "./lock.ts";
import { type Row, toRow } from "./row.ts";
import type { SubjectValues } from "./rows.sql.ts";
import { hasPlainIds, hasPlainValues, isCandidate, type List, listOf, valuesIn, type Window } from "./window.sql.ts";

/** A delete cannot skip a locked row, so it gives way at once. The time limit stops one that meets a great many rows with one clock. */
const LIMITS = "SET LOCAL lock_timeout = 1; SET LOCAL statement_timeout = 1000";
const USUAL = `SET LOCAL lock_timeout = 500; SET LOCAL statement_timeout = ${USUAL_LIMITS.statement}`;
/** After each veto in a row, twice as many batches lock their rows first, up to this many. */
const MOST_CAREFUL_BATCHES = 64;

export function mayDeleteFirst({ rules }: Batch, { plan, spec, hints }: Prepared): boolean {
  // This path does the work of these two itself, and calls no action's `apply`.
  if (![deleteAction, archiveAction].includes(actionsOf(spec)[0])) return false;
  // A copy that an open erasure may reach has to be judged row by row.
  const copiesErased = copyPeriod(spec) !== undefined && rules.erasures.erasures.length > 0;
  const movesErased = plan.archive !== undefined && rules.erasures.erasures.length > 0;
  return standsAlone(plan) && !copiesErased && !movesErased && hints.carefulBatches-- <= 0;
}

/** Deletes all the window's candidates. If that fails, or is vetoed, it locks the first `window.limit` of them instead. */
export async function deleteWindow(batch: Batch, prepared: Prepared, window: Window): Promise<Locked> {
  const { hints } = prepared;
  const { vetoes } = hints;
  async function veto(): Promise<Locked> {
    await batch.tx.query("ROLLBACK TO SAVEPOINT deleted");
    Object.assign(hints, { vetoes: vetoes + 1, carefulBatches: Math.min(2 ** vetoes - 1, MOST_CAREFUL_BATCHES) });
    return lockWindow(batch, prepared, window);
  }
  await batch.tx.query(`SAVEPOINT deleted; ${LIMITS}`);
  // Whatever Postgres refuses here, the careful way steps over or reports.
  const lists = await deleteRows(batch, prepared, window).catch((error) =>
    isHung(error) ? Promise.reject(error) : undefined,
  );
  if (!lists || lists.bytes > COPY_BYTES) return veto();
  await batch.tx.query(USUAL);
  hints.vetoes = 0;
  const records = recordsIn(prepared, lists);
  rememberHeld(prepared, records);
  return { records, stoppedAt: undefined, lockedAt: performance.now(), veto };
}

interface Lists extends Record<`s${number}`, List> {
  ids: List;
  clocks: List;
  copied: string | null;
  bytes: number;
}

function deleteRows({ tx }: Batch, { plan, spec, matcher }: Prepared, window: Window): Promise<Lists> {
  const parameters = new Parameters();
  const named = plan.subjects.flatMap((subject, index) => (matcher.hasValuesFor(index) ? { subject, index } : []));
  const hasCopy = copyPeriod(spec) !== undefined;
  const [move] = plan.archive?.moves ?? [];
  const returned = [
    ...(move ? [movedColumns(move)] : []),
    `${rowIdentity(plan)} AS id`,
    `(${clockInstant(plan)})::int8 AS clock`,
    ...named.map(({ subject, index }) => `${subjectValue(subject, "t", parameters)} AS s${index}`),
    ...(hasCopy ? [`${copiedRecord(plan, parameters)} AS copied`] : []),
  ];
  const lists = [
    `${listOf("id", hasPlainIds(plan))} AS ids`,
    `${listOf("clock", true)} AS clocks`,
    ...named.map(({ subject, index }) => `${listOf(`s${index}`, hasPlainValues(subject))} AS s${index}`),
    hasCopy
      ? `string_agg(copied, ',') FILTER (WHERE bytes <= ${COPY_BYTES}) AS copied, max(bytes)::float8 AS bytes`
      : "0 AS bytes",
  ];
  // A partition can be attached under the batch's lock, with keys and triggers that the batch does not know.
  const isKnown = plan.table.family.length > 1 ? `AND t.tableoid = ANY(${oidList(plan.table.family)})` : "";
  const text = `WITH gone AS (DELETE FROM ${rowsOf(plan.table)} t WHERE ${isCandidate(plan, window, parameters)} ${isKnown} RETURNING ${returned.join(", ")})
    ${move ? `, kept AS (${insertMoved(move, "gone")})` : ""}
    SELECT ${lists.join(", ")} FROM ${hasCopy ? "(SELECT *, sum(octet_length(copied)) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM gone)" : ""} gone`;
  return one(tx, text, parameters.values);
}

/**
 * Checks every deleted row against the holds. One that any names is a record of its own. The others differ only in
 * their clocks, so they are one record, which the verdict lets go only if it would let each of them go.
 */
function recordsIn(prepared: Prepared, lists: Lists): Row[] {
  const { plan, matcher } = prepared;
  const [allIds, allClocks] = [valuesIn(lists.ids), valuesIn(lists.clocks)];
  const deleted = { copied: lists.copied ?? undefined };
  const columns = plan.subjects.map((_, index) => ({
    field: `s${index}` as const,
    values: valuesIn(lists[`s${index}`]),
  }));
  const place = { relation: plan.table.oid, ctid: "" };
  const [records, ids, clocks, row]: [Row[], string[], number[], SubjectValues] = [[], [], [], {}];
  let [earliest, latest] = [Infinity, -Infinity];
  for (let at = 0; at < allIds.length; at++) {
    const id = allIds[at] as string;
    const clock = Number(allClocks[at]);
    for (const { field, values } of columns) row[field] = values[at] ?? null;
    if (clock >= EARLIEST_CLOCK && matcher.subjectsOn(row) === NO_SUBJECTS) {
      ids.push(id);
      clocks.push(clock);
      earliest = Math.min(earliest, clock);
      latest = Math.max(latest, clock);
    } else records.push({ ...toRow({ ...row, ...place, id, clock }, prepared), deleted });
  }
  if (ids.length === 0) return records;
  const together = toRow({ ...place, id: "", clock: latest }, prepared);
  return [...records, { ...together, deleted, members: { ids, clocks, earliest } }];
}

/** What is left to do for rows that were deleted first: to say which they were. */
export function keepDeleted(batch: Batch, doomed: Doomed<Row>): Destruction<Row> {
  const members = new Map<Row, Members>();
  for (const { record, verdict } of doomed) {
    if (!record.members) continue;
    const { ids, clocks, earliest } = record.members;
    // A row fell due as much earlier as its clock is, but not before whatever also kept the oldest.
    const first = judge(batch, [{ ...record, clockAt: earliest }]).judged[0]?.verdict.destroyAt ?? 0;
    const age = verdict.destroyAt - (record.clockAt ?? 0);
    members.set(record, { ids, destroyAts: clocks.map((clock) => Math.max(first, clock + age)) });
  }
  return { gone: doomed, members, moved: doomed[0] && movedBy(doomed[0].record.prepared.plan) };
}
