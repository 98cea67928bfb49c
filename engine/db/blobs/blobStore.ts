import type { Readable } from "node:stream";

export interface SignedUpload {
  url: string;
  /** Headers that the upload must carry. */
  headers: Record<string, string>;
}

export interface BlobEntry {
  mediaId: string;
  modifiedAt: number;
}

/** Media ciphertext, by media id. Clients move the bytes themselves, through signed URLs. */
export interface BlobStore {
  maxBytes: number;
  /** A URL that takes exactly `size` bytes, once, for `lifetimeSeconds`. */
  signUpload(mediaId: string, size: number, lifetimeSeconds: number): Promise<SignedUpload>;
  /** A URL that works for `lifetimeSeconds`, and whose answer tells caches to keep it no longer. */
  signDownload(mediaId: string, lifetimeSeconds: number): Promise<string>;
  /** Undefined if nothing was uploaded. */
  read(mediaId: string): Promise<{ size: number; body: Readable } | undefined>;
  /** Removes every version of each blob, and returns the ids that it could not. A missing blob counts as removed. */
  remove(mediaIds: readonly string[], signal?: AbortSignal): Promise<string[]>;
  /** One page of Lapse's own blobs in order of id, old versions included. Empty at the end. */
  list(afterMediaId: string | undefined): Promise<BlobEntry[]>;
}

/** Lapse's blobs are named by UUID, so such a name cannot escape its prefix or folder. */
export function isMediaId(name: string): boolean {
  return /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(name);
}

export function checkedMediaId(name: string): string {
  if (!isMediaId(name)) throw new Error("A media id must be a UUID in lower case.");
  return name;
}
