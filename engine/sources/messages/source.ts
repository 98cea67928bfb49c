import { parseMessageId } from "../../crypto/messageId.ts";
import type { Snapshot } from "../../db/store.ts";
import type { Engine, Place, Source } from "../../expiry/engine.ts";
import type { Admission, ExportedRecord } from "../../expiry/reporting.ts";
import { formatInstant, formatInstantOrNull } from "../../rules/instant.ts";
import type { Policy } from "../../rules/rules.ts";
import { fetchKeys, keepKeys, openBody } from "../keys/keys.ts";
import { sweepKeys } from "../keys/orphans.ts";
import { scheduledSource } from "../schedule/source.ts";
import { finishDepartures, HAS_DEPARTURES } from "./departures.ts";
import { cleanups, destroy, hide, identify, spare } from "./expiry.ts";
import { existingMessageIds, MESSAGES, readBodies, type StoredMessage } from "./messages.sql.ts";
import { sweepBlobs } from "./orphans.ts";
import { presentView } from "./present.ts";
import { trimSendKeys } from "./retries.ts";
import { dropForeignEvents, trimLog } from "./sync/log.sql.ts";
import { readViews } from "./views.sql.ts";

const scheduled = scheduledSource(MESSAGES, { onKept: (batch, ids) => keepKeys(batch.engine, batch, ids) });

const place: Place<StoredMessage> = {
  ...scheduled.place,
  hasWork: `${scheduled.place.hasWork} OR ${HAS_DEPARTURES}`,
  async reconsider(tx, namespace, change): Promise<void> {
    if (change.kind === "confirmation") await dropForeignEvents(tx);
    await scheduled.place.reconsider(tx, namespace, change);
  },
  hide,
  spare,
  destroy,
  identify,
  exportRecords,
};

export const messageSource: Source<StoredMessage> = {
  ...scheduled.reports,
  places: [place],
  cleanups,
  catchUp: finishDepartures,
  async trim({ settings }, { database }): Promise<boolean> {
    const hasMore = await database.transaction((tx) => trimLog(tx, settings.syncHorizon));
    return (await database.transaction(trimSendKeys)) || hasMore;
  },
  orphans: {
    orphanKeys: (engine, store, hasTime) =>
      sweepKeys(engine, store, { suffix: "", existing: existingMessageIds }, hasTime),
    orphanBlobs: sweepBlobs,
  },

  chooseStores: (open) => open,
  admit,
  find,
};

async function admit(engine: Engine): Promise<Admission> {
  const message = "Messages need a store named default, and keys.url or keys.colocate, in the installation.";
  return engine.keys && engine.stores.has("default") ? {} : { objection: { reason: "NotInstalled", message } };
}

async function find(engine: Engine, snapshot: Snapshot, policy: Policy, text: string): Promise<StoredMessage[]> {
  const id = parseMessageId(text)?.id;
  const message = id && (await MESSAGES.findById(snapshot.store.database, policy.namespace, id));
  if (!message || message.policyId !== policy.id) return [];
  const hasKey = (await fetchKeys(engine, snapshot, [message.id], "export")).size > 0;
  const note = hasKey ? undefined : "Its key is gone, so nobody can read it. A restore may have brought its row back.";
  return [Object.assign(message, { note })];
}

async function exportRecords(engine: Engine, snapshot: Snapshot, messages: StoredMessage[]): Promise<ExportedRecord[]> {
  const ids = messages.map(({ id }) => id);
  const bodies = await readBodies(snapshot.store.database, ids);
  const views = await readViews(snapshot.store.database, messages);
  const keys = await fetchKeys(engine, snapshot, ids, "export");
  return messages.map(({ id, conversationId, accounts, acceptedAt, hiddenAt, deletedAt, savedBy, mediaIds }) => {
    const ciphertext = openBody(id, keys.get(id), bodies.get(id)) ?? null;
    const fields = {
      id,
      conversationId,
      sender: accounts[0],
      recipients: accounts.slice(1),
      sentAt: formatInstant(acceptedAt),
      hiddenAt: formatInstantOrNull(hiddenAt),
      deletedBySenderAt: formatInstantOrNull(deletedAt),
      savedBy,
      views: [...(views.get(id)?.values() ?? [])].map(presentView),
      ciphertext,
    };
    const missing = ciphertext === null ? "Its key was shredded before the hold, or lost." : undefined;
    return { fields, mediaIds, missing };
  });
}
