import { defaultStore } from "../../../db/installation.ts";
import type { Engine } from "../../../expiry/engine.ts";
import type { Caller } from "../../../expiry/sources.ts";
import { notFound, Refusal } from "../../../rules/refusal.ts";
import { LIMITS } from "../../wire.ts";
import { type Cursor, decodeCursor, encodeCursor } from "./cursor.ts";
import {
  type Device,
  type DeviceKey,
  deleteDevice,
  findDevice,
  listDevices,
  swapAcknowledgement,
  writeDevice,
} from "./devices.sql.ts";
import { inboxOf } from "./inbox.ts";
import { readLog } from "./log.sql.ts";
import { cursorAtEnd } from "./pages.ts";

const ROWS_COUNTED = 2000;

export function deviceKey({ namespace, account }: Caller, id: string): DeviceKey {
  return { inbox: inboxOf(namespace, account), id };
}

export async function registerDevice(
  engine: Engine,
  caller: Caller,
  id: string,
  pushToken: string | undefined,
): Promise<void> {
  const cursor = await cursorAtEnd(engine, caller);
  const { database } = defaultStore(engine);
  if (!(await writeDevice(database, deviceKey(caller, id), pushToken ?? null, cursor, LIMITS.devicesPerAccount))) {
    throw new Refusal("invalid", `An account can have at most ${LIMITS.devicesPerAccount} devices. Remove one first.`);
  }
}

export function removeDevice(engine: Engine, caller: Caller, id: string): Promise<void> {
  return deleteDevice(defaultStore(engine).database, deviceKey(caller, id));
}

export async function requireDevice(engine: Engine, caller: Caller, id: string): Promise<void> {
  if (!(await findDevice(defaultStore(engine).database, deviceKey(caller, id)))) throw notFound();
}

/** How long ago each delete fell due, for those after a device's acknowledgement and before `until`. Undefined if it must reset. */
async function deletesAfter(engine: Engine, device: Device, until?: Cursor): Promise<number[] | undefined> {
  const ages: number[] = [];
  for (const [name, { incarnation, from }] of decodeCursor(device.acknowledgedCursor ?? undefined)) {
    const store = engine.stores.get(name);
    const to = until?.get(name)?.from ?? null;
    if (!store || (until && (to === null || to === from))) continue;
    const page = await readLog(store.database, device.inbox, { from, to, afterSeq: 0 }, ROWS_COUNTED);
    if (page.lost || page.incarnation !== incarnation) return undefined;
    for (const { events } of page.rows)
      ages.push(...events.flatMap(([type, , at]) => (type === "delete" ? page.now - (at ?? 0) : [])));
  }
  return ages;
}

/** Records that a device has purged everything up to a cursor. */
export async function acknowledge(engine: Engine, caller: Caller, id: string, cursorText: string): Promise<void> {
  const cursor = decodeCursor(cursorText);
  // Encoded afresh: decoding skips stray characters, and one that Postgres refuses would fail others' statement too.
  const acknowledgement = { ...deviceKey(caller, id), cursor: encodeCursor(cursor) };
  const before = await swapAcknowledgement(defaultStore(engine).database, acknowledgement);
  if (!before) throw notFound();
  // The acknowledgement stands even if a store is away and its delays go uncounted.
  const ages = await deletesAfter(engine, before, cursor).catch(() => undefined);
  for (const age of ages ?? []) engine.metrics.observe("lapse_device_purge_seconds", {}, age);
}

export interface PendingAcknowledgement {
  account: string;
  deviceId: string;
  acknowledgedAt: number | null;
  /** Null if it is past the horizon, and owes a whole reset. */
  purges: number | null;
  oldestMilliseconds: number | null;
}

/** The devices of a namespace, or of one account, that have not acknowledged a delete. */
export async function* devicesBehind(
  engine: Engine,
  namespace: string,
  account?: string,
): AsyncIterable<PendingAcknowledgement> {
  const prefix = inboxOf(namespace, "");
  const lastInbox = inboxOf(namespace, account ?? "\u{10FFFF}");
  let after: DeviceKey | undefined = { inbox: inboxOf(namespace, account ?? ""), id: "" };
  while (after) {
    const devices: Device[] = await listDevices(defaultStore(engine).database, after, lastInbox);
    for (const device of devices) {
      const ages = await deletesAfter(engine, device);
      if (ages?.length === 0) continue;
      yield {
        account: device.inbox.slice(prefix.length),
        deviceId: device.id,
        acknowledgedAt: device.acknowledgedAt,
        purges: ages?.length ?? null,
        oldestMilliseconds: ages?.reduce((most, age) => Math.max(most, age)) ?? null,
      };
    }
    after = devices.at(-1);
  }
}
