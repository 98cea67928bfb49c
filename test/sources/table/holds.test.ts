import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { eventually } from "../../support/processes.ts";
import { OLD, tableSpec, tablesForTest } from "./tables.ts";

test("subjects match as values of their column's type", async () => {
  const uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
  const lapse = await tablesForTest(`CREATE DOMAIN big AS bigint;
    CREATE SCHEMA "Sales"; CREATE TABLE "Sales"."Order ""Lines""" (id int, "Made At" timestamptz DEFAULT ${OLD}, u uuid, b big, n numeric, t text, c char(8), a int[], ip inet, j jsonb);
    INSERT INTO "Sales"."Order ""Lines""" (id, u, b, n, t, c, a, ip, j) VALUES
      (1, '${uuid}', NULL, NULL, NULL, NULL, NULL, NULL, NULL), (2, NULL, 9007199254740993, NULL, NULL, NULL, NULL, NULL, NULL),
      (3, NULL, NULL, 10.50, NULL, NULL, NULL, NULL, NULL), (4, NULL, NULL, NULL, ' Ann ', NULL, NULL, NULL, NULL),
      (5, NULL, NULL, NULL, NULL, 'ann', NULL, NULL, NULL), (6, NULL, NULL, NULL, NULL, NULL, '{1,NULL,7}', NULL, NULL),
      (7, NULL, NULL, NULL, NULL, NULL, NULL, '::1', NULL), (8, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '"ann"'),
      (9, gen_random_uuid(), 9007199254740992, 105, 'Anne', 'anna', '{8}', '::2', '"bo"'), (10, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)`);
  await lapse.hold("case", {
    subjects: { accounts: [uuid.toUpperCase(), "9007199254740993", "10.500", "ann", "007", "0:0::1", "typo"] },
    window: { from: "2001-01-01T00:00:00Z", until: "2001-01-02T00:00:00Z" },
  });
  const name = '"Sales"."Order ""Lines"""';
  await lapse.expire({
    name,
    clock: { column: "Made At" },
    subjects: { accounts: ["u", "b", "n", "t", "c", "a", "ip", "j"] },
  });
  await lapse.expectLeft([1, 2, 3, 4, 5, 6, 7, 8], name);
  await lapse.expectStatus({ held: 8, due: 0 });
  await eventually(
    async () =>
      expect(await lapse.status("LegalHold", "case")).toMatchObject({ preserved: 8, unmatched: ["accounts: typo"] }) ??
      true,
  );
  await lapse.release("case");
  await lapse.expectLeft([], name);
});

test("of two partitions' first rows, one due and one held, only the due one goes", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int, at timestamptz, owner int) PARTITION BY LIST (id);
    CREATE TABLE item_1 PARTITION OF item FOR VALUES IN (1); CREATE TABLE item_2 PARTITION OF item FOR VALUES IN (2);
    INSERT INTO item VALUES (1, ${OLD}, 1), (2, ${OLD}, 2)`);
  await lapse.hold("case", { subjects: { accounts: [2] } });
  await lapse.expire({ subjects: { accounts: ["owner"] } });
  await lapse.expectLeft([2]);
});

test("held rows that all share one clock hide no due row behind them, and are not locked again and again", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int, at date, owner int); CREATE INDEX ON item (at);
    INSERT INTO item SELECT n, '2020-01-01', CASE WHEN n <= 30000 THEN n % 3 ELSE 9 END FROM generate_series(1, 30100) n`);
  await lapse.hold("case", { subjects: { accounts: [0, 1, 2] } });
  await lapse.expire({ clock: { column: "at", timeZone: "UTC" }, subjects: { accounts: ["owner"] } });
  await eventually(async () => (await lapse.count("item")) === 30_000);
  expect(await lapse.count("item WHERE owner = 9")).toBe(0);
  expect(await lapse.count("item WHERE xmax::text <> '0'")).toBeLessThanOrEqual(250);
});

