import type { Sql } from "../../db/database.ts";
import { type Doomed, idsOf } from "../../expiry/judge.ts";
import type { ExternalFacts } from "../../rules/facts.ts";
import type { Scope } from "../../rules/hold.ts";
import { onlyUuids, type Page, type PageRequest, type Scheduled, ScheduleTable } from "../schedule/schedule.sql.ts";

export interface Registered {
  accounts: string[];
  conversations: string[];
}

export interface StoredExternal extends ExternalFacts, Scheduled {
  /** What this registration named. `accounts` and `conversations` also have what it inherited. */
  subjects: Registered;
  inherited: (Registered & { since: number }) | null;
  purged: string[];
  cancelled: boolean;
}

export type ExternalRow = Omit<StoredExternal, "source" | "accounts" | "conversations" | "records" | "firstAcceptedAt">;

export function toExternal(row: ExternalRow): StoredExternal {
  const { subjects, inherited } = row;
  return {
    ...row,
    source: "external",
    accounts: inherited ? [...subjects.accounts, ...inherited.accounts] : subjects.accounts,
    conversations: inherited ? [...subjects.conversations, ...inherited.conversations] : subjects.conversations,
    records: [row.id],
    firstAcceptedAt: inherited?.since ?? row.acceptedAt,
  };
}

class Externals extends ScheduleTable<StoredExternal> {
  readonly source = "external";
  readonly name = "lapse.externals";
  protected readonly idType = "text";
  protected readonly weight = `(jsonb_array_length(subjects->'accounts') + jsonb_array_length(subjects->'conversations')
    + coalesce(jsonb_array_length(inherited->'accounts') + jsonb_array_length(inherited->'conversations'), 0))`;

  protected async selectFrom(sql: Sql, from: string, values: unknown[]): Promise<StoredExternal[]> {
    const text = `SELECT id, policy_id AS "policyId", version, lane, lapse.ms(due_at) AS "dueAt", lapse.ms(accepted_at) AS "acceptedAt",
      lapse.ms(announced_hide_at) AS "announcedHideAt", lapse.ms(requested_at) AS "requestedAt", lapse.ms(all_opened_at) AS "allOpenedAt",
      lapse.ms(hidden_at) AS "hiddenAt", ttl_seconds * 1000::float8 AS ttl, ttl_on_read AS "ttlOnRead", subjects, inherited, purged, cancelled
      FROM ${from}`;
    return (await sql.query<ExternalRow>(text, values)).map(toExternal);
  }

  async inScope(sql: Sql, namespace: string, scope: Scope, page: PageRequest): Promise<Page<StoredExternal>> {
    const { after, limit } = page;
    const byIdAlone = !scope.all && scope.accounts.length + scope.conversations.length === 0;
    const rest = "WHERE namespace = $1 AND id > $2 AND ($4::text[] IS NULL OR id = ANY($4)) ORDER BY id LIMIT $3";
    const values = [namespace, after?.[0] ?? "", limit, byIdAlone ? scope.records : null];
    const { records, last } = await this.selectPage(sql, rest, values, limit);
    return { records, next: last && [last.id] };
  }
}

export const EXTERNALS: ScheduleTable<StoredExternal> = new Externals();

/** Writes registrations whole, and returns how many. With `fresh`, an id that exists is left alone. */
export async function writeExternals(
  tx: Sql,
  namespace: string,
  records: readonly StoredExternal[],
  fresh: boolean,
): Promise<number> {
  if (records.length === 0) return 0;
  const columns =
    "policy_id, version, lane, due_at, accepted_at, announced_hide_at, requested_at, all_opened_at, hidden_at, ttl_seconds, ttl_on_read, subjects, inherited, purged, cancelled";
  const rows = await tx.query(
    `INSERT INTO lapse.externals (namespace, id, ${columns})
     SELECT $1, id, "policyId", version, lane, lapse.at("dueAt"), lapse.at("acceptedAt"), lapse.at("announcedHideAt"), lapse.at("requestedAt"),
            lapse.at("allOpenedAt"), lapse.at("hiddenAt"), ttl / 1000, "ttlOnRead", subjects, inherited, purged, cancelled
       FROM jsonb_to_recordset($2) AS r (
         id text, "policyId" int, version int, lane lapse.lane, "dueAt" float8, "acceptedAt" float8, "announcedHideAt" float8, "requestedAt" float8,
         "allOpenedAt" float8, "hiddenAt" float8, ttl float8, "ttlOnRead" boolean, subjects jsonb, inherited jsonb, purged text[], cancelled boolean)
      ORDER BY id COLLATE "C"
     ON CONFLICT (namespace, id) DO ${fresh ? "NOTHING" : `UPDATE SET (${columns}) = (${columns.replace(/\w+/g, "excluded.$&")})`}
     RETURNING true`,
    [namespace, JSON.stringify(records)],
  );
  return rows.length;
}

export async function markPurged(tx: Sql, namespace: string, ids: readonly string[], target: string): Promise<void> {
  await tx.query(
    "UPDATE lapse.externals SET purged = array_remove(purged, $3) || $3::text WHERE namespace = $1 AND id = ANY($2::text[])",
    [namespace, ids, target],
  );
}

export async function deleteExternals(tx: Sql, namespace: string, doomed: Doomed<StoredExternal>): Promise<void> {
  if (doomed.length > 0) await forgetExternals(tx, namespace, idsOf(doomed));
}

/** For a cancelled registration, whose content stays where it is. */
export async function forgetExternals(tx: Sql, namespace: string, ids: readonly string[]): Promise<void> {
  await tx.query("DELETE FROM lapse.externals WHERE namespace = $1 AND id = ANY($2::text[])", [namespace, ids]);
}

export type OthersId = { namespace: string; policyId: number; id: string };

/** Finds these ids among the external ids and messages of other namespaces that have ever used the purge target. */
export function idsOfOthers(sql: Sql, own: string, target: string, ids: readonly string[]): Promise<OthersId[]> {
  return sql.query(
    `WITH others AS (SELECT namespace FROM lapse.policies JOIN lapse.policy_versions ON policy_id = id WHERE spec->'purge' ? $2 AND namespace <> $1)
     SELECT namespace, policy_id AS "policyId", id FROM lapse.externals WHERE namespace = ANY(ARRAY(TABLE others)) AND id = ANY($3::text[])
     UNION ALL SELECT namespace, policy_id, id::text FROM lapse.messages WHERE namespace IN (TABLE others) AND id = ANY($4::uuid[])`,
    [own, target, ids, onlyUuids(ids)],
  );
}
