import { cpSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, inject, type TestContext, test } from "vitest";
import { openEngine } from "../../cli/installation.ts";
import { setUpSchemas } from "../../cli/local.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import { dump, restore } from "../support/backups.ts";
import { lapseProcess, runLapse } from "../support/commands.ts";
import { createDatabase, query } from "../support/postgres.ts";
import { eventually, freePort, scratchFolder } from "../support/processes.ts";
import { startSilentProxy } from "../support/silentProxy.ts";

const HOLD = { reason: "A secret inquiry", subjects: { accounts: ["ann"] } };

/** A database with a table of events, behind a proxy that can cut Lapse off from it. */
async function newStore({ onTestFinished }: TestContext) {
  const direct = await createDatabase(inject("postgresUrl"));
  const url = new URL(direct);
  const proxy = await startSilentProxy(Number(url.port));
  onTestFinished(proxy.stop);
  url.port = String(proxy.port);
  const sql = (text: string) => query(direct, text);
  await sql("CREATE TABLE event (id serial PRIMARY KEY, owner text, at timestamptz); CREATE INDEX ON event (at)");
  const owners = async () => (await sql("SELECT owner FROM event ORDER BY owner")).map(({ owner }) => owner);
  return {
    ...proxy,
    url: url.href,
    sql,
    owners,
    addOld: () => sql("INSERT INTO event (owner, at) SELECT unnest('{ann,bo}'::text[]), now() - interval '30 days'"),
    untilLeft: (left: string[]) => eventually(async () => expect(await owners()).toEqual(left) ?? true, 20_000, 200),
    /** Gives it Lapse's schema, at less cost than a run. */
    async install() {
      const engine = await openEngine(settingsSchema.parse({ stores: { default: { url: direct } } }));
      await setUpSchemas(engine).finally(engine.close);
    },
    /** Takes a backup, and returns a function that restores it. */
    async backUp() {
      const backup = await dump(direct);
      return () => sql("DROP TABLE event").then(() => restore(direct, backup));
    },
  };
}

/** A machine with a policy for each store, and a `.lapse` of its own. */
function newHost({ onTestFinished }: TestContext, stores: Record<string, { url: string }>, maxAge = "30d") {
  const cwd = scratchFolder("run");
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  mkdirSync(join(cwd, "rules"));
  const urls = Object.fromEntries(Object.entries(stores).map(([name, { url }]) => [name, { url }]));
  writeFileSync(join(cwd, "settings.json"), JSON.stringify({ stores: urls, keys: { colocate: true } }));
  const options = { cwd, env: { ...process.env, LAPSE_CONFIG: "settings.json" } };
  const save = (kind: string, name: string, spec: object) =>
    writeFileSync(
      join(cwd, "rules", `${name}.json`),
      JSON.stringify({ apiVersion: "lapse.dev/v1", kind, metadata: { name }, spec }),
    );
  for (const store of Object.keys(stores)) {
    const table = { store, name: "event", clock: { column: "at" }, maxAge, subjects: { accounts: ["owner"] } };
    save("RetentionPolicy", `in-${store}`, { table });
  }
  const start = (...args: string[]) => {
    const running = lapseProcess(["run", "-f", "rules", ...args], options);
    onTestFinished(() => running.stop("SIGKILL"));
    return running;
  };
  return {
    cwd,
    save,
    start,
    cli: (...args: string[]) => runLapse(args, options),
    async once(...args: string[]) {
      const running = start("--once", ...args);
      return { code: await running.exited, output: running.output() };
    },
    /** Puts a file in the place of one of the folders under `.lapse`. */
    async breakFolder(store: { sql(text: string): Promise<{ id: string }[]> }, name: string) {
      const path = join(cwd, ".lapse", (await store.sql("SELECT id FROM lapse.identity"))[0].id, name);
      rmSync(path, { recursive: true, force: true });
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, "");
    },
  };
}

