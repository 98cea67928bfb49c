import { appendEntry } from "../../../../audit/entries.sql.ts";
import { PATIENT_LIMITS, type Sql } from "../../../../db/database.ts";
import type { Snapshot } from "../../../../db/store.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import type { Engine } from "../../../../expiry/engine.ts";
import { Refusal } from "../../../../rules/refusal.ts";
import { type Policy, policiesOf } from "../../../../rules/rules.ts";
import { verdict } from "../../../../rules/verdict.ts";
import { traceRows } from "../../cascade/trace.ts";
import { describeRelation, resolveTables } from "../../catalog/relations.sql.ts";
import { Unusable } from "../../catalog/requirements.ts";
import { prepareToRead } from "../../plan/prepare.ts";
import { rowsAt } from "../../scan/lookups.sql.ts";
import { type Row, toRow } from "../../scan/row.ts";
import { despiteFailures } from "../../sql/failures.sql.ts";
import { type RowKey, rowKey, rowsIn } from "../../sql/locations.sql.ts";
import { type CopyHead, copyBefore, type Opening, openCopy, type SealedCopy, type Sealing, trimCopy } from "./copy.ts";
import { type Content, withOnly } from "./format.ts";
import { type Checks, type DueCheck, putBack } from "./putBack.ts";
import { recordsIn, type UndoRecord } from "./records.ts";

/** Ids that a report lists for each cause. It counts them all. */
const IDS_LISTED = 1000;

export interface RestoreRequest {
  since: number;
  record: string | undefined;
  /** For a policy with `schemas`: the one schema to restore, as it was called then. */
  schema?: string | undefined;
  dryRun: boolean;
  /** The tables to which triggers may write meanwhile. */
  allowWritesTo: readonly string[];
  by: string;
}

export interface Restored {
  records: number;
  /** With their dependents. */
  rowsByTable: Record<string, number>;
  notRestored: { cause: string; records: number; ids: string[] }[];
  referencesLeft: number;
}

/** Some rows that can be put back. */
export interface Restorable {
  head: CopyHead;
  isFile?: boolean;
  /** Undefined if its key is lost. */
  content: Content | undefined;
  /** Leaves only these in it. */
  trim(sealing: Sealing, left: Content): Promise<void>;
}

/** Opens the newest rows that went before a sequence number, and locks them unless it is a dry run. */
export type NextRestorable = (opening: Opening, before: number) => Promise<Restorable | undefined>;

export async function asRestorable(opening: Opening, copy: SealedCopy): Promise<Restorable> {
  return { head: copy, content: await openCopy(opening, copy), trim: (sealing, left) => trimCopy(sealing, copy, left) };
}

export function inUndoCopies(policy: Policy, { since, dryRun }: RestoreRequest): NextRestorable {
  return async function next(opening, before): Promise<Restorable | undefined> {
    const copy = await copyBefore(opening.tx, policy.id, before, since, !dryRun);
    return copy?.archive ? next(opening, copy.sequence ?? 0) : copy && asRestorable(opening, copy);
  };
}

/** Puts back what a policy has kept, and adds to `report`. The newest go first, since a parent is destroyed after its children. */
export async function restore(
  engine: Engine,
  snapshot: Snapshot,
  policy: Policy,
  request: RestoreRequest,
  report: Restored,
  next: NextRestorable,
): Promise<void> {
  const { database } = snapshot.store;
  const schema =
    policy.schema === undefined ? undefined : { name: policy.schema, isNamed: request.schema !== undefined };
  const checks = {
    findDue: await dueCheck(snapshot),
    allowed: await tablesNamed(database, request.allowWritesTo),
    schema,
  };
  const restoring = { engine, snapshot, policy, request, checks, report, leftOnTheWay: new Map<string, number>() };
  const step = async (tx: Sql, before: number): Promise<number | undefined> => {
    const found = await next({ ...snapshot, engine, tx }, before);
    if (found) await restoreCopy(restoring, tx, found);
    return found && (found.head.sequence ?? 0);
  };
  let before: number | undefined = Number.MAX_SAFE_INTEGER;
  if (request.dryRun) {
    // In one transaction, so that each copy finds what the ones before it would have put back.
    const all = async (tx: Sql): Promise<void> => {
      while (before !== undefined) before = await step(tx, before);
    };
    await database.transaction((tx) => withSavepoint(tx, () => all(tx), "undo"), PATIENT_LIMITS);
  }
  while (before !== undefined) before = await database.transaction((tx) => step(tx, before ?? 0), PATIENT_LIMITS);
}

interface Restoring {
  engine: Engine;
  snapshot: Snapshot;
  policy: Policy;
  request: RestoreRequest;
  checks: Checks;
  report: Restored;
  /** The records that were left in copies on their way to an archive, and when each was destroyed. */
  leftOnTheWay: Map<string, number>;
}

