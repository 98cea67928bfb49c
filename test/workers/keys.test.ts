import { PutObjectCommand } from "@aws-sdk/client-s3";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import type { PurgeItem } from "../../engine/expiry/purgeTarget.ts";
import type { BucketSettings, PurgeTargetSettings } from "../../engine/runtime/settings.ts";
import { openPurgeTarget } from "../../workers/targets/open.ts";
import { type Minio, startMinio } from "../support/minio.ts";
import { eventually } from "../support/processes.ts";
import { startValkey, type ValkeyServer } from "../support/valkey.ts";

const AWKWARD = [
  "*",
  "a?",
  "[ab]",
  "{namespace}",
  "{mediaId}",
  "$&",
  "$'",
  "a/b",
  "a b+c",
  "%61",
  "<a>&amp;",
  "é😀",
  "007",
];

async function purge(
  settings: Partial<PurgeTargetSettings>,
  items: PurgeItem[],
  signal = new AbortController().signal,
) {
  const target = openPurgeTarget({ when: "destroy", ...settings });
  const request = {
    deliveryId: "1",
    namespace: "chat",
    policy: "default",
    source: "external",
    when: "destroy",
  } as const;
  return target.purge({ ...request, items }, signal).finally(target.close);
}
const withIds = (ids: string[]) => ids.map((id) => ({ id }));

describe("a redis target", () => {
  let valkey: ValkeyServer;
  beforeAll(async () => {
    valkey = await startValkey();
  });
  afterAll(() => valkey.stop());
  beforeEach(async () => {
    await valkey.client.flushall();
  });
  const fill = (keys: string[]) => valkey.client.mset(...keys.flatMap((key) => [key, "copy"]));
  const left = async () => (await valkey.client.keys("*")).sort();

  test("removes each template's keys, and skips a template whose value the record lacks", async () => {
    await fill(["chat:m1", "chat:m2", "{c1}:m1", "{}:m2", "thumb:p1", "thumb:p2", "thumb:"]);
    const keys = ["{namespace}:{id}", "{{conversationId}}:{id}", "thumb:{mediaId}"];
    const items = [{ id: "m1", conversationId: "c1", mediaIds: ["p1", "p2"] }, { id: "m2" }, { id: "absent" }];
    expect(await purge({ redis: { url: valkey.url, keys } }, items)).toBeUndefined();
    expect(await left()).toEqual(["thumb:", "{}:m2"]);
  });

  test("takes an id as text", async () => {
    await fill([...AWKWARD, "..", "a", "ab", "chat"].map((id) => `m:${id}`));
    expect(await purge({ redis: { url: valkey.url, keys: ["m:{id}"] } }, withIds([...AWKWARD, ".."]))).toBeUndefined();
    expect(await left()).toEqual(["m:a", "m:ab", "m:chat"]);
  });

  test("reports only the ids that were refused, with a cause that names none", async () => {
    await fill(["m:open-1", "m:closed-1"]);
    await valkey.client.call("ACL", "SETUSER", "lapse", "on", ">secret", "+unlink", "~m:open*");
    const redis = { url: valkey.url.replace("//", "//lapse:secret@"), keys: ["m:{id}"] };
    const items = withIds(["open-1", "closed-1"]);
    expect(await purge({ redis }, items)).toEqual({ failedIds: ["closed-1"], cause: "Redis NOPERM" });
    expect(await left()).toEqual(["m:closed-1"]);
    const wrong = { ...redis, url: redis.url.replace("secret", "wrong") };
    expect(await purge({ redis: wrong }, items)).toEqual({
      failedIds: ["open-1", "closed-1"],
      cause: "Redis WRONGPASS",
    });
  });

  test("with a database that does not exist, fails and leaves database 0 alone", async () => {
    await fill(["m:1"]);
    const failure = await purge({ redis: { url: `${valkey.url}/99`, keys: ["m:{id}"] } }, [{ id: "1" }]);
    expect(failure?.failedIds).toEqual(["1"]);
    expect(await left()).toEqual(["m:1"]);
  });

  test("sends nothing after an abort, even once a frozen server thaws", async () => {
    await fill(["m:1"]);
    const redis = { url: `${valkey.url}/1`, keys: ["m:{id}"] };
    await valkey.client.copy("m:1", "m:1", "DB", 1);
    valkey.process.child.kill("SIGSTOP");
    const failure = await purge({ redis }, [{ id: "1" }], AbortSignal.timeout(200));
    valkey.process.child.kill("SIGCONT");
    expect(failure?.failedIds).toEqual(["1"]);
    await eventually(async () => (await valkey.client.info("clients")).includes("connected_clients:1\r"));
    expect(await valkey.client.info("keyspace")).toContain("db1:keys=1");
    expect(await purge({ redis }, [{ id: "1" }])).toBeUndefined();
    expect(await valkey.client.info("keyspace")).not.toContain("db1");
  });

  test("that is down fails every id", async () => {
    const down = await startValkey();
    await down.stop();
    const failure = await purge({ redis: { url: down.url, keys: ["{id}"] } }, [{ id: "1" }]);
    expect(failure).toEqual({ failedIds: ["1"], cause: "Redis ECONNREFUSED" });
  });
});

describe.each([false, true])("an s3 target, versioned: %s,", (versioned) => {
  let minio: Minio;
  beforeAll(async () => {
    minio = await startMinio();
  });
  afterAll(() => minio.stop());

  async function bucketWith(keys: string[]): Promise<BucketSettings> {
    const settings = await minio.createBucket({ versioned });
    for (const Key of keys) await minio.client.send(new PutObjectCommand({ Bucket: settings.bucket, Key, Body: "x" }));
    return settings;
  }

  test("takes an id as text, removes every version, and spares keys that only start alike", async () => {
    const bucket = await bucketWith([...AWKWARD, "1", "1", "10", "ab", "chat"].map((id) => `cold/${id}`));
    const items = withIds([...AWKWARD, "1", "absent"]);
    expect(await purge({ s3: { ...bucket, keys: ["cold/{id}"] } }, items)).toBeUndefined();
    expect(await minio.keysIn(bucket)).toEqual(["cold/10", "cold/ab", "cold/chat"]);
  });

  test("fails an id that could be read as a path to another copy, and purges the rest", async () => {
    const bucket = await bucketWith(["cold/chat/1", "cold/chat/2", "cold/other/1"]);
    const pathLike = ["../other/1", "./1", "/1", "1/", "..", "..\\other\\1", "\uffff"];
    const failure = await purge({ s3: { ...bucket, keys: ["cold/{namespace}/{id}"] } }, withIds([...pathLike, "2"]));
    expect(failure).toEqual({ failedIds: pathLike, cause: expect.stringContaining("read as a path") });
    expect(await minio.keysIn(bucket)).toEqual(["cold/chat/1", "cold/other/1"]);
  });

  test("removes nothing with a wrong secret or after an abort", async () => {
    const s3 = { ...(await bucketWith(["1"])), keys: ["{id}"] };
    const refused = await purge({ s3: { ...s3, secretAccessKey: "wrong" } }, [{ id: "1" }]);
    expect(refused).toEqual({ failedIds: ["1"], cause: "S3 SignatureDoesNotMatch" });
    expect((await purge({ s3 }, [{ id: "1" }], AbortSignal.abort()))?.failedIds).toEqual(["1"]);
    expect(await minio.keysIn(s3)).toEqual(["1"]);
  });
});
