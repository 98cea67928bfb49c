// Usage: node test/release/makeFixture.ts NAME. Stores today's format in test/fixtures/NAME, for later releases to open.
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { takeCheckpoint } from "../../engine/audit/seal.ts";
import { startLapse } from "../support/lapse.ts";
import { startPostgres } from "../support/postgres.ts";
import { eventually, ROOT } from "../support/processes.ts";

const folder = join(ROOT, "test/fixtures", process.argv[2]);
mkdirSync(join(folder, "archive"), { recursive: true });
const server = await startPostgres();
const lapse = await startLapse({
  serverUrl: server.url,
  stores: { default: { maxReplicaLag: "1s" } },
  settings: {
    archiveTargets: { cold: { folder: join(folder, "archive"), gatherFor: "0s" } },
    keys: { colocate: true },
    purgeTargets: { index: { webhook: { url: "http://127.0.0.1:1/", secret: "never called in the fixture" } } },
  },
  policies: {
    default: { messages: { maxAge: "1h", saving: true } },
    posts: { external: { maxAge: "500y" }, purge: ["index"] },
  },
});
await lapse.sql(
  "CREATE TABLE item (id int PRIMARY KEY, at timestamptz, owner text); INSERT INTO item VALUES (1, '2020-01-01', 'held'), (2, '2020-01-01', 'free')",
);
await lapse.hold("case", { subjects: { accounts: ["held"] } });
await lapse.policy("items", {
  table: { name: "item", clock: { column: "at" }, maxAge: "1d", subjects: { accounts: ["owner"] } },
});
await lapse.sql(`CREATE TABLE bill (id int PRIMARY KEY, at timestamptz, owner text);
  INSERT INTO bill VALUES (11, '2020-01-01', 'leaver'), (12, '1980-01-01', 'other')`);
const bills = { name: "bill", clock: { column: "at" } };
await lapse.minimum("tax", { minAge: "40y", table: bills });
await lapse.policy("bills", {
  erasure: true,
  table: { ...bills, maxAge: "1d", subjects: { accounts: ["owner"] }, undoFor: "500y" },
});
await lapse.erase("dsr-1", ["leaver"]);
await eventually(async () => (await lapse.count("bill")) === 1);
const shop = { namespace: "shop" };
await lapse.sql(`CREATE SCHEMA shop; CREATE TABLE shop.customer (id int PRIMARY KEY, email text);
  INSERT INTO shop.customer VALUES (1, 'anna@example.com'), (2, 'bo@example.com');
  CREATE TABLE shop.visit (id int PRIMARY KEY, customer_id int REFERENCES shop.customer, at timestamptz);
  INSERT INTO shop.visit VALUES (21, 1, '2020-01-01Z'), (22, 2, '2020-01-01Z')`);
await lapse.map(
  {
    people: { customer: { table: "shop.customer", identifiers: { email: "email" } } },
    tables: {
      "shop.customer": { erase: "delete" },
      "shop.visit": { belongsTo: [{ column: "customer_id" }], erase: "delete" },
    },
  },
  shop,
);
const archive = { target: "cold", keepFor: "500y" };
await lapse.policy("visits", { table: { name: "shop.visit", clock: { column: "at" }, maxAge: "1d", archive } }, shop);
await eventually(async () => (await lapse.count("lapse.archive_bundles WHERE state = 'listed'")) === 1);
await lapse.hold("inquiry", { subjects: { people: [{ email: "anna@example.com" }] } }, shop);
await lapse.call("bob", "PUT", "/v1/devices/phone");
await lapse.call("backend", "PUT", "/v1/expiries/post-1", { policy: "posts" });
await lapse.conversation("open", ["alice", "bob"]);
await lapse.conversation("held", ["held", "bob"]);
const saved = await lapse.send("alice", "open", { ciphertext: btoa("saved") });
await lapse.call("bob", "POST", `/v1/messages/${saved.messageId}/open`);
await lapse.call("bob", "PUT", `/v1/messages/${saved.messageId}/save`);
await lapse.send("held", "held", { ciphertext: btoa("held"), ttlSeconds: 1 });
const gone = await lapse.send("alice", "open", { ttlSeconds: 1 });
await eventually(async () => (await lapse.countKeys()) === 3 && (await lapse.count("item")) === 1);
const checkpoint = await takeCheckpoint(lapse.engine, lapse.engine.stores.get("default"));
const { nextCursor } = (await lapse.call("bob", "GET", "/v1/sync?deviceId=phone")).body;
await lapse.stopWorker();

const dump = execFileSync(
  "pg_dump",
  ["--no-owner", "--no-privileges", "--exclude-table-data=lapse.work_samples", lapse.storeUrl()],
  { encoding: "utf8" },
);
writeFileSync(join(folder, "store.sql"), dump);
copyFileSync(lapse.engine.settings.keyring.file, join(folder, "keyring.json"));
writeFileSync(
  join(folder, "facts.json"),
  `${JSON.stringify({ saved: saved.messageId, gone: gone.messageId, cursor: nextCursor, checkpoint, undoCopies: 1, archived: 2 }, null, 2)}\n`,
);
await lapse.stop();
await server.stop();
