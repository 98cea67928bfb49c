import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tableSpec, tablesForTest, tableTenant } from "../sources/table/tables.ts";
import { dump, restore } from "../support/backups.ts";
import { connect, createDatabase, query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";

const lapse = lapseForFile();
const TABLES = `CREATE TABLE item (id int PRIMARY KEY, owner text, at timestamptz DEFAULT now(), doc json);
  CREATE TABLE line (id int, item_id int REFERENCES item ON DELETE CASCADE, doc json) PARTITION BY LIST (id); CREATE TABLE line_all PARTITION OF line DEFAULT;`;

async function protectedTenant(
  rows: string,
  subjects: object = { accounts: ["owner"] },
  held: object = { accounts: ["ann"] },
) {
  const tenant = await tableTenant(lapse, TABLES + rows);
  const { namespace } = tenant;
  await tenant.expire({ subjects, cascade: ["~.line"] });
  const protection = await lapse.cli("protect", `${namespace}.item`, `${namespace}.line`);
  expect(protection).toMatchObject({ code: 0 });
  await tenant.sql(protection.stdout);
  await lapse.hold("case", { subjects: held }, { namespace });
  await eventually(() =>
    lapse.count(`lapse.protected_tables WHERE namespace = '${namespace}'`).then((tables) => tables === 3),
  );
  const copies = () => lapse.sql("SELECT * FROM lapse.held_copies WHERE namespace = $1 ORDER BY id", [namespace]);
  return { ...tenant, copies };
}

test.concurrent("json that no text can hold fails neither the application's write nor the export, and is kept as it was", async () => {
  const doc = String.raw`{"who": "ann", "odd": ["a\u0000b", "\ud800", "\\u0000", "\ud83d\ude00"], "size": 1e400}`;
  const tenant = await protectedTenant(
    `INSERT INTO item VALUES (1, $$\\u0000$$, now(), $$${doc}$$), (2, 'two', now(), $$${doc}$$); INSERT INTO line VALUES (1, 1, $$${doc}$$)`,
    { accounts: ["doc"] },
  );
  await tenant.sql("DELETE FROM item WHERE id = 1");
  await tenant.sql(
    "ALTER TABLE item RENAME id TO renamed; UPDATE item SET at = now(); ALTER TABLE item RENAME renamed TO id",
  );
  const out = join(lapse.folder, tenant.namespace);
  expect(await tenant.cli("hold", "export", "case", "--out", out)).toMatchObject({ code: 0 });
  const records = readFileSync(join(out, "records-0001.jsonl"), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(records).toMatchObject([
    { id: "2", row: { doc } },
    { id: "1", copy: "delete", row: { doc, owner: "\\u0000" }, dependents: [{ row: { doc } }] },
    { copy: "delete", row: { doc, item_id: "1" } },
    { copy: "update", row: { doc } },
  ]);
});

test.concurrent("one UPDATE of many held rows takes no subtransaction for each", async () => {
  const tenant = await protectedTenant("INSERT INTO item SELECT n, 'ann' FROM generate_series(1, 991) n");
  const [, , { rows }] = (await connect(tenant.url).then((client) =>
    client
      .query(
        "BEGIN; UPDATE item SET at = now(); SELECT count(*)::int AS copies, count(DISTINCT xmin::text)::int AS ids FROM lapse.held_copies WHERE namespace = current_schema(); COMMIT",
      )
      .finally(() => client.end()),
  )) as never;
  expect(rows).toEqual([{ copies: 991, ids: 1 }]);
});

test.concurrent("TRUNCATE is refused where it would miss rows, with a hold or without, and copies them all otherwise", async () => {
  const tenant = await protectedTenant("INSERT INTO item VALUES (1, 'ann')");
  const truncate = (level: string) => tenant.sql(`BEGIN ISOLATION LEVEL ${level}; TRUNCATE item CASCADE; COMMIT`);
  for (const level of ["REPEATABLE READ", "SERIALIZABLE"])
    await expect(truncate(level)).rejects.toThrow("protected by Lapse");
  await truncate("READ COMMITTED");
  expect(await tenant.copies()).toMatchObject([{ operation: "truncate", record: "1" }]);
  await tenant.release("case");
  await expect(truncate("REPEATABLE READ")).rejects.toThrow("protected by Lapse");
});

test.concurrent("the application's own settings change neither which rows are copied nor their values", async () => {
  const tenant = await protectedTenant(
    `ALTER TABLE item ADD day date, ADD seen timestamptz, ADD span interval, ADD bytes bytea, ADD third float8;
     INSERT INTO item (id, day, seen) VALUES (1, '2020-03-04', NULL), (2, NULL, '2020-05-06 07:08Z'), (3, '2020-04-03', now());
     UPDATE item SET span = -interval '1 day 2 hours', bytes = decode('00ff', 'hex'), third = 1 / 3::float8`,
    { conversations: ["day"], accounts: ["seen"] },
    { conversations: ["2020-03-04"], accounts: ["2020-05-06T07:08:00Z"] },
  );
  await tenant.sql(`SET datestyle = 'SQL, DMY'; SET timezone = 'Asia/Kathmandu'; SET intervalstyle = sql_standard; SET bytea_output = escape;
    SET extra_float_digits = -9; DELETE FROM item`);
  const content = { span: "-1 days -02:00:00", bytes: "\\x00ff", third: "0.3333333333333333" };
  await eventually(async () => (await tenant.copies()).every(({ is_kept }) => is_kept));
  expect(await tenant.copies()).toMatchObject([
    { record: "1", content },
    { record: "2", content },
  ]);
});

test("after a dump and a restore, with no Lapse running, a held parent is still copied with its dependents", async () => {
  const own = await tablesForTest(
    `${TABLES} INSERT INTO item VALUES (1, 'ann'); INSERT INTO line VALUES (1, 1), (2, 1)`,
  );
  await own.policy("items", tableSpec({ subjects: { accounts: ["owner"] }, cascade: ["line"] }));
  await own.sql((await own.cli("protect", "item", "line")).stdout);
  await own.hold("case", { subjects: { accounts: ["ann"] } });
  await eventually(async () => (await own.count("lapse.protected_tables")) === 3);
  const url = await createDatabase(own.storeUrl().replace(/\/\/[^@]+@/, "//postgres@"));
  await restore(url, await dump(own.storeUrl()));

  await query(url, "UPDATE line SET doc = '1' WHERE id = 1; DELETE FROM item");
  expect(
    await query(
      url,
      "SELECT table_name, jsonb_array_length(dependents) AS dependents FROM lapse.held_copies ORDER BY id",
    ),
  ).toEqual([
    { table_name: "public.line", dependents: 0 },
    { table_name: "public.item", dependents: 2 },
  ]);
});
