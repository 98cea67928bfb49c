import { askStores } from "../../../db/askStores.ts";
import type { Store } from "../../../db/store.ts";
import type { Engine } from "../../../expiry/engine.ts";
import { type Caller, storesFor } from "../../../expiry/sources.ts";
import { formatInstant, formatInstantOrNull } from "../../../rules/instant.ts";
import { Refusal } from "../../../rules/refusal.ts";
import { LIMITS, type SyncEvent, type SyncPage } from "../../wire.ts";
import { type Cursor, decodeCursor, encodeCursor, type StorePosition } from "./cursor.ts";
import { inboxOf } from "./inbox.ts";
import { BEFORE_ALL, EVENTS_PER_ROW, type LoggedEvent, type LogPage, readLog } from "./log.sql.ts";

interface Answer {
  store: Store;
  page: LogPage;
}

function toWire(event: LoggedEvent): SyncEvent {
  if (event[0] === "delete") return { type: "message.delete", messageId: event[1], reason: event[3] };
  return { type: `message.${event[0]}`, messageId: event[1], expiresAt: formatInstantOrNull(event[2]) };
}

function endOf({ incarnation, snapshot }: LogPage, to: string | null = null): StorePosition {
  return { incarnation, from: to ?? snapshot, to: null, afterSeq: 0 };
}

async function readLogs(engine: Engine, caller: Caller, cursor: Cursor, rows: number): Promise<Answer[]> {
  const { namespace, account } = caller;
  const stores = storesFor(engine, namespace, "messages");
  if (stores.length === 0) throw new Refusal("forbidden", "No store takes messages for this namespace.");
  return askStores(stores, async (store) => {
    const range = cursor.get(store.name) ?? { from: BEFORE_ALL, to: null, afterSeq: 0 };
    return { store, page: await readLog(store.database, inboxOf(namespace, account), range, rows) };
  });
}

/** The cursor of a device that has seen everything so far. */
export async function cursorAtEnd(engine: Engine, caller: Caller): Promise<string> {
  const answers = await readLogs(engine, caller, new Map(), 0);
  return encodeCursor(new Map(answers.map(({ store, page }) => [store.name, endOf(page)])));
}

/** The account's events since a cursor, from every store that answers. */
export async function readSyncPage(engine: Engine, caller: Caller, cursorText: string | undefined): Promise<SyncPage> {
  const cursor = decodeCursor(cursorText);
  const answers = await readLogs(engine, caller, cursor, LIMITS.syncPageSize + 1);
  const serverTime = formatInstant(Math.max(...answers.map(({ page }) => page.now)));
  const mustReset = ({ store, page }: Answer): boolean =>
    page.lost || (cursor.get(store.name) ?? page).incarnation !== page.incarnation;
  if (answers.some(mustReset)) {
    const fresh: Cursor = new Map(answers.map(({ store, page }) => [store.name, endOf(page)]));
    return { events: [{ type: "reset" }], nextCursor: encodeCursor(fresh), more: false, serverTime };
  }

  const share = Math.max(EVENTS_PER_ROW, Math.floor(LIMITS.syncPageSize / answers.length));
  const events: SyncEvent[] = [];
  let more = false;
  for (const { store, page } of answers) {
    const { from = BEFORE_ALL, to = null } = cursor.get(store.name) ?? {};
    const room = Math.min(events.length + share, LIMITS.syncPageSize);
    let afterSeq = cursor.get(store.name)?.afterSeq ?? 0;
    let whole = true;
    for (const row of page.rows) {
      whole = events.length + row.events.length <= room;
      if (!whole) break;
      events.push(...row.events.map(toWire));
      afterSeq = row.seq;
    }
    const midway = { incarnation: page.incarnation, from, to: to ?? page.snapshot, afterSeq };
    cursor.set(store.name, whole ? endOf(page, to) : midway);
    // The end of a run of pages is the snapshot at which it began, so there may be events since.
    more ||= !whole || to !== null;
  }
  const partial = answers.length < storesFor(engine, caller.namespace, "messages").length;
  return { events, nextCursor: encodeCursor(cursor), more, serverTime, ...(partial && { partial }) };
}
