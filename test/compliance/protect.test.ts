import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "csv-parse/sync";
import pg from "pg";
import { expect, test } from "vitest";
import { tableSpec } from "../sources/table/tables.ts";
import { runLapse } from "../support/commands.ts";
import { lapseForTest } from "../support/lapse.ts";
import { asSuperuser, query } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";

test("under a hold, the application's own writes succeed, and the export has every earlier version", async ({
  onTestFinished,
}) => {
  const lapse = await lapseForTest();
  const role = new URL(lapse.storeUrl()).username;
  await query(
    asSuperuser(lapse.storeUrl()),
    `CREATE ROLE ${role}_app LOGIN; GRANT CREATE ON SCHEMA public TO ${role}_app`,
  );
  const url = lapse.storeUrl().replace(role, `${role}_app`);
  const app = (text: string) => query(url, text);
  await app(`CREATE TABLE item (id int PRIMARY KEY, owner text, at timestamptz, note text);
    INSERT INTO item VALUES (1, 'it''s', now(), '=1+1'), (2, 'it''s', now(), 'two'), (3, 'other', now(), 'three'), (4, 'it''s', now(), 'four');
    CREATE TABLE line (id int, item_id int REFERENCES item ON DELETE CASCADE, note text) PARTITION BY LIST (id);
    CREATE TABLE line_all PARTITION OF line DEFAULT; INSERT INTO line VALUES (1, 1, 'of one'), (2, 2, 'of two'), (3, 3, 'of three'), (4, 4, 'of four');
    GRANT SELECT, DELETE, UPDATE (id) ON item, line TO ${role}`);
  await lapse.policy("items", tableSpec({ subjects: { accounts: ["owner"] }, cascade: ["line"] }));
  const protection = (reason: string) => lapse.condition("LegalHold", "case", "Protected", reason);
  await app("UPDATE item SET note = note");

  const early = new pg.Client(url);
  await early.connect();
  onTestFinished(() => early.end());
  await early.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  await lapse.hold("case", { subjects: { accounts: ["it's"] } });
  expect((await protection("NoTriggers")).message).toContain("public.item, public.line");
  await app((await lapse.cli("protect", "item", "line")).stdout);
  await protection("OlderTransactions");
  await early.query("COMMIT");
  await protection("Protected");

  await app(`UPDATE item SET note = 'second' WHERE id IN (1, 3); UPDATE item SET note = 'third', owner = 'other' WHERE id = 1;
    UPDATE line SET note = 'changed' WHERE id IN (2, 3); DELETE FROM item WHERE id IN (2, 3)`);
  await app("BEGIN; DELETE FROM item; ROLLBACK");
  await app(
    "ALTER TABLE item RENAME owner TO renamed; UPDATE item SET note = 'renamed'; ALTER TABLE item RENAME renamed TO owner",
  );
  await app("TRUNCATE item CASCADE");
  for (const table of ["held_copies", "holds", "protected_tables"])
    await expect(app(`TABLE lapse.${table}`)).rejects.toThrow("permission denied");

  await eventually(async () => (await lapse.count("lapse.held_copies WHERE NOT is_kept")) === 0);
  const out = join(lapse.folder, "export");
  expect(await lapse.cli("hold", "export", "case", "--csv", "--out", out)).toMatchObject({ code: 0 });
  expect(await runLapse(["hold", "verify", out])).toMatchObject({ code: 0 });
  const sheet = (table: string) =>
    parse(readFileSync(join(out, `tables/public.${table}.csv`)), { bom: true, columns: true }).map(
      (row) => `${row.note}: ${row["lapse:version"]}`,
    );
  expect(sheet("item")).toEqual([
    "'=1+1: before update",
    "second: before update",
    "two: before delete",
    "four: before update",
    "renamed: before truncate",
  ]);
  expect(sheet("line")).toEqual(["of two: before update", "changed: before delete", "of four: before truncate"]);

  await lapse.release("case");
  await eventually(async () => (await lapse.count("lapse.held_copies")) === 0);
  expect((await lapse.cli("explain", "2")).stdout).toContain("Purged from held copies");
});
