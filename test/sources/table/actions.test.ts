import { afterAll, expect, test } from "vitest";
import { eventually } from "../../support/processes.ts";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { startWebhookReceiver } from "../../support/webhookReceiver.ts";
import { OLD, tableTenant, UNGUARDED } from "./tables.ts";

const files = await startWebhookReceiver();
afterAll(files.stop);
const shared = { s3: { bucket: "b", endpoint: "http://127.0.0.1:1", keys: ["{id}"] } };
const lapse = lapseForFile({ settings: { purgeTargets: { files: { webhook: files.settings }, shared } } });
const BY_OWNER = { subjects: { accounts: ["owner"] } };
const NO_CLOCK = { clock: undefined, maxAge: undefined };
const items = (rows: number, columns = "") =>
  `CREATE TABLE item AS SELECT n AS id, n AS owner, ${OLD} AS at${columns} FROM generate_series(1, ${rows}) n; ALTER TABLE item ADD PRIMARY KEY (id);`;

test.concurrent("a row on which the SQL fails is blocked by cause, stops no other, and is never quoted", async () => {
  const tenant = await tableTenant(
    lapse,
    `${items(6, ", (now() - interval '100 days')::text AS sent, n - 2 AS size")} UPDATE item SET sent = 'a secret' WHERE id IN (1, 4)`,
  );
  const table = { clock: { expression: "sent::timestamptz" }, condition: "6 / size > 0 AND id < 6" };
  expect((await tenant.expire(table, { dryRun: true, reason: "DryRun" })).wouldDestroy).toBe(2);
  await tenant.expire(table);
  await tenant.expectLeft([1, 2, 4, 6]);
  await tenant.expectStatus({
    due: 0,
    blockedBy: { "ExpressionFailed (bad cast)": 1, "ExpressionFailed (division by zero)": 1 },
  });
  expect((await tenant.cli("explain", "4")).stdout).toContain("It is blocked (ExpressionFailed (bad cast))");
  expect(JSON.stringify([lapse.logs, lapse.events])).not.toContain("a secret");
  await tenant.sql("UPDATE item SET sent = at::text WHERE id = 4");
  await tenant.expectLeft([1, 2, 6]);
});

test("a row that comes into use between being found and being deleted stays", async ({ onTestFinished }) => {
  const tenant = await tableTenant(lapse, `${items(2)} CREATE TABLE post (item_id int)`);
  const { database } = lapse.engine.stores.get("default");
  const { transaction } = database;
  onTestFinished(() => void Object.assign(database, { transaction }));
  const useAfterLock = (tx) => ({
    async query(text: string, values) {
      const rows = await tx.query(text, values);
      if (text.includes("FOR UPDATE OF t") && text.includes(tenant.namespace))
        await tenant.sql("INSERT INTO post VALUES (1)");
      return rows;
    },
  });
  database.transaction = (work, limits) => transaction((tx) => work(useAfterLock(tx)), limits);
  await tenant.expire({ condition: "NOT EXISTS (SELECT FROM post WHERE item_id = item.id)" });
  await tenant.expectLeft([1]);
});

test.concurrent("a large table with no index needs scanEvery, and is then read once a period", async () => {
  const tenant = await tableTenant(lapse, items(9000, ", repeat('x', 600) AS pad"));
  const table = { ...NO_CLOCK, condition: "id % 3 = 0 OR owner = 0", ...BY_OWNER, maxRowsPerSecond: 50_000 };
  expect((await tenant.expire(table, { reason: "MissingIndex" })).message).toContain("Set scanEvery");
  await tenant.hold([3, 8997]);
  await tenant.expire({ ...table, scanEvery: "1h" });
  await eventually(async () => (await tenant.ids()).length === 6002);
  const own = `policy_id = (SELECT id FROM lapse.policies WHERE namespace = '${tenant.namespace}')`;
  await eventually(() => lapse.count(`lapse.table_walks WHERE ${own} AND wake_at > now() + interval '50 minutes'`));
  await tenant.sql("UPDATE item SET owner = 0 WHERE id = 1");
  await tenant.expectStatus({ due: 1, held: 2, lagSeconds: 0 });
  await lapse.sql(`UPDATE lapse.table_walks SET back_began_at = now() - interval '2 hours', passed_at = now() - interval '2 hours' WHERE ${own};
    UPDATE lapse.policy_versions SET in_force_at = now() - interval '2 hours' WHERE ${own}`);
  await tenant.onTime("Lagging");
  await lapse.sql(`UPDATE lapse.table_walks SET back_due_at = now(), wake_at = now() WHERE ${own}`);
  await tenant.onTime("OnTime");
  await eventually(async () => (await tenant.ids()).length === 6001);
});

