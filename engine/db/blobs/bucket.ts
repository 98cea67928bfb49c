import { hash } from "node:crypto";
import { ListObjectVersionsCommand, paginateListObjectsV2, S3Client, S3ServiceException } from "@aws-sdk/client-s3";
import { SECOND } from "../../rules/duration.ts";
import type { BucketSettings } from "../../runtime/settings.ts";

export interface Bucket {
  client: S3Client;
  name: string;
}

export interface ObjectVersion {
  key: string;
  versionId: string | undefined;
  modifiedAt: number;
}

type KeyRange = { prefix: string; afterKey?: string };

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
  if (endpoint) checksumDeletesWithMd5(client);
  return { client, name: bucket };
}

/** The SDK sends a CRC32 with DeleteObjects. Some stores know only the Content-MD5 that S3 used to require. */
function checksumDeletesWithMd5(client: S3Client): void {
  client.middlewareStack.add(
    (next, { commandName }) =>
      (args) => {
        if (commandName !== "DeleteObjectsCommand") return next(args);
        const { headers, body } = args.request as { headers: Record<string, string>; body: string };
        for (const name of Object.keys(headers)) if (/^x-amz-(sdk-)?checksum-/i.test(name)) delete headers[name];
        headers["content-md5"] = hash("md5", body, "base64");
        return next(args);
      },
    // After the SDK's checksum, and before the signature.
    { step: "build", priority: "low" },
  );
}

export function isNotImplemented(error: unknown): boolean {
  return error instanceof S3ServiceException && error.$metadata.httpStatusCode === 501;
}

/** As `listVersions`, but a store that has no such call lists its objects. */
export async function* listObjects(
  bucket: Bucket,
  range: KeyRange,
  abortSignal?: AbortSignal,
): AsyncGenerator<ObjectVersion[]> {
  try {
    return yield* listVersions(bucket, range, abortSignal);
  } catch (error) {
    if (!isNotImplemented(error)) throw error;
  }
  const input = { Bucket: bucket.name, Prefix: range.prefix, StartAfter: range.afterKey };
  for await (const { Contents = [] } of paginateListObjectsV2({ client: bucket.client }, input, { abortSignal }))
    yield Contents.map(versionOf);
}

function versionOf(entry: { Key?: string; VersionId?: string; LastModified?: Date }): ObjectVersion {
  return { key: entry.Key ?? "", versionId: entry.VersionId, modifiedAt: entry.LastModified?.getTime() ?? 0 };
}

/** Versions and delete markers under `prefix`, a page at a time. */
export async function* listVersions(
  bucket: Bucket,
  range: KeyRange,
  abortSignal?: AbortSignal,
): AsyncGenerator<ObjectVersion[]> {
  let marker: { KeyMarker?: string; VersionIdMarker?: string } = { KeyMarker: range.afterKey };
  for (;;) {
    const command = new ListObjectVersionsCommand({ Bucket: bucket.name, Prefix: range.prefix, ...marker });
    const page = await bucket.client.send(command, { abortSignal });
    yield [...(page.Versions ?? []), ...(page.DeleteMarkers ?? [])].map(versionOf);
    if (!page.IsTruncated) return;
    marker = { KeyMarker: page.NextKeyMarker, VersionIdMarker: page.NextVersionIdMarker };
  }
}
