import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { reportErasures } from "../../../engine/erasures/report.ts";
import { lapseForTest } from "../../support/lapse.ts";
import { query } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { startWebhookReceiver } from "../../support/webhookReceiver.ts";
import { OLD, tableTenant } from "./tables.ts";

const files = await startWebhookReceiver();
afterAll(files.stop);
const lapse = lapseForFile({ settings: { purgeTargets: { files: { webhook: files.settings } } } });
const BY_OWNER = { subjects: { accounts: ["owner"] } };
const ITEMS = `CREATE TABLE item AS SELECT n AS id, n AS owner, ${OLD} AS at, 'plain words ' || n AS note FROM generate_series(1, 3) n;
  ALTER TABLE item ADD PRIMARY KEY (id);`;
const copiesOf = ({ namespace }) =>
  `lapse.undo_copies WHERE policy_id IN (SELECT id FROM lapse.policies WHERE namespace = '${namespace}')`;
const keysOf = ({ namespace }) =>
  query(lapse.keysUrl, "SELECT id FROM lapse_keys.keys WHERE namespace = $1", [namespace]);
const endPeriod = (tenant) =>
  lapse.sql(`UPDATE ${copiesOf(tenant).replace("WHERE", "SET needed_until = now(), check_at = now() WHERE")}`);

test.concurrent("a restore puts rows back exactly, with their dependents and the references to them", async () => {
  const tenant = await tableTenant(
    lapse,
    `CREATE TYPE pair AS (a int, b text);
     CREATE TABLE item (id int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at timestamptz, parent int8 REFERENCES item, f float8, n numeric, j json,
       b bytea, list text[], pair pair, padded char(4), "Odd, name" interval, twice int8 GENERATED ALWAYS AS (id * 2) STORED);
     INSERT INTO item (at, f, n, j, b, list, pair, padded, "Odd, name")
       SELECT ${OLD} + n * interval '1 second', n / 3::float8, 1.10, CASE WHEN n % 2 = 0 THEN '{"b":  1, "a": null}' ELSE 'null' END::json, '\\x00ff',
              '[0:1]={"a\\"b",NULL}', (NULL, '')::pair, 'é', '1 mon -2 days' FROM generate_series(1, 600) n;
     UPDATE item SET parent = 600 WHERE id < 3;
     CREATE TABLE line (id int, item_id int8 REFERENCES item, other_id int8 REFERENCES item) PARTITION BY HASH (id);
     CREATE TABLE line_0 PARTITION OF line FOR VALUES WITH (MODULUS 1, REMAINDER 0);
     INSERT INTO line VALUES (1, 1, 2), (1, 1, 2), (2, 3, 590);
     CREATE TABLE audit (id int PRIMARY KEY, item_id int8 REFERENCES item ON DELETE SET NULL); INSERT INTO audit VALUES (1, 5), (2, NULL)`,
  );
  const dump = () =>
    execFileSync("pg_dump", ["-a", "-n", tenant.namespace, "--restrict-key=k", lapse.storeUrl()], {
      encoding: "utf8",
      stdio: "pipe",
    })
      .split("\n")
      .sort();
  const before = dump();
  const table = { undoFor: "1h", cascade: ["~.line"], setNull: ["~.audit"] };
  await tenant.expire(table);
  await tenant.expectLeft([]);

  const refused = await tenant.cli("restore", "items");
  expect(refused).toMatchObject({ code: 1, stdout: expect.stringContaining("Policy items would destroy it again") });
  await tenant.expire({ ...table, maxAge: "900d" });
  expect((await tenant.cli("restore", "items", "--dry-run")).stdout).toContain("Would restore 600 records");
  expect(await tenant.ids()).toEqual([]);
  expect((await tenant.cli("restore", "items", "--record", "7")).stdout).toContain("Restored 1 records");
  expect(await tenant.cli("restore", "items", "--since", "1h", "--by", "an engineer")).toMatchObject({ code: 0 });
  expect(dump()).toEqual(before);
  await endPeriod(tenant);
  await eventually(async () => (await keysOf(tenant)).length + (await lapse.count(copiesOf(tenant))) === 0);
  expect(await lapse.count(`lapse.audit WHERE kind = 'restore' AND detail->>'by' = 'an engineer'`)).toBeGreaterThan(0);
});