test("a hold that cannot reach a table is not Complete, and a column that it relies on cannot be taken away", async () => {
  const lapse = await tablesForTest("CREATE TABLE item (id int, at timestamptz, owner text)");
  await lapse.expire({ subjects: { records: ["id"] } });
  await lapse.hold("case", { subjects: { accounts: ["ann"] } });
  expect((await lapse.condition("LegalHold", "case", "Complete", "TableOutOfReach")).message).toContain("items");
  expect(lapse.engine.metrics.readings()).toContainEqual({
    name: "lapse_hold_complete",
    labels: { tenant: "chat", hold: (await lapse.cluster.get("LegalHold", "chat", "case")).metadata.uid },
    value: 0,
  });
  await lapse.expire({ subjects: { accounts: ["owner"] } });
  await lapse.condition("LegalHold", "case", "Complete", "Complete");
  await lapse.expire({ subjects: {} }, "HoldReliesOnColumn");
  lapse.cluster.remove("RetentionPolicy", "chat", "items");
  await eventually(async () => (await lapse.count("lapse.policies WHERE retired_at IS NOT NULL")) === 1);
  await lapse.expire({ subjects: {} }, "HoldReliesOnColumn");
  await lapse.policy("theirs", tableSpec({}), { namespace: "other", reason: "OtherNamespace" });
});

