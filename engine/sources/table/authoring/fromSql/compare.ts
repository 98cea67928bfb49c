import type { Sql } from "../../../../db/database.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import { areKin } from "../../catalog/relations.sql.ts";
import type { Cleared } from "../../plan/plan.ts";
import type { Cleanup } from "./cleanup.ts";
import {
  dueRows,
  jobRows,
  keysThatStop,
  type Obstacle,
  rowsReferringTo,
  sortedRows,
  unblockedRows,
} from "./compare.sql.ts";
import type { Fitted } from "./fit.ts";
import { jobTextOf, leftOutOf, valueTextOf } from "./jobText.ts";
import { isNow } from "./parts.ts";
import { applySettings } from "./session.sql.ts";
import type { MetKey } from "./surroundings.ts";

export interface Comparison {
  statement: number;
  policy: number;
  /** Rows that only one of the two would take. */
  differing: number;
}

export interface Counts extends Comparison {
  agree: boolean;
  /** The same for each statement that became one of the policy's `children`. */
  children?: (Comparison & { table: string })[];
  /** The foreign keys on which the job would fail now. */
  failsOn?: string[];
}

export interface Compared {
  cleanup: Cleanup;
  keys: readonly MetKey[];
  fitted: Fitted;
}

/** Compares the rows that the job's text selects with those that the policy would take, in one snapshot. */
export async function compare(
  tx: Sql,
  own: Compared,
  earlier: readonly Compared[],
): Promise<{ counts: Counts; notes: string[] }> {
  const { cleanup, keys, fitted } = own;
  const due = dueRows(fitted);
  const through = (field: "effect" | "policyEffect"): [MetKey[], Obstacle[]] => [
    keys.filter((key) => key[field] === "delete"),
    keys
      .filter((key) => key[field] === "block")
      .map((key) => ({ key, removed: earlier.flatMap((each) => removedBy(each, key)) })),
  ];
  const taken = unblockedRows(due, ...through("policyEffect"));
  const failsOn = await keysThatStop(tx, due, ...through("effect"));
  const rows = await compareRows(tx, cleanup, fitted.selection.clear, taken);
  const children = await Array.fromAsync(cleanup.children, async (child, index) => {
    const key = keys[index] as MetKey;
    return { table: key.from.sql, ...(await compareRows(tx, child.cleanup, [], rowsReferringTo(taken, key))) };
  });
  const agree = failsOn.length === 0 && [rows, ...children].every(({ differing }) => differing === 0);
  const leftOut = leftOutOf(cleanup).join(" and ");
  return {
    counts: { ...rows, agree, ...(children.length > 0 && { children }), ...(failsOn.length > 0 && { failsOn }) },
    notes: [
      ...(leftOut ? [`The statement was counted without its ${leftOut}: as if it ran until it found nothing.`] : []),
      ...(rows.statement + rows.policy === 0 ? ["No row is due now, so the comparison shows little."] : []),
      ...failsOn.map(
        (name) => `The job would fail now and delete nothing: rows that it leaves refer to its rows through ${name}.`,
      ),
    ],
  };
}

/** A query for the rows that stop referring through the key once an earlier statement's policy has taken them. */
function removedBy({ fitted }: Compared, { from, columns }: MetKey): string[] {
  const { table, clear } = fitted.selection;
  const unlinks =
    clear.length === 0 || clear.some(({ column, value }) => value === null && columns.includes(column.name));
  return unlinks && areKin(from, table.oid) ? [dueRows(fitted)] : [];
}

function compareRows(tx: Sql, cleanup: Cleanup, clear: readonly Cleared[], policyRows: string): Promise<Comparison> {
  const { assignments = [] } = cleanup.write;
  // A stamp changes every row that the job selects.
  const values = (assignments.some(({ val }) => isNow(val)) ? [] : assignments).flatMap((assignment) =>
    clear
      .filter(({ column }) => column.name === assignment.name)
      .map(({ column }) => ({ column, text: valueTextOf(cleanup, assignment) })),
  );
  const count = async (): Promise<Comparison> => {
    const policy = await sortedRows(tx, "policy_rows", policyRows);
    await applySettings(tx, cleanup.settings);
    return merge(await sortedRows(tx, "job_rows", jobRows(jobTextOf(cleanup), values)), policy);
  };
  return withSavepoint(tx, count, "undo");
}

async function merge(
  job: AsyncIterator<string, undefined>,
  policy: AsyncIterator<string, undefined>,
): Promise<Comparison> {
  const counts = { statement: 0, policy: 0, differing: 0 };
  let [theirs, ours] = [(await job.next()).value, (await policy.next()).value];
  while (theirs !== undefined || ours !== undefined) {
    const least = theirs === undefined || (ours !== undefined && ours < theirs) ? ours : theirs;
    const [inJob, inPolicy] = [theirs === least, ours === least];
    counts.statement += Number(inJob);
    counts.policy += Number(inPolicy);
    counts.differing += Number(inJob !== inPolicy);
    if (inJob) theirs = (await job.next()).value;
    if (inPolicy) ours = (await policy.next()).value;
  }
  return counts;
}
