import { createHmac, randomBytes, randomUUID, timingSafeEqual } from "node:crypto";
import { createWriteStream, mkdirSync, rmSync } from "node:fs";
import { link, open, readdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { SECOND } from "../../rules/duration.ts";
import { type BlobEntry, type BlobStore, checkedMediaId, isMediaId } from "./blobStore.ts";

const PAGE_SIZE = 1000;

/** What one signed URL allows. A download's size is 0. */
export interface BlobGrant {
  method: "GET" | "PUT";
  mediaId: string;
  size: number;
  expiresAt: number;
}

export interface FolderBlobs extends BlobStore {
  /** Whether this process signed the grant, and it is still running. */
  allows(grant: BlobGrant, signature: string): boolean;
  /** Stores the whole body or nothing. False if the blob exists already. */
  write(mediaId: string, body: Readable): Promise<boolean>;
}

/** Media in a local folder, for one process. Its URLs stop working when that process ends. */
export function openFolderBlobs(folder: string, origin: () => string): FolderBlobs {
  const secret = randomBytes(32);
  const incoming = join(folder, ".incoming");
  let prepared = false;

  const pathOf = (mediaId: string): string => join(folder, checkedMediaId(mediaId));
  const sign = ({ method, mediaId, size, expiresAt }: BlobGrant): string =>
    createHmac("sha256", secret).update(`${method} ${mediaId} ${size} ${expiresAt}`).digest("base64url");

  function signedUrl(method: BlobGrant["method"], mediaId: string, size: number, lifetimeSeconds: number): string {
    const expiresAt = Math.floor(Date.now() + lifetimeSeconds * SECOND);
    const signature = sign({ method, mediaId: checkedMediaId(mediaId), size, expiresAt });
    return `${origin()}/blobs/${mediaId}?expiresAt=${expiresAt}&signature=${signature}`;
  }

  return {
    maxBytes: 100 * 1024 * 1024,
    signUpload: async (mediaId, size, lifetime) => ({ url: signedUrl("PUT", mediaId, size, lifetime), headers: {} }),
    signDownload: async (mediaId, lifetime) => signedUrl("GET", mediaId, 0, lifetime),

    allows(grant, signature): boolean {
      const [given, expected] = [Buffer.from(signature), Buffer.from(sign(grant))];
      return given.length === expected.length && timingSafeEqual(given, expected) && Date.now() < grant.expiresAt;
    },

    async write(mediaId, body): Promise<boolean> {
      // Not on opening: other commands open the folder while `lapse dev` is taking uploads.
      if (!prepared) rmSync(incoming, { recursive: true, force: true });
      prepared = true;
      mkdirSync(incoming, { recursive: true, mode: 0o700 });
      const partial = join(incoming, randomUUID());
      try {
        await pipeline(body, createWriteStream(partial, { mode: 0o600 }));
        // Unlike a rename, a link never replaces.
        return await link(partial, pathOf(mediaId)).then(() => true, instead("EEXIST", false));
      } finally {
        await rm(partial, { force: true });
      }
    },

    async read(mediaId): ReturnType<BlobStore["read"]> {
      const file = await open(pathOf(mediaId)).catch(instead("ENOENT", undefined));
      return file && { size: (await file.stat()).size, body: file.createReadStream() };
    },

    async remove(mediaIds): Promise<string[]> {
      const own = mediaIds.filter(isMediaId);
      const outcomes = await Promise.allSettled(own.map((mediaId) => rm(pathOf(mediaId), { force: true })));
      return own.filter((_, index) => outcomes[index]?.status === "rejected");
    },

    async list(afterMediaId = ""): Promise<BlobEntry[]> {
      const names = await readdir(folder).catch(instead("ENOENT", []));
      const mediaIds = names.filter((name) => isMediaId(name) && name > afterMediaId).sort();
      const entries = await Promise.all(
        mediaIds.slice(0, PAGE_SIZE).map(async (mediaId) => {
          const found = await stat(pathOf(mediaId)).catch(instead("ENOENT", undefined));
          return found ? [{ mediaId, modifiedAt: Math.floor(found.mtimeMs) }] : [];
        }),
      );
      return entries.flat();
    },
  };
}

function instead<T>(code: string, value: T): (error: NodeJS.ErrnoException) => T {
  return (error) => {
    if (error.code !== code) throw error;
    return value;
  };
}
