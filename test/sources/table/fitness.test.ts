import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { afterTest } from "../../support/afterTest.ts";
import { runLapse } from "../../support/commands.ts";
import { lapseForTest } from "../../support/lapse.ts";
import { asSuperuser, createDatabase, query, startPostgres } from "../../support/postgres.ts";
import { eventually, scratchFolder, start } from "../../support/processes.ts";
import { OLD, statementsIn, tableSpec, tablesForTest } from "./tables.ts";

const ITEM = `CREATE TABLE item (id int, at timestamptz, local timestamp, seconds int, note text); INSERT INTO item VALUES (1, ${OLD});`;

test.concurrent("a policy that cannot work says why, and how to fix it", async () => {
  const lapse = await tablesForTest(`${ITEM} CREATE VIEW seen AS SELECT * FROM item; CREATE TABLE other (id int)`);
  const cases: [object, string, string][] = [
    [{ name: "itme" }, "NoSuchTable", "itme"],
    [{ name: "item; DROP TABLE item" }, "NoSuchTable", "schema.table"],
    [{ name: "seen" }, "NotATable", "public.seen"],
    [{ name: "lapse.audit" }, "ProtectedTable", "lapse.audit"],
    [{ name: "lapse_jobs.job" }, "ProtectedTable", "lapse_jobs.job"],
    [{ name: "pg_catalog.pg_authid" }, "ProtectedTable", "pg_authid"],
    [{ store: "elsewhere" }, "NoStore", "elsewhere"],
    [{ clock: { column: "made" } }, "NoSuchColumn", "id, at, local"],
    [{ clock: { column: "note" } }, "UnusableClock", "text"],
    [{ clock: { column: "local" } }, "UnusableClock", "clock.timeZone"],
    [{ clock: { column: "local", timeZone: "EST" } }, "UnusableClock", "America/New_York"],
    [{ clock: { column: "seconds" } }, "UnusableClock", "clock.unit"],
    [{ subjects: { accounts: ["owner"] } }, "NoSuchColumn", "subjects.accounts"],
    [{ cascade: ["other"] }, "UnrelatedCascade", "public.other"],
    [{ cascade: ["item"] }, "UnrelatedCascade", "itself"],
  ];
  for (const [table, reason, words] of cases) expect((await lapse.expire(table, reason)).message).toContain(words);
  await lapse.expectLeft([1]);
});

test.concurrent("the statements for missing indexes really run, on a partitioned table and on one that refers to it", async () => {
  const lapse =
    await tablesForTest(`CREATE TABLE item (id int PRIMARY KEY, at timestamptz, pad char(500) DEFAULT '') PARTITION BY HASH (id);
    CREATE TABLE item_0 PARTITION OF item FOR VALUES WITH (MODULUS 2, REMAINDER 0); CREATE TABLE item_1 PARTITION OF item FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO item SELECT n, CASE WHEN n <= 10 THEN ${OLD} ELSE now() END FROM generate_series(1, 10000) n;
    CREATE TABLE line (item_id int REFERENCES item, pad char(500) DEFAULT ''); INSERT INTO line SELECT id FROM item`);
  const statements = statementsIn((await lapse.expire({ cascade: ["line"] }, "MissingIndex")).message);
  expect(statements).toEqual([
    "CREATE INDEX CONCURRENTLY ON public.item_0 (at);",
    "CREATE INDEX CONCURRENTLY ON public.item_1 (at);",
    "CREATE INDEX ON public.item (at);",
    "CREATE INDEX CONCURRENTLY ON public.line (item_id);",
  ]);
  for (const statement of statements) await lapse.sql(statement);
  await lapse.expire({ cascade: ["line"], maxAge: "91d" });
  await eventually(async () => (await lapse.count("item")) === 9990);
  expect(await lapse.count("line")).toBe(9990);
});

