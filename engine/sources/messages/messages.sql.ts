import { one, plainArray, type Sql } from "../../db/database.ts";
import { type Doomed, idsOf } from "../../expiry/judge.ts";
import type { MessageFacts } from "../../rules/facts.ts";
import type { Scope } from "../../rules/hold.ts";
import type { Lane } from "../../rules/placement.ts";
import type { ConversationKind } from "../../rules/policy.ts";
import {
  onlyUuids,
  type Page,
  type PageRequest,
  type Position,
  type Scheduled,
  ScheduleTable,
  type Selected,
} from "../schedule/schedule.sql.ts";

/** A message without its body. `accounts` is the sender, then the recipients. */
export interface StoredMessage extends MessageFacts, Scheduled {
  /** Where the row was when it was locked. */
  ctid: string;
  conversationId: string;
  replays: number | null;
  saving: boolean;
  hasViews: boolean;
  mediaIds: readonly string[];
}

/** What most messages do not have, gathered into one column so that the usual row stays narrow. */
type Extras = [
  ttlSeconds: number | null,
  ttlOnRead: boolean,
  replays: number | null,
  hasViews: boolean,
  allOpenedAt: number | null,
  unsavedAt: number | null,
  deletedAt: number | null,
  hiddenAt: number | null,
  savedBy: string[] | null,
  mediaIds: string[] | null,
];

const NO_EXTRAS: Extras = [null, false, null, false, null, null, null, null, null, null];
const SCHEDULE_FIELDS = 8;
const FIELDS_BEFORE_ACCOUNTS = 12;
const NOTHING: readonly string[] = [];

// A page comes as one text, a line for each message, which costs both ends a fraction of a row each. No id has a tab.
// concat_ws leaves out a null, so no field may be one.
const LINE = `concat_ws(E'\\t', ctid, id, policy_id, version, lane, lapse.ms(due_at), lapse.ms(accepted_at)::int8,
  coalesce(lapse.ms(nullif(announced_hide_at, due_at))::text, ''), conversation_id, kind, saving,
  CASE WHEN has_views OR num_nonnulls(ttl_seconds, replays, all_opened_at, unsaved_at, deleted_at, hidden_at, saved_by, media_ids) > 0
    THEN json_build_array(ttl_seconds, ttl_on_read, replays, has_views, lapse.ms(all_opened_at), lapse.ms(unsaved_at),
                          lapse.ms(deleted_at), lapse.ms(hidden_at), saved_by, media_ids)::text ELSE '' END,
  array_to_string(accounts, E'\\t'))`;

function toMessage(line: string): StoredMessage {
  const fields = line.split("\t");
  const [ctid = "", id = "", policyId, version, lane, dueAt, acceptedAt, announcedHideAt] = fields;
  const [conversationId = "", kind, saving, extras] = fields.slice(SCHEDULE_FIELDS, FIELDS_BEFORE_ACCOUNTS);
  const [ttlSeconds, ttlOnRead, replays, hasViews, allOpenedAt, unsavedAt, deletedAt, hiddenAt, savedBy, mediaIds] =
    extras ? (JSON.parse(extras) as Extras) : NO_EXTRAS;
  return {
    source: "messages",
    ctid,
    id,
    policyId: Number(policyId),
    version: Number(version),
    lane: lane as Lane,
    dueAt: Number(dueAt),
    acceptedAt: Number(acceptedAt),
    announcedHideAt: Number(announcedHideAt || dueAt),
    conversationId,
    kind: kind as ConversationKind,
    saving: saving === "t",
    accounts: fields.slice(FIELDS_BEFORE_ACCOUNTS),
    conversations: [conversationId],
    records: [id],
    ttl: ttlSeconds === null ? null : ttlSeconds * 1000,
    ttlOnRead,
    replays,
    hasViews,
    allOpenedAt,
    unsavedAt,
    deletedAt,
    hiddenAt,
    savedBy: savedBy ?? NOTHING,
    mediaIds: mediaIds ?? NOTHING,
  };
}

