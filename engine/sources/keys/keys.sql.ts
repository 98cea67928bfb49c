import type { WrappedKey } from "../../crypto/keyring.ts";
import { plainArray, type Sql } from "../../db/database.ts";
import type { Condemned } from "../../expiry/tombstones.sql.ts";

export interface StoredKey extends WrappedKey {
  namespace: string;
  store: string;
  neededUntil: number;
}

const COLUMNS = `id, epoch, wrapped, namespace, store, date_part('epoch', needed_until) * 1000 AS "neededUntil"`;

export async function insertKeys(keys: Sql, written: readonly StoredKey[]): Promise<void> {
  await keys.query(
    `INSERT INTO lapse_keys.keys (id, epoch, wrapped, namespace, store, needed_until)
     SELECT id, epoch, decode(wrapped, 'base64'), namespace, store, to_timestamp("neededUntil" / 1000)
       FROM json_to_recordset($1) AS key (id uuid, epoch int, wrapped text, namespace text, store text, "neededUntil" float8)`,
    [JSON.stringify(written.map((key) => ({ ...key, wrapped: Buffer.from(key.wrapped).toString("base64") })))],
  );
}

export function readKeys(keys: Sql, ids: readonly string[]): Promise<(StoredKey & { withdrawn: boolean })[]> {
  return keys.query(`SELECT ${COLUMNS}, concealed AS withdrawn FROM lapse_keys.keys WHERE id = ANY($1::uuid[])`, [ids]);
}

export async function withdrawKeys(keys: Sql, ids: readonly string[]): Promise<void> {
  await keys.query("UPDATE lapse_keys.keys SET concealed = true WHERE id = ANY($1::uuid[])", [ids]);
}

export async function deleteKeys(keys: Sql, ids: Condemned<string>): Promise<void> {
  await keys.query("DELETE FROM lapse_keys.keys WHERE id = ANY($1::text::uuid[])", [plainArray(ids)]);
}

/** Only ever an update, and only of the wrapping that was read, so it cannot revive a key shredded meanwhile. */
export async function replaceWrappings(
  keys: Sql,
  changes: readonly { from: StoredKey; to: StoredKey }[],
): Promise<void> {
  if (changes.length === 0) return;
  await keys.query(
    `UPDATE lapse_keys.keys k SET epoch = c.epoch, wrapped = decode(c.wrapped, 'base64'), needed_until = to_timestamp(c.needed / 1000)
       FROM unnest($1::uuid[], $2::int[], $3::int[], $4::text[], $5::float8[]) AS c (id, old_epoch, epoch, wrapped, needed)
      WHERE k.id = c.id AND k.epoch = c.old_epoch`,
    [
      changes.map(({ from }) => from.id),
      changes.map(({ from }) => from.epoch),
      changes.map(({ to }) => to.epoch),
      changes.map(({ to }) => Buffer.from(to.wrapped).toString("base64")),
      changes.map(({ to }) => to.neededUntil),
    ],
  );
}

/** A page of one store's keys whose epoch is before `epoch`, in order of id. */
export function keysBefore(
  keys: Sql,
  epoch: number,
  store: string,
  after: string | null,
  limit: number,
): Promise<StoredKey[]> {
  return keys.query(
    `WITH old AS MATERIALIZED (SELECT * FROM lapse_keys.keys WHERE epoch < $1 AND store = $2)
     SELECT ${COLUMNS} FROM old WHERE $3::uuid IS NULL OR id > $3 ORDER BY id LIMIT $4`,
    [epoch, store, after, limit],
  );
}

/** The epochs that any key names: one index probe each. */
export async function epochsInUse(keys: Sql): Promise<number[]> {
  const rows = await keys.query<{ epoch: number }>(
    `WITH RECURSIVE used AS (
       SELECT min(epoch) AS epoch FROM lapse_keys.keys
       UNION ALL SELECT (SELECT min(epoch) FROM lapse_keys.keys WHERE epoch > used.epoch) FROM used WHERE used.epoch IS NOT NULL)
     SELECT epoch FROM used WHERE epoch IS NOT NULL`,
  );
  return rows.map(({ epoch }) => epoch);
}
