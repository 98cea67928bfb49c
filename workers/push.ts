import { randomUUID } from "node:crypto";
import { readBookmark, writeBookmark } from "../engine/db/bookmarks.sql.ts";
import { defaultStore } from "../engine/db/installation.ts";
import type { Store } from "../engine/db/store.ts";
import type { Engine } from "../engine/expiry/engine.ts";
import { formatInstant } from "../engine/rules/instant.ts";
import { delay } from "../engine/runtime/loop.ts";
import type { WebhookSettings } from "../engine/runtime/settings.ts";
import { markPushed, owePush, takeOwedPushes } from "../engine/sources/messages/sync/devices.sql.ts";
import { parseInbox } from "../engine/sources/messages/sync/inbox.ts";
import { type LogPosition, tailLog } from "../engine/sources/messages/sync/log.sql.ts";
import { postWebhook } from "./targets/webhook.ts";

const BOOKMARK = "push";
const DEVICES_PER_CALL = 500;
/** A device with more events gets its next push no sooner than this. */
const QUIET = 5000;

/** Follows a store's sync log, and notes which disconnected devices have events. Workers share the place in the log. */
export async function notePushes(engine: Engine, store: Store): Promise<void> {
  const since = (await readBookmark<LogPosition>(store.database, BOOKMARK))?.value;
  const { inboxes, ...position } = await tailLog(store.database, since);
  if (inboxes.length > 0) await owePush(defaultStore(engine).database, inboxes);
  if (inboxes.length > 0 || since?.incarnation !== position.incarnation)
    await writeBookmark(store.database, BOOKMARK, position);
}

/** Asks the platform's gateway to wake a batch of devices. It says who, and nothing of what. True if there are more. */
export async function sendPushes(engine: Engine, webhook: WebhookSettings, signal: AbortSignal): Promise<boolean> {
  const { database } = defaultStore(engine);
  const owed = await takeOwedPushes(database, DEVICES_PER_CALL);
  if (owed.length === 0) return false;
  const devices = owed.map(({ inbox, id, pushToken }) => ({ ...parseInbox(inbox), deviceId: id, pushToken }));
  const payload = { type: "lapse.push", timestamp: formatInstant(engine.clock()), data: { devices } };
  const failure = await postWebhook(
    webhook,
    `msg_${randomUUID()}`,
    payload,
    AbortSignal.any([signal, AbortSignal.timeout(10_000)]),
  );
  if (failure) {
    await delay(Math.min(failure.retryAfterMilliseconds ?? 0, 3_600_000), signal);
    throw new Error(`The push gateway failed: ${failure.cause}`);
  }
  await markPushed(database, owed, QUIET);
  return owed.length === DEVICES_PER_CALL;
}