async function restoreCopy(
  restoring: Restoring,
  tx: Sql,
  { head: copy, isFile, content, trim }: Restorable,
): Promise<void> {
  const { engine, policy, request, checks, report, leftOnTheWay } = restoring;
  const { rules, ...current } = await restoring.snapshot.store.snapshotIn(tx, policy.namespace);
  const sealing = { ...current, engine, tx, policy };
  const batchName = `the batch of ${new Date(copy.destroyedAt).toISOString()}`;
  if (!content) return refuse(report, "The key of a batch's copy is lost.", batchName);

  const found = await recordsIn(tx, rules, copy, content);
  const all = found.filter(({ partOf }) => !partOf);
  const isReached = (record: UndoRecord): boolean =>
    verdict(record, rules.policies.get(policy.id) ?? policy, rules).erasures.length > 0;
  const reached = new Set(found.filter(isReached).map((record) => record.partOf?.whole ?? record));
  const askedId = request.record?.toLowerCase();
  const asked = all.filter(({ id }) => askedId === undefined || id.toLowerCase() === askedId);
  const { erased = [], wanted = [] } = Object.groupBy(asked, (record) => (reached.has(record) ? "erased" : "wanted"));
  if (asked.length === 0) return;
  const { refused, referencesLeft, names } = await putBack(tx, content, wanted, checks);
  for (const record of erased) {
    const whose = isReached(record) ? "its account" : "the account of one of its dependents, which has to go first";
    refused.set(record, `An erasure request names ${whose}.`);
  }
  for (const [{ id }, cause] of refused) {
    // A copy that is uploaded meanwhile is met again, in a file that is at least as new.
    if (isFile && copy.destroyedAt >= (leftOnTheWay.get(id) ?? Infinity)) continue;
    if (!isFile && copy.archive) leftOnTheWay.set(id, copy.destroyedAt);
    refuse(report, cause, id);
  }

  const back = new Set(wanted.filter((record) => !refused.has(record)));
  report.records += back.size;
  report.referencesLeft += referencesLeft;
  for (const { rows } of back) {
    for (const [index] of rows.filter((row, at) => at === 0 || !row[3])) {
      const name = names[index] ?? "";
      report.rowsByTable[name] = (report.rowsByTable[name] ?? 0) + 1;
    }
  }
  if (back.size > 0 && !request.dryRun) {
    const left = all.filter((record) => !back.has(record));
    await trim(sealing, withOnly(content, left));
    const detail = { policy: policy.name, event: "restored", restored: back.size, by: request.by };
    await appendEntry(tx, { at: current.now, namespace: policy.namespace, kind: "restore", detail });
  }
}

function refuse({ notRestored }: Restored, cause: string, id: string): void {
  let group = notRestored.find((each) => each.cause === cause);
  if (!group) {
    group = { cause, records: 0, ids: [] };
    notRestored.push(group);
  }
  if (++group.records <= IDS_LISTED) group.ids.push(id);
}

async function tablesNamed(sql: Sql, names: readonly string[]): Promise<number[]> {
  const tables = await Array.fromAsync((await resolveTables(sql, names)).entries(), ([index, oid]) => {
    if (oid === undefined)
      throw new Refusal("invalid", `--allow-writes-to names ${names[index]}, which is not a table.`);
    return describeRelation(sql, oid);
  });
  return tables.flatMap(({ family }) => family);
}

async function dueCheck(snapshot: Snapshot): Promise<DueCheck> {
  const { now } = snapshot;
  // A pause, a restart and a tripped breaker all end with no change to the policy.
  const rules = { ...snapshot.rules, stoppedBy: null };
  const live = policiesOf(rules, "table").filter(({ deleted }) => !deleted);
  const running = await Array.fromAsync(live, async (policy) => ({
    policy,
    prepared: await prepareToRead(snapshot, policy),
  }));
  return async (tx, rows) => {
    const due = new Map<RowKey, string>();
    for (const { policy, prepared } of running) {
      const own = prepared instanceof Unusable ? [] : rowsIn(rows, prepared.plan.table.family);
      if (prepared instanceof Unusable || own.length === 0) continue;
      const isDue = (row: Row): boolean => {
        const { keptBy, dueAt } = verdict(row, { ...policy, tripped: false }, rules, now);
        return keptBy === null && dueAt <= now;
      };
      const found = await despiteFailures(tx, prepared.plan, (plan) => rowsAt(tx, plan, own), true);
      // A hold or a minimum may keep a row through its dependents.
      for (const left = found.map((raw) => toRow(raw, prepared)).filter(isDue); left.length > 0; ) {
        const traced = await traceRows({ tx, rules, now }, prepared, [...left]);
        for (const row of traced.filter(isDue)) due.set(rowKey(row), policy.name);
        left.splice(0, traced.length);
      }
    }
    return due;
  };
}