test.concurrent("a restore overwrites nothing, and lists what it leaves", async () => {
  const tenant = await tableTenant(lapse, ITEMS);
  await tenant.expire({ undoFor: "1h" });
  await tenant.expectLeft([]);
  await tenant.expire({ undoFor: "1h" }, { suspend: true });
  await tenant.sql(`INSERT INTO item VALUES (1, 1, now(), 'newer');
    CREATE FUNCTION altered() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NEW.id = 2 THEN NEW.at := now(); END IF; RETURN NEW; END $$;
    CREATE TRIGGER altered BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION altered()`);
  const { records, notRestored } = JSON.parse((await tenant.cli("restore", "items", "-o", "json")).stdout);
  expect(records).toBe(1);
  expect(notRestored.map(({ ids, cause }) => `${ids} ${cause.slice(0, 15)}`).sort()).toEqual([
    "1 Another row has",
    "2 One of these tr",
  ]);
  expect(await tenant.sql("SELECT note FROM item ORDER BY id")).toEqual([{ note: "newer" }, { note: "plain words 3" }]);
});

test.concurrent("a restore brings cleared values back, unless they have been written since", async () => {
  const tenant = await tableTenant(lapse, `${ITEMS} ALTER TABLE item ADD changed timestamptz`);
  const table = { undoFor: "1h", clear: { note: null }, stamp: ["changed"] };
  await tenant.expire(table);
  await tenant.expectLeft([], "item WHERE note IS NOT NULL");
  await tenant.expire({ ...table, maxAge: "900d" });
  await tenant.sql("UPDATE item SET note = 'newer' WHERE id = 1; UPDATE item SET owner = 9 WHERE id = 2");
  expect((await tenant.cli("restore", "items")).stdout).toContain("has been written since");
  expect(await tenant.ids("item WHERE note = 'plain words ' || id AND changed IS NULL")).toEqual([2, 3]);
  expect(await tenant.ids("item WHERE note = 'newer' OR owner = 9")).toEqual([1, 2]);
});

test.concurrent("when the period ends the key is shredded and the files go, except for what a hold keeps and exports", async () => {
  const tenant = await tableTenant(lapse, ITEMS);
  await tenant.expire({ undoFor: "1h", purgeId: "note", ...BY_OWNER }, { purge: ["files"] });
  await tenant.expectLeft([]);
  const [{ id: firstKey }] = await keysOf(tenant);
  const stored = await lapse.sql(`SELECT encode(sealed, 'escape') AS text FROM ${copiesOf(tenant)}`);
  expect(stored[0].text).not.toContain("plain words");
  expect(files.purgedIds()).toEqual([]);

  await tenant.hold(["02"]);
  await endPeriod(tenant);
  await eventually(async () => !(await keysOf(tenant)).some(({ id }) => id === firstKey));
  await eventually(() => expect(files.purgedIds().sort()).toEqual(["plain words 1", "plain words 3"]) ?? true);
  const out = join(lapse.folder, tenant.namespace);
  await tenant.cli("hold", "export", "secret-case", "--out", out);
  expect(JSON.parse(readFileSync(join(out, "records-0001.jsonl"), "utf8"))).toMatchObject({
    id: "2",
    copy: "undo",
    row: { note: "plain words 2" },
  });

  await tenant.release();
  await eventually(async () => (await keysOf(tenant)).length + (await lapse.count(copiesOf(tenant))) === 0);
  await eventually(() => files.purgedIds().length === 3);
  expect((await tenant.cli("explain", "2")).stdout).toContain("Purged from undo");
});

test.concurrent("an erasure leaves no undo copy, and removes those that exist", async () => {
  const tenant = await tableTenant(lapse, `${ITEMS} INSERT INTO item VALUES (4, 1, now(), 'young')`);
  const table = { undoFor: "1h", ...BY_OWNER };
  await tenant.expire(table, { erasure: true });
  await tenant.expectLeft([4]);
  await tenant.erase([1]);
  await tenant.erasure("Complete");
  await tenant.expire({ ...table, maxAge: "900d" });
  await tenant.cli("restore", "items");
  expect(await tenant.ids()).toEqual([2, 3]);
});

