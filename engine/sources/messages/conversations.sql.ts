import { one, type Sql } from "../../db/database.ts";
import type { Conversation } from "../wire.ts";

const COLUMNS = `id AS "conversationId", kind, members, policies`;

export async function readConversation(sql: Sql, namespace: string, id: string): Promise<Conversation | undefined> {
  const text = `SELECT ${COLUMNS} FROM lapse.conversations WHERE namespace = $1 AND id = $2`;
  return (await sql.query<Conversation>(text, [namespace, id]))[0];
}

export async function readConversations(
  sql: Sql,
  namespace: string,
  ids: readonly string[],
  lock: "FOR SHARE" | "" = "",
): Promise<Map<string, Conversation>> {
  const text = `SELECT ${COLUMNS} FROM lapse.conversations WHERE namespace = $1 AND id = ANY($2::text[]) ${lock}`;
  const found = await sql.query<Conversation>(text, [namespace, [...new Set(ids)]]);
  return new Map(found.map((conversation) => [conversation.conversationId, conversation]));
}

/** Locks a conversation, making an empty one if there is none. */
export function lockOrCreateConversation(tx: Sql, namespace: string, id: string): Promise<Conversation> {
  return one(
    tx,
    `INSERT INTO lapse.conversations AS old (namespace, id, kind, members, policies) VALUES ($1, $2, 'direct', '{}', '{default}')
     ON CONFLICT (namespace, id) DO UPDATE SET kind = old.kind RETURNING ${COLUMNS}`,
    [namespace, id],
  );
}

export async function writeConversation(tx: Sql, namespace: string, conversation: Conversation): Promise<void> {
  const { conversationId, kind, members, policies } = conversation;
  const text = "UPDATE lapse.conversations SET kind = $3, members = $4, policies = $5 WHERE namespace = $1 AND id = $2";
  await tx.query(text, [namespace, conversationId, kind, members, policies]);
}

/** An account's conversations in byte order of id. */
export function conversationsOf(
  sql: Sql,
  namespace: string,
  account: string,
  after: string,
  limit: number,
): Promise<Conversation[]> {
  // Materialised, or the planner scans the whole namespace in order of id to fill a page.
  return sql.query(
    `WITH own AS MATERIALIZED (SELECT * FROM lapse.conversations WHERE members @> ARRAY[$2::text] AND namespace = $1)
     SELECT ${COLUMNS} FROM own WHERE id > $3 ORDER BY id LIMIT $4`,
    [namespace, account, after, limit],
  );
}

export async function lookUpHome(
  directory: Sql,
  namespace: string,
  conversationId: string,
): Promise<string | undefined> {
  const text = "SELECT store FROM lapse.directory WHERE namespace = $1 AND conversation_id = $2";
  return (await directory.query<{ store: string }>(text, [namespace, conversationId]))[0]?.store;
}

/** Returns the conversation's store for good: the one proposed, unless another call was first. */
export async function claimHome(
  directory: Sql,
  namespace: string,
  conversationId: string,
  store: string,
): Promise<string> {
  const row = await one<{ store: string }>(
    directory,
    `INSERT INTO lapse.directory AS old (namespace, conversation_id, store) VALUES ($1, $2, $3)
     ON CONFLICT (namespace, conversation_id) DO UPDATE SET store = old.store RETURNING store`,
    [namespace, conversationId, store],
  );
  return row.store;
}