test.concurrent("an index on the clock's expression serves a large table", async () => {
  const tenant = await tableTenant(
    lapse,
    items(9000, ", repeat('x', 600) AS pad, CASE WHEN n > 5 THEN now() END AS used"),
  );
  const table = { clock: { expression: "coalesce(used, at)" } };
  const { message } = await tenant.expire(table, { reason: "MissingIndex" });
  await tenant.sql(/CREATE INDEX [^;]*/.exec(message)[0]);
  await tenant.expire({ ...table, maxAge: "91d" });
  await eventually(async () => (await tenant.ids())[0] === 6);
});

test.concurrent("clearing writes a row once, stamps it, and steps over what a trigger or a constraint refuses", async () => {
  const tenant = await tableTenant(
    lapse,
    `${items(5, ", 'a' || n AS mail, '{\"a\": 1}'::json AS notes, NULL::timestamptz AS changed, 0 AS writes")}
     ALTER TABLE item ADD CHECK (id <> 2 OR mail <> 'gone'), ALTER owner SET NOT NULL, ALTER mail TYPE varchar(5);
     CREATE FUNCTION counted() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.writes := OLD.writes + 1; IF OLD.id = 3 THEN NEW.mail := OLD.mail; END IF; RETURN NEW; END $$;
     CREATE TRIGGER counted BEFORE UPDATE ON item FOR EACH ROW EXECUTE FUNCTION counted()`,
  );
  for (const [clear, reason] of [
    [{ owner: null }, "InvalidValue"],
    [{ mail: "too long" }, "InvalidValue"],
    [{ id: 0 }, "UnusableColumn"],
  ] as const)
    await tenant.expire({ clear }, { reason });
  await tenant.hold([4]);
  const { warnings } = await tenant.expire({ clear: { mail: "gone", notes: {} }, stamp: ["changed"], ...BY_OWNER });
  expect(warnings[0]).toContain("counted");
  await tenant.expectStatus({ due: 0, held: 1, blockedBy: { "Constraint item_check": 1, Trigger: 1 } });
  await tenant.expire({ clear: { mail: "gone", notes: null }, stamp: ["changed"], ...BY_OWNER });
  await tenant.release();
  await tenant.expectLeft(
    [1, 4, 5],
    "item WHERE mail = 'gone' AND notes IS NULL AND changed > now() - interval '1 hour' AND writes = 1",
  );
  await tenant.expectLeft([2, 3], "item WHERE writes = 0");
});

test.concurrent("a file is purged once no row has it, and never through a target that other namespaces share", async () => {
  const tenant = await tableTenant(
    lapse,
    `${items(5, ", (ARRAY['own', 'both', 'both', NULL, ''])[n] AS file")} UPDATE item SET at = now() WHERE id = 3`,
  );
  await tenant.expire({ purgeId: "file" }, { purge: ["shared"], reason: "SharedPurgeTarget" });
  await tenant.expire({ purgeId: "file" }, { purge: ["files"] });
  await tenant.expectLeft([3]);
  await eventually(() => expect(files.purgedIds()).toEqual(["own"]) ?? true);
  await tenant.sql(`UPDATE item SET at = ${OLD}`);
  await eventually(() => expect(files.purgedIds()).toEqual(["own", "both"]) ?? true);
});

test.concurrent("a held row blocks the parent that it points at, and a shared child stays with its held parent", async () => {
  const tenant = await tableTenant(
    lapse,
    `${items(4, ", n / 2 AS batch")} CREATE TABLE audit (id int, owner int, item_id int REFERENCES item ON DELETE SET NULL);
     CREATE TABLE log (id int, batch int); INSERT INTO audit VALUES (1, 99, 1), (2, 0, 4); INSERT INTO log VALUES (1, 1), (2, 2)`,
  );
  await tenant.hold([99, 2]);
  await tenant.expire({ ...BY_OWNER, setNull: ["~.audit"], children: [{ table: "~.log", true: { batch: "batch" } }] });
  await tenant.expectStatus({ held: 1, due: 0, blockedBy: { HeldDependent: 1, HeldParent: 1 } });
  expect([await tenant.ids(), await tenant.ids("log"), await tenant.ids("audit WHERE item_id IS NULL")]).toEqual([
    [1, 2, 3],
    [1],
    [2],
  ]);
});

