import { copyFileSync, mkdirSync, rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { reportErasuresSince } from "../../../engine/erasures/report.ts";
import { upload } from "../../../engine/sources/table/places/archive/files.ts";
import { gather, sendBundle } from "../../../engine/sources/table/places/archive/gather.ts";
import { tendPlaces } from "../../../engine/sweep/upkeep.ts";
import { dump, restore } from "../../support/backups.ts";
import { lapseForTest } from "../../support/lapse.ts";
import { query } from "../../support/postgres.ts";
import { eventually, scratchFolder } from "../../support/processes.ts";
import { archiveOf, filesUnder } from "./archives.ts";
import { OLD, tableTenant } from "./tables.ts";

const root = scratchFolder("archive");
afterAll(() => rmSync(root, { recursive: true }));
// A file gives the size back in another spelling than Postgres does.
const ITEMS = `CREATE TABLE item (id int PRIMARY KEY, owner text, at timestamptz, size float8 DEFAULT 1e15); CREATE TABLE line (id int, item_id int REFERENCES item);
  INSERT INTO item VALUES (1, 'ann', now()), (2, 'bob', now()); INSERT INTO line VALUES (10, 1), (20, 2)`;
const SPEC = { subjects: { accounts: ["owner"] }, cascade: ["~.line"], archive: { target: "cold", keepFor: "7y" } };

/** Its copies wait until `gather`. Its key database and its folder are never restored. */
async function open(store = {}) {
  const lapse = await lapseForTest({
    stores: { default: store },
    settings: { archiveTargets: { cold: { folder: root } } },
  });
  const tenant = await tableTenant(lapse, ITEMS);
  const archive = archiveOf(lapse, undefined, tenant);
  await tenant.expire(SPEC, { erasure: true });
  return {
    ...tenant,
    lapse,
    archive,
    files: () => filesUnder(join(root, tenant.namespace)),
    move: () => tenant.sql(`UPDATE item SET at = '2020-01-01Z'`).then(() => tenant.expectLeft([])),
    gather: (records: number) =>
      eventually(async () => {
        await lapse.sql("UPDATE lapse.undo_copies SET gather_at = now()");
        const listed = `lapse.archive_bundles HAVING every(state = 'listed') AND sum(records) = ${records} UNION ALL SELECT 0`;
        return (await lapse.count("lapse.undo_copies")) === 0 && (await lapse.count(listed)) > 0;
      }),
    async backUp() {
      const backup = await dump(lapse.storeUrl());
      return async () => {
        await Promise.all([lapse.stopOperator(), lapse.stopWorker()]);
        await lapse.sql(`DROP SCHEMA ${tenant.namespace} CASCADE`);
        await restore(lapse.storeUrl(), backup);
        await lapse.startOperator();
      };
    },
    /** Has the store note an upload, and returns the rest of it. */
    async beginUpload() {
      const store = lapse.engine.stores.get("default");
      const [{ policyId }] = await lapse.sql(`SELECT policy_id AS "policyId" FROM lapse.undo_copies`);
      const gathered = await eventually(() => gather(lapse.engine, store, { namespace: tenant.namespace, policyId }));
      return { gathered, finish: () => sendBundle(lapse.engine, store, gathered, AbortSignal.timeout(60_000)) };
    },
    endLeases: () => lapse.sql("UPDATE lapse.archive_bundles SET attempt_at = now()"),
    shredKeys: () => query(lapse.keysUrl, "TRUNCATE lapse_keys.keys"),
    verify: async () => (await tenant.cli("archive", "verify")).stdout,
  };
}

test.concurrent("rows that a restored store has only in a copy with no key are found in their files, where rules reach them", async () => {
  const { lapse, archive, ...t } = await open();
  await t.move();
  const goBack = await t.backUp();
  await t.gather(2);
  await t.shredKeys();
  await goBack();
  await t.erase(["ann"]);
  expect(await t.verify()).toMatch(/the store has forgotten.*key is lost/s);
  lapse.startWorker();
  await t.erasure("Complete");
  await t.gather(1);
  expect([await archive.ids(), await archive.ids("line"), t.files().length]).toEqual([[2], [20], 4]);
  expect(await t.verify()).toContain("is intact");
  await t.expire({ ...SPEC, maxAge: "90y" });
  expect((await t.cli("restore", "items", "--from-archive")).stdout).toContain("Restored 1 record");
  expect(await t.ids("line")).toEqual([20]);
});

test.concurrent("the files of an upload that was never listed go, if an erasure has ended its copy meanwhile", async () => {
  const { lapse, archive, ...t } = await open();
  await t.move();
  const { gathered } = await t.beginUpload();
  await upload(lapse.engine, gathered, AbortSignal.timeout(60_000));
  await t.erase(["ann"]);
  const oldKeys = () => query(lapse.keysUrl, "SELECT FROM lapse_keys.keys WHERE id = $1", [gathered.copies[0].id]);
  await eventually(async () => (await oldKeys()).length === 0);
  await t.endLeases();
  await t.erasure("Complete");
  await t.gather(1);
  expect([await archive.ids(), t.files().length, await archive.receipts()]).toEqual([[2], 4, { move: 2, receipt: 1 }]);
});

test.concurrent.each(["are shredded", "are shredded, and the copies are given up", "are still there"])(
  "a store that goes back to the middle of an upload has each row once, when the keys of its copies %s",
  async (keys) => {
    const { lapse, archive, ...t } = await open();
    await t.move();
    const { finish } = await t.beginUpload();
    const goBack = await t.backUp();
    await lapse.stopWorker();
    await finish();
    if (keys.includes("shredded")) await t.shredKeys();
    await goBack();
    if (keys.includes("given up")) expect((await t.cli("archive", "forget", "items")).stdout).toContain("and 1 copies");
    lapse.startWorker();
    await eventually(async () => (await lapse.count("lapse.undo_copies WHERE check_at <= now()")) === 0);
    await t.endLeases();
    await eventually(async () => (await lapse.count("lapse.archive_bundles WHERE state = 'uploading'")) === 0);
    expect([await archive.ids(), await archive.ids("line"), t.files().length]).toEqual([[1, 2], [10, 20], 4]);
    expect(await t.verify()).toContain("is intact");

    await t.erase(["ann"]);
    await t.erasure("Complete");
    await t.gather(1);
    expect([await archive.ids(), await archive.ids("line"), t.files().length]).toEqual([[2], [20], 4]);
  },
);

// The server shows no standby in these, as when one has lost its connection.
const LAGGING = { maxReplicaLag: "1h" };

test.concurrent("an erasure leaves the old key of a copy for as long as a failover could bring that copy back, and stays open until it is shredded", async () => {
  const { lapse, ...t } = await open(LAGGING);
  await t.move();
  const [{ id }] = await lapse.sql("SELECT id FROM lapse.undo_copies");
  await t.erase(["bob"]);
  const keys = () => query(lapse.keysUrl, "SELECT FROM lapse_keys.keys WHERE id = $1", [id]);
  await t.erasure("AwaitingPurges");
  expect([await lapse.count(`lapse.undo_copies WHERE id = '${id}'`), (await keys()).length]).toEqual([0, 1]);
  await lapse.sql("UPDATE lapse.tombstones SET next_attempt_at = now()");
  await t.erasure("Complete");
  expect(await keys()).toEqual([]);
});

test.concurrent.each(["a restore", "the end of keepFor"])(
  "files that a failover lists again are there, when it forgets %s",
  async (change) => {
    const { lapse, archive, ...t } = await open(LAGGING);
    await t.move();
    await t.gather(2);
    await t.expire({ ...SPEC, maxAge: "90y" });
    const goBack = await t.backUp();
    if (change === "a restore") await t.cli("restore", "items", "--from-archive");
    else await archive.age("8 years");
    await eventually(async () => (await archive.files()).length + (await lapse.count("lapse.undo_copies")) === 0);
    await lapse.stopWorker();
    await lapse.sweep();
    await goBack();
    expect([await t.ids(), await archive.ids(), await archive.ids("line")]).toEqual([[], [1, 2], [10, 20]]);
  },
);

test.concurrent("an erasure stays open while files that are kept for a failover have the person", async () => {
  const { lapse, archive, ...t } = await open(LAGGING);
  await t.move();
  await t.gather(2);
  await t.expire({ ...SPEC, maxAge: "90y" }, { erasure: true });
  await t.cli("restore", "items", "--from-archive");
  await t.erase(["ann"]);
  await t.expectLeft([2]);
  await eventually(
    async () => (await lapse.count("lapse.undo_copies")) + (await lapse.count("lapse.place_reviews")) === 0,
  );
  const [report] = await reportErasuresSince(lapse.engine, [...lapse.engine.stores.values()], { completing: true });
  expect([report.state, report.places[0].remaining, t.files().length]).toEqual(["open", 1, 4]);
  await lapse.sql(
    "UPDATE lapse.archive_bundles SET attempt_at = now(); UPDATE lapse.tombstones SET next_attempt_at = now()",
  );
  await t.erasure("Complete");
  expect(t.files()).toEqual([]);
});

test.concurrent("the end of a run waits to remove files that are kept for a failover", async () => {
  const { lapse, archive, ...t } = await open({ maxReplicaLag: "4s" });
  await t.move();
  await t.gather(2);
  await archive.age("8 years");
  await eventually(
    async () =>
      (await lapse.count("lapse.archive_bundles WHERE state = 'listed'")) + (await lapse.count("lapse.undo_copies")) ===
      0,
  );
  await lapse.stopWorker();
  const tending = { isLast: true, signal: new AbortController().signal };
  while (await tendPlaces(lapse.engine, lapse.engine.stores.get("default"), tending));
  expect(t.files()).toEqual([]);
});

test.concurrent.each(["their table", "a copy"])(
  "rows that a restored store has in %s again are archived once, and those that it never had are kept",
  async (place) => {
    const { lapse, archive, ...t } = await open();
    if (place === "a copy") await t.move();
    else await lapse.stopWorker().then(() => t.sql("UPDATE item SET at = '2020-01-01Z'"));
    const goBack = await t.backUp();
    await t.sql(`INSERT INTO item VALUES (3, 'cy', ${OLD})`);
    if (place !== "a copy") lapse.startWorker();
    await t.expectLeft([]);
    await t.gather(3);
    await goBack();
    lapse.startWorker();
    await t.expectLeft([]);
    await t.gather(3);
    expect([await archive.ids(), await archive.ids("line")]).toEqual([
      [1, 2, 3],
      [10, 20],
    ]);
    expect(await t.verify()).toContain("is intact");
  },
);

test.concurrent("after a restore to before a rewrite, the new files are listed, half an upload goes, and the old files can be given up", async () => {
  const { lapse, archive, ...t } = await open();
  await t.move();
  await t.gather(2);
  const [first] = await archive.files();
  const goBack = await t.backUp();
  await t.hold(["bob"]);
  await archive.age("8 years");
  await t.gather(1);
  await t.sql(`INSERT INTO item VALUES (3, 'cy', ${OLD})`);
  await t.expectLeft([]);
  await t.gather(2);
  const [{ id }] = await lapse.sql("SELECT id FROM lapse.archive_bundles ORDER BY serial DESC");
  rmSync(t.files().find((file) => file.endsWith(`${id}.json`)));
  const [kept] = await archive.files();
  const stranger = join(dirname(kept), basename(kept).replace(/^\w{8}/, "00000000"));
  mkdirSync(dirname(stranger), { recursive: true });
  copyFileSync(kept, stranger);

  await goBack();
  lapse.startWorker();
  await t.gather(3);
  await eventually(() => !t.files().some((file) => file.includes(id)));
  expect(await t.verify()).toContain(`${first} is missing`);
  expect((await t.cli("archive", "forget", "items")).stdout).toContain(
    "2 records in files that are gone, and 0 copies",
  );
  expect(await archive.ids()).toEqual([2]);
  expect((await t.verify()).trim().split("\n").slice(1)).toEqual([expect.stringContaining(stranger)]);
});

test.concurrent("a copy whose rows are lost keeps an erasure open until it is given up", async () => {
  const { lapse, ...t } = await open();
  await t.move();
  await t.shredKeys();
  await lapse.sql("UPDATE lapse.undo_copies SET gather_at = now()");
  await eventually(() => lapse.count("lapse.undo_copies WHERE blocked_by IS NOT NULL").then(Boolean));
  await t.erase(["ann"]);
  await t.erasure("Blocked");
  expect((await t.cli("archive", "forget", "items")).stdout).toContain(
    "0 records in files that are gone, and 1 copies",
  );
  await t.erasure("NoMatch");
  expect(await t.verify()).toContain("is intact");
});
