import type { Readable } from "node:stream";
import { GetObjectCommand, NoSuchKey, PutObjectCommand } from "@aws-sdk/client-s3";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";
import type { Settings } from "../../runtime/settings.ts";
import { type BlobEntry, type BlobStore, checkedMediaId, isMediaId, type SignedUpload } from "./blobStore.ts";
import { listObjects, openBucket } from "./bucket.ts";
import { removeKeys } from "./removal.ts";

/** A max-age counts from each fetch, so any above zero would let a cache outlive the URL. */
export const DOWNLOAD_CACHE_CONTROL = "no-store, max-age=0";

const LONGEST_SIGNATURE_SECONDS = 7 * 24 * 3600;

export function openS3Blobs(settings: NonNullable<Settings["blobs"]>, shutdown?: AbortSignal): BlobStore {
  const bucket = openBucket(settings.s3);
  const { prefix } = settings.s3;
  const place = (mediaId: string): { Bucket: string; Key: string } => ({
    Bucket: bucket.name,
    Key: prefix + checkedMediaId(mediaId),
  });
  const expiresIn = (seconds: number): number => Math.min(Math.floor(seconds), LONGEST_SIGNATURE_SECONDS);

  return {
    maxBytes: settings.maxBytes,

    async signUpload(mediaId, size, lifetimeSeconds): Promise<SignedUpload> {
      const command = new PutObjectCommand({ ...place(mediaId), ContentLength: size, IfNoneMatch: "*" });
      const url = await getSignedUrl(bucket.client, command, {
        expiresIn: expiresIn(lifetimeSeconds),
        signableHeaders: new Set(["content-length", "if-none-match"]),
      });
      // Content-Length is signed too, but browsers insist on setting it themselves.
      return { url, headers: { "if-none-match": "*" } };
    },

    async signDownload(mediaId, lifetimeSeconds): Promise<string> {
      const command = new GetObjectCommand({
        ...place(mediaId),
        ResponseCacheControl: DOWNLOAD_CACHE_CONTROL,
        // The uploader chose the stored type, and must not get a page served from the bucket's origin.
        ResponseContentType: "application/octet-stream",
      });
      return getSignedUrl(bucket.client, command, { expiresIn: expiresIn(lifetimeSeconds) });
    },

    async read(mediaId): ReturnType<BlobStore["read"]> {
      try {
        const object = await bucket.client.send(new GetObjectCommand(place(mediaId)));
        return { size: object.ContentLength ?? 0, body: object.Body as Readable };
      } catch (error) {
        if (error instanceof NoSuchKey) return undefined;
        throw error;
      }
    },

    async remove(mediaIds, signal): Promise<string[]> {
      const keys = mediaIds.filter(isMediaId).map((mediaId) => prefix + mediaId);
      const failures = await removeKeys(bucket, keys, signal);
      return mediaIds.filter((mediaId) => failures.has(prefix + mediaId));
    },

    async list(afterMediaId): Promise<BlobEntry[]> {
      const afterKey = afterMediaId === undefined ? undefined : prefix + afterMediaId;
      for await (const page of listObjects(bucket, { prefix, afterKey }, shutdown)) {
        const newest = new Map<string, number>();
        for (const { key, modifiedAt } of page) {
          const mediaId = key.slice(prefix.length);
          if (isMediaId(mediaId) && mediaId !== afterMediaId) {
            newest.set(mediaId, Math.max(modifiedAt, newest.get(mediaId) ?? 0));
          }
        }
        if (newest.size === 0) continue;
        const entries = [...newest].map(([mediaId, modifiedAt]) => ({ mediaId, modifiedAt }));
        return entries.sort((a, b) => (a.mediaId < b.mediaId ? -1 : 1));
      }
      return [];
    },
  };
}
