import { hash } from "node:crypto";
import { mkdir, open, readdir, readFile, rm, stat, writeFile } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import type { ArchiveTargetSettings } from "../../runtime/settings.ts";

/** Whole files by key, in a bucket or a folder. */
export interface FileStore {
  /** How a reader names the file with this key. */
  locate(key: string): string;
  put(key: string, bytes: Uint8Array, signal: AbortSignal): Promise<void>;
  /** Undefined if there is no such file. */
  get(key: string, signal: AbortSignal): Promise<Uint8Array | undefined>;
  /** Removes every version of each. */
  remove(keys: readonly string[], signal: AbortSignal): Promise<void>;
  list(prefix: string): AsyncIterable<string>;
}

const opened = new WeakMap<ArchiveTargetSettings, Promise<FileStore>>();

/** `shutdown` ends the reads of a bucket, which may hang for longer than a process has to stop. */
export function openFileStore(settings: ArchiveTargetSettings, shutdown: AbortSignal): Promise<FileStore> {
  const { s3, folder = "" } = settings;
  const store = opened.get(settings) ?? (s3 ? inBucket(s3, shutdown) : Promise.resolve(inFolder(folder)));
  opened.set(settings, store);
  return store;
}

async function inBucket(settings: NonNullable<ArchiveTargetSettings["s3"]>, shutdown: AbortSignal): Promise<FileStore> {
  // The SDK takes long to load, and most commands never need it.
  const { GetObjectCommand, NoSuchKey, PutObjectCommand } = await import("@aws-sdk/client-s3");
  const { listObjects, openBucket } = await import("./bucket.ts");
  const { removeKeys } = await import("./removal.ts");
  const [bucket, { prefix }] = [openBucket(settings), settings];
  const place = (key: string): { Bucket: string; Key: string } => ({ Bucket: bucket.name, Key: prefix + key });
  return {
    locate: (key) => `s3://${bucket.name}/${prefix}${key}`,
    async put(key, Body, abortSignal): Promise<void> {
      // A bucket with Object Lock refuses an upload that has no checksum.
      const ContentMD5 = hash("md5", Body, "base64");
      await bucket.client.send(new PutObjectCommand({ ...place(key), Body, ContentMD5 }), { abortSignal });
    },
    get: (key, signal) =>
      bucket.client.send(new GetObjectCommand(place(key)), { abortSignal: AbortSignal.any([signal, shutdown]) }).then(
        ({ Body }) => Body?.transformToByteArray(),
        (error) => (error instanceof NoSuchKey ? undefined : Promise.reject(error)),
      ),
    async remove(keys, signal): Promise<void> {
      const [cause] = (
        await removeKeys(
          bucket,
          keys.map((key) => prefix + key),
          signal,
        )
      ).values();
      if (cause) throw new Error(`A file cannot be removed (${cause})`);
    },
    async *list(within): AsyncIterable<string> {
      for await (const page of listObjects(bucket, { prefix: prefix + within }, shutdown))
        yield* page.map(({ key }) => key.slice(prefix.length));
    },
  };
}

function inFolder(root: string): FileStore {
  /** With its volume away, a file would be written to the wrong disk, or seem to be removed. So the root must be there. */
  async function pathOf(key: string): Promise<string> {
    await stat(root);
    return join(root, key);
  }
  const ifMissing = (error: NodeJS.ErrnoException): undefined => {
    if (error.code !== "ENOENT") throw error;
  };
  async function syncFolders(key: string): Promise<void> {
    const folder = await open(join(root, dirname(key)));
    await folder.sync().finally(() => folder.close());
    if (dirname(key) !== ".") await syncFolders(dirname(key));
  }
  return {
    locate: (key) => join(root, key),
    async put(key, bytes, signal): Promise<void> {
      const path = await pathOf(key);
      await mkdir(dirname(path), { recursive: true, mode: 0o750 });
      await writeFile(path, bytes, { mode: 0o640, flush: true, signal });
      await syncFolders(key);
    },
    get: async (key, signal) => readFile(await pathOf(key), { signal }).catch(ifMissing),
    async remove(keys): Promise<void> {
      for (const key of keys) {
        await rm(await pathOf(key), { force: true });
        await syncFolders(key).catch(ifMissing);
      }
    },
    async *list(within): AsyncIterable<string> {
      const entries = await readdir(await pathOf(within), { recursive: true, withFileTypes: true }).catch(ifMissing);
      for (const entry of entries ?? []) if (entry.isFile()) yield relative(root, join(entry.parentPath, entry.name));
    },
  };
}
