import type { Sql } from "../../../../db/database.ts";
import type { Doomed } from "../../../../expiry/judge.ts";
import type { StoredSubject } from "../copySubjects.ts";

export interface HeldCopy {
  serial: number;
  copiedAt: number;
  operation: string;
  table: string;
  id: string;
  stored: StoredSubject[] | null;
  row: Record<string, string | null>;
  dependents: unknown[];
}

const PAGE = 500;
const COLUMNS =
  'id::float8 AS serial, lapse.ms(copied_at) AS "copiedAt", operation, table_name AS "table", record AS id, subjects AS stored';

/** Their rows are read only where nothing else says whose they are. */
export function lockUnjudged(tx: Sql, namespace: string): Promise<HeldCopy[]> {
  return tx.query(
    `SELECT ${COLUMNS}, CASE WHEN subjects IS NULL THEN content END AS row FROM lapse.held_copies c
      WHERE NOT is_kept AND namespace = $1 ORDER BY c.id LIMIT ${PAGE} FOR UPDATE SKIP LOCKED`,
    [namespace],
  );
}

export function copiesAfter(
  sql: Sql,
  namespace: string,
  serial: number,
  table: string | undefined,
): Promise<HeldCopy[]> {
  return sql.query(
    `SELECT ${COLUMNS}, content AS row, dependents FROM lapse.held_copies c
      WHERE namespace = $1 AND c.id > $2 AND coalesce(table_name = $3, true) ORDER BY c.id LIMIT ${PAGE}`,
    [namespace, serial, table ?? null],
  );
}

export async function markKept(tx: Sql, copies: readonly HeldCopy[]): Promise<void> {
  await tx.query("UPDATE lapse.held_copies SET is_kept = true WHERE id = ANY($1::int8[])", [
    copies.map(({ serial }) => serial),
  ]);
}

export async function deleteCopies(tx: Sql, doomed: Doomed<HeldCopy>): Promise<void> {
  await tx.query("DELETE FROM lapse.held_copies WHERE id = ANY($1::int8[])", [
    doomed.map(({ record }) => record.serial),
  ]);
}
