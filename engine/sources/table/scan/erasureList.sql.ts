import pg from "pg";
import { LOCK_NOT_AVAILABLE, one, type Sql, sqlState } from "../../../db/database.ts";
import { LOCKS } from "../../../db/locks.ts";
import { withSavepoint } from "../../../db/transactions.sql.ts";
import { type Left, OBLIGATION, WAITING } from "../../../expiry/reporting.ts";
import type { Erasure } from "../../../rules/erasure.ts";
import { countedDependents } from "../cascade/related.sql.ts";
import { type Column, primaryKeyOf, rowsOf } from "../catalog/relations.sql.ts";
import type { Owning } from "../map/owning.ts";
import type { SubjectColumn, TablePlan } from "../plan/plan.ts";
import { isUncleared, linkedRows, passes, subjectValue } from "../sql/fragments.sql.ts";
import { isAt, oidList, type RowKey, rowKeyOf } from "../sql/locations.sql.ts";
import { Parameters } from "../sql/parameters.ts";
import { type RawRow, rowColumns } from "./rows.sql.ts";

/** The row fails the policy's `where` or `condition`. It may pass once another table's rows have gone. */
export const NOT_MATCHING = "NotMatching";

/** A row that an obligation keeps refers to it. */
const KEPT_BY_DEPENDENT = "KeptByDependent";

/** An entry's cause, as reports give it. */
const CAUSE = `coalesce(replace(cause, '${KEPT_BY_DEPENDENT}', '${OBLIGATION}'), '${WAITING}')`;

const REVIEW_PAGE = 5000;

/** In a table with no key, a row is identified by its hash, which any update changes. */
const ROW_HASH = "md5(ROW(t.*)::text)";

function keyColumns({ table, identity }: TablePlan): Column[] {
  return table.primaryKey.length > 0 ? primaryKeyOf(table) : identity;
}

/** The keys of the rows in which `t` looks its account up. They stay the same when that account is changed or cleared. */
function linksOf({ via }: SubjectColumn): string | undefined {
  const parts = via ? primaryKeyOf(via.table).map(({ sql }) => `linked.${sql}`) : [];
  if (!via || parts.length === 0) return undefined;
  return `(SELECT coalesce(jsonb_agg(concat_ws(' ', ${pg.escapeLiteral(via.columns.join())}, ${parts.join(", ")})), '[]') ${linkedRows(via, "t")})`;
}

/** What a list knows the row `t` by. */
export function listKeyOf(plan: TablePlan): string {
  const list = keyColumns(plan)
    .map(({ sql }) => `t.${sql}::text`)
    .join(", ");
  const key = list ? `CASE WHEN num_nulls(${list}) = 0 THEN to_jsonb(ARRAY[${list}]) END` : "NULL";
  return `coalesce(${key}, to_jsonb(${ROW_HASH}))`;
}

/** Whether the row `t` is not on an erasure's list under the policy. */
export function isUnlisted(plan: TablePlan, erasureId: number, policyId: number): string {
  return `NOT EXISTS (SELECT FROM lapse.erasure_rows e WHERE e.erasure_id = ${erasureId} AND e.policy_id = ${policyId} AND e.key = ${listKeyOf(plan)})`;
}

/** Those of these locked rows that the erasures have listed, under any of the policies that is on their table. */
export async function rowsOnLists(
  tx: Sql,
  plan: TablePlan,
  rows: readonly RowKey[],
  { erasureIds, policyIds }: Record<"erasureIds" | "policyIds", readonly number[]>,
): Promise<RowKey[]> {
  const [parameters, { table }] = [new Parameters(), plan];
  const found = await tx.query<{ key: RowKey }>(
    `SELECT ${rowKeyOf("t")} AS key FROM ${rowsOf(table)} t WHERE ${isAt(table, "t", rows, parameters)} AND (${listKeyOf(plan)} IN (
       SELECT e.key FROM lapse.erasure_rows e JOIN lapse.governed_tables g USING (policy_id)
        WHERE e.erasure_id = ANY(${parameters.add(erasureIds)}::int[]) AND policy_id = ANY(${parameters.add(policyIds)}::int[])
          AND g.relation = ANY(${oidList([...table.family, ...table.ancestors])}) AND g.subjects IS NOT NULL AND e.cause IS DISTINCT FROM '${NOT_MATCHING}')) IS TRUE`,
    parameters.values,
  );
  return found.map(({ key }) => key);
}