test.concurrent("an erasure stays open while a hold keeps an undo copy, though the copy's policy is deleted", async () => {
  const tenant = await tableTenant(lapse, ITEMS);
  await tenant.expire({ undoFor: "1h", ...BY_OWNER }, { erasure: true });
  await tenant.expectLeft([]);
  await tenant.hold([1]);
  await tenant.erase([1]);
  await tenant.erasure("LegalObligation");
  lapse.cluster.remove("RetentionPolicy", tenant.namespace, "items");
  await eventually(
    async () =>
      (await lapse.count(`lapse.policies WHERE namespace = '${tenant.namespace}' AND retired_at IS NOT NULL`)) === 1,
  );
  const [report] = await reportErasures(
    lapse.engine,
    [...lapse.engine.stores.values()],
    tenant.namespace,
    ["dsr"],
    true,
  );
  expect(report).toMatchObject({ state: "open", places: [{ policy: "items", kept: 1 }] });
  await tenant.release();
  await tenant.erasure("Complete");
});

test.concurrent("a restore that the store forgets can be run again, and an emptied copy ends with its period", async () => {
  const tenant = await tableTenant(lapse, ITEMS);
  await tenant.expire({ undoFor: "1h" });
  await tenant.expectLeft([]);
  await tenant.expire({ undoFor: "1h", maxAge: "900d" });
  const [{ id, sealed }] = await lapse.sql(`SELECT id, sealed FROM ${copiesOf(tenant)}`);
  expect((await tenant.cli("restore", "items")).stdout).toContain("Restored 3 records");

  await tenant.sql("DELETE FROM item");
  await lapse.sql("UPDATE lapse.undo_copies SET sealed = $2 WHERE id = $1", [id, sealed]);
  expect((await tenant.cli("restore", "items")).stdout).toContain("Restored 3 records");

  await endPeriod(tenant);
  await eventually(async () => (await keysOf(tenant)).length === 0);
  expect([await lapse.count(copiesOf(tenant)), await tenant.ids()]).toEqual([0, [1, 2, 3]]);
});

test.concurrent("the period counts from the delete, however long the batch took to get there", async () => {
  const tenant = await tableTenant(
    lapse,
    `${ITEMS} CREATE TABLE deleted (at timestamptz);
     CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.2); INSERT INTO ~.deleted VALUES (clock_timestamp()); RETURN NULL; END $$;
     CREATE TRIGGER stall AFTER DELETE ON item EXECUTE FUNCTION stall()`,
  );
  await tenant.expire({ undoFor: "1h" });
  await tenant.expectLeft([]);
  const [{ at }] = await tenant.sql("SELECT min(at) + interval '1 hour' AS at FROM deleted");
  const [{ needed_until }] = await lapse.sql(`SELECT needed_until FROM ${copiesOf(tenant)}`);
  expect(needed_until.getTime()).toBeGreaterThanOrEqual(at.getTime());
});

/** A tenant whose rows have all gone into undo copies, under a policy that has since been corrected. */
async function destroyed(schema: string, table: object = {}, left = "item") {
  const tenant = await tableTenant(lapse, schema);
  await tenant.expire({ undoFor: "1h", ...table });
  await tenant.expectLeft([], left);
  await tenant.expire({ undoFor: "1h", ...table }, { suspend: true });
  return tenant;
}

test.concurrent("during a pause, a restore still refuses rows that the policy would destroy again", async () => {
  const tenant = await tableTenant(lapse, ITEMS);
  await tenant.expire({ undoFor: "1h" });
  await tenant.expectLeft([]);
  await tenant.cli("pause");
  expect(await tenant.cli("restore", "items")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("would destroy it again"),
  });
  expect(await tenant.ids()).toEqual([]);
});

test.concurrent("a restore follows renames and wider types, and leaves out a value that would be rounded or cut", async () => {
  const tenant = await destroyed(
    `CREATE TABLE item (id int PRIMARY KEY, at timestamptz, price numeric(8, 2), rate numeric, a text, b text, code varchar(9), doc json, seen timestamptz);
     INSERT INTO item SELECT n, ${OLD}, 1.5, 0.25, 'a', 'b', 'abc', '{"b": 1,  "a": 2}', current_date FROM generate_series(1, 4) n;
     UPDATE item SET rate = 0.125 WHERE id = 2; UPDATE item SET code = 'abcd' WHERE id = 3; UPDATE item SET seen = seen + '1 hour' WHERE id = 4`,
  );
  await tenant.sql(`ALTER TABLE item ALTER id TYPE int8, ALTER price TYPE numeric(12, 4), ALTER rate TYPE numeric(4, 2), ALTER code TYPE varchar(3),
      ALTER doc TYPE jsonb, ALTER seen TYPE date;
    ALTER TABLE item RENAME a TO c; ALTER TABLE item RENAME b TO a; ALTER TABLE item RENAME TO article`);
  const { notRestored } = JSON.parse((await tenant.cli("restore", "items", "-o", "json")).stdout);
  expect(notRestored.map(({ ids, cause }) => `${ids} ${/article\.(\w+)/.exec(cause)?.[1]}`).sort()).toEqual([
    "2 rate",
    "3 code",
    "4 seen",
  ]);
  expect(await tenant.sql("SELECT id, price, c, a, doc FROM article")).toEqual([
    { id: "1", price: "1.5000", c: "a", a: "b", doc: { a: 2, b: 1 } },
  ]);
});

