import { newMessageId } from "../../engine/crypto/messageId.ts";
import type { Lapse } from "./lapse.ts";
import { query } from "./postgres.ts";

/** Writes messages under a namespace's first `default` version by SQL, with keys and bodies that nobody can read. */
export async function insertMessages(
  lapse: Lapse,
  namespace: string,
  messages: { sender: string; age: number }[],
  maxAge: number,
) {
  const ids = messages.map(() => newMessageId(Date.now(), "default"));
  await query(
    lapse.keysUrl,
    `INSERT INTO lapse_keys.keys (id, needed_until, epoch, namespace, store, wrapped)
     SELECT unnest($1::uuid[]), now(), current_date - '1970-01-01' + 2, $2, 'default', ''`,
    [ids, namespace],
  );
  await lapse.sql(
    `INSERT INTO lapse.messages (id, accepted_at, due_at, announced_hide_at, policy_id, version, ttl_on_read, saving,
       namespace, conversation_id, kind, accounts, body)
     SELECT m.id, lapse.at($5 - age), lapse.at($5 - age + $6), lapse.at($5 - age + $6), p.id, 1, false, false,
       $4, 'bulk', 'direct', ARRAY[sender, 'reader'], ''
     FROM unnest($1::uuid[], $2::text[], $3::float8[]) m (id, sender, age), lapse.policies p
     WHERE p.namespace = $4 AND p.name = 'default'`,
    [ids, messages.map(({ sender }) => sender), messages.map(({ age }) => age), namespace, Date.now(), maxAge],
  );
  return ids;
}
