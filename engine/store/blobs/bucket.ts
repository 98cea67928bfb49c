import {
  DeleteObjectsCommand,
  GetBucketVersioningCommand,
  ListObjectVersionsCommand,
  type ObjectIdentifier,
  S3Client,
} from "@aws-sdk/client-s3";
import { chunks } from "../../rules/chunks.ts";
import { SECOND } from "../../rules/duration.ts";
import type { BucketSettings } from "../../runtime/settings.ts";

const DELETES_PER_REQUEST = 1000;
const LISTINGS_AT_ONCE = 16;

export interface Bucket {
  client: S3Client;
  name: string;
}

export interface ObjectVersion {
  key: string;
  versionId: string | undefined;
  modifiedAt: number;
}

export function openBucket({ bucket, endpoint, region, accessKeyId, secretAccessKey }: BucketSettings): Bucket {
  const client = new S3Client({
    region,
    endpoint,
    forcePathStyle: endpoint !== undefined,
    credentials: accessKeyId === undefined ? undefined : { accessKeyId, secretAccessKey: secretAccessKey ?? "" },
    // Otherwise a presigned PUT carries the checksum of an empty body.
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
    requestHandler: {
      connectionTimeout: 5 * SECOND,
      requestTimeout: 30 * SECOND,
      socketTimeout: 30 * SECOND,
      throwOnRequestTimeout: true,
    },
  });
  return { client, name: bucket };
}

/** Versions and delete markers under `prefix`, a page at a time. */
export async function* listVersions(
  bucket: Bucket,
  range: { prefix: string; afterKey?: string },
  abortSignal?: AbortSignal,
): AsyncGenerator<ObjectVersion[]> {
  let marker: { KeyMarker?: string; VersionIdMarker?: string } = { KeyMarker: range.afterKey };
  for (;;) {
    const command = new ListObjectVersionsCommand({ Bucket: bucket.name, Prefix: range.prefix, ...marker });
    const page = await bucket.client.send(command, { abortSignal });
    yield [...(page.Versions ?? []), ...(page.DeleteMarkers ?? [])].map((entry) => ({
      key: entry.Key ?? "",
      versionId: entry.VersionId,
      modifiedAt: entry.LastModified?.getTime() ?? 0,
    }));
    if (!page.IsTruncated) return;
    marker = { KeyMarker: page.NextKeyMarker, VersionIdMarker: page.NextVersionIdMarker };
  }
}

/** Removes every version of exactly these keys. Returns those that may remain, each with a cause that names no key. */
export async function removeKeys(
  bucket: Bucket,
  keys: readonly string[],
  abortSignal?: AbortSignal,
): Promise<Map<string, string>> {
  const failures = new Map<string, string>();
  if (keys.length === 0) return failures;
  const left = new Set(keys);
  try {
    const { Status } = await bucket.client.send(new GetBucketVersioningCommand({ Bucket: bucket.name }), {
      abortSignal,
    });
    // A few at a time where each needs a listing, so that an attempt that is cut off has still done some.
    for (const some of chunks([...left], Status ? LISTINGS_AT_ONCE : DELETES_PER_REQUEST)) {
      // In a bucket that was ever versioned, a plain delete only adds a marker, so each version must be named.
      const objects = Status
        ? (await Promise.all(some.map((key) => versionsOf(bucket, key, abortSignal)))).flat()
        : some.map((Key) => ({ Key }));
      for (const [key, cause] of await deleteObjects(bucket, objects, abortSignal)) failures.set(key, cause);
      for (const key of some) left.delete(key);
    }
  } catch (error) {
    const { code, name } = error as NodeJS.ErrnoException;
    for (const key of left) failures.set(key, `S3 ${code ?? name}`);
  }
  return failures;
}

async function deleteObjects(
  bucket: Bucket,
  objects: ObjectIdentifier[],
  abortSignal?: AbortSignal,
): Promise<Map<string, string>> {
  const refused = new Map<string, string>();
  for (const Objects of chunks(objects, DELETES_PER_REQUEST)) {
    const command = new DeleteObjectsCommand({ Bucket: bucket.name, Delete: { Objects, Quiet: true } });
    // The request answers 200 even if every key in it was refused.
    const { Errors = [] } = await bucket.client.send(command, { abortSignal });
    for (const { Key, Code } of Errors) {
      if (Code === "NoSuchKey" || Code === "NoSuchVersion") continue;
      const named = Objects.filter((object) => object.Key === Key);
      for (const object of named.length > 0 ? named : Objects) refused.set(object.Key ?? "", `S3 ${Code}`);
    }
  }
  return refused;
}

async function versionsOf(bucket: Bucket, key: string, abortSignal?: AbortSignal): Promise<ObjectIdentifier[]> {
  const objects: ObjectIdentifier[] = [];
  for await (const page of listVersions(bucket, { prefix: key }, abortSignal)) {
    const own = page.filter((version) => version.key === key);
    objects.push(...own.map(({ versionId }) => ({ Key: key, VersionId: versionId })));
    // A key sorts before all others that start with it.
    if (own.length < page.length) break;
  }
  return objects;
}