test.concurrent("a partition goes whole, with one receipt, unless any row of it has to stay", async () => {
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE item (id int, owner int, at date) PARTITION BY RANGE (at); CREATE TABLE rest PARTITION OF item DEFAULT;
     CREATE TABLE unset PARTITION OF item FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
     ${[2020, 2021, 2022].map((year) => `CREATE TABLE y${year} PARTITION OF item FOR VALUES FROM ('${year}-01-01') TO ('${year + 1}-01-01');`).join("")}
     CREATE TABLE lately PARTITION OF item FOR VALUES FROM ('2024-01-01') TO (current_date);
     INSERT INTO item SELECT n, n, make_date(2019 + n / 2, 6, 1) FROM generate_series(0, 11) n; INSERT INTO item VALUES (12, 12, '1900-01-01')`,
  );
  await tenant.hold([4]);
  await tenant.minimum({
    minAge: "100y",
    table: { name: "~.item", clock: { column: "at", timeZone: "UTC" }, condition: "id = 6" },
  });
  await tenant.expire({ clock: { column: "at", timeZone: "UTC" }, dropPartitions: true, ...BY_OWNER });
  await tenant.expectLeft([4, 6, 12]);
  const parts = async () =>
    (await tenant.sql("SELECT relid::text FROM pg_partition_tree('item') WHERE isleaf ORDER BY 1")).map(
      ({ relid }) => relid,
    );
  expect(await parts()).toEqual(["lately", "rest", "unset", "y2021", "y2022"]);
  const receipts = await lapse.sql("SELECT detail FROM lapse.audit WHERE namespace = $1 AND detail ? 'partition'", [
    tenant.namespace,
  ]);
  expect(receipts).toMatchObject([{ detail: { partition: `${tenant.namespace}.y2020`, records: 2 } }]);
  expect((await tenant.cli("explain", "2")).stdout).toContain("may have gone with its partition");
  expect((await tenant.cli("explain", "~.y2020")).stdout).toContain("Destroyed at");
  await tenant.release();
  await eventually(async () => !(await parts()).includes("y2021"));
});

test.concurrent("outside its hours a policy destroys nothing, and is on time", async () => {
  const tenant = await tableTenant(lapse, items(2));
  const time = (hours: number) => new Date(Date.now() + hours * 3_600_000).toISOString().slice(11, 16);
  await tenant.expire({ during: { from: time(2), until: time(-2), timeZone: "UTC" } });
  expect(await tenant.onTime("OutsideHours")).toMatchObject({ status: "True", lagSeconds: 0, due: 2 });
  expect((await tenant.cli("explain", "1")).stdout).toContain(`hours next begin at`);
  expect(await tenant.ids()).toEqual([1, 2]);
  await tenant.expire({ during: { from: time(-2), until: time(2), timeZone: "UTC" } });
  await tenant.expectLeft([]);
});

test.concurrent("a policy stops at its hourly limit, and each resume lets as much go again", async () => {
  const tenant = await tableTenant(lapse, items(25));
  const guard = { ...UNGUARDED, maxPerHour: 10 };
  await tenant.expire({}, { guard });
  expect((await tenant.onTime("BreakerTripped")).message).toContain("lapse resume --policy items");
  await tenant.expire({ maxAge: "89d" }, { guard });
  expect(await tenant.ids()).toHaveLength(15);
  expect((await tenant.cli("resume", "--policy", "items")).stdout).toContain("is resumed");
  await eventually(
    async () => (await lapse.count(`lapse.audit WHERE namespace = '${tenant.namespace}' AND kind = 'breaker'`)) === 3,
  );
  expect(await tenant.ids()).toHaveLength(5);
});

test.concurrent("clear computes a value from the row's key, once, and a restore puts back only rows that still have it", async () => {
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE item (id int PRIMARY KEY, email text UNIQUE NOT NULL, at timestamptz DEFAULT ${OLD}); INSERT INTO item VALUES (1, 'a'), (2, 'b'), (3, 'c')`,
  );
  const clear = (expression: string) => ({ clear: { email: { expression } }, undoFor: "1h" });
  for (const unsteady of ["md5(email)", "now()::text", "(SELECT max(id) FROM item)::text"])
    expect((await tenant.expire(clear(unsteady), { reason: "InvalidExpression" })).message).toMatch(/^clear: It may/);
  await tenant.expire(clear("'erased-' || id"));
  await tenant.expectLeft([1, 2, 3], "item WHERE email = 'erased-' || id");
  await tenant.expire({ ...clear("'erased-' || id"), maxAge: "1y" });
  await tenant.sql("UPDATE item SET email = 'new' WHERE id = 3");
  await tenant.cli("restore", "items");
  expect((await tenant.sql("SELECT email FROM item ORDER BY id")).map(({ email }) => email)).toEqual(["a", "b", "new"]);
});

test.concurrent("a stamp alone is a soft delete, which a hold stops, and which must make its condition false", async () => {
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE item (id int PRIMARY KEY, deleted_at timestamptz, at timestamptz DEFAULT ${OLD}); INSERT INTO item VALUES (1), (2), (3)`,
  );
  await tenant.hold([2]);
  await tenant.expire({
    stamp: ["deleted_at"],
    condition: "deleted_at IS NULL OR id = 3",
    subjects: { accounts: ["id"] },
  });
  await tenant.expectStatus({ held: 1, blockedBy: { StillDue: 1 } });
  expect(await tenant.ids("item WHERE deleted_at IS NULL")).toEqual([2, 3]);
  expect(await tenant.ids()).toEqual([1, 2, 3]);
});
