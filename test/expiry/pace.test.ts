import { expect, inject, onTestFinished, test } from "vitest";
import { readLoad } from "../../engine/expiry/pace.sql.ts";
import { FULL_PACE, nextPace } from "../../engine/expiry/pace.ts";
import { OLD, tablesForTest } from "../sources/table/tables.ts";
import { connect, createDatabase, query, startPostgres } from "../support/postgres.ts";
import { eventually, scratchFolder, start } from "../support/processes.ts";

const CALM = { active: 0, waiting: 0, replicaLag: 0, hidesReplicas: false, archiveLag: 0, slotLag: 0, commit: 1 };
const after = (loads: object[], from = FULL_PACE, every = 100) =>
  loads.reduce<typeof FULL_PACE>((pace, load) => nextPace(pace, { ...CALM, ...load }, every, 30_000), from);
const items = (rows: number) => `CREATE TABLE item (id int PRIMARY KEY, at timestamptz); CREATE INDEX ON item (at);
  INSERT INTO item SELECT n, ${OLD} + n * interval '1 second' FROM generate_series(1, ${rows}) n`;

test.each([
  ["Sessions", { active: 2 }],
  ["LockWaits", { active: 1, waiting: 1 }],
  ["ReplicaLag", { replicaLag: 10_000 }],
  ["WalArchive", { archiveLag: 1e9 }],
  ["ReplicationSlot", { slotLag: 1e9 }],
  ["SlowCommits", { commit: 500 }],
])("%s slows a backlog at once and never to nothing, and it recovers gradually", (signal, load) => {
  const slowed = after([load]);
  expect(slowed.signal).toBe(signal);
  expect(slowed.share).toBeLessThan(0.5);
  expect(after(Array(100).fill(load)).share).toBeGreaterThan(0);
  expect(after(Array(10).fill({}), slowed)).toMatchObject({
    signal,
    share: expect.toSatisfy((share) => share > slowed.share),
  });
  expect(after(Array(300).fill({}), slowed).signal).toBeUndefined();
});

test("one session that is seen now and then slows nothing, and one that stays does", () => {
  expect(after([{ active: 1 }, ...Array(30).fill({}), { active: 1 }]).signal).toBeUndefined();
  expect(after([{ active: 1 }, { active: 1 }]).signal).toBe("Sessions");
});

test("a role with no rights sees another's statements, lock waits, archive and slots, and status says what it gives way to and what it cannot see", async () => {
  const postgres = await startPostgres({ settings: { archive_mode: "on", archive_command: "false" } });
  onTestFinished(postgres.stop);
  const lapse = await tablesForTest(items(200_000), { serverUrl: postgres.url, worker: false });
  const load = () => readLoad(lapse.engine.stores.get("default"));
  await eventually(
    async () => expect(await load()).toMatchObject({ active: 0, waiting: 0, slotLag: 0, hidesReplicas: false }) ?? true,
  );

  const url = await createDatabase(postgres.url);
  const [first, second] = [await connect(url), await connect(url)];
  await first.query("SELECT pg_advisory_lock(1)");
  const waiting = second.query("SELECT pg_advisory_lock(1)");
  await eventually(async () => expect(await load()).toMatchObject({ active: 1, waiting: 1 }) ?? true);
  await query(postgres.url, "SELECT pg_create_physical_replication_slot('reader', true)");
  const reader = start("pg_receivewal", ["-d", postgres.url, "-D", scratchFolder("wal"), "--slot=reader"]);
  onTestFinished(() => reader.stop("SIGKILL"));
  await eventually(async () => (await load()).hidesReplicas);
  reader.child.kill("SIGSTOP");
  for (let segment = 0; segment < 3; segment++)
    await query(postgres.url, `CREATE TABLE t${segment} (); SELECT pg_switch_wal()`);
  await eventually(async () => (await load()).archiveLag > 16e6 && (await load()).slotLag > 16e6);

  await lapse.expire();
  lapse.startWorker();
  const said = await eventually(async () => {
    const { stdout } = await lapse.cli("status");
    return stdout.includes("slowed by") && stdout;
  });
  expect(said).toMatch(/give way to sessions that wait for locks.*leaves out replica lag.*slowed by LockWaits/s);
  await first.end();
  await waiting;
  await second.end();
});

test("deletes wait while throttleQuery is true, and status says so. One that fails is left out, and named", async () => {
  const url = await createDatabase(inject("postgresUrl"));
  await query(url, "CREATE TABLE switch AS SELECT unnest(ARRAY[false, true]) AS is_busy");
  const stores = { default: { url, throttleQuery: "SELECT is_busy FROM switch;" } };
  const lapse = await tablesForTest(items(3), { stores });
  await lapse.expire();
  await lapse.condition("RetentionPolicy", "items", "OnTime", "Throttled");
  expect([(await lapse.cli("status", "--check")).code, await lapse.ids()]).toEqual([1, [1, 2, 3]]);
  await lapse.sql("UPDATE switch SET is_busy = false");
  await lapse.expectLeft([]);
  await lapse.sql(`DROP TABLE switch; INSERT INTO item VALUES (4, ${OLD})`);
  await lapse.expectLeft([]);
  const { code, stdout } = await lapse.cli("status", "--check");
  expect([code, stdout]).toEqual([1, expect.stringMatching(/leaves out throttleQuery, which fails: .*switch/)]);
});