test.concurrent("missing grants, row security and a missing replica identity each name a fix that works", async () => {
  const lapse = await tablesForTest("SELECT 1");
  const asOwner = (text: string) => query(asSuperuser(lapse.storeUrl()), text);
  await asOwner(
    `CREATE SCHEMA app; SET search_path = app; ${ITEM} ALTER TABLE item ENABLE ROW LEVEL SECURITY; CREATE PUBLICATION everything FOR ALL TABLES`,
  );
  for (const [index, reason] of ["MissingGrant", "RowSecurity", "NoReplicaIdentity"].entries()) {
    const { message } = await lapse.expire({ name: "app.item", maxAge: `${index + 1}d` }, reason);
    for (const statement of statementsIn(message)) await asOwner(statement);
  }
  await lapse.expire({ name: "app.item" });
  await lapse.expectLeft([], "app.item");
  const unnamed =
    await asOwner(`SELECT c.oid::regclass FROM pg_class c WHERE relkind = 'r' AND relnamespace::regnamespace::text LIKE 'lapse%'
    AND relreplident = 'd' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)`);
  expect(unnamed).toEqual([]);
});

test.concurrent("a publication refuses a policy for just the writes that it carries, its keys' included", async () => {
  const lapse =
    await tablesForTest(`${ITEM} CREATE PUBLICATION changes FOR TABLE item WITH (publish = 'insert, update');
    CREATE TABLE shelf (id int PRIMARY KEY, at timestamptz, note text); INSERT INTO shelf VALUES (1, ${OLD});
    ALTER TABLE item ADD shelf_id int DEFAULT 1 REFERENCES shelf ON DELETE SET NULL`);
  const shelves = { name: "shelf", setNull: ["item"] };
  await lapse.expire(shelves, "NoReplicaIdentity");
  const { message } = await lapse.expire({ clear: { note: "gone" } }, "NoReplicaIdentity");
  await lapse.expire({ maxAge: "900d" });
  for (const statement of statementsIn(message)) await lapse.sql(statement);
  await lapse.expire({ clear: { note: "gone" } });
  await lapse.expectLeft([1], "item WHERE note = 'gone'");

  await lapse.sql("CREATE PUBLICATION filtered FOR TABLE shelf WHERE (note <> 'private')");
  expect((await lapse.expire(shelves, "NoReplicaIdentity")).message).toContain("publication WHERE expression");
});

test.concurrent("a column that is renamed later stops that policy, says so, and stops no other", async () => {
  const lapse = await tablesForTest(`${ITEM} CREATE TABLE other (id int, at timestamptz)`);
  await lapse.expire({ subjects: { accounts: ["note"] } });
  await lapse.policy("others", tableSpec({ name: "other" }));
  await lapse.expectLeft([]);
  await lapse.sql(
    `ALTER TABLE item RENAME note TO remark; INSERT INTO item VALUES (2, ${OLD}); INSERT INTO other VALUES (1, ${OLD})`,
  );
  expect((await lapse.condition("RetentionPolicy", "items", "OnTime", "NoSuchColumn")).message).toContain("note");
  await lapse.expectLeft([], "other");
  await lapse.expectLeft([2]);
  await lapse.expire({ subjects: { accounts: ["remark"] } });
  await lapse.expectLeft([]);
});

test.concurrent("eight workers share one rate limit, and wait for it outside the fence", async () => {
  const lapse = await tablesForTest(
    `CREATE TABLE item (id int, at timestamptz); INSERT INTO item SELECT n, ${OLD} FROM generate_series(1, 1000) n`,
    {
      settings: { worker: { concurrency: 4 } },
    },
  );
  lapse.spawn(["worker"]);
  await lapse.expire({ maxRowsPerSecond: 10 });
  await eventually(async () => (await lapse.count("item")) <= 960);
  const { effectiveAt } = await lapse.hold("case", { subjects: { all: true } });
  const [{ rows, seconds, last }] =
    await lapse.sql(`SELECT sum((detail->>'records')::int)::int AS rows, max(at) AS last,
    extract(epoch FROM max(at) - min(at))::float8 AS seconds FROM lapse.audit WHERE kind = 'receipt'`);
  expect(rows).toBeLessThanOrEqual(10 * seconds + 10);
  expect(last.getTime()).toBeLessThanOrEqual(Date.parse(effectiveAt));
  await lapse.sweep();
  expect(await lapse.count("item")).toBe(1000 - rows);
});

