import { afterAll, expect, test } from "vitest";
import { eventually } from "../../support/processes.ts";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { startWebhookReceiver } from "../../support/webhookReceiver.ts";
import { OLD, tablesForTest, tableTenant } from "./tables.ts";

const [files, others] = [await startWebhookReceiver(), await startWebhookReceiver()];
afterAll(() => Promise.all([files.stop(), others.stop()]));
const lapse = lapseForFile({
  settings: { purgeTargets: { files: { webhook: files.settings }, others: { webhook: others.settings } } },
});
const UPLOADS = { name: "~.upload", purgeId: "key" };

/** Items 1 and 2 are old. Each item has a young upload, whose key is its namespace and its id. */
async function tenantWithUploads(action = "") {
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE item (id int PRIMARY KEY, at timestamptz, owner int); INSERT INTO item VALUES (1, ${OLD}, 1), (2, ${OLD}, 2), (3, now(), 3);
     CREATE TABLE upload (id int PRIMARY KEY, item_id int REFERENCES item ${action}, at timestamptz DEFAULT now(), key text, kind text DEFAULT 'own');
     INSERT INTO upload (id, item_id, key) SELECT id, id, '~.' || id FROM item`,
  );
  const purged = (target = files) =>
    target
      .purgedIds()
      .flatMap((id) => (id.startsWith(tenant.namespace) ? Number(id.split(".")[1]) : []))
      .sort();
  const owed = `lapse.tombstones WHERE policy_id IN (SELECT id FROM lapse.policies WHERE namespace = '${tenant.namespace}')`;
  async function expectPurged(ids: number[], target = files) {
    await eventually(async () => (await lapse.count(owed)) === 0 && purged(target).length >= ids.length);
    expect(purged(target)).toEqual(ids);
  }
  return { ...tenant, expectPurged };
}

test.concurrent.each([
  ["a key that cascades", "ON DELETE CASCADE", { cascade: ["~.upload"] }],
  ["a key that Lapse follows", "", { cascade: ["~.upload"] }],
  ["children", "DEFERRABLE", { children: [{ table: "~.upload", on: { item_id: "id" } }] }],
])("a row that goes by %s takes its file, unless a row that stays has it", async (_how, action, table) => {
  const tenant = await tenantWithUploads(action);
  await tenant.sql("UPDATE upload SET key = '~.2' WHERE id = 3");
  await tenant.expire({ ...UPLOADS, condition: "kind = 'unused'" }, { name: "uploads", purge: ["files"] });
  expect((await tenant.expire(table)).warnings).toEqual([expect.stringContaining("policy uploads names them")]);
  await tenant.expectLeft([3], "upload");
  await tenant.expectPurged([1]);
});

test.concurrent("another policy on the table takes the file too, by a delete or by clearing its column", async () => {
  const tenant = await tenantWithUploads();
  const now = { name: "~.upload", clock: undefined, maxAge: undefined };
  await tenant.expire(UPLOADS, { name: "uploads", purge: ["files"] });
  await tenant.expire({ ...now, condition: "id = 1" }, { name: "deletes" });
  await tenant.expire({ ...now, condition: "id = 2", clear: { key: null } }, { name: "clears" });
  await tenant.expire({ ...now, condition: "id = 3", clear: { kind: null } }, { name: "keeps" });
  await tenant.expectLeft([], "upload WHERE key IS NOT NULL AND kind IS NOT NULL");
  await tenant.expectPurged([1, 2]);
});

test.concurrent("where policies split a table by `where`, each row's file goes from its own target alone", async () => {
  const tenant = await tenantWithUploads();
  await tenant.sql(`UPDATE upload SET kind = (ARRAY['own', 'far', 'shared'])[id]; UPDATE item SET at = ${OLD}`);
  const of = (kind: string) => ({ ...UPLOADS, where: [{ column: "kind", operator: "In", values: [kind] }] });
  await tenant.expire(of("own"), { name: "own", purge: ["files"] });
  await tenant.expire(of("far"), { name: "far", purge: ["others"] });
  await tenant.expire({ ...of("shared"), purgeId: undefined }, { name: "shared" });
  await tenant.expire({ cascade: ["~.upload"] });
  await tenant.expectLeft([]);
  await tenant.expectPurged([1]);
  await tenant.expectPurged([2], others);
});

test.concurrent("a dependent's file waits for the undo period and for a hold, but not for an erasure", async () => {
  const tenant = await tenantWithUploads();
  await tenant.expire(UPLOADS, { name: "uploads", purge: ["files"] });
  await tenant.expire({ cascade: ["~.upload"], undoFor: "1h", subjects: { accounts: ["owner"] } }, { erasure: true });
  await tenant.expectLeft([3]);
  await tenant.erase([3]);
  await tenant.expectLeft([]);
  await tenant.expectPurged([3]);
  await tenant.hold([2]);
  await lapse.sql(`UPDATE lapse.undo_copies SET needed_until = now(), check_at = now()
    WHERE policy_id IN (SELECT id FROM lapse.policies WHERE namespace = '${tenant.namespace}')`);
  await tenant.expectPurged([1, 3]);
  await tenant.release();
  await tenant.expectPurged([1, 2, 3]);
});

test.concurrent("while the policy that names the files does not fit its table, no other deletes its rows", async () => {
  const tenant = await tenantWithUploads();
  await tenant.expire(UPLOADS, { name: "uploads", purge: ["files"] });
  await tenant.sql("ALTER TABLE upload RENAME key TO path");
  await tenant.expire({ cascade: ["~.upload"] });
  await tenant.onTime("PurgeReliesOnPolicy");
  expect(await tenant.ids("upload")).toEqual([1, 2, 3]);
  await tenant.expire({ ...UPLOADS, purgeId: "path" }, { name: "uploads", purge: ["files"] });
  await tenant.expectPurged([1, 2]);
});

test.concurrent("a partition whose rows have files is emptied row by row, and not dropped", async () => {
  const tenant = await tenantWithUploads();
  await tenant.sql(`CREATE TABLE scan (id int, at timestamptz, key text) PARTITION BY RANGE (at);
    CREATE TABLE past PARTITION OF scan FOR VALUES FROM ('2020-01-01') TO ('2021-01-01'); INSERT INTO scan VALUES (7, '2020-06-01', '~.7')`);
  await tenant.expire({ name: "~.scan", purgeId: "key", maxAge: "100y" }, { name: "scans", purge: ["files"] });
  await tenant.expire({ name: "~.scan", dropPartitions: true });
  await tenant.expectPurged([7]);
});

test("a policy that would leave large objects behind is refused, and with the fix each goes with its last row", async () => {
  const own = await tablesForTest(
    `CREATE TABLE item (id int PRIMARY KEY, at timestamptz, scan oid); CREATE TABLE page (id int, item_id int REFERENCES item, scans oid[]);
     CREATE TABLE cover (scan oid); SELECT lo_from_bytea(n, 'words') FROM generate_series(1, 5) n;
     INSERT INTO item VALUES (1, ${OLD}, 1), (2, ${OLD}, 2), (3, now(), 2), (4, ${OLD}, 3), (5, now(), 5);
     INSERT INTO cover VALUES (3); INSERT INTO page VALUES (1, 1, '{4}')`,
    { settings: { keys: { colocate: true } } },
  );
  const objects = () => own.ids("(SELECT oid::int AS id FROM pg_largeobject_metadata) objects");
  await own.expire({ cascade: ["page"], undoFor: "1h" }, "NoUndo");
  const { message } = await own.expire({ cascade: ["page"] }, "LargeObjects");
  await own.sql(message.split("one at a time:")[1]);
  await own.expire({ cascade: ["page"], maxAge: "91d" });
  await own.expectLeft([3, 5]);
  expect(await objects()).toEqual([2, 3, 5]);
  await own.sql(`DELETE FROM item WHERE id = 5; UPDATE item SET at = ${OLD}`);
  await own.expectLeft([]);
  expect(await objects()).toEqual([3, 5]);
});