test.concurrent.each([
  ["adds a row", "AFTER INSERT ON item", "INSERT INTO ~.credit VALUES (9, NEW.id)", "credit"],
  [
    "changes another table, at the commit",
    "AFTER INSERT ON item DEFERRABLE INITIALLY DEFERRED",
    "UPDATE ~.total SET id = id + 1",
    "total",
  ],
  ["empties another table", "AFTER INSERT ON credit", "TRUNCATE ~.total", "total"],
])("a restore names a trigger that %s, and goes on only if told to", async (_what, event, write, table) => {
  const tenant = await destroyed(
    `${ITEMS} CREATE TABLE credit (id int, item_id int REFERENCES item); INSERT INTO credit SELECT id, id FROM item; CREATE TABLE total AS SELECT 0 AS id;
     CREATE FUNCTION welcome() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${write}; RETURN NULL; END $$;
     CREATE CONSTRAINT TRIGGER welcome ${event} FOR EACH ROW EXECUTE FUNCTION welcome()`,
    { cascade: ["~.credit"] },
  );
  const { code, stdout } = await tenant.cli("restore", "items");
  expect([code, stdout]).toEqual([1, expect.stringMatching(new RegExp(`change \\w+.${table}: welcome on`))]);
  expect([await tenant.ids(), await tenant.ids("credit"), await tenant.ids("total")]).toEqual([[], [], [0]]);
  expect(
    (await tenant.cli("restore", "items", ...(/--allow-writes-to \S+/.exec(stdout)?.[0].split(" ") ?? []))).code,
  ).toBe(0);
  expect(await tenant.ids()).toEqual([1, 2, 3]);
});

test.concurrent("a cleared value that a trigger would alter is not called restored", async () => {
  const tenant = await destroyed(ITEMS, { clear: { note: null } }, "item WHERE note IS NOT NULL");
  await tenant.sql(`ALTER TABLE item RENAME note TO remark;
    CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NEW.id = 2 THEN NEW.remark := upper(NEW.remark); END IF; RETURN NEW; END $$;
    CREATE TRIGGER shout BEFORE UPDATE ON item FOR EACH ROW EXECUTE FUNCTION shout()`);
  expect((await tenant.cli("restore", "items")).stdout).toContain("would alter its row: shout on");
  expect(await tenant.ids("item WHERE remark IS NOT NULL")).toEqual([1, 3]);
});

// The server shows no standby, as when one has lost its connection.
test("a copy that a failover brings back still has its held row, and still names its files", async () => {
  const purges = await startWebhookReceiver();
  onTestFinished(purges.stop);
  const lapse = await lapseForTest({
    stores: { default: { maxReplicaLag: "1h" } },
    settings: { purgeTargets: { files: { webhook: purges.settings } } },
  });
  const tenant = await tableTenant(lapse, ITEMS);
  const end = () => lapse.sql("UPDATE lapse.undo_copies SET needed_until = now(), check_at = now()");
  await tenant.expire({ undoFor: "1h", purgeId: "note", ...BY_OWNER }, { purge: ["files"] });
  await tenant.expectLeft([]);
  await tenant.hold([2]);
  await lapse.sql("CREATE TABLE standby AS TABLE lapse.undo_copies");
  await end();
  await eventually(() => purges.purgedIds().length === 2);
  await lapse.sweep();

  await lapse.sql(`TRUNCATE lapse.undo_copies, lapse.tombstones;
    INSERT INTO lapse.undo_copies OVERRIDING SYSTEM VALUE TABLE standby`);
  await tenant.cli("hold", "export", "secret-case", "--out", join(lapse.folder, "held"));
  expect(readFileSync(join(lapse.folder, "held/records-0001.jsonl"), "utf8")).toContain("plain words 2");
  await tenant.release();
  await end();
  await eventually(() => purges.purgedIds().includes("plain words 2"));
});