/** The entries that list this row under the policy, with why it stayed when each was last tried. */
export function entriesOfRow(
  tx: Sql,
  plan: TablePlan,
  policyId: number,
  row: RowKey,
): Promise<(Entry & { cause: string })[]> {
  const parameters = new Parameters();
  return tx.query(
    `SELECT e.id::float8, erasure_id AS "erasureId", ${CAUSE} AS cause FROM lapse.erasure_rows e
      WHERE policy_id = ${policyId} AND cause IS DISTINCT FROM '${NOT_MATCHING}'
        AND key = (SELECT ${listKeyOf(plan)} FROM ${rowsOf(plan.table)} t WHERE ${isAt(plan.table, "t", [row], parameters)})`,
    parameters.values,
  );
}

/** `among` narrows the rows further. */
export async function listRows(
  tx: Sql,
  plan: TablePlan,
  erasureId: number,
  policyId: number,
  { isOwn, isEmpty }: Owning,
  among = "true",
): Promise<void> {
  if (isEmpty) return;
  const parameters = new Parameters();
  const rank = plan.mapped?.rank ?? null;
  const links = ["'[]'::jsonb", ...plan.accounts.flatMap((subject) => linksOf(subject) ?? [])].join(" || ");
  const isReferredTo = plan.table.primaryKey.length === 1 && !plan.mapped;
  await tx.query(
    `WITH listed AS (INSERT INTO lapse.erasure_rows (erasure_id, policy_id, key, links, rank, retry_at)
       SELECT DISTINCT ${erasureId}, ${policyId}, ${listKeyOf(plan)}, nullif(${links}, '[]'), ${rank}::int, '${rank ? "" : "-"}infinity'::timestamptz FROM ${plan.table.sql} t
        WHERE ${isOwn(parameters)} AND ${isUncleared(plan.clear)} AND ${among} RETURNING erasure_id, policy_id, key)
     INSERT INTO lapse.erasure_keys SELECT erasure_id, policy_id, key->>0 FROM listed WHERE ${isReferredTo} ON CONFLICT DO NOTHING`,
    parameters.values,
  );
}

/** The rows that an erasure would take, with their dependents. */
export async function countRowsOf(tx: Sql, plan: TablePlan, { isTaken }: Owning): Promise<number> {
  const parameters = new Parameters();
  const text = `SELECT coalesce(sum(1 + CASE json_typeof(below) WHEN 'array' THEN json_array_length(below)
        WHEN 'object' THEN (SELECT sum(value::int8) FROM json_each_text(below)) ELSE 0 END), 0)::float8 AS rows
    FROM (SELECT ${countedDependents(plan)} AS below FROM ${plan.table.sql} t
           WHERE ${isTaken(parameters)} AND ${passes(plan, parameters)} OFFSET 0) found`;
  return (await one<{ rows: number }>(tx, text, parameters.values)).rows;
}

export interface Entry {
  id: number;
  erasureId: number;
}

/** The lowest rank that is still being worked on, for each of the erasures $1. Rows that are kept or blocked hold up no other. */
const LOWEST = `lowest AS MATERIALIZED (SELECT erasure_id AS erasure, min(rank) AS lowest FROM lapse.erasure_rows JOIN lapse.policies p ON p.id = policy_id
  WHERE erasure_id = ANY($1::int[]) AND retired_at IS NULL AND (retry_at <= now() OR retry_at = 'infinity' OR cause IN ('${WAITING}', 'Locked')) GROUP BY 1)`;

/** The next entries of up to `most` erasures. Only one batch works on an erasure at a time, since deletes can unblock other entries. */
export async function takeEntries(
  tx: Sql,
  policyId: number,
  erasureIds: readonly number[],
  { limit, most }: { limit: number; most: number },
): Promise<Entry[]> {
  const due = "erasure_id = ANY($1::int[]) AND policy_id = $2 AND retry_at <= now()";
  const waiting = await tx.query<{ id: number }>(
    `SELECT erasure_id AS id FROM (SELECT erasure_id, retry_at FROM lapse.erasure_rows WHERE ${due} ORDER BY retry_at LIMIT 100) first
      GROUP BY 1 ORDER BY min(retry_at), 1`,
    [erasureIds, policyId],
  );
  const [first, ...others] = waiting.map(({ id }) => id);
  if (first === undefined) return [];
  const lockFree = async (ids: readonly number[], count: number): Promise<number[]> => {
    const text = `SELECT id FROM unnest($1::int[]) id WHERE pg_try_advisory_xact_lock(${LOCKS.erasureList}, id) LIMIT ${count}`;
    return (await tx.query<{ id: number }>(text, [ids])).map(({ id }) => id);
  };
  const taken = await lockFree([first, ...others], most);
  // Batches are short, and a map has many tables that all want the same erasures. So waiting is cheaper than coming back.
  if (taken.length === 0 && (await waitForErasure(tx, first))) taken.push(first, ...(await lockFree(others, most - 1)));
  if (taken.length === 0) return [];
  return tx.query(
    `WITH ${LOWEST}, early AS (UPDATE lapse.erasure_rows SET retry_at = 'infinity' FROM lowest WHERE ${due} AND erasure_id = erasure AND rank > lowest RETURNING erasure)
     SELECT id::float8, erasure_id AS "erasureId" FROM lapse.erasure_rows WHERE ${due} AND erasure_id NOT IN (TABLE early) ORDER BY retry_at LIMIT ${limit}`,
    [taken, policyId],
  );
}

