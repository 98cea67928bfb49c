import { storeTag } from "../../engine/crypto/messageId.ts";
import { DAY, HOUR } from "../../engine/rules/duration.ts";
import type { Rig } from "./rig.ts";

export const ACCOUNTS = 10_000;
export const BODY_BYTES = 200;
const SEALING_BYTES = 28;

export interface Seeding {
  count: number;
  /** The first deadline, and the milliseconds over which the rest follow it. */
  dueAt: number;
  spread: number;
  namespace?: string;
  /** Makes one account the sender of them all. */
  sender?: string;
}

/** Writes the rows that sends would have written, much faster: direct messages among 10,000 accounts, each with its key. */
export async function seedMessages(
  { store, keys }: Pick<Rig, "store" | "keys">,
  { count, dueAt, spread, namespace = "chat", sender }: Seeding,
) {
  const series = `(
    SELECT n, due, (lpad(to_hex(due - ${HOUR}), 12, '0') || '8' || left(md5(n || '/${dueAt}'), 15) || '${storeTag("default")}')::uuid AS id,
           (n::int8 * 7919) % ${ACCOUNTS / 2} AS pair
      FROM generate_series(1, ${count}) n, LATERAL (SELECT ${Math.round(dueAt)} + n::int8 * ${spread} / ${count} AS due) d) seeded`;
  await keys.query(
    `INSERT INTO lapse_keys.keys (id, needed_until, epoch, namespace, store, wrapped)
     SELECT id, to_timestamp(due / 1000.0), due / ${DAY}, $1, 'default', $2 FROM ${series}`,
    [namespace, Buffer.alloc(32 + SEALING_BYTES, 1)],
  );
  await store.query(
    `INSERT INTO lapse.messages (id, accepted_at, due_at, announced_hide_at, policy_id, version, ttl_on_read, saving, namespace, conversation_id, kind, accounts, body)
     SELECT seeded.id, lapse.at(due - ${HOUR}), lapse.at(due), lapse.at(due), (SELECT id FROM lapse.policies WHERE namespace = $1 AND name = 'default'), 1, false, false,
            $1, 'pair-' || pair, 'direct', ARRAY[coalesce($3, 'person-' || 2 * pair + n % 2), 'person-' || 2 * pair + 1 - n % 2], $2
       FROM ${series}`,
    [namespace, Buffer.alloc(BODY_BYTES + SEALING_BYTES, 1), sender ?? null],
  );
}

/** Leaves the tables as a store at rest has them, so that no round pays for the last one's dead rows or dirty pages. */
export async function settle({ store, keys, admin }: Rig) {
  await store.query("TRUNCATE lapse.sync_log");
  await Promise.all([
    store.query("VACUUM ANALYZE lapse.messages, lapse.tombstones"),
    keys.query("VACUUM ANALYZE lapse_keys.keys"),
  ]);
  await admin("CHECKPOINT");
}

/** Whether a namespace has no due message left, and no key waiting to be shredded. */
export async function isDrained({ store }: Rig, dueBefore: number) {
  // From the far end, where there are no dead index entries to step over.
  const { rows } = await store.query(
    `SELECT (SELECT true FROM lapse.messages WHERE policy_id = 1 AND lane = 'scheduled' AND due_at <= lapse.at($1) ORDER BY due_at DESC LIMIT 1) AS due,
            (SELECT true FROM lapse.tombstones WHERE owed_since <= lapse.at($1) LIMIT 1) AS owed`,
    [dueBefore],
  );
  return !rows[0].due && !rows[0].owed;
}
