import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, test } from "vitest";
import { runLapse } from "../support/commands.ts";
import { createDatabase, query } from "../support/postgres.ts";
import { eventually, start } from "../support/processes.ts";
import { checkOutRelease } from "../support/released.ts";

/** The last release, with a database and a folder of rules. */
async function lastRelease(onTestFinished) {
  const { folder: cwd, program } = checkOutRelease();
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  const url = await createDatabase(inject("postgresUrl"));
  const sql = (text: string) => query(url, text);
  mkdirSync(join(cwd, "rules"));
  const save = (kind: string, spec: object) =>
    writeFileSync(
      join(cwd, `rules/${kind}.json`),
      JSON.stringify({ apiVersion: "lapse.dev/v1", kind, metadata: { name: "a" }, spec }),
    );
  const options = { cwd, env: { ...process.env, LAPSE_DATABASE_URL: url } };
  const released = (...args: string[]) => {
    const running = start(process.execPath, [program, ...args], options);
    onTestFinished(() => running.stop("SIGKILL"));
    return running;
  };
  return { cwd, sql, save, options, released };
}

test.concurrent("what the last release copied or stored under odd settings is restored, copied and kept by this build", async ({
  onTestFinished,
}) => {
  const { sql, save, options, released } = await lastRelease(onTestFinished);
  await sql(`ALTER ROLE CURRENT_USER SET datestyle = 'SQL, DMY'; ALTER ROLE CURRENT_USER SET timezone = 'Asia/Shanghai';
    ALTER ROLE CURRENT_USER SET intervalstyle = sql_standard;
    CREATE TABLE item (id int PRIMARY KEY, at timestamptz, day date, span interval, price numeric(8, 2));
    CREATE TABLE line (item_id int REFERENCES item ON DELETE CASCADE);
    INSERT INTO item SELECT n, '2020-03-04 05:06Z', date '2020-03-03' + n, -interval '1 day 2 hours', 1.5 FROM generate_series(1, 3) n;
    UPDATE item SET day = '2020-03-05' WHERE id = 3; INSERT INTO line VALUES (2), (3); CREATE TABLE before AS TABLE item`);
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

  const service = released("run", "-f", "rules", "--port", "0");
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
  await eventually(() => expect(again.output()).toContain("needs a newer release") ?? true);
  expect(await sql("SELECT id FROM item")).toEqual([{ id: 1 }]);
});

test.concurrent("the last release destroys nothing more if it is still running when the store is migrated", async ({
  onTestFinished,
}) => {
  const { cwd, sql, save, options, released } = await lastRelease(onTestFinished);
  await sql("CREATE TABLE item (id int PRIMARY KEY, at timestamptz); INSERT INTO item VALUES (1, '2020-01-01')");
  save("RetentionPolicy", { table: { name: "item", clock: { column: "at" }, maxAge: "1d", subjects: {} } });
  const service = released("run", "-f", "rules", "--port", "0");
  await eventually(async () => (await sql("SELECT FROM item")).length === 0);

  expect((await runLapse(["migrate"], options)).code).toBe(0);
  await sql("INSERT INTO item VALUES (2, '2020-01-01')");
  const failedBatches = () => service.output().split("a batch failed").length;
  const before = failedBatches();
  await eventually(() => failedBatches() > before + 2);
  expect(await sql("SELECT id FROM item")).toEqual([{ id: 2 }]);

  await service.stop();
  expect(await runLapse(["run", "-f", join(cwd, "rules"), "--once"], options)).toMatchObject({ code: 0 });
  expect(await sql("SELECT id FROM item")).toEqual([]);
});