/** Index entries that one page may step over, so that no statement grows with the namespace. */
const SCAN_WINDOW = 20_000;

class Messages extends ScheduleTable<StoredMessage> {
  readonly source = "messages";
  readonly name = "lapse.messages";
  protected readonly idType = "uuid";
  protected readonly weight = "(cardinality(accounts) + 1)";

  protected async selectFrom(sql: Sql, from: string, values: unknown[]): Promise<StoredMessage[]> {
    const text = `SELECT string_agg(${LINE}, E'\\n') AS lines FROM ${from}`;
    return (await one<{ lines: string | null }>(sql, text, values)).lines?.split("\n").map(toMessage) ?? [];
  }

  /** Conversations and ids are found by index. No index has accounts, so for those Postgres filters the namespace. */
  async inScope(sql: Sql, namespace: string, scope: Scope, page: PageRequest): Promise<Page<StoredMessage>> {
    const { after, limit } = page;
    const { all, accounts, conversations } = scope;
    const ids = onlyUuids(scope.records);
    const homes = await sql.query<{ id: string }>(
      "SELECT conversation_id AS id FROM lapse.messages WHERE id = ANY($1::uuid[])",
      [ids],
    );
    const within = all || accounts.length > 0 ? null : [...conversations, ...homes.map(({ id }) => id)];
    const ahead = `WHERE namespace = $1 AND (conversation_id, id) > ($2, $3::uuid) AND ($4::text[] IS NULL OR conversation_id = ANY($4))`;
    const start = [namespace, ...(after ?? ["", "0".repeat(32)]), within];
    const [end] = await sql.query<{ key: Position }>(
      `SELECT ARRAY[conversation_id, id::text] AS key FROM (
         SELECT conversation_id, id FROM lapse.messages ${ahead} ORDER BY conversation_id, id OFFSET ${SCAN_WINDOW} LIMIT 1) beyond`,
      start,
    );
    const rest = `${ahead} AND ($5::text IS NULL OR (conversation_id, id) <= ($5, $6::uuid))
      AND ($7 OR conversation_id = ANY($8::text[]) OR id = ANY($9::uuid[]) OR EXISTS (SELECT FROM unnest(accounts) account WHERE account = ANY($10::text[])))
      ORDER BY conversation_id, id LIMIT ${limit}`;
    const values = [...start, ...(end?.key ?? [null, null]), all, conversations, ids, accounts];
    const { records, last } = await this.selectPage(sql, rest, values, limit);
    return { records, next: last ? [last.conversationId, last.id] : end?.key };
  }
}

export const MESSAGES: ScheduleTable<StoredMessage> = new Messages();

export async function insertMessages(
  tx: Sql,
  namespace: string,
  sent: readonly { message: StoredMessage; body: Buffer }[],
): Promise<void> {
  if (sent.length === 0) return;
  const rows = sent.map(({ message, body }) => ({
    id: message.id,
    policyId: message.policyId,
    version: message.version,
    acceptedAt: message.acceptedAt,
    dueAt: message.dueAt,
    ttl: message.ttl,
    ttlOnRead: message.ttlOnRead,
    replays: message.replays,
    saving: message.saving,
    conversationId: message.conversationId,
    kind: message.kind,
    accounts: message.accounts,
    mediaIds: message.mediaIds,
    body: body.toString("base64"),
  }));
  await tx.query(
    `INSERT INTO lapse.messages (id, policy_id, version, accepted_at, due_at, announced_hide_at, ttl_seconds, ttl_on_read,
                                 replays, saving, namespace, conversation_id, kind, accounts, media_ids, body)
     SELECT id, "policyId", version, to_timestamp("acceptedAt" / 1000), to_timestamp("dueAt" / 1000), to_timestamp("dueAt" / 1000), ttl / 1000, "ttlOnRead",
            replays, saving, $1, "conversationId", kind, accounts, nullif("mediaIds", '{}'), decode(body, 'base64')
       FROM json_to_recordset($2) AS sent (id uuid, "policyId" int, version int, "acceptedAt" float8, "dueAt" float8, ttl float8, "ttlOnRead" boolean,
              replays int, saving boolean, "conversationId" text, kind text, accounts text[], "mediaIds" uuid[], body text)`,
    [namespace, JSON.stringify(rows)],
  );
}

