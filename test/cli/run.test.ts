import { cpSync, existsSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { openEngine } from "../../cli/installation.ts";
import { createLog } from "../../engine/runtime/log.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import { storesOnDisk } from "../../operator/folder/keyValueStores.ts";
import { LocalCluster } from "../../operator/folder/localCluster.ts";
import { startOperator } from "../../operator/operator.ts";
import { runLapse } from "../support/commands.ts";
import { eventually, scratchFolder } from "../support/processes.ts";
import { EVENTS, HOLD, team } from "./team.ts";

test("one run destroys what is due, keeps a hold whose file has gone, and never replaces a lost keyring", async () => {
  const { host, addOld, owners, sql } = await team();
  const { save, once, file, cwd } = host("cron");
  await addOld("alice", "bob", "carol");
  await sql("INSERT INTO event (owner, at) VALUES ('young', now())");
  save("RetentionPolicy", "events", EVENTS);
  save("LegalHold", "case-4711", HOLD);
  const first = await once();
  expect(first.output).toMatch(/default +events +Finished +2 +0 +0 +1 +0\n$/);
  expect(first.code).toBe(0);
  expect(await sql("SELECT records::int FROM lapse.daily_totals")).toEqual([{ records: 2 }]);

  rmSync(file("case-4711"));
  save("RetentionPolicy", "trial", { dryRun: true, messages: { maxAge: "1h" } });
  await addOld("dave");
  const second = await once("-o", "json");
  expect(JSON.parse(second.stdout).policies).toMatchObject([
    { name: "events", outcome: "Finished", destroyed: 1, held: 1 },
    { name: "trial", outcome: "DryRun" },
  ]);
  expect(second.code).toBe(0);
  expect(first.output + second.output).not.toMatch(/case-4711|secret inquiry|carol/);

  rmSync(join(cwd, ".lapse/keyring.json"));
  await addOld("erin");
  expect(await once()).toMatchObject({ code: 1, output: expect.stringContaining("keyring.json is missing") });
  expect(existsSync(join(cwd, ".lapse/keyring.json"))).toBe(false);
  expect(await owners()).toEqual(["carol", "erin", "young"]);
});

test("a longer age applies before anything is destroyed, and an old release does not end a later hold", async () => {
  const { host, addOld, owners } = await team();
  const { save, once } = host("cron");
  const released = { ...HOLD, release: { reason: "Closed" } };
  save("RetentionPolicy", "events", EVENTS);
  save("LegalHold", "case", HOLD);
  await once();
  await addOld("carol");
  save("RetentionPolicy", "events", { table: { ...EVENTS.table, maxAge: "90d" } });
  save("LegalHold", "case", released);
  expect((await once()).code).toBe(0);
  expect(await owners()).toEqual(["carol"]);

  save("LegalHold", "case", { ...HOLD, reason: "The appeal" });
  await once();
  save("RetentionPolicy", "events", EVENTS);
  save("LegalHold", "case", released);
  expect((await once()).output).toMatch(/events +Finished +0 +0 +0 +1 +0/);
});

test("of two instances either can be killed, and the one with the older folder keeps the other's hold and minimum", async () => {
  const { host, addOld, owners, sql } = await team();
  const [older, newer] = [host("older"), host("newer")];
  for (const each of [older, newer]) each.save("RetentionPolicy", "events", EVENTS);
  const first = await older.serve();
  cpSync(join(older.cwd, ".lapse/keyring.json"), join(newer.cwd, ".lapse/keyring.json"));
  newer.save("LegalHold", "case-4711", HOLD);
  const taxed = { name: "event", clock: { column: "at" }, condition: "owner = 'taxed'" };
  newer.save("RetentionMinimum", "tax", { reason: "The tax code", minAge: "90d", table: taxed });
  const second = await newer.serve({ LAPSE_AUTH_SECRET: "a secret that is only for tests" });
  expect([await first.leads(), await second.leads()]).toEqual([true, false]);
  expect([(await first.get("/v1/sync")).status, (await second.get("/v1/sync")).status]).toEqual([404, 401]);
  expect((await second.get("/chat/session")).status).toBe(404);
  expect((await older.once()).output).toContain("Another instance");

  const [{ id }] = await sql("SELECT id FROM lapse.identity");
  for (const backup of ["default/case-4711", "default/minimum:tax"])
    await eventually(() => existsSync(join(older.cwd, ".lapse", id, "holds", encodeURIComponent(backup))));
  await second.stop("SIGKILL");
  // As a restore from before the hold leaves the store.
  await sql(
    "DELETE FROM lapse.marker; DELETE FROM lapse.hold_history; DELETE FROM lapse.holds; DELETE FROM lapse.minimums",
  );
  await addOld("alice", "carol", "taxed");
  await eventually(async () => (await owners()).join() === "carol,taxed");

  const third = await newer.serve();
  await first.stop("SIGKILL");
  await eventually(third.leads);
  await addOld("bob");
  await eventually(async () => (await owners()).join() === "carol,taxed");

  writeFileSync(newer.file("typo"), "apiVersion: lapse.dev/v1\nkind: LegalHold\nmetadata: { name: other }\nspec: {}\n");
  await eventually(async () => (await (await third.get("/readyz")).text()).includes("cannot be read"));
  rmSync(newer.file("typo"));
  await eventually(async () => (await third.get("/readyz")).ok);
  await third.stop();
  expect(await third.exited).toBe(0);
  expect(first.output() + third.output()).not.toMatch(/case-4711|secret inquiry|carol/);
});

test("a folder and a cluster never both govern a store, and a handover keeps its rules and holds", async () => {
  const { host, url, addOld, owners, sql } = await team();
  const { save, serve, once, cli, cwd } = host("cron");
  save("RetentionPolicy", "events", EVENTS);
  save("LegalHold", "case", HOLD);
  await addOld("carol");
  const instance = await serve();

  const keyring = { file: join(cwd, ".lapse/keyring.json") };
  const settings = settingsSchema.parse({ stores: { default: { url } }, keys: { colocate: true }, keyring });
  const engine = await openEngine(settings, { log: createLog("silent") });
  const cluster = new LocalCluster(await storesOnDisk(engine, join(cwd, "cluster")), () => undefined);
  cluster.apply({ kind: "RetentionPolicy", namespace: "default", name: "events", annotations: {}, written: EVENTS });
  const leading = new AbortController();
  const { stopped } = startOperator(engine, cluster, leading.signal, { governor: "cluster" });
  onTestFinished(async () => {
    leading.abort();
    await stopped;
    await engine.close();
  });
  const ready = () => cluster.all()[0].status?.conditions?.find(({ type }) => type === "Ready");
  await eventually(() => ready()?.message.includes("lapse handover --to cluster"));

  expect((await cli("handover", "--to", "cluster")).code).toBe(0);
  expect(await instance.exited).toBe(1);
  await eventually(() => ready()?.reason === "InForce");
  expect(await once()).toMatchObject({ code: 1, output: expect.stringContaining("lapse handover --to folder") });
  expect(await sql("SELECT version FROM lapse.policy_versions")).toEqual([{ version: 1 }]);
  expect(await sql("SELECT name FROM lapse.holds WHERE released_at IS NULL")).toEqual([{ name: "case" }]);
  expect(await owners()).toEqual(["carol"]);
});

test("a run does not start on a missing folder, an empty one, or without a database", async () => {
  const cwd = scratchFolder("run");
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  const run = async (folder: string) => (await runLapse(["run", "-f", folder], { cwd })).output;
  expect(await run("rules")).toContain("There is no folder or file at rules.");
  expect(await run(".")).toContain("has no manifest");
  expect(await run(join(import.meta.dirname, "../../examples"))).toContain("--database-url");
});

test("one run finishes a scan and an erasure, keeps to a minimum, and its report says so in words", async () => {
  const { host, owners, sql } = await team();
  const { save, once, cli } = host("cron");
  await sql(`INSERT INTO event (owner, at) VALUES ('alice', now()), ('bob', now()), ('taxed', now() - interval '60 days');
    CREATE TABLE visit AS SELECT n AS id, 'here' AS ip, now() - interval '9 days' AS at FROM generate_series(1, 90) n`);
  const visits = {
    name: "visit",
    clock: { expression: "at + interval '1 day'" },
    maxAge: "7d",
    scanEvery: "1h",
    clear: { ip: null },
  };
  save("RetentionPolicy", "visits", { table: { ...visits, subjects: {} } });
  save("RetentionPolicy", "events", { ...EVENTS, erasure: true });
  const taxed = { name: "event", clock: { column: "at" }, condition: "owner like 't%'" };
  save("RetentionMinimum", "tax", { reason: "The tax code", minAge: "90d", table: taxed });
  save("ErasureRequest", "dsr-2291", { reference: "DSR-2291", subjects: { accounts: ["alice"] } });
  const run = await once();
  expect(run.output).toMatch(/events +Finished +1 +0 +0 +1 +0\n.*visits +Finished +90 /);
  expect([run.code, await owners()]).toEqual([0, ["bob", "taxed"]]);

  const { stdout } = await cli("report", "-o", "json");
  const { obligations, policies } = JSON.parse(stdout);
  expect(obligations).toMatchObject([
    { name: "tax", state: "active", kept: 1, reach: expect.stringContaining("`owner like 't%'` is true") },
    { kind: "Erasure request", name: null, state: "complete", reach: "1 erased." },
  ]);
  expect(policies[1].versions[0].rule.summary).toBe(
    "A row stays, and its `ip` is cleared 7 days after the time in `at + interval '1 day'`.",
  );
  expect(run.output + stdout).not.toMatch(/dsr-2291|alice/i);
});