test.concurrent("deletes wait while a replica lags", async () => {
  const primary = await startPostgres();
  const standby = await primary.standby();
  afterTest(() => Promise.all([primary.stop(), standby.stop()]).then());
  const lapse = await tablesForTest(ITEM, {
    serverUrl: primary.url,
    stores: { default: { maxReplicaLag: "1s" } },
    worker: false,
  });
  await query(primary.url, `GRANT pg_monitor TO ${new URL(lapse.storeUrl()).username}`);
  await lapse.expire();
  await query(standby.url, "SELECT pg_wal_replay_pause()");
  await eventually(async () => {
    await lapse.sql("UPDATE item SET note = 'writing'");
    return (await lapse.count("pg_stat_replication WHERE replay_lag > interval '1.5 seconds'")) === 1;
  });
  await lapse.condition("RetentionPolicy", "items", "OnTime", "ReplicaLag");
  await lapse.expectLeft([1]);
  await query(standby.url, "SELECT pg_wal_replay_resume()");
  lapse.startWorker();
  await lapse.expectLeft([]);
});

test.concurrent("a WAL archiver, Neon's storage and a standby in ignoreReplicas hold nothing back", async () => {
  const primary = await startPostgres();
  const standbys = [await primary.standby(), await primary.standby()];
  const archiver = start("pg_receivewal", ["-d", primary.url, "-D", scratchFolder("wal"), "--synchronous"]);
  afterTest(() => archiver.stop().then(() => Promise.all([primary, ...standbys].map(({ stop }) => stop())).then()));
  const lapse = await tablesForTest(ITEM, {
    serverUrl: primary.url,
    stores: { default: { maxReplicaLag: "1s", ignoreReplicas: ["walreceiver"] } },
  });
  await query(primary.url, `GRANT pg_monitor TO ${new URL(lapse.storeUrl()).username}`);
  await query(standbys[1].url, `ALTER SYSTEM SET primary_conninfo = '${primary.url}?application_name=walproposer'`);
  await query(standbys[1].url, "SELECT pg_reload_conf()");
  await eventually(
    async () =>
      (await lapse.count("pg_stat_replication WHERE application_name = 'walproposer' AND state = 'streaming'")) === 1,
  );
  for (const { url } of standbys) await query(url, "SELECT pg_wal_replay_pause()");
  await eventually(async () => {
    await lapse.sql("UPDATE item SET note = 'writing'");
    return (await lapse.count("pg_stat_replication WHERE replay_lag > interval '1.5 seconds'")) === 3;
  });
  await lapse.expire();
  await lapse.expectLeft([]);
  await lapse.condition("RetentionPolicy", "items", "OnTime", "OnTime");
});

// Neither extension is packaged for these tests. These tables stand in for the catalogs in which they list theirs.
test.concurrent.each([
  [
    "TimescaleDB",
    `CREATE SCHEMA _timescaledb_catalog; GRANT USAGE ON SCHEMA _timescaledb_catalog TO PUBLIC;
     CREATE TABLE _timescaledb_catalog.hypertable AS SELECT 'public'::name AS schema_name, 'item'::name AS table_name;
     GRANT SELECT ON _timescaledb_catalog.hypertable TO PUBLIC`,
  ],
  [
    "Citus",
    `CREATE TABLE pg_dist_partition AS SELECT 'item'::regclass AS logicalrelid; GRANT SELECT ON pg_dist_partition TO PUBLIC;
     ALTER TABLE pg_dist_partition SET SCHEMA pg_catalog`,
  ],
])("a table of %s is refused by name, and so is a part of it", async (extension, catalog) => {
  const lapse = await tablesForTest(`${ITEM} CREATE TABLE chunk () INHERITS (item); CREATE TABLE other (LIKE item)`);
  await query(asSuperuser(lapse.storeUrl()), catalog);
  for (const name of ["item", "chunk"])
    expect((await lapse.expire({ name }, "UnsupportedTable")).message).toContain(extension);
  await lapse.expire({ name: "other" });
  await lapse.expectLeft([1]);
});