test("an export has each held row once, exactly, with its dependents; no receipt or log has a subject", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id bigint PRIMARY KEY, at timestamptz, email text, kind text);
    CREATE TABLE line (id int, item_id bigint REFERENCES item);
    INSERT INTO item VALUES (9007199254740993, ${OLD}, 'held@example.com', 'a'), (2, ${OLD}, 'gone@example.com', 'a'), (3, now(), 'held@example.com', 'c');
    INSERT INTO line VALUES (1, 9007199254740993), (2, 2)`);
  await lapse.hold("case", { subjects: { accounts: ["held@example.com"] } });
  for (const kind of ["a", "b"]) {
    await lapse.policy(
      kind,
      tableSpec({
        subjects: { accounts: ["email"], records: ["email"] },
        cascade: ["line"],
        where: [{ column: "kind", operator: "In", values: [kind] }],
      }),
    );
  }
  await lapse.expectLeft(["3", "9007199254740993"]);
  const { code, output } = await lapse.cli("hold", "export", "case", "--out", "out");
  expect(code, output).toBe(0);
  const lines = readFileSync(join(lapse.folder, "out/records-0001.jsonl"), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(lines).toMatchObject([
    { table: "public.item", row: { id: "9007199254740993" }, dependents: [{ table: "public.line", row: { id: "1" } }] },
    { row: { id: "3" }, deadline: null },
  ]);
  expect((await lapse.cli("explain", "gone@example.com")).stdout).toMatch(/^Destroyed at .*\n.*chat\/a, version 1/);
  expect((await lapse.cli("explain", "held@example.com")).stdout).toContain("preserved by the hold case");
  const audit = await lapse.sql(
    "SELECT detail::text || coalesce(encode(receipts, 'escape'), '') AS text FROM lapse.audit",
  );
  expect(JSON.stringify([audit, lapse.logs])).not.toContain("example.com");
});

test("the guard, plan and a dry run count the same rows, dependents too", async () => {
  const lapse =
    await tablesForTest(`CREATE TABLE item (id int PRIMARY KEY, at timestamptz, owner int); CREATE TABLE line (item_id int REFERENCES item);
    INSERT INTO item SELECT n, now() - n * interval '24 hours' + interval '12 hours', n % 10 FROM generate_series(1, 200) n;
    INSERT INTO line SELECT id FROM item, generate_series(1, 2)`);
  await lapse.hold("case", { subjects: { accounts: [0] } });
  const table = { subjects: { accounts: ["owner"] }, cascade: ["line"], maxAge: "100d" };
  expect((await lapse.policy("items", tableSpec(table, { dryRun: true }), { reason: "DryRun" })).wouldDestroy).toBe(
    300,
  );
  const waiting = await lapse.policy("items", tableSpec(table, {}), { reason: "AwaitingApproval" });
  expect(waiting.wouldDestroy).toBe(300);
  const manifest = {
    apiVersion: "lapse.dev/v1",
    kind: "RetentionPolicy",
    metadata: { name: "items", namespace: "chat" },
    spec: tableSpec(table, {}),
  };
  writeFileSync(join(lapse.folder, "items.json"), JSON.stringify(manifest));
  const [planned] = JSON.parse((await lapse.cli("plan", "-f", "items.json", "-o", "json")).stdout);
  expect(planned).toMatchObject({
    outcome: "awaitingApproval",
    withinHour: 300,
    withinDay: 303,
    held: 30,
    total: 600,
    digest: waiting.digest,
  });
  expect(await lapse.count("item")).toBe(200);

  await lapse.policy("items", manifest.spec, { annotations: { "lapse.dev/approve": waiting.digest } });
  await lapse.expectStatus({ held: 10, due: 0, forecast: { nextHour: 0, nextDay: 1 } });
  expect([await lapse.count("item"), await lapse.count("line")]).toEqual([110, 220]);
});

test("a subject is held in a column that ignores case, and whatever kind of space is around it", async () => {
  const lapse =
    await tablesForTest(`CREATE EXTENSION citext; CREATE TABLE item (id int, at timestamptz DEFAULT ${OLD}, owner citext);
    INSERT INTO item (id, owner) VALUES (1, 'Émile'), (2, 'ANN'), (3, U&'bo\\00A0'), (4, 'cy')`);
  await lapse.hold("case", { subjects: { accounts: ["Émile", "Ann", "bo\u00a0"] } });
  await lapse.expire({ subjects: { accounts: ["owner"] } });
  await lapse.expectLeft([1, 2, 3]);
});

test("a subject too large for a column matches nothing there, and still holds in a wider one", async () => {
  const lapse =
    await tablesForTest(`CREATE TABLE item (id int, at timestamptz DEFAULT ${OLD}, small int2, usual int4, big int8);
    INSERT INTO item (id, small, usual, big) VALUES (1, 32767, 0, 0), (2, 0, 32768, 0), (3, 0, 0, 2147483648), (4, -32768, -2147483648, 0)`);
  await lapse.hold("case", { subjects: { accounts: [32767, 32768, 2147483648] } });
  await lapse.expire({ subjects: { accounts: ["small", "usual", "big"] } });
  await lapse.expectLeft([1, 2, 3]);
  await lapse.expectStatus({ held: 3, due: 0 });
});

test("slices that run side by side take every due row once, and leave the held ones", async () => {
  const lapse =
    await tablesForTest(`CREATE TABLE item (id int PRIMARY KEY, at timestamptz, owner int); CREATE INDEX ON item (at);
    INSERT INTO item SELECT n, ${OLD} - n / 3 * interval '1 ms', n % 10000 FROM generate_series(1, 40000) n`);
  await lapse.hold("case", { subjects: { accounts: [7] } });
  await lapse.expire({ subjects: { accounts: ["owner"] }, maxRowsPerSecond: 1_000_000 });
  // On a busy machine the batches shrink.
  await eventually(async () => (await lapse.count("item")) <= 4, 75_000, 250);
  await lapse.expectLeft([7, 10_007, 20_007, 30_007]);
  expect(await lapse.sql("SELECT sum((detail->>'records')::int)::int FROM lapse.audit WHERE kind = 'receipt'")).toEqual(
    [{ sum: 39_996 }],
  );
});

test("JSON is held by any string or number in it", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int, at timestamptz DEFAULT ${OLD}, b jsonb, j json);
    INSERT INTO item (id, b, j) VALUES (1, '["bo", "ann"]', NULL), (2, NULL, '{"to": [{"id": 7}]}'), (3, '{"ann": ["bo", null]}', '[]'), (4, NULL, NULL)`);
  await lapse.hold("case", { subjects: { accounts: ["ann", 7] } });
  await lapse.expire({ subjects: { accounts: ["b", "j"] } });
  await lapse.expectLeft([1, 2]);
  await lapse.expectStatus({ held: 2, due: 0 });
});
