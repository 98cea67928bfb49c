import pg from "pg";
import { one, type Sql } from "../../../../db/database.ts";
import { withSavepoint } from "../../../../db/transactions.sql.ts";
import { EARLIEST_CLOCK } from "../../../../rules/verdict.ts";
import { areKin, type Column } from "../../catalog/relations.sql.ts";
import type { Cleared } from "../../plan/plan.ts";
import { clockInstant } from "../../sql/clock.sql.ts";
import { passes, refersTo } from "../../sql/fragments.sql.ts";
import { Literals } from "../../sql/parameters.ts";
import { asStored } from "./checks.ts";
import type { Cleanup } from "./cleanup.ts";
import type { Fitted } from "./fit.ts";
import { type JobText, jobTextOf, leftOutOf, valueTextOf } from "./jobText.ts";
import { isNow } from "./parts.ts";
import { applySettings } from "./session.sql.ts";
import type { MetKey } from "./surroundings.ts";

// Each query here selects rows as (relation, place).

const PAGE = 50_000;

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

/** Without `counts`, the notes say why the rows were not compared. */
export type ComparisonResult = { counts?: Counts; notes: string[] };

export interface Compared {
  cleanup: Cleanup;
  keys: readonly MetKey[];
  fitted: Fitted;
}

/** Compares the rows that the job's text selects with those that the policy would take, in one snapshot. */
export async function compare(tx: Sql, own: Compared, earlier: readonly Compared[]): Promise<ComparisonResult> {
  const { cleanup, keys, fitted } = own;
  const due = dueRows(fitted);
  const through = (field: "effect" | "policyEffect"): KeysMet => ({
    taking: keys.filter((key) => key[field] === "delete"),
    obstacles: keys
      .filter((key) => key[field] === "block")
      .map((key) => ({ key, removed: earlier.flatMap((each) => removedBy(each, key)) })),
  });
  const taken = unblockedRows(due, through("policyEffect"));
  const failsOn = await keysThatStop(tx, due, through("effect"));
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

type SortedRows = AsyncIterator<string, undefined>;

async function merge(job: SortedRows, policy: SortedRows): Promise<Comparison> {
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

/** The rows that the job's text takes. With `values`, those that an UPDATE would leave as they are do not count. */
function jobRows(job: JobText, values: readonly { column: Column; text: string }[]): string {
  const row = pg.escapeIdentifier(job.alias);
  const changes = values.map(
    ({ column, text }) => `${row}.${column.sql}::pg_catalog.text IS DISTINCT FROM ${asStored(text, column)}`,
  );
  return `${job.outerWith} SELECT * FROM (
    ${job.ownWith} SELECT ${row}.tableoid, ${row}.ctid FROM ${job.from} WHERE (${job.where}) AND (${changes.join(" OR ") || "true"})) job`;
}

function dueRows({ selection, maxAge }: Fitted): string {
  return `SELECT t.tableoid, t.ctid FROM ${selection.table.sql} t WHERE ${passes(selection, new Literals())}
    AND ${clockInstant(selection)} BETWEEN ${EARLIEST_CLOCK} AND date_part('epoch', now()) * 1000 - ${maxAge}`;
}

/** A key that stops a delete, and queries for the referring rows that earlier statements deal with. */
export interface Obstacle {
  key: MetKey;
  removed: string[];
}

/** The keys that a delete cascades through, and those that can stop it. */
type KeysMet = { taking: MetKey[]; obstacles: Obstacle[] };

function isIn(alias: string, rows: string): string {
  return `EXISTS (SELECT FROM ${rows} listed (relation, place) WHERE relation = ${alias}.tableoid AND place = ${alias}.ctid)`;
}

function joined(key: MetKey): string {
  return `FROM ${key.to.sql} p, ${key.from.sql} r WHERE ${refersTo(key, "down")}`;
}

/** Defines `name` as the rows of `start`, and all that `steps` lead to from the rows found `last`. */
function closure(name: string, start: readonly string[], steps: readonly string[]): string {
  const more = steps.length > 0 ? `UNION (WITH last AS (TABLE ${name}) ${steps.join(" UNION ALL ")})` : "";
  return `${name} (relation, place) AS ((${start.join(" UNION ALL ")}) ${more})`;
}

function withGoing(due: string, taking: readonly MetKey[]): string {
  const steps = taking.map((key) => `SELECT r.tableoid, r.ctid ${joined(key)} AND ${isIn("p", "last")}`);
  return `WITH RECURSIVE due (relation, place) AS (${due}), ${closure("going", ["TABLE due"], steps)}`;
}

/** The rows that would go, and to which a row that stays refers. */
function stopped({ key, removed }: Obstacle): string {
  const stays = ["going", ...removed.map((rows) => `(${rows})`)].map((rows) => `NOT ${isIn("r", rows)}`);
  return `SELECT p.tableoid, p.ctid ${joined(key)} AND ${isIn("p", "going")} AND ${stays.join(" AND ")}`;
}

/** The due rows that no key blocks. */
function unblockedRows(due: string, { taking, obstacles }: KeysMet): string {
  if (obstacles.length === 0) return due;
  const steps = [...taking, ...obstacles.map(({ key }) => key)].map(
    (key) => `SELECT p.tableoid, p.ctid ${joined(key)} AND ${isIn("r", "last")} AND ${isIn("p", "going")}`,
  );
  return `${withGoing(due, taking)}, ${closure("stuck", obstacles.map(stopped), steps)} TABLE due EXCEPT TABLE stuck`;
}

function rowsReferringTo(rows: string, key: MetKey): string {
  return `SELECT r.tableoid, r.ctid ${joined(key)} AND ${isIn("p", `(${rows})`)}`;
}

/** The names of the keys on which a plain DELETE of the due rows would fail. */
async function keysThatStop(tx: Sql, due: string, { taking, obstacles }: KeysMet): Promise<string[]> {
  if (obstacles.length === 0) return [];
  const tests = obstacles.map((obstacle) => `EXISTS (${stopped(obstacle)})`);
  const text = `${withGoing(due, taking)} SELECT ARRAY[${tests.join(", ")}] AS stops`;
  const { stops } = await one<{ stops: boolean[] }>(tx, text);
  return obstacles.filter((_, index) => stops[index]).map(({ key }) => key.name);
}

/** Reads a query's rows in order, each once. Sorting them evaluates it all now, under the settings of this moment. */
async function sortedRows(tx: Sql, cursor: string, rows: string): Promise<SortedRows> {
  await tx.query(
    `DECLARE ${cursor} NO SCROLL CURSOR FOR SELECT DISTINCT pg_catalog.concat(relation, place) COLLATE pg_catalog."C" AS row
       FROM (${rows}) found (relation, place) ORDER BY 1`,
  );
  const fetch = (): Promise<{ row: string }[]> => tx.query(`FETCH ${PAGE} FROM ${cursor}`);
  async function* from(first: { row: string }[]): AsyncGenerator<string, undefined> {
    for (let page = first; page.length > 0; page = page.length < PAGE ? [] : await fetch())
      yield* page.map(({ row }) => row);
  }
  return from(await fetch());
}
