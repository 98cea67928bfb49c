import { expect, test } from "vitest";
import { connect } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";
import { OLD, tablesForTest } from "./tables.ts";

test("rows go at their age, and NULL, infinity and unset clocks never do", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int, at timestamptz);
    INSERT INTO item VALUES (1, ${OLD}), (2, now() - interval '89 days'), (3, NULL), (4, 'infinity'), (5, '-infinity'),
      (6, '0001-01-01'), (7, 'epoch'), (8, now() - interval '2160 hours' + interval '2 seconds')`);
  await lapse.expire();
  await lapse.expectLeft([2, 3, 4, 5, 6, 7]);
  await lapse.expectStatus({ due: 0, blocked: 3, blockedBy: { ClockBefore1971: 3 } });
  expect(
    await lapse.sql("SELECT sum((detail->>'records')::int)::int AS n FROM lapse.audit WHERE kind = 'receipt'"),
  ).toEqual([{ n: 2 }]);
});

test.each([
  ["ms", 1, "ClockBefore1971"],
  ["s", 1000, "ClockFarAhead"],
])("unit %s on a column of the other unit deletes nothing, and status says so", async (unit, factor, reason) => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int, at bigint);
    INSERT INTO item VALUES (1, extract(epoch FROM ${OLD}) * ${factor}), (2, extract(epoch FROM now()) * ${factor})`);
  await lapse.expire({ clock: { column: "at", unit } });
  expect((await lapse.condition("RetentionPolicy", "items", "OnTime", reason)).message).toContain("clock.unit");
  await lapse.expectLeft([1, 2]);
  await lapse.expire({ clock: { column: "at", unit: unit === "s" ? "ms" : "s" } });
  await lapse.expectLeft([2]);
});

test("the same rows go whatever the server's and the process's zones are", async () => {
  const lapse = await tablesForTest(
    `CREATE TABLE item (id int, at timestamp); CREATE TABLE day (id int, at date);
     INSERT INTO item SELECT n, (now() AT TIME ZONE 'Asia/Tokyo') + n * interval '1 hour' - interval '30 minutes' FROM generate_series(-2, 2) n;
     INSERT INTO day SELECT n, ((now() + interval '1 minute') AT TIME ZONE 'Asia/Tokyo')::date + n FROM generate_series(-2, 1) n WHERE n <> -1;
     DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET timezone = ''Pacific/Kiritimati''', current_database()); END $$`,
    { worker: false },
  );
  await lapse.expire({ clock: { column: "at", timeZone: "Asia/Tokyo" }, maxAge: "0s" });
  await lapse.policy("days", {
    table: { name: "day", clock: { column: "at", timeZone: "Asia/Tokyo" }, maxAge: "0s", subjects: {} },
  });
  lapse.spawn(["worker"], { env: { ...process.env, TZ: "America/Adak" } });
  await lapse.expectLeft([1, 2]);
  await lapse.expectLeft([0, 1], "day");
});

test("an ambiguous local time is its later instant, and a date is the end of its day", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int PRIMARY KEY, at timestamp, day date);
    INSERT INTO item VALUES (1, '2105-11-01 01:30', '2105-07-01')`);
  const deadline = async () => JSON.parse((await lapse.cli("explain", "1", "-o", "json")).stdout)[0].hideAt;
  await lapse.expire({ clock: { column: "at", timeZone: "America/New_York" }, maxAge: "0s" });
  expect(await deadline()).toBe("2105-11-01T06:30:00.000Z");
  await lapse.expire({ clock: { column: "day", timeZone: "America/New_York" }, maxAge: "0s" });
  expect(await deadline()).toBe("2105-07-02T04:00:00.000Z");
});

test("a row whose clock or subject changes while a batch runs is judged as it then is", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int, at timestamptz, owner text);
    INSERT INTO item SELECT n, ${OLD}, 'free' FROM generate_series(1, 4) n`);
  await lapse.hold("case", { subjects: { accounts: ["held"] } });
  const application = await connect(lapse.storeUrl());
  await application.query(
    "BEGIN; UPDATE item SET at = now() WHERE id = 1; UPDATE item SET owner = 'held' WHERE id = 2; UPDATE item SET id = 3 WHERE id = 3",
  );
  await lapse.expire({ subjects: { accounts: ["owner"] } });
  await eventually(async () => (await lapse.ids()).length === 3);
  await application.query("COMMIT");
  await application.end();
  await lapse.expectLeft([1, 2]);
});

test("a row inserted with an old clock goes, though the scan has passed it", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int, at timestamptz); INSERT INTO item VALUES (1, ${OLD})`);
  await lapse.expire();
  await lapse.expectLeft([]);
  await lapse.sql("INSERT INTO item VALUES (2, '1999-01-01')");
  await eventually(async () => (await lapse.ids()).length === 0);
});

test("policies with different tests share a table, and their values stay values", async () => {
  const lapse = await tablesForTest(`CREATE TYPE state AS ENUM ('open', 'closed', 'void');
    CREATE TABLE item (id int, at timestamptz, state state, note text, done boolean);
    INSERT INTO item VALUES (1, ${OLD}, 'closed', 'x', true), (2, ${OLD}, 'open', 'x', true), (3, ${OLD}, NULL, NULL, true),
      (4, now() - interval '2 days', 'void', $$'); DROP TABLE item; --$$, true), (5, now() - interval '2 days', 'void', 'x', true),
      (6, ${OLD}, 'closed', 'x', false)`);
  await lapse.expire({
    where: [
      { column: "state", operator: "NotIn", values: ["open"] },
      { column: "done", operator: "In", values: [true] },
    ],
  });
  const where = [
    { column: "note", operator: "In", values: ["'); DROP TABLE item; --"] },
    { column: "state", operator: "IsNotNull" },
  ];
  await lapse.policy("odd", { table: { name: "item", clock: { column: "at" }, maxAge: "1d", subjects: {}, where } });
  await lapse.expectLeft([2, 3, 5, 6]);
  expect(
    (await lapse.expire({ where: [{ column: "state", operator: "In", values: ["Closed"] }] }, "InvalidValue")).message,
  ).toContain('"Closed"');
});

test("deleting a policy stops a table's expiry, and lengthening it reaches every row", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int, at timestamptz); INSERT INTO item VALUES (1, ${OLD})`, {
    worker: false,
  });
  await lapse.expire();
  await lapse.expire({ maxAge: "200d" });
  await lapse.expectLeft([1]);
  await lapse.expire();
  lapse.cluster.remove("RetentionPolicy", "chat", "items");
  await eventually(async () => (await lapse.count("lapse.policies WHERE retired_at IS NOT NULL")) === 1);
  await lapse.expectLeft([1]);
});

test("local clocks that fall just before 1971 do not stall the scan", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int, at timestamp);
    INSERT INTO item SELECT n, CASE WHEN n <= 5000 THEN timestamp '1971-01-01' ELSE '2000-01-01' END FROM generate_series(1, 5001) n`);
  await lapse.expire({ clock: { column: "at", timeZone: "Asia/Tokyo" } });
  await eventually(async () => (await lapse.count("item")) === 5000);
  expect(await lapse.count("item WHERE id = 5001")).toBe(0);
});
