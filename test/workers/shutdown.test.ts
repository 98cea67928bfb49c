import { expect, test } from "vitest";
import { tableTenant } from "../sources/table/tables.ts";
import { afterTest } from "../support/afterTest.ts";
import { blockWrites } from "../support/blockedStep.ts";
import { lapseForTest } from "../support/lapse.ts";
import { eventually, freePort } from "../support/processes.ts";
import { startSilentProxy } from "../support/silentProxy.ts";
import { newTenant } from "../support/tenant.ts";

test.concurrent("an API that is told to stop answers the request in flight, and does not wait on its connection", async () => {
  const port = await freePort();
  const lapse = await lapseForTest({ worker: false, settings: { api: { port } } });
  const { namespace } = await newTenant(lapse);
  const api = lapse.spawn(["api"]);
  const answers = () =>
    fetch(`http://127.0.0.1:${port}/openapi.json`).then(
      ({ ok }) => ok,
      () => false,
    );
  await eventually(answers);
  const step = await blockWrites(lapse.storeUrl(), "lapse.messages");
  const sending = fetch(`http://127.0.0.1:${port}/v1/messages`, {
    method: "POST",
    headers: { authorization: `Bearer ${await lapse.token("alice", { namespace })}` },
    body: JSON.stringify({ conversationId: "c", ciphertext: "aGVsbG8=" }),
  });
  await step.reached();
  api.child.kill("SIGTERM");
  await eventually(async () => !(await answers()));
  await step.lift();
  expect([(await sending).status, await api.exited]).toEqual([201, 0]);
});

async function hangingBucket() {
  const bucket = await startSilentProxy(await freePort());
  afterTest(bucket.stop);
  bucket.cutOff();
  const endpoint = `http://127.0.0.1:${bucket.port}`;
  return { bucket, s3: { bucket: "media", endpoint, accessKeyId: "id", secretAccessKey: "key" } };
}

test.concurrent("a worker that is told to stop does not wait for a bucket that hangs", async () => {
  const { bucket, s3 } = await hangingBucket();
  const lapse = await lapseForTest({ worker: false, settings: { blobs: { s3 } } });
  const t = await newTenant(lapse);
  const { mediaId } = (await t.call("alice", "POST", "/v1/media", { size: 1 })).body;
  await t.act("alice", "DELETE", await t.send({ mediaIds: [mediaId] }));
  const worker = lapse.spawn(["worker"]);
  await eventually(() => bucket.openSockets() > 0);
  await worker.stop();
  expect([await worker.exited, await lapse.count("lapse.tombstones WHERE debt = 'blobs'")]).toEqual([0, 1]);
});

test.concurrent("a worker that is told to stop does not wait to read an archive whose bucket hangs", async () => {
  const { bucket, s3 } = await hangingBucket();
  const lapse = await lapseForTest({ worker: false, settings: { archiveTargets: { cold: { s3 } } } });
  const tenant = await tableTenant(lapse, "CREATE TABLE item (id int PRIMARY KEY, at timestamptz)");
  await tenant.expire({ archive: { target: "cold", keepFor: "7y" } });
  const worker = lapse.spawn(["worker"]);
  await eventually(() => bucket.openSockets() > 0);
  await worker.stop();
  expect([await worker.exited, await lapse.count("lapse.archive_checks WHERE failure IS NOT NULL")]).toEqual([0, 0]);
});
