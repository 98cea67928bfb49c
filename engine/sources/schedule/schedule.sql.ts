import type { Sql } from "../../db/database.ts";
import { sumOf } from "../../rules/count.ts";
import type { ExternalFacts, MessageFacts } from "../../rules/facts.ts";
import type { Scope } from "../../rules/hold.ts";
import type { Lane, ScheduleEntry } from "../../rules/placement.ts";

/** A page ends once its records name this many subjects: its memory goes by those, and a group can have a thousand. */
const PAGE_WEIGHT = 100_000;

export interface Scheduled extends ScheduleEntry {
  id: string;
  policyId: number;
  hiddenAt: number | null;
  announcedHideAt: number;
}

/** A record of Lapse's own, with its entry in the schedule. */
export type Accepted = (MessageFacts | ExternalFacts) & Scheduled;

/** The key of a page's last record. A time in it is text, since JSON has no infinity. */
export type Position = string[];

export type PageRequest = { after: Position | null | undefined; limit: number };

export interface Page<R> {
  records: R[];
  /** Undefined after the last page. */
  next: Position | undefined;
}

/** `last` is set if more records may follow. */
export type Selected<R> = { records: R[]; last?: R };

type DuePolicy = { policyId: number; namespace: string; depth: number; review: boolean };

/** A table whose index on (policy_id, lane, due_at, id) is the timing wheel. */
export abstract class ScheduleTable<R extends Accepted = Accepted> {
  abstract readonly source: R["source"];
  abstract readonly name: string;
  protected abstract readonly idType: "uuid" | "text";
  /** How many accounts and conversations a record names, as SQL. */
  protected abstract readonly weight: string;
  /** Selects whole records from a subquery of the table. */
  protected abstract selectFrom(sql: Sql, from: string, values: unknown[]): Promise<R[]>;
  /** A page of a namespace that has all that `scope` covers, in an order that no change of deadline disturbs. */
  abstract inScope(sql: Sql, namespace: string, scope: Scope, page: PageRequest): Promise<Page<R>>;

  /** `rest` is all that follows the table's name. */
  select(sql: Sql, rest: string, values: unknown[]): Promise<R[]> {
    return this.selectFrom(sql, `(SELECT ctid, * FROM ${this.name} ${rest}) found`, values);
  }

  /** As `select`, for a `rest` that ends in this `limit`. The page is cut short if its records name very many subjects. */
  async selectPage(sql: Sql, rest: string, values: unknown[], limit: number): Promise<Selected<R>> {
    const from = `(SELECT * FROM (SELECT *, sum(${this.weight}) OVER (ROWS UNBOUNDED PRECEDING) - ${this.weight} AS weight_before
      FROM (SELECT ctid, * FROM ${this.name} ${rest}) found) summed WHERE weight_before < ${PAGE_WEIGHT}) page`;
    const records = await this.selectFrom(sql, from, values);
    const weight = sumOf(records, ({ accounts, conversations }) => accounts.length + conversations.length);
    return { records, last: records.length === limit || weight >= PAGE_WEIGHT ? records.at(-1) : undefined };
  }

  /** A page of a lane. With `lockDueAt` it locks what is due by then, and steps over what others have locked. */
  async readPage(
    tx: Sql,
    policyId: number,
    lane: Lane,
    { after, limit, lockDueAt }: PageRequest & { lockDueAt?: number },
  ): Promise<Page<R>> {
    const rest = `WHERE policy_id = $1 AND lane = $2 AND due_at <= lapse.at($3) ${after ? `AND (due_at, id) > (lapse.at($5), $6::${this.idType})` : ""}
      ORDER BY due_at, id LIMIT $4 ${lockDueAt === undefined ? "" : "FOR UPDATE SKIP LOCKED"}`;
    const values = [policyId, lane, lockDueAt ?? Infinity, limit, ...(after ? [Number(after[0]), after[1]] : [])];
    const { records, last } = await this.selectPage(tx, rest, values, limit);
    return { records, next: last && [String(last.dueAt), last.id] };
  }

  /** Locks records in order of id, so that two callers cannot deadlock. */
  async lockByIds(tx: Sql, namespace: string, ids: readonly string[]): Promise<R[]> {
    const rest = `WHERE namespace = $1 AND id = ANY($2::${this.idType}[]) ORDER BY id FOR UPDATE`;
    return ids.length > 0 ? this.select(tx, rest, [namespace, ids]) : [];
  }

  async findById(sql: Sql, namespace: string, id: string): Promise<R | undefined> {
    return (await this.select(sql, "WHERE namespace = $1 AND id = $2", [namespace, id]))[0];
  }

  /** Writes the lane, the due time and the hidden mark of locked records. */
  async write(tx: Sql, namespace: string, records: readonly Scheduled[]): Promise<void> {
    if (records.length === 0) return;
    const fields = ["id", "lane", "dueAt", "hiddenAt", "announcedHideAt"] as const;
    await tx.query(
      `UPDATE ${this.name} r
          SET lane = entry.lane::lapse.lane, due_at = lapse.at(entry.due_at), hidden_at = lapse.at(entry.hidden_at), announced_hide_at = lapse.at(entry.hide_at)
         FROM unnest($2::${this.idType}[], $3::text[], $4::float8[], $5::float8[], $6::float8[]) AS entry (id, lane, due_at, hidden_at, hide_at)
        WHERE r.namespace = $1 AND r.id = entry.id AND r.id = ANY($2)`,
      [namespace, ...fields.map((field) => records.map((record) => record[field]))],
    );
  }

  /** Has a worker look at these records now. One that another transaction has is passed over. */
  async hasten(sql: Sql, namespace: string, ids: readonly string[]): Promise<void> {
    if (ids.length === 0) return;
    await sql.query(
      `UPDATE ${this.name} SET due_at = now() WHERE ctid = ANY(ARRAY(SELECT ctid FROM ${this.name}
         WHERE namespace = $1 AND id = ANY($2::${this.idType}[]) AND lane = 'scheduled' AND due_at > now() FOR UPDATE SKIP LOCKED))`,
      [namespace, ids],
    );
  }

  /** Whether any record is due within a second, by one index probe for each policy, or a review waits. */
  get hasWork(): string {
    return `EXISTS (SELECT FROM lapse.reviews) OR EXISTS (SELECT FROM lapse.policies p WHERE source = '${this.source}' AND (
      SELECT due_at FROM ${this.name} WHERE policy_id = p.id AND lane = 'scheduled' ORDER BY due_at LIMIT 1) <= now() + interval '1 second')`;
  }

  /** The policies with work to do, by one index probe each. `depth` counts their due records, up to the cap. */
  duePolicies(sql: Sql, cap: number): Promise<DuePolicy[]> {
    return sql.query(
      `SELECT * FROM (
         SELECT p.id AS "policyId", p.namespace, p.id IN (SELECT policy_id FROM lapse.reviews) AS review,
                (SELECT count(*)::int FROM (
                   SELECT FROM ${this.name} WHERE policy_id = p.id AND lane = 'scheduled' AND due_at <= now() ORDER BY due_at LIMIT $2) due) AS depth
           FROM lapse.policies p WHERE p.source = $1 OFFSET 0) found
        WHERE depth > 0 OR review`,
      [this.source, cap],
    );
  }
}

export function onlyUuids(ids: readonly string[]): string[] {
  return ids.filter((id) => /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(id));
}