function waitForErasure(tx: Sql, id: number): Promise<boolean> {
  return withSavepoint(tx, () => tx.query(`SELECT pg_advisory_xact_lock(${LOCKS.erasureList}, $1)`, [id])).then(
    () => true,
    (error) => (sqlState(error) === LOCK_NOT_AVAILABLE ? false : Promise.reject(error)),
  );
}

/** Makes the entries due that have waited for lower ranks, once those are done. */
export async function advanceRank(tx: Sql, erasureIds: readonly number[]): Promise<void> {
  const text = `WITH ${LOWEST} UPDATE lapse.erasure_rows SET retry_at = '-infinity' WHERE id = ANY(ARRAY(
    SELECT id FROM lapse.erasure_rows e JOIN lowest ON erasure_id = erasure
     WHERE erasure_id = ANY($1::int[]) AND retry_at = 'infinity' AND rank <= lowest FOR UPDATE OF e SKIP LOCKED))`;
  await tx.query(text, [erasureIds]);
}

/** Of the entries that these foreign keys block, marks those for which an obligation keeps rows of the referring table. */
export async function noteKeptByDependents(
  tx: Sql,
  erasureId: number,
  referring: readonly { cause: string; policyId: number }[],
): Promise<void> {
  await tx.query(
    `UPDATE lapse.erasure_rows e SET cause = '${KEPT_BY_DEPENDENT}' FROM jsonb_to_recordset($2) key (cause text, "policyId" int)
      WHERE erasure_id = $1 AND e.cause = key.cause AND (SELECT bool_and(cause IN ('${OBLIGATION}', '${KEPT_BY_DEPENDENT}') IS TRUE)
        FROM lapse.erasure_rows WHERE erasure_id = $1 AND policy_id = "policyId")`,
    [erasureId, JSON.stringify(referring)],
  );
}

/** Finds the entries' rows. One that is now another account's is left out. One with no account still counts, and so does one that refers to the same person. */
export function findListed(
  tx: Sql,
  plan: TablePlan,
  entries: readonly Entry[],
  { isTaken }: Owning,
): Promise<{ entry: number; key: RowKey }[]> {
  const parameters = new Parameters();
  const isOwn = isTaken(parameters);
  const isNoOthers = plan.accounts.map((each) => {
    const hasNone = `coalesce(to_jsonb(${subjectValue(each, "t", parameters)}), '[]') = '[]'`;
    return `(${hasNone} OR ${linksOf(each) ?? "NULL::jsonb"} <@ e.links)`;
  });
  const ids = parameters.add(entries.map(({ id }) => id));
  const select = (type: string, test: string): string =>
    `SELECT e.id::float8 AS entry, ${rowKeyOf("t")} AS key
       FROM (SELECT id, key, links FROM lapse.erasure_rows WHERE id = ANY(${ids}::int8[]) AND jsonb_typeof(key) = '${type}' OFFSET 0) e, ${rowsOf(plan.table)} t
      WHERE ${test} AND ${isUncleared(plan.clear)}`;
  const byKey = keyColumns(plan).map(
    ({ sql, equals, declaredSql }, index) => `t.${sql} ${equals} (e.key->>${index})::${declaredSql}`,
  );
  const isUnique = plan.table.primaryKey.length > 0;
  const isListed = `${byKey.join(" AND ") || "false"} AND (${isOwn} OR ${isUnique} AND ${isNoOthers.join(" AND ")})`;
  const byHash = isUnique ? [] : [select("string", `${isOwn} AND ${ROW_HASH} = e.key #>> '{}'`)];
  return tx.query([select("array", isListed), ...byHash].join(" UNION ALL "), parameters.values);
}

