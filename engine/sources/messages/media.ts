import { randomUUID } from "node:crypto";
import { z } from "zod";
import { blobStore, defaultStore } from "../../db/installation.ts";
import type { Engine } from "../../expiry/engine.ts";
import type { Caller } from "../../expiry/sources.ts";
import { graceEndFor, hideAtFor } from "../../rules/access.ts";
import { formatInstant } from "../../rules/instant.ts";
import { notFound, Refusal } from "../../rules/refusal.ts";
import { fetchKeys } from "../keys/keys.ts";
import type { MediaDownload, MediaUpload } from "../wire.ts";
import { requireMember } from "./conversations.ts";
import { storeNamed } from "./homes.ts";
import { findMedia, registerMedia, UPLOAD_SECONDS } from "./media.sql.ts";
import { messagesWithMedia } from "./messages.sql.ts";
import { isVisibleTo, type MessageState, requiresOpen } from "./present.ts";
import { statesOf } from "./read.ts";

/** A URL cannot be taken back, so this bounds how long one survives a deadline that moves forward. */
const DOWNLOAD_SECONDS = 30;

export async function beginUpload(engine: Engine, caller: Caller, size: number): Promise<MediaUpload> {
  const blobs = blobStore(engine);
  if (size > blobs.maxBytes) throw new Refusal("tooLarge", `The upload is over the limit of ${blobs.maxBytes} bytes.`);
  const mediaId = randomUUID();
  await registerMedia(defaultStore(engine).database, mediaId, caller.namespace, caller.account);
  const { url, headers } = await blobs.signUpload(mediaId, size, UPLOAD_SECONDS);
  return { mediaId, uploadUrl: url, headers, expiresAt: formatInstant(engine.clock() + UPLOAD_SECONDS * 1000) };
}

/** A URL for someone who may read the media's message now. It ends no later than their right to. */
export async function beginDownload(engine: Engine, caller: Caller, text: string): Promise<MediaDownload> {
  const mediaId = text.toLowerCase();
  const [entry] = z.uuid().safeParse(mediaId).success ? await findMedia(defaultStore(engine).database, [mediaId]) : [];
  if (!entry?.store || entry.namespace !== caller.namespace) throw notFound();
  const store = storeNamed(engine, entry.store);
  const snapshot = await store.snapshot(caller.namespace);
  const [state] = await statesOf(snapshot, await messagesWithMedia(store.database, [mediaId]));
  const seconds = state
    ? Math.min(DOWNLOAD_SECONDS, Math.floor((fetchableUntil(state, caller.account) - state.now) / 1000))
    : 0;
  if (!state || seconds < 1) throw notFound();
  await requireMember(store.database, caller, state.record.conversationId);
  if ((await fetchKeys(engine, snapshot, [state.record.id])).size === 0) throw notFound();
  return {
    mediaId,
    url: await blobStore(engine).signDownload(mediaId, seconds),
    expiresAt: formatInstant(state.now + seconds * 1000),
  };
}

function fetchableUntil(state: MessageState, account: string): number {
  const { record, policy, verdict } = state;
  const view = state.views.get(account);
  const readableUntil = isVisibleTo(state, account) ? hideAtFor(record, verdict, view) : 0;
  if (!requiresOpen(state, account)) return readableUntil;
  const lastOpen = view?.recentOpens.at(-1);
  if (!view || !lastOpen) return 0;
  // With a limit on replays, fetching again later would be a replay that nobody counted.
  return Math.max(graceEndFor(record, policy, verdict, view, lastOpen.at), record.replays === null ? readableUntil : 0);
}
