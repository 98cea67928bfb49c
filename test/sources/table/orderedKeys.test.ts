import { expect, test } from "vitest";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { tableTenant } from "./tables.ts";

const lapse = lapseForFile({ settings: { keys: undefined } });
const DAY = 86_400_000;
const EPOCH = "2015-01-01T00:00:00Z";
const SNOWFLAKE = { clock: { column: "key", unit: "ms", epoch: EPOCH, shift: 22 } };

function uuidAt(daysAgo: number, version = 7) {
  return `${(Date.now() - daysAgo * DAY).toString(16).padStart(12, "0")}${version}fffbfffffffffffffff`;
}

const snowflakeAt = (daysAgo: number) => (BigInt(Date.now() - daysAgo * DAY - Date.parse(EPOCH)) << 22n) | 0x3fffffn;
const table = (type: string, keys: unknown[]) => `CREATE TABLE item (key ${type} PRIMARY KEY, id int);
  INSERT INTO item VALUES ${keys.map((key, index) => `('${key}', ${index + 1})`)};`;

test("a UUID of version 7 is a clock, and one of any other version never expires, however old it looks", async () => {
  const tenant = await tableTenant(
    lapse,
    table("uuid", [uuidAt(90.001), uuidAt(89.999), uuidAt(500, 4), "0".repeat(32)]),
  );
  await tenant.expire({ clock: { column: "key" } });
  await tenant.expectLeft([2, 3, 4]);
  await tenant.expectStatus({ due: 0, blockedBy: { ClockBefore1971: 2 }, forecast: { nextHour: 1 } });
  // The table has gone idle by now, and its probe has to notice this.
  await tenant.sql(`INSERT INTO item VALUES ('${uuidAt(100)}', 5)`);
  await tenant.expectLeft([2, 3, 4]);
});

test("a table with no UUID of version 7 says so", async () => {
  const tenant = await tableTenant(lapse, table("uuid", [uuidAt(500, 4), "f".repeat(32)]));
  await tenant.expire({ clock: { column: "key" } });
  expect((await tenant.onTime("UnusableClock")).message).toContain("version 7");
  expect(await tenant.ids()).toEqual([1, 2]);
});

test("an integer with an epoch and a shift is a clock, and one with no time in it never expires", async () => {
  const tenant = await tableTenant(
    lapse,
    table("bigint", [snowflakeAt(90.001), snowflakeAt(89.999), 0, -1, 12_345, 2n ** 63n - 1n]),
  );
  await tenant.expire(SNOWFLAKE);
  await tenant.expectLeft([2, 3, 4, 5, 6]);
  await tenant.expectStatus({ due: 0, blockedBy: { ClockBefore1971: 3 }, forecast: { nextHour: 1 } });
});

test("the primary key serves as a large table's index, and a minimum reads the same clock", async () => {
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE item (key bigint PRIMARY KEY, id int, filler text); INSERT INTO item VALUES (${snowflakeAt(300)}, 0), (${snowflakeAt(100)}, 1);
     INSERT INTO item SELECT ${snowflakeAt(1)} + n, 2, repeat('x', 1000) FROM generate_series(1, 5000) n`,
  );
  await tenant.minimum({ minAge: "200d", table: { name: "~.item", ...SNOWFLAKE } });
  await tenant.expire(SNOWFLAKE);
  await tenant.expectLeft([1], "item WHERE id < 2");
  await tenant.expectStatus({ due: 0, retained: 1 });
});

test("a partition of UUIDs is dropped only if every one of them has a time", async () => {
  const bound = (daysAgo: number) => `'${uuidAt(daysAgo).slice(0, 12).padEnd(32, "0")}'`;
  const [first, second, third, fourth] = [400, 300, 200, 0].map(bound);
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE item (key uuid PRIMARY KEY, id int) PARTITION BY RANGE (key);
     CREATE TABLE old PARTITION OF item FOR VALUES FROM (${first}) TO (${second}); CREATE TABLE mixed PARTITION OF item FOR VALUES FROM (${second}) TO (${third});
     CREATE TABLE young PARTITION OF item FOR VALUES FROM (${third}) TO (${fourth});
     INSERT INTO item VALUES ('${uuidAt(350)}', 1), ('${uuidAt(250)}', 2), ('${uuidAt(250, 4)}', 3), ('${uuidAt(10)}', 4)`,
  );
  await tenant.expire({ clock: { column: "key" }, dropPartitions: true });
  await tenant.expectLeft([3, 4]);
  expect(await tenant.sql("SELECT to_regclass('old') AS old")).toEqual([{ old: null }]);
});

test("an epoch on a clock that is no integer is refused", async () => {
  const tenant = await tableTenant(lapse, table("uuid", [uuidAt(1)]));
  const { message } = await tenant.expire({ clock: { column: "key", epoch: EPOCH } }, { reason: "UnusableClock" });
  expect(message).toContain("takes no clock.epoch");
});
