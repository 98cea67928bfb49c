import { one, type Sql } from "../../../../db/database.ts";
import type { Effects } from "../../cascade/doomedRows.ts";
import { rowsOf } from "../../catalog/relations.sql.ts";
import type { Move, TablePlan } from "../../plan/plan.ts";
import { isAt } from "../../sql/locations.sql.ts";
import { Parameters } from "../../sql/parameters.ts";
import { type Deletion, deleteExactly } from "../delete/action.ts";
import { NotArchived, UnseenChange } from "../halving.ts";

/** What a DELETE from `t` has to return for `insertMoved`. */
export function movedColumns({ columns }: Move): string {
  return columns.map(({ sql }, index) => `t.${sql} AS moved${index}`).join(", ");
}

export function insertMoved({ to, columns }: Move, deleted: string): string {
  return `INSERT INTO ${to.sql} (${columns.map(({ sql }) => sql).join(", ")}) OVERRIDING SYSTEM VALUE
    SELECT ${columns.map((_, index) => `moved${index}`).join(", ")} FROM ${deleted}`;
}

/** Moves what the trace found, and returns how many rows went. It throws unless each is then in its archive, once. */
export async function moveExactly(tx: Sql, plan: TablePlan, effects: Effects): Promise<number> {
  const moves = plan.archive?.moves ?? [];
  const move = (): Promise<number> =>
    deleteExactly(tx, plan, effects, (_, deletions) => moveRows(tx, moves, deletions));
  if (!moves.some(({ from, to }) => from.hasUserTriggers || to.hasUserTriggers)) return move();
  const before = await countWrites(tx, moves);
  const rows = await move();
  for (const [index, after] of (await countWrites(tx, moves)).entries()) {
    const { taken = 0, kept = 0 } = before[index] ?? {};
    const lost = after.taken - taken - (after.kept - kept);
    if (lost !== 0) throw lost > 0 ? new NotArchived() : new UnseenChange();
  }
  return rows;
}

/** It is one statement, so keys are checked only once every row has moved. */
async function moveRows(tx: Sql, moves: readonly Move[], deletions: readonly Deletion[]): Promise<number> {
  const parameters = new Parameters();
  const steps = deletions.map(({ table, rows }, index) => {
    const move = moves.find(({ from }) => from.family.includes(table.oid));
    if (!move) throw new NotArchived();
    return `gone${index} AS (DELETE FROM ${rowsOf(table)} t WHERE ${isAt(table, "t", rows, parameters)} RETURNING ${movedColumns(move)}),
      kept${index} AS (${insertMoved(move, `gone${index}`)} RETURNING true)`;
  });
  // Postgres runs the steps as they are read. Dependents come first, before a parent's trigger can delete them.
  const total = (step: string): string =>
    deletions
      .map((_, index) => `(SELECT count(*) FROM ${step}${index})`)
      .reverse()
      .join(" + ");
  const text = `WITH ${steps.join(", ")} SELECT (${total("gone")})::int AS gone, (${total("kept")})::int AS kept`;
  const { gone, kept } = await one<{ gone: number; kept: number }>(tx, text, parameters.values);
  if (kept !== gone) throw new NotArchived();
  return gone;
}

/** Postgres's own running counts for this transaction, which include what triggers did: rows deleted from each table, and added to its archive. */
function countWrites(tx: Sql, moves: readonly Move[]): Promise<{ taken: number; kept: number }[]> {
  return tx.query(
    `SELECT (SELECT sum(pg_stat_get_xact_tuples_deleted(part)) FROM unnest(source::oid[]) part)::float8 AS taken,
            (SELECT sum(pg_stat_get_xact_tuples_inserted(part) - pg_stat_get_xact_tuples_deleted(part)) FROM unnest(archive::oid[]) part)::float8 AS kept
       FROM unnest($1::text[], $2::text[]) WITH ORDINALITY pair (source, archive, ordinal) ORDER BY ordinal`,
    (["from", "to"] as const).map((end) => moves.map((move) => `{${move[end].family.join()}}`)),
  );
}
