import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, test } from "vitest";
import { createDatabase } from "../support/postgres.ts";
import { freePort } from "../support/processes.ts";
import { follow, openShell } from "./tutorial.ts";

const newDatabase = () => createDatabase(inject("postgresUrl"));

test("the README's quick start", async () => {
  await follow("README.md", openShell(), { "postgres://shop@localhost/trial": await newDatabase() });
});

test("a table, from cron job to report", async () => {
  const [url, shell] = [await newDatabase(), openShell()];
  await follow("docs/tutorials/table.md", shell, {
    "postgres://shop@localhost/shop": url,
    "TO shop;": `TO ${new URL(url).username};`,
  });
  expect(readFileSync(join(shell.cwd, "report.html"), "utf8")).toContain("310");
});

test("a hold, a minimum and an erasure", async () => {
  const url = await newDatabase();
  await follow("docs/tutorials/compliance.md", openShell(), {
    "postgres://shop@localhost/duties": url,
    "TO shop;": `TO ${new URL(url).username};`,
  });
});

test("disappearing messages with curl", async () => {
  await follow("docs/tutorials/messages.md", openShell(), { 8080: String(await freePort()) });
});
