import { chownSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, onTestFinished, test } from "vitest";
import { openPostgres } from "../../engine/db/postgres.sql.ts";
import { type LapseOptions, lapseForTest } from "../support/lapse.ts";
import { connect, createDatabase, POSTGRES_15, query, startPostgres, UNPRIVILEGED } from "../support/postgres.ts";
import { eventually, freePort, scratchFolder, start } from "../support/processes.ts";

/** Messages, sync, a table with a dependent and a blocked row, a hold and its release, the sweep and the audit log. */
async function expectEverythingToWork(options: LapseOptions) {
  const lapse = await lapseForTest({
    ...options,
    settings: { keys: { colocate: true } },
    policies: { default: { messages: { maxAge: "1s" } } },
  });
  await lapse.sql(`CREATE TABLE item (id int PRIMARY KEY, at timestamp, owner text); CREATE TABLE line (item_id int REFERENCES item);
    CREATE TABLE note (item_id int REFERENCES item); INSERT INTO item SELECT n, '2020-01-01', 'owner-' || n FROM generate_series(1, 600) n;
    INSERT INTO line SELECT id FROM item; INSERT INTO note VALUES (2)`);
  await lapse.hold("case", { subjects: { accounts: ["owner-1"] } });
  const table = {
    name: "item",
    clock: { column: "at", timeZone: "UTC" },
    maxAge: "1d",
    subjects: { accounts: ["owner"] },
    cascade: ["line"],
  };
  await lapse.policy("items", { table, guard: { maxPercent: 100 } });
  await lapse.call("bob", "PUT", "/v1/devices/phone");
  for (const sender of ["owner-1", "alice"]) {
    await lapse.conversation(sender, [sender, "bob"]);
    await lapse.send(sender, sender);
  }
  const left = async () =>
    [await lapse.count("item"), await lapse.count("lapse.messages"), await lapse.countKeys()].join();
  await eventually(async () => (await left()) === "2,1,1");
  await eventually(async () => (await lapse.status("LegalHold", "case")).preserved === 2);
  await eventually(async () => (await lapse.status("RetentionPolicy", "items")).blocked === 1);
  const { events } = (await lapse.call("bob", "GET", "/v1/sync?deviceId=phone")).body;
  expect(events.map(({ type }) => type).sort()).toEqual([
    "message.delete",
    "message.delete",
    "message.new",
    "message.new",
  ]);
  await lapse.release("case");
  await eventually(async () => (await left()) === "1,0,0");
  expect(await lapse.sweep()).toMatchObject([{ errors: [], wrongDeadlines: 0 }]);
  expect(JSON.parse((await lapse.cli("audit", "verify", "-o", "json")).stdout)).toMatchObject([
    { receipts: 601, problems: [] },
  ]);
  expect(lapse.logs.filter((line) => !line.includes('"info"'))).toEqual([]);
}

/** The URL of a new database, through PgBouncer in transaction mode. */
async function behindPgBouncer(poolSize: number) {
  const direct = new URL(await createDatabase(inject("postgresUrl")));
  const [folder, port] = [scratchFolder("pgbouncer"), await freePort()];
  if (UNPRIVILEGED.uid) chownSync(folder, UNPRIVILEGED.uid, UNPRIVILEGED.gid);
  const settings = [
    "[databases]",
    `${direct.username} = host=127.0.0.1 port=${direct.port} user=${direct.username}`,
    "[pgbouncer]",
    ...[
      "listen_addr = 127.0.0.1",
      `listen_port = ${port}`,
      "unix_socket_dir =",
      "auth_type = any",
      "pool_mode = transaction",
      `default_pool_size = ${poolSize}`,
    ],
  ];
  writeFileSync(join(folder, "pgbouncer.ini"), settings.join("\n"));
  const pooler = start("pgbouncer", ["pgbouncer.ini"], { ...UNPRIVILEGED, cwd: folder });
  onTestFinished(() => pooler.stop("SIGKILL"));
  const url = `postgres://${direct.username}@127.0.0.1:${port}${direct.pathname}`;
  await eventually(() => query(url, "SELECT 1"));
  return url;
}

test("everything works through PgBouncer in transaction mode", async () => {
  await expectEverythingToWork({ stores: { default: { url: await behindPgBouncer(4) } } });
});

test("behind PgBouncer every statement has Lapse's settings, and its other clients keep theirs", async () => {
  const url = await behindPgBouncer(1);
  // The pool has one session, which every client shares.
  const other = await connect(url);
  onTestFinished(() => other.end());
  await other.query("SET jit = on; SET bytea_output = escape");
  const database = openPostgres({ url, poolSize: 2 });
  onTestFinished(database.close);
  const settings = "SELECT current_setting('jit') AS jit, 'a'::bytea::text AS bytes";
  expect(await database.query(settings)).toEqual([{ jit: "off", bytes: "\\x61" }]);
  expect(await database.transaction((tx) => tx.query(settings))).toEqual([{ jit: "off", bytes: "\\x61" }]);
  expect((await other.query(settings)).rows).toEqual([{ jit: "on", bytes: "a" }]);
});

test("on a direct connection no statement is compiled", async () => {
  const url = await createDatabase(inject("postgresUrl"));
  await query(url, "ALTER ROLE CURRENT_USER SET jit = on");
  const database = openPostgres({ url, poolSize: 2 });
  onTestFinished(database.close);
  expect(await database.query("SHOW jit")).toEqual([{ jit: "off" }]);
});

test("everything works on Postgres 15", async () => {
  const server = await startPostgres({ programs: POSTGRES_15 });
  onTestFinished(server.stop);
  expect((await query(server.url, "SHOW server_version"))[0].server_version).toMatch(/^15\./);
  await expectEverythingToWork({ serverUrl: server.url });
});
