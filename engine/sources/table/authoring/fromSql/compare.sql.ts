import pg from "pg";
import { one, type Sql } from "../../../../db/database.ts";
import { EARLIEST_CLOCK } from "../../../../rules/verdict.ts";
import type { Column } from "../../catalog/relations.sql.ts";
import type { Selection } from "../../plan/plan.ts";
import { clockInstant, passes, refersTo } from "../../sql/fragments.sql.ts";
import { Literals } from "../../sql/parameters.ts";
import { asStored } from "./checks.sql.ts";
import type { JobText } from "./jobText.ts";
import type { MetKey } from "./surroundings.ts";

// Each query here selects rows as (relation, place).

const PAGE = 50_000;

/** The rows that the job's text takes. With `values`, those that an UPDATE would leave as they are do not count. */
export function jobRows(job: JobText, values: readonly { column: Column; text: string }[]): string {
  const row = pg.escapeIdentifier(job.alias);
  const changes = values.map(
    ({ column, text }) => `${row}.${column.sql}::pg_catalog.text IS DISTINCT FROM ${asStored(text, column)}`,
  );
  return `${job.outerWith} SELECT * FROM (
    ${job.ownWith} SELECT ${row}.tableoid, ${row}.ctid FROM ${job.from} WHERE (${job.where}) AND (${changes.join(" OR ") || "true"})) job`;
}

export function dueRows({ selection, maxAge }: { selection: Selection; maxAge: number }): string {
  return `SELECT t.tableoid, t.ctid FROM ${selection.table.sql} t WHERE ${passes(selection, new Literals())}
    AND ${clockInstant(selection)} BETWEEN ${EARLIEST_CLOCK} AND date_part('epoch', now()) * 1000 - ${maxAge}`;
}

/** A key that stops a delete, and queries for the referring rows that earlier statements deal with. */
export interface Obstacle {
  key: MetKey;
  removed: string[];
}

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
export function unblockedRows(due: string, taking: readonly MetKey[], obstacles: readonly Obstacle[]): string {
  if (obstacles.length === 0) return due;
  const steps = [...taking, ...obstacles.map(({ key }) => key)].map(
    (key) => `SELECT p.tableoid, p.ctid ${joined(key)} AND ${isIn("r", "last")} AND ${isIn("p", "going")}`,
  );
  return `${withGoing(due, taking)}, ${closure("stuck", obstacles.map(stopped), steps)} TABLE due EXCEPT TABLE stuck`;
}

export function rowsReferringTo(rows: string, key: MetKey): string {
  return `SELECT r.tableoid, r.ctid ${joined(key)} AND ${isIn("p", `(${rows})`)}`;
}

/** The names of the keys on which a plain DELETE of the due rows would fail. */
export async function keysThatStop(
  tx: Sql,
  due: string,
  taking: readonly MetKey[],
  obstacles: readonly Obstacle[],
): Promise<string[]> {
  if (obstacles.length === 0) return [];
  const tests = obstacles.map((obstacle) => `EXISTS (${stopped(obstacle)})`);
  const { stops } = await one<{ stops: boolean[] }>(
    tx,
    `${withGoing(due, taking)} SELECT ARRAY[${tests.join(", ")}] AS stops`,
  );
  return obstacles.filter((_, index) => stops[index]).map(({ key }) => key.name);
}

/** Reads a query's rows in order, each once. Sorting them evaluates it all now, under the settings of this moment. */
export async function sortedRows(tx: Sql, cursor: string, rows: string): Promise<AsyncIterator<string, undefined>> {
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
