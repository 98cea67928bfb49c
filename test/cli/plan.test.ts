import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, test } from "vitest";
import { runLapse } from "../support/commands.ts";
import { createDatabase, query } from "../support/postgres.ts";
import { freePort, scratchFolder } from "../support/processes.ts";

test("rules that are planned together are counted together, as a run of them then shows", async () => {
  const [url, cwd] = [await createDatabase(inject("postgresUrl")), scratchFolder("plan")];
  await query(
    url,
    `CREATE TABLE login (id int PRIMARY KEY, customer int, at timestamptz);
     INSERT INTO login SELECT n, n, now() - n * interval '100 days' FROM generate_series(1, 9) n`,
  );
  const table = { name: "public.login", clock: { column: "at" } };
  const items = Object.entries({
    RetentionPolicy: { erasure: true, table: { ...table, maxAge: "90d", subjects: { accounts: ["customer"] } } },
    LegalHold: { reason: "Order 1", subjects: { accounts: [8, 9, 77] } },
    RetentionMinimum: { reason: "The law", minAge: "1y", table },
    ErasureRequest: { reference: "DSR-1", subjects: { accounts: [5] } },
  }).map(([kind, spec]) => ({ apiVersion: "lapse.dev/v1", kind, metadata: { name: "login" }, spec }));
  writeFileSync(join(cwd, "rules.json"), JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  const lapse = (...args: string[]) =>
    runLapse([...args, "-f", "rules.json", "-o", "json", "--database-url", url], { cwd });

  const planned = await lapse("plan");
  expect(JSON.parse(planned.stdout || "[]"), planned.output).toMatchObject([
    { held: 2, retained: 3 },
    { covered: 2, atOnce: 2, unmatched: ["accounts: 77"] },
    { kept: 3 },
    { outcome: "erase", records: 1 },
  ]);
  expect((await lapse("run", "--once")).code).toBe(0);
  expect((await query(url, "SELECT id FROM login ORDER BY id")).map(({ id }) => id)).toEqual([1, 2, 3, 8, 9]);
});

test("a store that is down fails no plan of a policy or a minimum in another", async () => {
  const [url, cwd] = [await createDatabase(inject("postgresUrl")), scratchFolder("plan")];
  await query(url, "CREATE TABLE login (id int, at timestamptz); INSERT INTO login VALUES (1, '2020-01-01')");
  const stores = { default: { url }, away: { url: `postgres://lapse@127.0.0.1:${await freePort()}/away` } };
  writeFileSync(join(cwd, "settings.json"), JSON.stringify({ stores }));
  const table = { name: "public.login", clock: { column: "at" } };
  const items = Object.entries({
    RetentionPolicy: { table: { ...table, maxAge: "90d", subjects: {} } },
    RetentionMinimum: { reason: "The law", minAge: "1d", table },
  }).map(([kind, spec]) => ({ apiVersion: "lapse.dev/v1", kind, metadata: { name: "login" }, spec }));
  writeFileSync(join(cwd, "rules.json"), JSON.stringify({ items }));
  const planned = await runLapse(["plan", "-f", "rules.json", "-o", "json", "--config", "settings.json"], { cwd });
  expect(planned.code, planned.output).toBe(0);
  expect(JSON.parse(planned.stdout)).toMatchObject([{ atOnce: 1 }, { outcome: "keep" }]);
});
