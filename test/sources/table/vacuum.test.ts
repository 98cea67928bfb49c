import { expect, onTestFinished, test } from "vitest";
import { asSuperuser, connect, query } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";
import { OLD, tableSpec, tablesForTest, UNGUARDED } from "./tables.ts";

const ITEMS = `CREATE TABLE item (id int PRIMARY KEY, owner text, at timestamptz) WITH (autovacuum_enabled = false);
  CREATE INDEX by_owner ON item (owner); CREATE INDEX ON item (at);`;

/** Reads pages, which only a superuser may. */
async function inspect(lapse, select: string) {
  const url = asSuperuser(lapse.storeUrl());
  await query(url, "CREATE EXTENSION IF NOT EXISTS pageinspect; CREATE EXTENSION IF NOT EXISTS pg_freespacemap");
  return (await query(url, `SELECT (${select})::float8 AS n`))[0].n;
}

async function vacuumsOf(lapse) {
  return JSON.parse((await lapse.cli("status", "-o", "json")).stdout).vacuums;
}

test("an erased value leaves its table's tuples, index and statistics, once no snapshot needs it", async () => {
  const lapse = await tablesForTest(
    `${ITEMS} INSERT INTO item SELECT n, CASE WHEN n <= 5 THEN 'annabel' ELSE 'other ' || n END, now() FROM generate_series(1, 50) n; ANALYZE item`,
  );
  const traces = async () => [
    await inspect(
      lapse,
      "SELECT count(*) FROM heap_page_items(get_raw_page('item', 0)) WHERE position('annabel' IN t_data) > 0",
    ),
    await inspect(
      lapse,
      "SELECT count(*) FROM bt_page_items('by_owner', 1) WHERE replace(data, ' ', '') ~ encode('annabel', 'hex')",
    ),
    await lapse.count("pg_stats WHERE tablename = 'item' AND most_common_vals::text ~ 'annabel'"),
  ];
  const certified = async () => JSON.parse((await lapse.cli("erasure", "certificate", "dsr")).stdout).vacuums;
  const reader = await connect(lapse.storeUrl());
  onTestFinished(() => reader.end());
  await reader.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM item");
  await lapse.policy("items", tableSpec({ subjects: { accounts: ["owner"] } }, { erasure: true, guard: UNGUARDED }));
  await lapse.erase("dsr", ["annabel"]);
  await lapse.condition("ErasureRequest", "dsr", "Complete", "Complete");
  const waiting = {
    table: "public.item",
    isOwed: true,
    vacuumedAt: null,
    heldBackBy: expect.stringContaining("the open transaction of process"),
  };
  await eventually(async () => expect(await vacuumsOf(lapse)).toMatchObject([waiting]) ?? true);
  expect([await certified(), (await traces()).map(Boolean)]).toMatchObject([[waiting], [true, true, true]]);

  await reader.query("COMMIT");
  await eventually(
    async () =>
      expect(await certified()).toMatchObject([{ isOwed: false, heldBackBy: null, vacuumedAt: expect.any(String) }]) ??
      true,
  );
  expect(await traces()).toEqual([0, 0, 0]);
});

test("after a large backlog the vacuum gives way to a change of the table, and status then shows the free space", async () => {
  const lapse = await tablesForTest(`${ITEMS}
    INSERT INTO item SELECT n, repeat('x', 50), CASE WHEN n % 10 = 0 THEN now() ELSE ${OLD} END FROM generate_series(1, 120000) n;
    CREATE TABLE pause AS SELECT 0 AS seconds;
    CREATE FUNCTION slowly(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
      IF id = 10 THEN PERFORM pg_sleep(seconds) FROM public.pause; END IF; RETURN id; END $$;
    CREATE INDEX ON item (slowly(id)); UPDATE pause SET seconds = 100`);
  await lapse.expire();
  await eventually(() => lapse.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"));
  await lapse.sql("SET lock_timeout = '50s'; UPDATE pause SET seconds = 0; ALTER TABLE item ADD extra int");
  const { freeBytes } = await eventually(async () => (await vacuumsOf(lapse)).find(({ isOwed }) => !isOwed));
  const free = await inspect(lapse, "SELECT sum(avail) FROM pg_freespace('item')");
  expect(freeBytes / free).toBeCloseTo(1, 0.7);
});
