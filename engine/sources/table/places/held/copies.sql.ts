import type { Sql } from "../../../../db/database.ts";
import type { Doomed } from "../../../../expiry/judge.ts";
import { NO_POLICY } from "../../../../expiry/work.ts";
import type { StoredSubject } from "../copySubjects.ts";
import type { FilePurge, FileUse } from "../files.ts";

export interface HeldCopy {
  serial: number;
  copiedAt: number;
  operation: string;
  table: string;
  id: string;
  stored: StoredSubject[] | null;
  row: Record<string, string | null>;
  dependents: { table: string; row: HeldCopy["row"] }[];
}

const PAGE = 500;
const COLUMNS =
  'id::float8 AS serial, lapse.ms(copied_at) AS "copiedAt", operation, table_name AS "table", record AS id, subjects AS stored';

/** The namespaces that have copies which have not been judged. */
export const UNJUDGED = `SELECT ${NO_POLICY} AS "policyId", name AS namespace, 'due' AS scan, 1 AS slices FROM lapse.namespaces
  WHERE EXISTS (SELECT FROM lapse.held_copies WHERE NOT is_kept) AND EXISTS (SELECT FROM lapse.held_copies WHERE namespace = name AND NOT is_kept)`;

// The verdict needs a copy's row only if the copy has no stored subjects.
const FOR_VERDICT = `SELECT ${COLUMNS}, CASE WHEN subjects IS NULL THEN content END AS row FROM lapse.held_copies c WHERE namespace = $1`;

export function lockUnjudged(tx: Sql, namespace: string): Promise<HeldCopy[]> {
  return tx.query(`${FOR_VERDICT} AND NOT is_kept ORDER BY c.id LIMIT ${PAGE} FOR UPDATE SKIP LOCKED`, [namespace]);
}

/** Only a review deletes these, and a namespace has one at a time, so they need no lock. */
export function keptAfter(tx: Sql, namespace: string, serial: number): Promise<HeldCopy[]> {
  return tx.query(`${FOR_VERDICT} AND is_kept AND c.id > $2 ORDER BY c.id LIMIT ${PAGE}`, [namespace, serial]);
}

export async function* pagesOfCopies(sql: Sql, namespace: string): AsyncIterable<HeldCopy[]> {
  const text = `SELECT ${COLUMNS}, content AS row, dependents FROM lapse.held_copies c WHERE namespace = $1 AND c.id > $2 ORDER BY c.id LIMIT ${PAGE}`;
  for (let after: number | undefined = 0; after !== undefined; ) {
    const page: HeldCopy[] = await sql.query(text, [namespace, after]);
    if (page.length > 0) yield page;
    after = page[PAGE - 1]?.serial;
  }
}

/** The copies in which the row, or a dependent, has one of the files in a column of one of these names. */
export function copiesNaming(
  sql: Sql,
  namespace: string,
  columns: readonly string[],
  files: readonly string[],
): Promise<(FileUse & { table: string })[]> {
  const rows = columns.flatMap((column) => files.map((file) => ({ [column]: file })));
  return sql.query(
    `SELECT c.id, copied."table", copied.row->>name AS file
       FROM (SELECT * FROM lapse.held_copies WHERE is_kept AND (content @> ANY($4::jsonb[]) OR dependents @> ANY($5::jsonb[]))
             UNION ALL SELECT * FROM lapse.held_copies WHERE NOT is_kept) c, unnest($2::text[]) name,
            jsonb_to_recordset(dependents || jsonb_build_object('table', table_name, 'row', content)) copied ("table" text, "row" jsonb)
      WHERE namespace = $1 AND copied.row->>name = ANY($3::text[])`,
    [namespace, columns, files, rows.map((row) => JSON.stringify(row)), rows.map((row) => JSON.stringify([{ row }]))],
  );
}

/** Every name that a version of one of the namespace's policies has given as `purgeId`. */
export async function purgeIdsEver(sql: Sql, namespace: string): Promise<string[]> {
  const text = `SELECT DISTINCT spec#>>'{table,purgeId}' AS name FROM lapse.policy_versions JOIN lapse.policies p ON p.id = policy_id
    WHERE namespace = $1 AND spec->'table' ? 'purgeId'`;
  return (await sql.query<{ name: string }>(text, [namespace])).map(({ name }) => name);
}

export async function markKept(tx: Sql, copies: readonly HeldCopy[]): Promise<void> {
  const serials = copies.map(({ serial }) => serial);
  await tx.query("UPDATE lapse.held_copies SET is_kept = true WHERE id = ANY($1::int8[]) AND NOT is_kept", [serials]);
}

/** Returns the file purges that each copy had taken over. */
export async function deleteCopies(tx: Sql, doomed: Doomed<HeldCopy>): Promise<Map<number, FilePurge[] | null>> {
  const rows = await tx.query<{ serial: number; purges: FilePurge[] | null }>(
    "DELETE FROM lapse.held_copies WHERE id = ANY($1::int8[]) RETURNING id::float8 AS serial, purges",
    [doomed.map(({ record }) => record.serial)],
  );
  return new Map(rows.map(({ serial, purges }) => [serial, purges]));
}

/** The triggers' filters have the held people's identifiers, and nothing renews them once the last hold has ended. */
export async function forgetFilters(tx: Sql, namespace: string): Promise<void> {
  await tx.query(
    `UPDATE lapse.protected_tables SET filter = 'true', holds_through = '-infinity'
      WHERE namespace = $1 AND NOT EXISTS (SELECT FROM lapse.holds WHERE namespace = $1 AND released_at IS NULL)`,
    [namespace],
  );
}
