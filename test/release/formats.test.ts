import { execFileSync } from "node:child_process";
import { copyFileSync, cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, test } from "vitest";
import { verifyAudit } from "../../engine/audit/verify.ts";
import { lapseForTest } from "../support/lapse.ts";
import { createDatabase } from "../support/postgres.ts";
import { eventually, ROOT, scratchFolder } from "../support/processes.ts";

const FIXTURES = join(ROOT, "test/fixtures");

test.each(readdirSync(FIXTURES))("what format %s stored opens whole", async (name) => {
  const {
    saved,
    gone,
    cursor,
    checkpoint,
    undoCopies = 0,
    archived = 0,
  } = JSON.parse(readFileSync(join(FIXTURES, name, "facts.json"), "utf8"));
  const url = await createDatabase(inject("postgresUrl"));
  execFileSync("psql", ["--quiet", "--set=ON_ERROR_STOP=1", "--file", join(FIXTURES, name, "store.sql"), url]);
  const file = join(scratchFolder("keyring"), "keyring.json");
  copyFileSync(join(FIXTURES, name, "keyring.json"), file);
  const folder = scratchFolder("archive");
  if (archived > 0) cpSync(join(FIXTURES, name, "archive"), folder, { recursive: true });
  const lapse = await lapseForTest({
    stores: { default: { url } },
    settings: { keys: { colocate: true }, keyring: { file }, archiveTargets: { cold: { folder } } },
    worker: false,
  });

  expect((await lapse.call("alice", "GET", `/v1/messages/${saved}`)).body).toMatchObject({
    ciphertext: btoa("saved"),
    savedBy: ["bob"],
    views: [{ account: "bob", openedAt: expect.any(String) }],
  });
  expect((await lapse.call("backend", "GET", "/v1/expiries/post-1")).body).toMatchObject({ policy: "posts" });
  expect((await lapse.call("bob", "GET", `/v1/sync?deviceId=phone&cursor=${cursor}`)).body.events).toEqual([
    { type: "reset" },
  ]);
  expect((await lapse.cli("explain", gone)).stdout).toMatch(/^Destroyed at/);
  expect(await verifyAudit(lapse.engine, lapse.engine.stores.get("default"), [checkpoint])).toMatchObject({
    receipts: 2 + undoCopies + archived,
    problems: [],
  });

  expect((await lapse.cli("hold", "export", "case", "--out", "out")).code).toBe(0);
  const exported = readFileSync(join(lapse.folder, "out/records-0001.jsonl"), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(exported).toMatchObject([{ ciphertext: btoa("held") }, { row: { id: "1" } }]);

  if (undoCopies > 0) {
    const table = { name: "bill", clock: { column: "at" }, maxAge: "100y", subjects: { accounts: ["owner"] } };
    await lapse.policy("bills", { erasure: true, table: { ...table, undoFor: "500y" } });
    expect(await lapse.sql("SELECT name FROM lapse.minimums WHERE released_at IS NULL")).toEqual([{ name: "tax" }]);
    expect((await lapse.cli("erasure", "certificate", "dsr-1")).stdout).toContain("DSR-1");
    expect((await lapse.cli("restore", "bills", "--since", "100y", "--dry-run")).stdout).toContain("1 record");
  }

  if (archived > 0) {
    expect((await lapse.cli("archive", "verify")).stdout).toContain("is intact. It has 3 listed files");
    await lapse.cli("hold", "export", "inquiry", "-n", "shop", "--out", "inquiry");
    const held = readFileSync(join(lapse.folder, "inquiry/records-0001.jsonl"), "utf8");
    expect(held.match(/"row":\{"id":"\d+"/g).sort()).toEqual(['"row":{"id":"1"', '"row":{"id":"21"']);
    await lapse.cli("restore", "visits", "--from-archive", "--record", "22");
    expect(await lapse.sql("SELECT id, at FROM shop.visit")).toEqual([{ id: 22, at: new Date("2020-01-01Z") }]);
  }

  expect((await lapse.policy("default", { messages: { maxAge: "2h" } })).version).toBe(2);
  await lapse.hold("case", { subjects: { accounts: ["held"] }, release: { reason: "Closed" } });
  lapse.startWorker();
  await eventually(async () => (await lapse.countKeys()) === 1 + undoCopies + Math.sign(archived));
  expect(await lapse.sql("SELECT id FROM lapse.messages")).toEqual([{ id: saved }]);
});