/** Writes what participants have done to a locked message. */
export async function writeMessageState(tx: Sql, message: StoredMessage): Promise<void> {
  await tx.query(
    `UPDATE lapse.messages
        SET has_views = $2, all_opened_at = lapse.at($3), saved_by = nullif($4::text[], '{}'), unsaved_at = lapse.at($5), deleted_at = lapse.at($6)
      WHERE id = $1`,
    [message.id, message.hasViews, message.allOpenedAt, message.savedBy, message.unsavedAt, message.deletedAt],
  );
}

/** Deletes messages that this transaction locked and has not changed since, with their view state. */
export async function deleteMessages(tx: Sql, doomed: Doomed<StoredMessage>): Promise<void> {
  const viewed = idsOf(doomed.filter(({ record }) => record.hasViews));
  if (viewed.length > 0)
    await tx.query("DELETE FROM lapse.views WHERE message_id = ANY($1::text::uuid[])", [plainArray(viewed)]);
  const ctids = plainArray(doomed.map(({ record }) => record.ctid));
  await tx.query("DELETE FROM lapse.messages WHERE ctid = ANY($1::text::tid[])", [ctids]);
}

/** With `bytes`, only the first of the bodies: those that begin within that many. A message that is gone has none. */
export async function readBodies(
  sql: Sql,
  ids: readonly string[],
  bytes = Infinity,
): Promise<Map<string, Uint8Array | undefined>> {
  const rows = await sql.query<{ id: string; body: Uint8Array | null }>(
    `SELECT id, body FROM (
       SELECT id, body, sum(octet_length(body)) OVER (ORDER BY ordinal ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
         FROM unnest($1::uuid[]) WITH ORDINALITY wanted (id, ordinal) LEFT JOIN lapse.messages USING (id)) bodies
      WHERE coalesce(before, 0) < $2::float8`,
    [ids, bytes],
  );
  return new Map(rows.map(({ id, body }) => [id, body ?? undefined]));
}

export interface HistoryRequest {
  namespace: string;
  conversationId: string;
  /** Only messages that one of these sent or received. */
  accounts: readonly string[];
  before: string | null;
  limit: number;
}

/** Messages not yet marked hidden, newest first. */
export function readHistory(sql: Sql, request: HistoryRequest): Promise<Selected<StoredMessage>> {
  const { namespace, conversationId, accounts, before, limit } = request;
  const rest = `WHERE namespace = $1 AND conversation_id = $2 AND accounts && $3::text[] AND hidden_at IS NULL AND ($4::uuid IS NULL OR id < $4)
     ORDER BY id DESC LIMIT $5`;
  return MESSAGES.selectPage(sql, rest, [namespace, conversationId, accounts, before, limit], limit);
}

export function messagesWithMedia(sql: Sql, mediaIds: readonly string[]): Promise<StoredMessage[]> {
  return MESSAGES.select(sql, "WHERE media_ids IS NOT NULL AND media_ids && $1::uuid[]", [mediaIds]);
}

export async function existingMessageIds(sql: Sql, among: readonly { id: string }[]): Promise<Set<string>> {
  const ids = among.map(({ id }) => id);
  const rows = await sql.query<{ id: string }>("SELECT id FROM lapse.messages WHERE id = ANY($1::uuid[])", [ids]);
  return new Set(rows.map(({ id }) => id));
}