describe.concurrent("lapse run", () => {
  test("from cron, a pause outlives a restore, and so does a resume", async (context) => {
    const store = await newStore(context);
    const host = newHost(context, { default: store });
    await host.once();
    await store.addOld();
    const restoreUnpaused = await store.backUp();
    expect((await host.cli("pause", "--by", "sre")).code).toBe(0);
    await restoreUnpaused();
    expect(await host.once()).toMatchObject({ code: 1, output: expect.stringMatching(/Paused.*by sre/s) });
    expect(await store.owners()).toEqual(["ann", "bo"]);

    const restorePaused = await store.backUp();
    await host.cli("resume");
    await restorePaused();
    expect((await host.once()).code).toBe(0);
    expect(await store.owners()).toEqual([]);

    await host.breakFolder(store, "checkpoints");
    const unnoted = await host.cli("pause");
    expect(unnoted).toMatchObject({ code: 1, output: expect.stringMatching(/is paused.*NOT noted outside/s) });
  });

  test("a hold that cannot be backed up binds and fails the run, and no unconfirmed store goes on without the backups", async (context) => {
    const store = await newStore(context);
    const host = newHost(context, { default: store });
    await store.install();
    await store.addOld();
    await host.breakFolder(store, "holds");
    host.save("LegalHold", "case-4711", HOLD);
    const broken = await host.once("--max-duration", "30s");
    expect(broken.output).toContain("LegalHold in namespace default: CopyFailed.");
    expect(broken.output).toContain("Store default: Failed. The rule backups cannot be listed");
    expect(broken.output).not.toContain("case-4711");
    expect([broken.code, await store.sql("SELECT name FROM lapse.holds")]).toEqual([1, [{ name: "case-4711" }]]);
    expect(await store.owners()).toEqual(["ann", "bo"]);
  });

  test("with either store down, even in a first run, the other goes on and the run names the one that is down", async (context) => {
    const stores = { default: await newStore(context), second: await newStore(context) };
    const host = newHost(context, stores);
    host.save("LegalHold", "case-4711", HOLD);
    for (const store of Object.values(stores)) await store.addOld();
    stores.default.refuse();
    expect(await host.once()).toMatchObject({ code: 1, output: expect.stringContaining("Store default: Failed.") });
    expect([await stores.default.owners(), await stores.second.owners()]).toEqual([["ann", "bo"], ["ann"]]);

    // From here on only the backup knows of the hold.
    rmSync(join(host.cwd, "rules/case-4711.json"));
    stores.default.mend();
    expect((await host.once()).code).toBe(0);
    stores.second.refuse();
    await stores.default.addOld();
    const { code, stdout } = await host.cli("run", "-f", "rules", "--once", "-o", "json");
    expect([code, JSON.parse(stdout).stores]).toMatchObject([1, [{ name: "second", outcome: "Failed" }]]);
    expect(await stores.default.owners()).toEqual(["ann", "ann"]);
  });

  test("a service goes on while `default` is down, no rival applies its policies, and `default` is held before it destroys", async (context) => {
    const stores = { default: await newStore(context), second: await newStore(context) };
    const host = newHost(context, stores);
    const port = String(await freePort());
    const readiness = async () => (await fetch(`http://127.0.0.1:${port}/readyz`)).text();
    host.start("--port", port);
    await eventually(async () => (await readiness()) === "ok\n");
    stores.default.refuse();
    await eventually(async () => /Store default/.test(await readiness()), 10_000);
    host.save("LegalHold", "case-4711", HOLD);
    await eventually(async () => (await stores.second.sql("SELECT FROM lapse.holds")).length > 0);
    for (const store of Object.values(stores)) await store.addOld();
    await stores.second.untilLeft(["ann"]);

    const rival = newHost(context, stores, "1d");

    cpSync(join(host.cwd, ".lapse/keyring.json"), join(rival.cwd, ".lapse/keyring.json"));
    expect((await rival.once()).output).toContain("Another instance");
    expect(await stores.second.sql("SELECT version FROM lapse.policy_versions")).toEqual([{ version: 1 }]);

    stores.default.mend();
    await stores.default.untilLeft(["ann"]);
    await eventually(async () => (await readiness()) === "ok\n");
  });

  test("a run stops among 50,000 held copies, at its time limit or on SIGTERM, and the next run finishes", async (context) => {
    const store = await newStore(context);
    const host = newHost(context, { default: store });
    await store.install();
    const left = async () => (await store.sql("SELECT count(*)::int AS n FROM lapse.held_copies"))[0].n;
    // Each page takes half a second, so that no machine gets through them all.
    await store.sql(`INSERT INTO lapse.held_copies (namespace, operation, table_name, record, subjects, content)
        SELECT 'default', 'delete', 'public.event', n, '[]', '{}' FROM generate_series(1, 50000) n;
      CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.5); RETURN NULL; END $$;
      CREATE TRIGGER slowly AFTER DELETE ON lapse.held_copies EXECUTE FUNCTION slowly()`);
    const stopped = host.start("--once");
    await eventually(async () => (await left()) < 49_000, 30_000, 250);
    await stopped.stop();
    expect([await stopped.exited, stopped.output()]).toEqual([1, expect.stringContaining("Store default: Unfinished")]);
    expect(await host.once("--max-duration", "3s")).toMatchObject({ code: 1 });
    expect(await left()).toBeGreaterThan(0);

    await store.sql("DROP TRIGGER slowly ON lapse.held_copies");
    expect((await host.once()).code).toBe(0);
    expect(await left()).toBe(0);
  });
});
