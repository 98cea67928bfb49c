import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, test } from "vitest";
import { runLapse } from "../support/commands.ts";
import { createDatabase, query } from "../support/postgres.ts";
import { eventually, start } from "../support/processes.ts";
import { checkOutRelease } from "../support/released.ts";

test("what the last release copied or stored under odd settings is restored, copied and kept by this build", async ({
  onTestFinished,
}) => {
  const { folder: cwd, program } = checkOutRelease();
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  const url = await createDatabase(inject("postgresUrl"));
  const sql = (text: string) => query(url, text);
  await sql(`ALTER ROLE CURRENT_USER SET datestyle = 'SQL, DMY'; ALTER ROLE CURRENT_USER SET timezone = 'Asia/Shanghai';
    ALTER ROLE CURRENT_USER SET intervalstyle = sql_standard;
    CREATE TABLE item (id int PRIMARY KEY, at timestamptz, day date, span interval, price numeric(8, 2));
    CREATE TABLE line (item_id int REFERENCES item ON DELETE CASCADE);
    INSERT INTO item SELECT n, '2020-03-04 05:06Z', date '2020-03-03' + n, -interval '1 day 2 hours', 1.5 FROM generate_series(1, 3) n;
    UPDATE item SET day = '2020-03-05' WHERE id = 3; INSERT INTO line VALUES (2), (3); CREATE TABLE before AS TABLE item`);
  mkdirSync(join(cwd, "rules"));
  const save = (kind: string, spec: object) =>
    writeFileSync(
      join(cwd, `rules/${kind}.json`),
      JSON.stringify({ apiVersion: "lapse.dev/v1", kind, metadata: { name: "a" }, spec }),
    );
  const table = {
    name: "item",
    clock: { column: "at" },
    maxAge: "1d",
    undoFor: "1d",
    cascade: ["line"],
    subjects: { conversations: ["day"] },
  };
  save("RetentionPolicy", { table });
  save("LegalHold", { reason: "A case", subjects: { conversations: ["2020-03-05"] } });
  const options = { cwd, env: { ...process.env, LAPSE_DATABASE_URL: url } };
  const released = (...args: string[]) => start(process.execPath, [program, ...args], options);

  const service = released("run", "-f", "rules", "--port", "0");
  onTestFinished(() => service.stop("SIGKILL"));
  await eventually(async () => (await sql("SELECT FROM item")).length === 2);
  const protecting = released("protect", "item");
  await protecting.exited;
  await sql(protecting.output());
  await eventually(async () => (await sql("SELECT FROM lapse.protected_tables")).length === 1);
  await service.stop();
  await sql("DELETE FROM item WHERE id = 2");

  expect((await runLapse(["migrate"], options)).code).toBe(0);
  await sql("DELETE FROM item WHERE id = 3; ALTER TABLE item ALTER price TYPE numeric(12, 4)");
  save("RetentionPolicy", { table: { ...table, maxAge: "100y" } });
  expect(await runLapse(["run", "-f", "rules", "--once"], options)).toMatchObject({ code: 0 });
  expect(
    await sql("SELECT record, is_kept, jsonb_array_length(dependents) AS lines FROM lapse.held_copies ORDER BY id"),
  ).toEqual([
    { record: "2", is_kept: true, lines: 1 },
    { record: "3", is_kept: true, lines: 1 },
  ]);
  expect(await runLapse(["restore", "a"], options)).toMatchObject({ code: 0 });
  expect(await sql("SELECT id FROM (TABLE item INTERSECT TABLE before) same")).toEqual([{ id: 1 }]);

  // The old build would find row 1 due.
  save("RetentionPolicy", { table });
  const again = released("run", "-f", "rules", "--once");
  onTestFinished(() => again.stop("SIGKILL"));
  await eventually(() => expect(again.output()).toContain("needs a newer release") ?? true);
  expect(await sql("SELECT id FROM item")).toEqual([{ id: 1 }]);
});
