import type { Lane, Placement } from "../../rules/placement.ts";
import type { Sql } from "../database.ts";

/** A record of Lapse's own, with its place in the schedule. */
export interface Scheduled extends Placement {
  id: string;
  policyId: number;
  hiddenAt: number | null;
  announcedHideAt: number;
}

/** A table whose index on (policy_id, lane, due_at, id) is the timing wheel. */
export interface ScheduleTable<R extends Scheduled> {
  source: "messages" | "external";
  name: string;
  idType: "uuid" | "text";
  /** Selects whole records, with `rest` as all that follows the table's name. */
  select(sql: Sql, rest: string, values: unknown[]): Promise<R[]>;
  /** A page of a namespace in an order that no change of deadline disturbs, so that a walk misses none and repeats none. */
  inFixedOrder(sql: Sql, namespace: string, after: R | undefined, limit: number): Promise<R[]>;
}

/** A place in a lane. The time is text, since JSON has no infinity. */
export type Position = [dueAt: string, id: string];

export interface PageRequest {
  policyId: number;
  lane: Lane;
  after: Position | undefined;
  until: number;
  limit: number;
  /** Locks the page, and steps over what others have locked. */
  claim?: boolean;
}

/** A page of a lane, and the position after it unless it was the last. */
export async function readPage<R extends Scheduled>(
  tx: Sql,
  table: ScheduleTable<R>,
  { policyId, lane, after, until, limit, claim }: PageRequest,
): Promise<{ records: R[]; next: Position | undefined }> {
  const records = await table.select(
    tx,
    `WHERE policy_id = $1 AND lane = $2 AND due_at <= lapse.at($3)
       ${after ? `AND (due_at, id) > (lapse.at($5), $6::${table.idType})` : ""}
     ORDER BY due_at, id LIMIT $4 ${claim ? "FOR UPDATE SKIP LOCKED" : ""}`,
    [policyId, lane, until, limit, ...(after ? [Number(after[0]), after[1]] : [])],
  );
  const last = records[limit - 1];
  return { records, next: last && [String(last.dueAt), last.id] };
}

/** Locks records in order of id, so that two callers cannot deadlock. */
export function lockByIds<R extends Scheduled>(
  tx: Sql,
  table: ScheduleTable<R>,
  namespace: string,
  ids: readonly string[],
): Promise<R[]> {
  return table.select(tx, `WHERE namespace = $1 AND id = ANY($2::${table.idType}[]) ORDER BY id FOR UPDATE`, [
    namespace,
    ids,
  ]);
}

export async function findById<R extends Scheduled>(
  sql: Sql,
  table: ScheduleTable<R>,
  namespace: string,
  id: string,
): Promise<R | undefined> {
  return (await table.select(sql, "WHERE namespace = $1 AND id = $2", [namespace, id]))[0];
}

/** Writes the lane, the due time and the hidden mark of locked records. */
export async function writePlacements<R extends Scheduled>(
  tx: Sql,
  table: ScheduleTable<R>,
  namespace: string,
  records: readonly Scheduled[],
): Promise<void> {
  if (records.length === 0) return;
  await tx.query(
    `UPDATE ${table.name} r
        SET lane = placed.lane::lapse.lane, due_at = lapse.at(placed.due_at),
            hidden_at = lapse.at(placed.hidden_at), announced_hide_at = lapse.at(placed.hide_at)
       FROM unnest($2::${table.idType}[], $3::text[], $4::float8[], $5::float8[], $6::float8[]) AS placed (id, lane, due_at, hidden_at, hide_at)
      WHERE r.namespace = $1 AND r.id = placed.id AND r.id = ANY($2)`,
    [
      namespace,
      ...(["id", "lane", "dueAt", "hiddenAt", "announcedHideAt"] as const).map((field) =>
        records.map((record) => record[field]),
      ),
    ],
  );
}

export interface DuePolicy {
  policyId: number;
  namespace: string;
  /** Due records, counted up to the cap. */
  depth: number;
  review: boolean;
}

/** The policies with work to do: one index probe each. */
export function duePolicies<R extends Scheduled>(sql: Sql, table: ScheduleTable<R>, cap: number): Promise<DuePolicy[]> {
  return sql.query(
    `SELECT * FROM (
       SELECT p.id AS "policyId", p.namespace, p.id IN (SELECT policy_id FROM lapse.reviews) AS review,
              (SELECT count(*)::int FROM (
                 SELECT FROM ${table.name} WHERE policy_id = p.id AND lane = 'scheduled' AND due_at <= now()
                  ORDER BY due_at LIMIT $2) due) AS depth
         FROM lapse.policies p WHERE p.source = $1 OFFSET 0) found
      WHERE depth > 0 OR review`,
    [table.source, cap],
  );
}
