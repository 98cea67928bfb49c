import { coalesce } from "../../../db/coalesce.ts";
import type { Sql } from "../../../db/database.ts";

export interface DeviceKey {
  inbox: string;
  id: string;
}

export interface Device extends DeviceKey {
  acknowledgedCursor: string | null;
  acknowledgedAt: number | null;
}

const COLUMNS = `inbox, id, acknowledged_cursor AS "acknowledgedCursor", lapse.ms(acknowledged_at) AS "acknowledgedAt"`;

/** False if the account already has `most` other devices. A new device owes nothing from before `cursor`. */
export async function writeDevice(
  directory: Sql,
  { inbox, id }: DeviceKey,
  pushToken: string | null,
  cursor: string,
  most: number,
): Promise<boolean> {
  const rows = await directory.query(
    `INSERT INTO lapse.devices (inbox, id, push_token, acknowledged_cursor)
     SELECT $1, $2, $3, $4 WHERE (SELECT count(*) FROM lapse.devices WHERE inbox = $1 AND id <> $2) < $5
     ON CONFLICT (inbox, id) DO UPDATE SET push_token = $3, push_at = CASE WHEN $3::text IS NOT NULL THEN devices.push_at END
     RETURNING true`,
    [inbox, id, pushToken, cursor, most],
  );
  return rows.length > 0;
}

export async function deleteDevice(directory: Sql, { inbox, id }: DeviceKey): Promise<void> {
  await directory.query("DELETE FROM lapse.devices WHERE inbox = $1 AND id = $2", [inbox, id]);
}

export async function findDevice(directory: Sql, { inbox, id }: DeviceKey): Promise<Device | undefined> {
  const text = `SELECT ${COLUMNS} FROM lapse.devices WHERE inbox = $1 AND id = $2`;
  return (await directory.query<Device>(text, [inbox, id]))[0];
}

/** A page of the devices whose inbox lies in a range. */
export function listDevices(directory: Sql, after: DeviceKey, lastInbox: string): Promise<Device[]> {
  return directory.query(
    `SELECT ${COLUMNS} FROM lapse.devices WHERE (inbox, id) > ($1, $2) AND inbox <= $3 ORDER BY inbox, id LIMIT 1000`,
    [after.inbox, after.id, lastInbox],
  );
}

/** Stores an acknowledgement, and returns the device as it was before. */
export const swapAcknowledgement = coalesce(swapAcknowledgements);

async function swapAcknowledgements(
  directory: Sql,
  acknowledgements: (DeviceKey & { cursor: string })[],
): Promise<(Device | undefined)[]> {
  const nameOf = ({ inbox, id }: DeviceKey): string => `${inbox}\n${id}`;
  const latest = [...new Map(acknowledgements.map((each) => [nameOf(each), each])).values()];
  const rows = await directory.query<Device>(
    `UPDATE lapse.devices d SET acknowledged_cursor = before.cursor, acknowledged_at = now()
       FROM (SELECT ${COLUMNS}, cursor
               FROM lapse.devices JOIN unnest($1::text[], $2::text[], $3::text[]) AS given (inbox, id, cursor) USING (inbox, id)
              ORDER BY devices.inbox, devices.id FOR UPDATE OF devices) before
      WHERE d.inbox = before.inbox AND d.id = before.id
     RETURNING d.inbox, d.id, before."acknowledgedCursor", before."acknowledgedAt"`,
    (["inbox", "id", "cursor"] as const).map((field) => latest.map((each) => each[field])),
  );
  const before = new Map(rows.map((device) => [nameOf(device), device]));
  return acknowledgements.map((each) => before.get(nameOf(each)));
}

/** Marks devices as connected for `milliseconds`, during which they get no push. */
export async function markConnected(
  directory: Sql,
  devices: readonly DeviceKey[],
  milliseconds: number,
): Promise<void> {
  await directory.query(
    `UPDATE lapse.devices SET connected_until = lapse.at(lapse.clock() + $3)
      WHERE ctid = ANY(ARRAY(
        SELECT d.ctid FROM lapse.devices d JOIN unnest($1::text[], $2::text[]) AS c (inbox, id) ON d.inbox = c.inbox AND d.id = c.id
         WHERE push_token IS NOT NULL ORDER BY d.inbox, d.id FOR UPDATE OF d))`,
    [devices.map(({ inbox }) => inbox), devices.map(({ id }) => id), milliseconds],
  );
}

export async function owePush(directory: Sql, inboxes: readonly string[]): Promise<void> {
  await directory.query(
    `UPDATE lapse.devices SET push_at = coalesce(push_at, now()), news = (news + 1) % 1000000
      WHERE (inbox, id) IN (
        SELECT inbox, id FROM lapse.devices
         WHERE inbox = ANY($1::text[]) AND push_token IS NOT NULL AND coalesce(connected_until < now(), true)
         ORDER BY inbox, id FOR UPDATE)`,
    [inboxes],
  );
}

export interface OwedPush extends DeviceKey {
  pushToken: string;
  changes: number;
}

/** Takes devices that are owed a push, and sets the time of their next attempt in case this one fails. */
export function takeOwedPushes(directory: Sql, limit: number): Promise<OwedPush[]> {
  return directory.query(
    `UPDATE lapse.devices SET push_attempts = push_attempts + 1, push_at = now() + make_interval(secs => least(3600, 2 ^ least(push_attempts + 1, 12)))
      WHERE (inbox, id) IN (SELECT inbox, id FROM lapse.devices WHERE push_at <= now() ORDER BY push_at LIMIT $1 FOR UPDATE SKIP LOCKED)
     RETURNING inbox, id, push_token AS "pushToken", news AS changes`,
    [limit],
  );
}

/** Clears pushes that were delivered. A device with events since then gets another after `quiet` milliseconds. */
export async function markPushed(directory: Sql, pushes: readonly OwedPush[], quiet: number): Promise<void> {
  await directory.query(
    `UPDATE lapse.devices d SET push_attempts = 0, push_at = CASE WHEN d.news <> p.changes THEN lapse.at(lapse.clock() + $4) END
       FROM unnest($1::text[], $2::text[], $3::int[]) AS p (inbox, id, changes) WHERE d.inbox = p.inbox AND d.id = p.id`,
    [pushes.map(({ inbox }) => inbox), pushes.map(({ id }) => id), pushes.map(({ changes }) => changes), quiet],
  );
}
