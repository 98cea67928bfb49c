import { once } from "node:events";
import { createServer, request } from "node:http";
import { buffer } from "node:stream/consumers";
import { PutObjectLegalHoldCommand } from "@aws-sdk/client-s3";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { openCopy } from "../../../engine/sources/table/places/undo/copy.ts";
import { lapseForTest } from "../../support/lapse.ts";
import { startMinio } from "../../support/minio.ts";
import { eventually } from "../../support/processes.ts";
import { archiveOf } from "./archives.ts";
import { OLD, tableTenant } from "./tables.ts";

const minio = await startMinio();
afterAll(minio.stop);

/** A bucket behind a proxy. Once the bucket has carried a request out, `loses` says whether its answer is lost. */
async function faultyBucket(loses: () => Promise<boolean>) {
  const bucket = await minio.createBucket({ versioned: true });
  const server = createServer(async (incoming, response) => {
    const { method, headers } = incoming;
    const body = await buffer(incoming).catch(() => undefined);
    request(new URL(incoming.url, bucket.endpoint), { method, headers }, async (answer) => {
      const bytes = await buffer(answer);
      if (await loses())
        response.writeHead(403, { "content-type": "application/xml" }).end("<Error><Code>AccessDenied</Code></Error>");
      else response.writeHead(answer.statusCode, answer.headers).end(bytes);
    })
      .on("error", () => response.destroy())
      .end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { bucket, s3: { ...bucket, endpoint: `http://127.0.0.1:${server.address().port}` } };
}

const ITEMS = `CREATE TABLE item AS SELECT n AS id, 'owner ' || n AS owner, ${OLD} AS at FROM generate_series(1, 3) n; ALTER TABLE item ADD PRIMARY KEY (id)`;
const SPEC = { subjects: { accounts: ["owner"] }, archive: { target: "cold", keepFor: "7y" } };

test.each(["the worker is killed", "the bucket fails"])(
  "each row is in exactly one place when %s at each step of an upload and a rewrite",
  async (fault) => {
    // Each attempt gets one request further than the last. After a step that got through, the count begins again.
    const cut = { requests: 0, at: 1, hit: Promise.withResolvers<void>() };
    const { bucket, s3 } = await faultyBucket(async () => {
      if (++cut.requests < cut.at) return false;
      if (fault.includes("killed")) await worker.stop("SIGKILL");
      cut.hit.resolve();
      return true;
    });
    const lapse = await lapseForTest({
      worker: false,
      settings: { archiveTargets: { cold: { s3, gatherFor: "0s" } } },
    });
    const tenant = await tableTenant(lapse, ITEMS);
    const archive = archiveOf(lapse, minio, tenant);
    let worker: { stop(signal?: string): Promise<unknown> };

    async function everywhere() {
      const snapshot = await lapse.engine.stores.get("default").snapshot(tenant.namespace);
      const opening = { ...snapshot, engine: lapse.engine, tx: snapshot.store.database };
      const copies = await Array.fromAsync(await lapse.sql("SELECT id, sealed FROM lapse.undo_copies"), (copy) =>
        openCopy(opening, copy),
      );
      return [
        ...(await tenant.ids()),
        ...copies.flatMap(({ records }) => records.map(({ id }) => Number(id))),
        ...(await archive.ids()),
      ].sort();
    }
    async function cutAtEachStep(records: number, allowed: number[][]) {
      let [cuts, stage] = [0, ""];
      for (let isDone = false; !isDone && cuts < 60; cuts++) {
        const [now] = await lapse.sql(
          "SELECT string_agg(state, ' ' ORDER BY serial) AS stage FROM lapse.archive_bundles",
        );
        Object.assign(cut, { requests: 0, at: now.stage === stage ? cut.at + 1 : 1, hit: Promise.withResolvers() });
        stage = now.stage;
        await lapse.sql(
          "UPDATE lapse.archive_bundles SET attempt_at = now(); UPDATE lapse.archive_checks SET attempt_at = now()",
        );
        if (fault.includes("killed")) worker = lapse.spawn(["worker"]);
        else lapse.startWorker();
        let isCut = false;
        cut.hit.promise.then(() => (isCut = true));
        await eventually(
          async () =>
            isCut ||
            (await lapse.count(
              `lapse.archive_bundles HAVING every(state = 'listed' AND records = ${records}) UNION ALL SELECT 0`,
            )) > 0,
        );
        isDone = !isCut;
        await Promise.all([worker?.stop("SIGKILL"), lapse.stopWorker()]);
        expect(allowed).toContainEqual(await everywhere());
      }
      return cuts;
    }

    await tenant.expire(SPEC, { erasure: true });
    expect(await cutAtEachStep(3, [[1, 2, 3]])).toBeGreaterThan(6);
    // The erasure's guard reads the person's files before any worker does.
    cut.at = Infinity;
    await tenant.erase(["owner 2"]);
    expect(
      await cutAtEachStep(2, [
        [1, 2, 3],
        [1, 3],
      ]),
    ).toBeGreaterThan(10);
    cut.at = Infinity;
    await tenant.erasure("Complete");
    expect([await everywhere(), (await minio.keysIn(bucket)).length, await archive.receipts()]).toEqual([
      [1, 3],
      3,
      { move: 3, receipt: 1 },
    ]);
    expect(await tenant.cli("archive", "verify")).toMatchObject({ code: 0 });
  },
);

test("a bucket that forbids removal keeps an erasure open, with the cause", async () => {
  const s3 = await minio.createBucket({ lockable: true });
  const lapse = await lapseForTest({ settings: { archiveTargets: { cold: { s3, gatherFor: "0s" } } } });
  const tenant = await tableTenant(lapse, ITEMS);
  await tenant.expire(SPEC, { erasure: true });
  await archiveOf(lapse, minio, tenant).settled(3);
  const Key = (await minio.keysIn(s3)).find((key) => key.endsWith(".parquet"));
  const lock = (Status) =>
    minio.client.send(new PutObjectLegalHoldCommand({ Bucket: s3.bucket, Key, LegalHold: { Status } }));
  await lock("ON");
  await tenant.erase(["owner 2"]);
  expect((await tenant.erasure("Blocked")).message).toContain("ArchiveFailing");
  expect((await tenant.cli("status")).stdout).toContain("A file cannot be removed (S3 ");
  await lock("OFF");
  await tenant.erasure("Complete");
  expect(await minio.keysIn(s3)).not.toContain(Key);
});
