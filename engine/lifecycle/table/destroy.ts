import { sqlState } from "../../store/database.ts";
import { areKin } from "../../store/table/catalog.ts";
import { attempt, deleteRows, lockDependents, otherParents, stillReferred } from "../../store/table/deletes.ts";
import type { Place } from "../../store/table/expressions.ts";
import { type Dependent, dependentPaths, type Owner, tablesIn } from "../../store/table/layout.ts";
import type { SubjectValues } from "../../store/table/rows.ts";
import { type Blocked, clearBlocked, HELD_DEPENDENT, HELD_PARENT, recordBlocked } from "../../store/table/walks.ts";
import type { Batch, Destruction, Judged } from "../source.ts";
import type { Prepared, Row } from "./prepared.ts";

/** How long a batch goes on halving to find the rows that fail. The look-back comes round to the rest. */
const HALVING_MILLISECONDS = 1500;
const STATEMENT_TIMEOUT = "57014";

interface Outcome {
  gone: Judged<Row>[];
  blocked: Blocked[];
  dependents: number;
}

class SkippedByTrigger extends Error {}

function placeKey({ relation, ctid }: Place): string {
  return `${relation}${ctid}`;
}

/** Deletes condemned rows with their dependents. One that something protects is counted as blocked, and stops no other. */
export async function destroyRows(batch: Batch, doomed: Judged<Row>[]): Promise<Destruction<Row>> {
  const { tx, policy } = batch;
  const prepared = doomed[0]?.record.prepared as Prepared;
  if (!tablesIn(prepared.layout).some(({ hasTriggers }) => hasTriggers)) {
    const { gone, dependents } = await deleteUnprotected(batch, prepared, doomed);
    return { gone, dependents, debts: [] };
  }
  const total: Outcome = { gone: [], blocked: [], dependents: 0 };
  const deadline = performance.now() + HALVING_MILLISECONDS;
  const pending = [doomed];
  for (let rows = pending.pop(); rows; rows = pending.pop()) {
    const part = rows;
    try {
      const { gone, blocked, dependents } = await attempt(tx, () => deleteUnprotected(batch, prepared, part));
      total.gone.push(...gone);
      total.blocked.push(...blocked);
      total.dependents += dependents;
    } catch (error) {
      const cause = causeOfBlock(error, rows.length);
      const half = Math.ceil(rows.length / 2);
      if (rows.length > 1) pending.push(rows.slice(half), rows.slice(0, half));
      else total.blocked.push(...rows.map(({ record: { relation, ctid } }) => ({ relation, ctid, cause })));
    }
    if (performance.now() > deadline && total.gone.length + total.blocked.length > 0) break;
  }
  await recordBlocked(tx, policy.id, total.blocked);
  await clearBlocked(
    tx,
    policy.id,
    total.gone.map(({ record }) => record),
  );
  return { gone: total.gone, dependents: total.dependents, debts: [] };
}

/** Names what refused a delete, never with the error's own text, which can quote the row. Throws on what is no row's fault. */
function causeOfBlock(error: unknown, rows: number): string {
  if (error instanceof SkippedByTrigger) return "Trigger";
  const code = sqlState(error) ?? "";
  if (code === STATEMENT_TIMEOUT && rows === 1) return "TooSlow";
  if (!/^[0-9A-Z]{5}$/.test(code) || /^(08|25|53|57|58|XX|EP)/.test(code)) throw error;
  if (code === "55P03" || code === "40P01") return "Locked";
  return code === "23503" || code === "23001"
    ? `ForeignKey ${(error as { constraint?: string }).constraint ?? ""}`.trim()
    : "Trigger";
}

async function deleteUnprotected(
  batch: Batch,
  { layout, relatedMatchers }: Prepared,
  doomed: Judged<Row>[],
): Promise<Outcome> {
  const { tx, rules } = batch;
  const blocked: Blocked[] = [];
  let free = doomed;
  const places = (): Row[] => free.map(({ record }) => record);
  const block = (rows: readonly Place[], cause: string): void => {
    const keys = new Set(rows.map(placeKey));
    blocked.push(
      ...places()
        .filter((row) => keys.has(placeKey(row)))
        .map(({ relation, ctid }) => ({ relation, ctid, cause })),
    );
    free = free.filter(({ record }) => !keys.has(placeKey(record)));
  };

  const blockHeld = (found: (Place & SubjectValues)[], related: Dependent | Owner, cause: string): void => {
    const matcher = relatedMatchers.get(related.subjects);
    const isHeld = (row: SubjectValues): boolean =>
      !matcher || rules.holds.covering({ ...matcher.subjectsOn(row), acceptedAt: null }).length > 0;
    block(found.filter(isHeld), cause);
  };

  // From the top down, so that nothing can be added below a row once that row has been looked under.
  for (const path of rules.holds.holds.length > 0 ? [[], ...dependentPaths(layout.dependents)] : []) {
    const dependent = path.at(-1);
    if (dependent) blockHeld(await lockDependents(tx, layout, path, places()), dependent, HELD_DEPENDENT);
    for (const owner of layout.owners) {
      const end = owner.path.at(-1);
      if (end !== dependent && areKin(dependent?.from ?? layout.table, end?.from.oid))
        blockHeld(await otherParents(tx, layout, path, owner, places()), owner, HELD_PARENT);
    }
  }
  // A row that stays may refer to another of the batch, which then has to stay too.
  const refersToItself = layout.protectors.some(({ from }) => from.oid === layout.table.oid);
  for (let before = -1; before !== free.length && free.length > 0; ) {
    before = free.length;
    for (const protector of layout.protectors)
      block(await stillReferred(tx, layout, protector, places()), `ForeignKey ${protector.name}`);
    if (!refersToItself) break;
  }
  if (free.length === 0) return { gone: [], blocked, dependents: 0 };
  const { rows, dependents } = await deleteRows(tx, layout, places());
  if (rows !== free.length) throw new SkippedByTrigger("A trigger skipped the delete of a row.");
  return { gone: free, blocked, dependents };
}
