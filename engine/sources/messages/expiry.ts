import { blobStore, defaultStore, keyDatabase } from "../../db/installation.ts";
import type { Batch, Engine, Source } from "../../expiry/engine.ts";
import { type Doomed, idsOf, type Judged, recordsOf } from "../../expiry/judge.ts";
import { earliest, ITEMS_PER_PURGE, purgesOwed } from "../../expiry/purges.ts";
import type { PurgeFailure, PurgeItem } from "../../expiry/purgeTarget.ts";
import { type Cleanup, type Condemned, writeTombstone } from "../../expiry/tombstones.sql.ts";
import type { Destruction } from "../../expiry/work.ts";
import { chunks } from "../../rules/chunks.ts";
import { SECOND } from "../../rules/duration.ts";
import type { Reason } from "../../rules/verdict.ts";
import { deleteKeys, withdrawKeys } from "../keys/keys.sql.ts";
import { newlyHidden, reschedule } from "../schedule/reschedule.ts";
import { markMediaPurged } from "./media.sql.ts";
import { deleteMessages, MESSAGES, type StoredMessage } from "./messages.sql.ts";
import { addUpdates } from "./present.ts";
import type { LoggedDelete } from "./sync/deletes.ts";
import { SyncEvents } from "./sync/log.sql.ts";
import { writeDeletes } from "./sync/sharedRows.sql.ts";
import { readViews } from "./views.sql.ts";

const [SHRED, WITHDRAW, REMOVE_BLOBS] = ["keys", "conceal", "blobs"];

const DELETE_REASONS: Partial<Record<Reason, "viewed" | "deleted">> = {
  allViewed: "viewed",
  readTimer: "viewed",
  deleted: "deleted",
  erased: "deleted",
};

export const cleanups: Source["cleanups"] = {
  [SHRED]: {
    run: async (engine, ids) => void (await deleteKeys(keyDatabase(engine), ids)),
    isFinal: true,
    longestDelay: 5 * SECOND,
  },
  [WITHDRAW]: {
    run: async (engine, ids) => void (await withdrawKeys(keyDatabase(engine), ids)),
    longestDelay: 5 * SECOND,
  },
  [REMOVE_BLOBS]: { run: removeBlobs },
};

export function identify({ id, conversationId, mediaIds }: StoredMessage): PurgeItem {
  return mediaIds.length > 0 ? { id, conversationId, mediaIds: [...mediaIds] } : { id, conversationId };
}

function deleteOf({ record, verdict }: Judged<StoredMessage>): LoggedDelete {
  return ["delete", record.id, verdict.hideAt, DELETE_REASONS[verdict.reason] ?? "expired"];
}

export async function hide(batch: Batch, judged: readonly Judged<StoredMessage>[]): Promise<Cleanup[]> {
  const hidden = newlyHidden(batch, judged);
  await writeDeletes(batch.tx, batch.policy.namespace, hidden, deleteOf);
  return purgesOwed(batch, hidden, "hide", identify);
}

export async function spare(batch: Batch, judged: readonly Judged<StoredMessage>[]): Promise<void> {
  const { tx, policy, now } = batch;
  await reschedule(batch, MESSAGES, judged);
  await withdrawEnded(batch, judged);
  const moved = judged.filter(
    ({ record, verdict }) => verdict.hideAt > now && verdict.hideAt !== record.announcedHideAt,
  );
  const views = await readViews(tx, recordsOf(moved));
  const events = new SyncEvents();
  for (const message of moved) addUpdates(events, message, views.get(message.record.id), message.record.accounts);
  await events.write(tx, policy.namespace);
}

export async function destroy(batch: Batch, doomed: Doomed<StoredMessage>): Promise<Destruction<StoredMessage>> {
  await deleteMessages(batch.tx, doomed);
  const owed = { stage: "destroy", conditional: false, owedSince: earliest(doomed, "destroyAt") } as const;
  const media = doomed.flatMap(({ record }) => record.mediaIds);
  const keys = { ...owed, kind: SHRED, items: idsOf(doomed) };
  const blobs = chunks(media, ITEMS_PER_PURGE).map((items) => ({ ...owed, kind: REMOVE_BLOBS, items }));
  return { gone: doomed, cleanups: [keys, ...blobs, ...purgesOwed(batch, doomed, "destroy", identify)] };
}

/**
 * A kept message's key is not shredded, so a store restored from before its delete, open, unsave or shortening would
 * show it again. So its key is withdrawn from readers, and serves only exports. A deadline that was fixed at sending is
 * in every backup already.
 */
async function withdrawEnded({ tx, policy, now }: Batch, judged: readonly Judged<StoredMessage>[]): Promise<void> {
  const ended = judged.filter(({ record, verdict: { reason, version, keptBy, dueAt } }) => {
    const fixedAtSending = ["age", "timer"].includes(reason) && version === record.version && record.unsavedAt === null;
    // A store that is paused or unconfirmed may be a wrong restore, which has lost a save.
    const mayBeSaved = record.saving && reason !== "deleted" && (keptBy === "paused" || keptBy === "unconfirmed");
    const newlyKept = record.lane !== "held" && keptBy !== null && dueAt <= now;
    return newlyKept && policy.fault === null && !fixedAtSending && !mayBeSaved;
  });
  const cleanup = { kind: WITHDRAW, stage: "hide", conditional: false, items: idsOf(ended), owedSince: now } as const;
  if (ended.length > 0) await writeTombstone(tx, policy.id, cleanup, now);
}

export async function removeBlobs(
  engine: Engine,
  ids: Condemned<string>,
  signal?: AbortSignal,
): Promise<PurgeFailure | undefined> {
  if (ids.length === 0) return undefined;
  const failedIds = await blobStore(engine).remove(ids, signal);
  await markMediaPurged(defaultStore(engine).database, [...new Set(ids).difference(new Set(failedIds))]);
  if (failedIds.length === 0) return undefined;
  return { failedIds, cause: `the bucket kept ${failedIds.length} of ${ids.length} blobs` };
}
