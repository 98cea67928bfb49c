import { expect, inject, test } from "vitest";
import { lapseForTest } from "../../support/lapse.ts";
import { createDatabase, query } from "../../support/postgres.ts";
import { OLD, tableTenant } from "./tables.ts";

/** A tenant in a database that has these settings. */
async function tenantWith(settings: Record<string, string>, schema: string) {
  const url = await createDatabase(inject("postgresUrl"));
  const change = async (changed: Record<string, string>) => {
    for (const [name, value] of Object.entries(changed))
      await query(url, `ALTER ROLE CURRENT_USER SET ${name} = '${value}'`);
  };
  await change(settings);
  const lapse = await lapseForTest({ stores: { default: { url } } });
  return { ...(await tableTenant(lapse, schema)), change };
}

test("a partition is not dropped early where the zone's abbreviation is also another's", async () => {
  // Before version 18, Postgres reads Ireland's IST as Israel's, which is an hour earlier.
  const tenant = await tenantWith(
    { datestyle: "SQL, DMY", timezone: "Europe/Dublin" },
    `CREATE TABLE item (id int, at timestamptz) PARTITION BY RANGE (at);
     CREATE TABLE spring PARTITION OF item FOR VALUES FROM ('2020-03-01Z') TO ('2020-06-01Z');
     CREATE TABLE summer PARTITION OF item FOR VALUES FROM ('2020-06-01Z') TO ('2020-07-01Z');
     INSERT INTO item VALUES (1, '2020-04-01Z'), (2, '2020-06-30 23:59:00Z')`,
  );
  const seconds = Math.round((Date.now() - Date.parse("2020-06-30T23:59Z")) / 1000) + 25 * 60;
  await tenant.expire({ dropPartitions: true, maxAge: `${seconds}s` });
  await tenant.expectLeft([], "(SELECT relid AS id FROM pg_partition_tree('item') WHERE relid::text = 'spring') parts");
  await tenant.expectStatus({ due: 0 });
  await tenant.sql("INSERT INTO item VALUES (3, '2020-06-02Z')");
  await tenant.expectLeft([2]);
});

test("rows are restored whole, whatever the styles and the zone were at the delete and are at the restore", async () => {
  const odd = { intervalstyle: "sql_standard", bytea_output: "escape", extra_float_digits: "-3", array_nulls: "off" };
  const tenant = await tenantWith(
    { ...odd, datestyle: "SQL, DMY", timezone: "Asia/Shanghai", xmloption: "document", quote_all_identifiers: "on" },
    `CREATE TABLE item AS SELECT 1 AS id, ${OLD} AS at, date '2020-03-04' AS day, -interval '1 day 2 hours' AS span, '\\x00ff'::bytea AS bytes,
       1 / 3::float8 AS third, ARRAY[now(), NULL] AS times, tstzrange(now(), NULL) AS since;
     CREATE TABLE before AS TABLE item`,
  );
  await tenant.expire({ undoFor: "1h" });
  await tenant.expectLeft([]);
  await tenant.expire({ undoFor: "1h", maxAge: "900d" });
  await tenant.change({ datestyle: "Postgres, MDY", timezone: "America/Chicago", intervalstyle: "iso_8601" });
  expect(await tenant.cli("restore", "items")).toMatchObject({ code: 0 });
  expect(await tenant.ids("(TABLE item INTERSECT TABLE before) same")).toEqual([1]);
});

test("a policy's expression reads a date as the database does: in its zone, and day first", async () => {
  const tenant = await tenantWith(
    { datestyle: "German, DMY", timezone: "Asia/Tokyo" },
    "CREATE TABLE item (id int, made text); INSERT INTO item VALUES (1, '01/12/2020 03:00'), (2, '12/01/2020 03:00'), (3, '12/01/2020 13:00')",
  );
  await tenant.expire({ clock: undefined, maxAge: undefined, condition: "made::timestamptz < '2020-01-12 00:00Z'" });
  await tenant.expectLeft([1, 3]);
});