test.concurrent("plan works before Lapse is installed, and it and status count by table and name what outlives a row", async () => {
  const url = await createDatabase(inject("postgresUrl"));
  await query(
    url,
    `CREATE TABLE item (id int PRIMARY KEY, at timestamptz, scan oid, state int); CREATE TABLE history (id int);
     CREATE TABLE line (item_id int REFERENCES item); INSERT INTO item VALUES (1, ${OLD}, NULL, 1); INSERT INTO line VALUES (1), (1);
     CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO history VALUES (OLD.item_id); RETURN OLD; END $$;
     CREATE TRIGGER keep_history AFTER DELETE ON line FOR EACH ROW EXECUTE FUNCTION copy()`,
  );
  const table = { cascade: ["line"], where: [{ column: "state", operator: "In", values: [1] }] };
  const manifests = [
    { kind: "RetentionPolicy", spec: tableSpec(table) },
    { kind: "RetentionPolicy", spec: { messages: { maxAge: "1d" } } },
    { kind: "LegalHold", spec: { reason: "Order 1", subjects: { accounts: ["ann"] } } },
  ].map((each, index) => ({ apiVersion: "lapse.dev/v1", metadata: { name: `n${index}` }, ...each }));
  const file = join(scratchFolder("plan"), "all.json");
  writeFileSync(file, JSON.stringify({ items: manifests }));
  const { code, output } = await runLapse(["plan", "-f", file, "--database-url", url]);
  expect(code, output).toBe(0);
  for (const words of ["1 in public.item, 2 in public.line", "keep_history"]) expect(output).toContain(words);
  expect(await query(url, "SELECT FROM pg_namespace WHERE nspname LIKE 'lapse%'")).toEqual([]);

  const lapse = await tablesForTest("SELECT 1", { stores: { default: { url } } });
  expect(await lapse.policy("items", tableSpec(table, { dryRun: true }), { reason: "DryRun" })).toMatchObject({
    wouldDestroyByTable: { "public.item": 1, "public.line": 2 },
    warnings: [expect.stringContaining("keep_history")],
  });
  await eventually(async () => /chat +items +DryRun +3\n/.test((await lapse.cli("status")).stdout));
});

test.concurrent("what suggest prints is enough: its grants and indexes run, and its policies are dry runs that count", async () => {
  const owner = await createDatabase(inject("postgresUrl"));
  const role = `lapse_${randomBytes(4).toString("hex")}`;
  await query(
    asSuperuser(owner),
    `CREATE ROLE ${role} LOGIN; GRANT CREATE ON DATABASE ${new URL(owner).username} TO ${role}`,
  );
  await query(
    owner,
    `CREATE TABLE "Events" (id bigint PRIMARY KEY, user_id int, updated_at timestamptz, created_at timestamp, pad char(600) DEFAULT '');
     INSERT INTO "Events" SELECT n, n, now(), CASE WHEN n <= 5 THEN '2001-01-01' ELSE now() END FROM generate_series(1, 9000) n;
     CREATE TABLE tag (event_id bigint REFERENCES "Events" ON DELETE CASCADE); INSERT INTO tag VALUES (1);
     CREATE TABLE session (token text, expires_at bigint); INSERT INTO session VALUES ('a', 1500000000000);
     CREATE TABLE person (name text, birth_date date)`,
  );
  const { stdout, code } = await runLapse(["suggest", "--database-url", owner, "--role", role, "-n", "chat"]);
  expect(code).toBe(0);
  expect(await query(owner, "SELECT FROM pg_namespace WHERE nspname LIKE 'lapse%'")).toEqual([]);
  const manifests = parseAllDocuments(stdout).map((document) => document.toJS());
  expect(manifests.map(({ spec }) => spec.table)).toEqual([
    {
      name: 'public."Events"',
      clock: { column: "created_at", timeZone: "UTC" },
      maxAge: "365d",
      subjects: { accounts: ["user_id"], records: ["id"] },
      cascade: ["public.tag"],
    },
    { name: "public.session", clock: { column: "expires_at", unit: "ms" }, maxAge: "0s", subjects: {} },
  ]);
  for (const statement of statementsIn(stdout)) await query(owner, statement);

  const lapse = await lapseForTest({
    stores: { default: { url: owner.replace(/\/\/[^@]+@/, `//${role}@`), sources: ["table"], backupRole: "none" } },
    settings: { keys: undefined },
  });
  writeFileSync(join(lapse.folder, "suggested.yaml"), stdout);
  expect((await runLapse(["validate", join(lapse.folder, "suggested.yaml")])).code).toBe(0);
  const counts = [];
  for (const { metadata, spec } of manifests)
    counts.push((await lapse.policy(metadata.name, spec, { reason: "DryRun" })).wouldDestroy);
  expect(counts).toEqual([6, 1]);
  await lapse.policy("events", { ...manifests[0].spec, dryRun: false });
  await eventually(async () => (await query(owner, 'SELECT FROM "Events"')).length === 8995);
});
