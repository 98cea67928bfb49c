import { execFileSync } from "node:child_process";
import { appendFileSync, cpSync, mkdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { publicKeyOf, statementIsSigned } from "../../../engine/crypto/signatures.ts";
import { inArchive } from "../../../engine/sources/table/places/archive/restore.ts";
import { restore } from "../../../engine/sources/table/places/undo/restore.ts";
import { ANNA, BO, by, MAP, mapWith, openShop } from "../../compliance/shop.ts";
import { lapseForTest } from "../../support/lapse.ts";
import { startMinio } from "../../support/minio.ts";
import { eventually, scratchFolder } from "../../support/processes.ts";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { archiveOf, duck, filesUnder, parquet } from "./archives.ts";
import { OLD, tableTenant, UNGUARDED } from "./tables.ts";

const minio = await startMinio();
const root = scratchFolder("archive");
afterAll(() => minio.stop().finally(() => rmSync(root, { recursive: true })));
const [disk, away] = [join(root, "disk"), join(root, "away")];
mkdirSync(disk);
const buckets = { plain: minio.settings, versioned: await minio.createBucket({ versioned: true }) };
const gatherFor = "0s";
const lapse = lapseForFile({
  settings: {
    archiveTargets: {
      plain: { s3: buckets.plain, gatherFor },
      versioned: { s3: buckets.versioned, gatherFor },
      disk: { folder: disk, gatherFor },
      away: { folder: away, gatherFor, maxBacklogBytes: 1 },
      slow: { folder: disk },
      closed: { folder: disk, namespaces: ["other"] },
    },
  },
});

const BY_OWNER = { subjects: { accounts: ["owner"] } };
const ITEMS = `CREATE TABLE item (id int PRIMARY KEY, owner text, at timestamptz); CREATE INDEX ON item (at);
  INSERT INTO item VALUES (1, 'ann', ${OLD}), (2, 'bob', ${OLD}), (3, 'cy', ${OLD}), (4, 'ann', now());`;
const LINES =
  "CREATE TABLE line (id int PRIMARY KEY, item_id int REFERENCES item); INSERT INTO line VALUES (10, 1), (11, 1), (20, 2), (30, 3);";
const to = (target: string, keepFor = "7y") => ({ archive: { target, keepFor } });

async function open(schema = ITEMS, make = tableTenant) {
  const tenant = await make(lapse, schema);
  return { ...tenant, archive: archiveOf(lapse, minio, tenant) };
}

async function exported(tenant, ...args: string[]) {
  const out = join(root, `${tenant.namespace}-${args[0]}`);
  expect(await tenant.cli(...args, "--out", out)).toMatchObject({ code: 0 });
  return readFileSync(join(out, "records-0001.jsonl"), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

test.concurrent("files have natural types and round nothing, and a restore puts every value back", async () => {
  const { archive, ...tenant } = await open(`CREATE DOMAIN year AS int;
    CREATE TABLE item (id int8 PRIMARY KEY, at timestamptz, local timestamp, day date, until date, small int2, y year, ok bool, f4 float4, f8 float8,
      price numeric(7,2), huge numeric(38,10), free numeric, u uuid, b bytea, j json, list text[], "Odd, name.x" text, twice int8 GENERATED ALWAYS AS (small * 2) STORED);
    INSERT INTO item VALUES
      (9007199254740993, '2020-02-29 10:00:00.123456+05:45', '1969-12-31 23:59:59.000001', '0001-01-01', 'infinity', -32768, 2006, true, 0.1, '-0',
       -0.05, -1234567890123456789012345678.0123456789, 1.10, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\\x00ff', '{"b":  1}', '{"a b",NULL}', E'\\ufeffé'),
      (2, '2020-01-01 00:00Z', NULL, '9999-12-31', '2020-01-01', NULL, NULL, false, 'NaN', 1e-307, 99999.99, 0, 'NaN', NULL, '\\x', 'null', '{}', '');
    CREATE TABLE note (id int PRIMARY KEY, item_id int8 REFERENCES item ON DELETE SET NULL, words text); INSERT INTO note VALUES (1, 2, 'stays')`);
  const dump = () =>
    execFileSync("pg_dump", ["-a", "-t", `${tenant.namespace}.item`, "--restrict-key=k", lapse.storeUrl()], {
      encoding: "utf8",
    })
      .split("\n")
      .sort();
  const before = dump();
  const table = { ...to("plain"), setNull: ["~.note"] };
  await tenant.expire(table);
  await archive.settled(2);
  expect([await tenant.ids(), await archive.files("note"), await archive.receipts()]).toEqual([[], [], { move: 2 }]);
  const types = await archive.select(`DISTINCT typeof(COLUMNS(*))`, "item", "");
  expect(Object.values(types[0])).toEqual(
    "BIGINT|TIMESTAMP WITH TIME ZONE|TIMESTAMP|DATE|VARCHAR|SMALLINT|INTEGER|BOOLEAN|FLOAT|DOUBLE|DECIMAL(7,2)|DECIMAL(38,10)|VARCHAR|UUID|BLOB|VARCHAR|VARCHAR|VARCHAR|BIGINT".split(
      "|",
    ),
  );
  const texts = `concat_ws('|', id, epoch_us("at"), local, day, until, f4, f8, price, huge, free, u, hex(b), j, list) AS row`;
  expect((await archive.select(texts)).map(({ row }) => row)).toEqual([
    "2|1577836800000000|9999-12-31|2020-01-01|nan|1e-307|99999.99|0.0000000000|NaN||null|{}",
    '9007199254740993|1582949700123456|1969-12-31 23:59:59.000001|0001-01-01|infinity|0.1|-0.0|-0.05|-1234567890123456789012345678.0123456789|1.10|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|00FF|{"b":  1}|{"a b",NULL}',
  ]);
  expect((await tenant.cli("explain", "2")).stdout).toContain(`It is in ${(await archive.files())[0]}.`);

  expect((await tenant.cli("restore", "items", "--from-archive")).stdout).toContain("would destroy it again");
  await tenant.expire(table, { suspend: true });
  expect((await tenant.cli("restore", "items")).stdout).toContain("add --from-archive");
  expect((await tenant.cli("restore", "items", "--from-archive", "--dry-run")).stdout).toContain(
    "Would restore 2 records",
  );
  expect((await tenant.cli("restore", "items", "--from-archive", "--record", "2")).stdout).toContain(
    "Restored 1 records",
  );
  await archive.settled(1);
  expect(await tenant.cli("restore", "items", "--from-archive")).toMatchObject({ code: 0 });
  expect(dump()).toEqual(before);
  await archive.settled(0);
  expect((await minio.keysIn(buckets.plain)).filter((key) => key.includes(tenant.namespace))).toEqual([]);
  expect(await archive.receipts()).toEqual({ move: 2 });
});

test.concurrent.each(["plain", "versioned"])(
  "in a %s bucket an erasure takes one person out, and a hold keeps another past keepFor",
  async (target) => {
    const { archive, ...tenant } = await open(ITEMS + LINES);
    const keys = async () => (await minio.keysIn(buckets[target])).filter((key) => key.includes(tenant.namespace));
    await tenant.expire({ ...BY_OWNER, ...to(target), cascade: ["~.line"] }, { erasure: true });
    await archive.settled(3);
    const first = await keys();
    expect((await exported(tenant, "export", "ann")).map(({ row, copy }) => `${row.id} ${copy}`).sort()).toEqual([
      "1 archive",
      "10 archive",
      "11 archive",
      "4 undefined",
    ]);

    await tenant.erase(["ann"]);
    await tenant.erasure("Complete");
    expect([await tenant.ids(), await archive.ids(), await archive.ids("line")]).toEqual([[], [2, 3], [20, 30]]);
    expect([(await keys()).length, (await keys()).filter((key) => first.includes(key))]).toEqual([4, []]);
    expect(await archive.receipts()).toEqual({ move: 3, receipt: 2 });

    await tenant.hold(["bob"]);
    await archive.age("8 years");
    await archive.settled(1);
    expect([await archive.ids(), await archive.ids("line")]).toEqual([[2], [20]]);
    expect(await exported(tenant, "hold", "export", "secret-case")).toMatchObject([
      { row: { owner: "bob" }, dependents: [{ row: { id: "20" } }] },
    ]);
    const held = await keys();
    await tenant.erase(["bob"], { name: "bob" });
    await tenant.erasure("LegalObligation", "bob");
    expect(await keys()).toEqual(held);
    await tenant.release();
    await tenant.erasure("Complete", "bob");
    expect([await keys(), await archive.receipts()]).toEqual([[], { move: 3, receipt: 4 }]);
  },
);

test.concurrent("an erasure reads only the files that have the person, and stays open while one cannot be read", async () => {
  const { archive, ...tenant } = await open();
  await tenant.expire({ ...BY_OWNER, ...to("disk") }, { erasure: true });
  await archive.settled(3);
  await tenant.sql(
    `ALTER TABLE item ADD extra int DEFAULT 7; INSERT INTO item VALUES (5, 'dee', ${OLD}), (6, 'eve', ${OLD})`,
  );
  await lapse.sweep();
  await archive.settled(5);
  const [early, late] = await archive.files();
  expect(
    [early, late].map((file) => duck(`SELECT * FROM ${parquet([file])} LIMIT 1`).flatMap(Object.keys).length),
  ).toEqual([3, 4]);
  const manifest = JSON.parse(
    readFileSync(
      filesUnder(join(disk, tenant.namespace)).find((file) => file.endsWith(".json")),
      "utf8",
    ),
  );
  expect(statementIsSigned(publicKeyOf(lapse.engine.keyring()), manifest)).toBe(true);
  expect(await tenant.cli("archive", "verify")).toMatchObject({ code: 0 });

  renameSync(early, `${early}.moved`);
  await tenant.erase(["dee"]);
  await tenant.erasure("Complete");
  // The guard cannot count what cannot be read.
  const { message } = await tenant.erase(["cy"], { name: "cy", reason: "CheckFailed" });
  const digest = /is missing.*(sha256-\w+)/.exec(message)[1];
  await tenant.erase(["cy"], { name: "cy", annotations: { "lapse.dev/approve": digest } });
  await eventually(
    async () =>
      expect((await tenant.cli("status", "--check")).stdout).toMatch(/archive that fails.*is missing/s) ?? true,
  );
  expect(await lapse.status("ErasureRequest", "cy", tenant.namespace)).not.toHaveProperty("completedAt");
  const [, rewritten] = await archive.files();
  cpSync(rewritten, join(root, "good"));
  appendFileSync(rewritten, "!");
  const { code, stdout } = await tenant.cli("archive", "verify", "items", "-o", "json");
  expect([code, JSON.parse(stdout).problems]).toEqual([
    1,
    [`${early} is missing.`, `${rewritten} has been altered.`, expect.stringContaining(`${early}.moved is not one`)],
  ]);
  cpSync(join(root, "good"), rewritten);
  renameSync(`${early}.moved`, early);
  await tenant.erasure("Complete", "cy");
  expect(await archive.ids()).toEqual([1, 2, 6]);
});

test.concurrent("subjects, a minimum and a longer keepFor that come after the move all keep rows", async () => {
  const { archive, ...tenant } = await open();
  await tenant.expire(to("disk", "1y"));
  await archive.settled(3);
  await tenant.expire({ ...BY_OWNER, ...to("disk", "3y") });
  await archive.age("2 years");
  await archive.settled(3);
  await tenant.hold(["ann"]);
  await tenant.minimum({
    minAge: "1y",
    table: { name: "~.item", clock: { column: "at" }, condition: "owner = 'bob'" },
  });
  expect(await exported(tenant, "hold", "export", "secret-case")).toContainEqual(
    expect.objectContaining({ id: "1", copy: "archive" }),
  );
  await archive.age("2 years");
  await archive.settled(2);
  expect(await archive.ids()).toEqual([1, 2]);
  await tenant.minimum({
    ...(await lapse.cluster.get("RetentionMinimum", tenant.namespace, "tax")).spec,
    release: { reason: "Repealed" },
  });
  await archive.settled(1);
  expect(await archive.ids()).toEqual([1]);
});

test.concurrent("an archive outlives its policy: erasures still reach it, and it still expires", async () => {
  const { archive, ...tenant } = await open();
  await tenant.expire({ ...BY_OWNER, ...to("disk") }, { erasure: true });
  await archive.settled(3);
  lapse.cluster.remove("RetentionPolicy", tenant.namespace, "items");
  await eventually(async () =>
    (await lapse.engine.stores.get("default").snapshot(tenant.namespace)).rules.policies
      .values()
      .some(({ deleted }) => deleted),
  );
  await tenant.erase(["bob"]);
  expect(await tenant.erasure("Complete")).toMatchObject({ erased: 1, notReached: ["items"] });
  expect(await archive.ids()).toEqual([1, 3]);
  await archive.age("8 years");
  await archive.settled(0);
  expect(filesUnder(join(disk, tenant.namespace))).toEqual([]);
});

test.concurrent("a map's erasure finds rows that were archived before the map, by any of its links", async () => {
  const { archive, ...shop } = await open(
    `UPDATE newsletter SET at = ${OLD}; UPDATE event SET at = ${OLD}; UPDATE invoice SET at = ${OLD};`,
    openShop,
  );
  for (const name of ["newsletter", "event"]) await shop.expire({ name: `~.${name}`, ...to("disk") }, { name });
  await archive.settled(4);
  await shop.map(MAP);
  await shop.age("invoice", { ...to("disk"), cascade: ["~.line"] });
  await archive.settled(6);
  expect(
    (await shop.exported("export", `email=${ANNA}`)).lines.filter(({ copy }) => copy).map(({ row }) => row.id),
  ).toEqual(["1", "1", "1", "1"]);
  await shop.erase([{ email: ANNA }]);
  await shop.erasure("Complete");
  for (const table of ["newsletter", "event", "invoice", "line"])
    expect([table, await archive.ids(table)]).toEqual([table, [2]]);
});

test.concurrent("while a target is away, rows wait in the store up to its limit, and then in their table", async () => {
  const { archive, ...tenant } = await open();
  await tenant.expire({ ...BY_OWNER, ...to("away") });
  await eventually(
    async () => expect((await tenant.cli("status", "--check")).stdout).toMatch(/archive that fails.*ENOENT/s) ?? true,
  );
  await tenant.sql(`UPDATE item SET at = ${OLD}`);
  await lapse.sweep();
  expect([await tenant.ids(), (await tenant.cli("explain", "1")).stdout]).toEqual([
    [4],
    expect.stringContaining("on its way"),
  ]);
  mkdirSync(away);
  await tenant.expectLeft([]);
  await archive.settled(4);
  expect([await archive.ids(), (await tenant.cli("archive", "verify")).code]).toEqual([[1, 2, 3, 4], 0]);
});

test.concurrent("one policy archives many schemas, and a target that is not open to the namespace is refused", async () => {
  const { archive, ...tenant } = await open();
  await tenant.sql(
    `CREATE SCHEMA ${tenant.namespace}_b; CREATE TABLE ${tenant.namespace}_b.item AS SELECT 9 AS id, ${OLD} AS at`,
  );
  expect((await tenant.expire(to("closed"), { reason: "UnknownArchiveTarget" })).message).toContain(
    "Open to it: plain, versioned, disk, away, slow.",
  );
  await tenant.expire({ name: "item", schemas: { like: `${tenant.namespace}%` }, ...to("disk") }, { guard: UNGUARDED });
  await archive.settled(4);
  expect([await archive.ids(), (await tenant.cli("archive", "verify", "items")).code]).toEqual([[1, 2, 3, 9], 0]);
});

test.concurrent("rows follow a parent that passes to someone else, in exports, erasures and holds", async () => {
  const { archive, ...shop } = await open(`UPDATE line SET at = ${OLD}`, openShop);
  await shop.map(MAP);
  await shop.age("line", to("disk"));
  await archive.settled(2);
  await shop.sql("UPDATE invoice SET customer_id = 2");
  expect((await shop.exported("export", `email=${BO}`)).rows).toEqual(expect.arrayContaining(["line 1", "line 2"]));
  await shop.erase([{ email: ANNA }]);
  await shop.erasure("Complete");
  await shop.hold([{ email: BO }]);
  await archive.age("8 years");
  await archive.settled(2);
  expect((await shop.exported("hold", "export", "secret-case")).rows).toEqual(
    expect.arrayContaining(["line 1", "line 2"]),
  );
});

test.concurrent("a later map's clear empties columns and keeps the rows, and a minimum that reads archived rows keeps its own", async () => {
  const { archive, ...shop } = await open(
    `UPDATE invoice SET at = ${OLD}; ALTER TABLE line ADD who text DEFAULT 'someone'`,
    openShop,
  );
  await shop.expire({ name: "~.invoice", cascade: ["~.line"], ...to("disk") });
  await archive.settled(2);
  await shop.map(
    mapWith({
      "~.customer": { erase: { clear: { name: null } } },
      "~.address": by({ referencedBy: "~.customer.address_id" }, { keep: "Tax law" }),
      "~.invoice": by({ column: "customer_id" }, { keep: "Tax law" }),
      "~.line": by({ column: "invoice_id" }, { clear: { who: "nobody" } }),
    }),
  );
  expect((await shop.exported("export", `email=${ANNA}`)).rows.filter((row) => /^(line|invoice)/.test(row))).toEqual([
    "invoice 1",
    "line 1",
  ]);
  await shop.sql(`INSERT INTO invoice VALUES (3, 1); INSERT INTO line VALUES (3, 3); UPDATE invoice SET at = ${OLD}`);
  await lapse.sweep();
  await archive.settled(3);
  await shop.erase([{ email: ANNA }]);
  await shop.erasure("Complete");
  expect([await archive.ids("invoice"), (await archive.select("who", "line")).map(({ who }) => who)]).toEqual([
    [1, 2, 3],
    ["nobody", "someone", "nobody"],
  ]);

  const condition = "EXISTS (SELECT FROM ~.line WHERE line.invoice_id = invoice.id AND who = 'someone')";
  await shop.minimum({ minAge: "10y", table: { name: "~.invoice", clock: { column: "at" }, condition } });
  await archive.age("8 years");
  await archive.settled(3);
});

test.concurrent("a certificate gives the minimum that keeps an archived row, and a request for nobody is NoMatch", async () => {
  const { archive, ...tenant } = await open();
  await tenant.expire({ ...BY_OWNER, ...to("disk") }, { erasure: true });
  await archive.settled(3);
  await tenant.erase(["nobody"], { name: "typo" });
  await tenant.erasure("NoMatch", "typo");
  await tenant.minimum({ minAge: "200d", table: { name: "~.item", clock: { column: "at" } } });
  await tenant.hold(["bob"]);
  await tenant.erase(["bob"]);
  await tenant.erasure("LegalObligation");
  const [{ kept, minimums }] = JSON.parse((await tenant.cli("erasure", "certificate", "dsr")).stdout).places;
  expect([kept, minimums]).toMatchObject([1, [{ reason: "The law", rows: 1 }]]);
  expect(Math.round((Date.parse(minimums[0].until) - Date.now()) / 86_400_000)).toBe(100);
});

test.concurrent("a restore misses no rows that are uploaded while it runs, and counts none twice", async () => {
  const { archive, ...tenant } = await open();
  await tenant.expire(to("slow"));
  await tenant.expectLeft([4]);
  await tenant.sql(
    `UPDATE item SET at = ${OLD}; INSERT INTO item SELECT n, 'dan', ${OLD} FROM generate_series(5, 1104) n`,
  );
  await tenant.expectLeft([]);
  await tenant.expire({ ...to("slow"), maxAge: "90y" });
  // The newer copies stay, since their rows' keys are taken. They have more rows than a report lists.
  await tenant.sql("INSERT INTO item SELECT generate_series(4, 1104)");
  const snapshot = await lapse.engine.stores.get("default").snapshot(tenant.namespace);
  const [policy] = snapshot.rules.policies.values();
  const request = { since: 0, record: undefined, dryRun: false, allowWritesTo: [], by: "a test" };
  const report = { records: 0, rowsByTable: {}, notRestored: [], referencesLeft: 0 };
  let isUploaded = false;
  await restore(lapse.engine, snapshot, policy, request, report, async (opening, before) => {
    if (!isUploaded && report.notRestored[0]?.records === 1101) {
      isUploaded = true;
      await lapse.sql(`UPDATE lapse.undo_copies SET gather_at = now() WHERE ${archive.own}`);
      await archive.settled(1104);
      expect(await archive.files()).toHaveLength(1);
    }
    return inArchive(policy, request)(opening, before);
  });
  expect(isUploaded).toBe(true);
  expect(await tenant.ids()).toEqual(Array.from({ length: 1104 }, (_, index) => index + 1));
  expect(report).toMatchObject({ records: 3, notRestored: [{ records: 1101 }] });
  const listed = new Set(report.notRestored[0].ids);
  const taken = new Set(Array.from({ length: 1101 }, (_, index) => String(index + 4)));
  expect([listed.size, [...listed.difference(taken)]]).toEqual([1000, []]);
});

test.concurrent("a certificate counts the archived rows that the map keeps", async () => {
  const { archive, ...shop } = await open(`UPDATE event SET at = ${OLD}`, openShop);
  await shop.map(mapWith({ "~.event": { ...MAP.tables["~.event"], erase: { keep: "Evidence" } } }));
  await shop.age("event", to("disk"));
  await archive.settled(2);
  await shop.erase([{ email: ANNA }]);
  await shop.erasure("Complete");
  expect([(await shop.certificate()).of.event, await archive.ids("event")]).toMatchObject([
    { keep: "Evidence", spared: 1 },
    [1, 2],
  ]);
});

test.concurrent("an erasure's dry run and its guard count the rows in files", async () => {
  const { archive, ...tenant } = await open(`${ITEMS} UPDATE item SET owner = 'ann'`);
  await tenant.expire({ ...BY_OWNER, ...to("disk") }, { erasure: true });
  await archive.settled(3);
  await tenant.expire({ ...BY_OWNER, ...to("disk") }, { erasure: true, guard: { maxRecords: 2 } });
  expect((await tenant.erase(["ann"], { dryRun: true, reason: "DryRun" })).message).toContain(
    "up to 3 rows in archive files",
  );
  const [file] = await archive.files();
  renameSync(file, `${file}.moved`);
  await tenant.erase(["ann"], { name: "real", reason: "CheckFailed" });
  renameSync(`${file}.moved`, file);
  await tenant.erase(["ann"], { name: "real", reason: "AwaitingApproval" });
  expect(await archive.ids()).toEqual([1, 2, 3]);
});

test("the sweep counts rows that it moves apart from those that it destroys", async () => {
  const own = await lapseForTest({ worker: false, settings: { archiveTargets: { disk: { folder: disk } } } });
  await (await tableTenant(own, ITEMS)).expire(to("disk"));
  expect(await own.sweep()).toMatchObject([{ destroyed: 0, archived: 3 }]);
});