export function lockAt(tx: Sql, plan: TablePlan, rows: readonly RowKey[]): Promise<RawRow[]> {
  const parameters = new Parameters();
  const text = `SELECT ${rowColumns({ ...plan, minimums: [] }, parameters, "NULL::float8")} FROM ${rowsOf(plan.table)} t
    WHERE ${isAt(plan.table, "t", rows, parameters)} FOR UPDATE OF t SKIP LOCKED`;
  return tx.query(text, parameters.values);
}

export interface Attempt {
  id: number;
  /** Null once its rows are gone. */
  cause: string | null;
  /** When the verdict will let it go, if that is known. */
  freeAt: number | null;
}

/**
 * Each failure doubles an entry's wait, up to ten minutes.
 * One under a hold or a minimum is retried daily, and when rules change.
 */
export async function settleEntries(tx: Sql, attempts: readonly Attempt[]): Promise<void> {
  await tx.query(
    `WITH tried AS (SELECT * FROM jsonb_to_recordset($1) AS tried (id int8, cause text, "freeAt" float8)),
          done AS (DELETE FROM lapse.erasure_rows WHERE id = ANY(ARRAY(SELECT id FROM tried WHERE cause IS NULL)))
     UPDATE lapse.erasure_rows e SET cause = tried.cause, attempts = least(attempts + 1, 20), retry_at = least(lapse.at("freeAt"),
              clock_timestamp() + make_interval(secs => CASE tried.cause WHEN '${OBLIGATION}' THEN 86400 ELSE least(600, 2 ^ (attempts + 1)) END))
       FROM tried WHERE e.id = tried.id AND tried.cause IS NOT NULL`,
    [JSON.stringify(attempts)],
  );
}

/** Retries blocked entries once other rows have gone, which may have referred to them. So tables need no order. */
export async function retryBlocked(tx: Sql, erasureIds: readonly number[]): Promise<void> {
  const text = `UPDATE lapse.erasure_rows SET cause = NULL, retry_at = '-infinity' WHERE erasure_id = ANY($1::int[]) AND cause <> '${OBLIGATION}'`;
  await tx.query(text, [erasureIds]);
}

/** After a change of rules: has the next page of entries tried at once, and returns the last one's id. Each keeps its cause until then. */
export async function retryEntries(tx: Sql, namespace: string, after: number): Promise<number | undefined> {
  const text = `WITH page AS (SELECT id FROM lapse.erasure_rows WHERE id > $2 AND policy_id IN (SELECT id FROM lapse.policies WHERE namespace = $1)
                               ORDER BY id LIMIT ${REVIEW_PAGE}),
                     retried AS (UPDATE lapse.erasure_rows SET retry_at = '-infinity' WHERE id IN (TABLE page) AND retry_at > now() AND retry_at < 'infinity')
                SELECT max(id)::float8 AS last FROM page`;
  return (await one<{ last: number | null }>(tx, text, [namespace, after])).last ?? undefined;
}

/** Takes a policy out of open erasures when it changes to another table, whose rows they never listed. */
export async function leaveErasures(tx: Sql, policyId: number): Promise<void> {
  await tx.query(
    `WITH own AS (SELECT id FROM lapse.policies WHERE id = $1 OR template_id = $1),
          forgotten AS (DELETE FROM lapse.erasure_rows WHERE policy_id IN (TABLE own))
     UPDATE lapse.erasures SET policy_ids = ARRAY(SELECT unnest(policy_ids) EXCEPT TABLE own) WHERE accounts IS NOT NULL AND policy_ids && ARRAY(TABLE own)`,
    [policyId],
  );
}

export function countListed(sql: Sql, erasures: readonly Erasure[]): Promise<Left[]> {
  return sql.query(
    `SELECT erasure_id AS "erasureId", policy_id AS "policyId", ${CAUSE} AS cause, count(*)::float8 AS records
       FROM lapse.erasure_rows WHERE erasure_id = ANY($1::int[]) AND cause IS DISTINCT FROM '${NOT_MATCHING}' GROUP BY 1, 2, 3`,
    [erasures.map(({ id }) => id)],
  );
}

/** Those of the erasures that have entries which wait for a lower rank, and none that is due. */
export async function stalledErasures(sql: Sql, erasures: readonly Erasure[]): Promise<number[]> {
  const text = `SELECT erasure_id AS id FROM lapse.erasure_rows JOIN lapse.policies p ON p.id = policy_id WHERE erasure_id = ANY($1::int[]) AND retired_at IS NULL
    GROUP BY 1 HAVING min(retry_at) > now() AND max(retry_at) = 'infinity'`;
  return (await sql.query<{ id: number }>(text, [erasures.map(({ id }) => id)])).map(({ id }) => id);
}
