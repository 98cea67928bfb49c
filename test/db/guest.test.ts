import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, expect, test } from "vitest";
import { startJobs } from "../../engine/db/jobs.ts";
import { openPostgres } from "../../engine/db/postgres.sql.ts";
import { startApplication } from "../support/application.ts";
import { runLapse } from "../support/commands.ts";
import { asSuperuser, createDatabase, query, startPostgres } from "../support/postgres.ts";
import { eventually, ROOT, scratchFolder } from "../support/processes.ts";

const server = await startPostgres({ settings: { wal_level: "logical", wal_retrieve_retry_interval: "100" } });
afterAll(server.stop);
const run = promisify(execFile);
const TABLE = "CREATE TABLE item (id int PRIMARY KEY, owner text, at timestamptz DEFAULT now())";
const POLICY = { table: { name: "item", clock: { column: "at" }, maxAge: "30d", subjects: { accounts: ["owner"] } } };
const HOLD = { reason: "A case", subjects: { accounts: ["ann"] } };

/** An application's database, and a folder from which Lapse runs on it, as the owner or in a role of its own. */
async function shop({ ownRole = false } = {}) {
  const url = await createDatabase(server.url);
  const owner = new URL(url).username;
  const role = ownRole ? `lapse_${randomBytes(4).toString("hex")}` : owner;
  await query(url, `${TABLE}; INSERT INTO item VALUES (1, 'ann', '2020-01-01'), (2, 'bo', '2020-01-01')`);
  if (ownRole)
    await query(
      asSuperuser(url),
      `CREATE ROLE ${role} LOGIN; GRANT CREATE ON DATABASE ${owner} TO ${role}; GRANT ALL ON item TO ${role}`,
    );
  const cwd = scratchFolder("guest");
  mkdirSync(join(cwd, "rules"));
  const save = (kind: string, spec: object) =>
    writeFileSync(
      join(cwd, `rules/${kind}.json`),
      JSON.stringify({ apiVersion: "lapse.dev/v1", kind, metadata: { name: "a" }, spec }),
    );
  save("RetentionPolicy", POLICY);
  const lapseUrl = url.replace(owner, role);
  const cli = (command: string, more = {}) =>
    runLapse(command.split(" "), { cwd, env: { ...process.env, LAPSE_DATABASE_URL: lapseUrl, ...more } });
  const schemas = async () => (await query(url, "SELECT FROM pg_namespace WHERE nspname LIKE 'lapse%'")).length;
  return {
    url,
    lapseUrl,
    owner,
    role,
    cwd,
    save,
    cli,
    schemas,
    admin: (text: string) => query(asSuperuser(url), text),
  };
}

/** A database that starts from these of the shop's schemas, and subscribes to its publication `everything`. */
async function subscriberOf({ url, owner, admin }, ...schemas: string[]) {
  const copy = asSuperuser(await createDatabase(server.url));
  const { stdout } = await run("pg_dump", ["--schema-only", "--no-publications", ...schemas, asSuperuser(url)]);
  const loading = run("psql", ["-q", copy]);
  loading.child.stdin.end(stdout);
  await loading;
  // On one server, CREATE SUBSCRIPTION would wait for itself to make the slot.
  await admin(`SELECT pg_create_logical_replication_slot('${owner}', 'pgoutput')`);
  await query(
    copy,
    `CREATE SUBSCRIPTION ${owner} CONNECTION '${asSuperuser(url)}' PUBLICATION everything WITH (create_slot = false)`,
  );
  await eventually(
    async () => (await query(copy, "SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r'")).length === 0,
    60_000,
  );
  const agrees = (select: string) =>
    eventually(async () => expect(await query(copy, select)).toEqual(await admin(select)) ?? true);
  return { url: copy, agrees };
}

test("under a publication of all tables nothing is created, and with the printed fix the subscriber never stops", async () => {
  const app = await shop();
  await app.admin("CREATE PUBLICATION everything FOR ALL TABLES");
  const subscriber = await subscriberOf(app);
  const application = await startApplication(app.url, (n) => `INSERT INTO item VALUES (${n + 10}, 'cy')`);
  const answers = await Promise.all(
    ["run -f rules --once", "plan -f rules", "suggest"].map((command) => app.cli(command)),
  );
  for (const { output } of answers)
    expect(output).toMatch(/publication everything would carry.*LAPSE_ACCEPT_PUBLICATIONS/);
  expect([answers[0].code, answers[1].code, await app.schemas()]).toEqual([1, 1, 0]);

  await app.admin(/BEGIN;.*COMMIT;/.exec(answers[0].output)[0]);
  expect(await app.cli("run -f rules --once")).toMatchObject({ code: 0 });
  expect((await application.stop()).errors).toEqual([]);
  expect(await app.admin("SELECT FROM item WHERE id < 10")).toEqual([]);
  await subscriber.agrees("SELECT id FROM item ORDER BY id");

  await app.admin("CREATE PUBLICATION later FOR TABLES IN SCHEMA lapse, public");
  expect((await app.cli("run -f rules --once")).code).toBe(0);
  const { problems } = JSON.parse((await app.cli("status -o json")).stdout);
  expect(problems).toMatchObject([
    { reason: "Published", message: expect.stringContaining("publication later carries") },
  ]);
  await app.admin(problems[0].message.split("run: ")[1]);
  expect((await app.cli("status")).stdout).not.toContain("Problem");
});

test("a subscriber that has Lapse's schema, and a protected table, goes on and gets each copy once", async () => {
  const app = await shop();
  await app.admin("CREATE PUBLICATION everything FOR ALL TABLES");
  app.save("LegalHold", HOLD);
  expect(await app.cli("run -f rules --once", { LAPSE_ACCEPT_PUBLICATIONS: "other, everything" })).toMatchObject({
    code: 0,
  });
  await query(app.url, (await app.cli("protect item")).stdout);
  const subscriber = await subscriberOf(app);
  await query(app.url, "UPDATE item SET at = at");
  await query(app.url, "DELETE FROM item; INSERT INTO item VALUES (3, 'after')");
  await subscriber.agrees("SELECT id FROM item");
  expect(await query(subscriber.url, "SELECT operation FROM lapse.held_copies ORDER BY id")).toEqual([
    { operation: "update" },
    { operation: "delete" },
  ]);
  expect((await app.cli("status")).stdout).not.toContain("Problem");
});

test("Lapse asks who takes backups before it creates anything, and that role's pg_dump works throughout", async () => {
  const app = await shop({ ownRole: true });
  const backUp = (url = app.url) => run("pg_dump", ["-Fc", "-f", join(app.cwd, "backup"), url]);
  const answers = await Promise.all([
    app.cli("migrate"),
    app.cli("plan -f rules"),
    app.cli(`suggest --role ${app.role}`, { LAPSE_DATABASE_URL: app.url }),
  ]);
  for (const { output } of answers)
    expect(output).toMatch(/would fail on Lapse's schemas.*LAPSE_BACKUP_ROLE.*can see the holds/);
  expect((await app.cli("migrate", { LAPSE_BACKUP_ROLE: "misspelt" })).output).toContain("There is no role misspelt");
  expect(await app.schemas()).toBe(0);

  let code: number | null | undefined;
  void app.cli("run -f rules --once", { LAPSE_BACKUP_ROLE: app.owner }).then((answer) => ({ code } = answer));
  for (let dumps = 0; code === undefined && dumps < 300; dumps++) await backUp();
  expect(await eventually(() => code)).toBe(0);
  await backUp();
  const copy = await createDatabase(server.url);
  await run("pg_restore", ["--exit-on-error", "--no-owner", "-d", copy, join(app.cwd, "backup")]);
  expect(await query(copy, "SELECT name FROM lapse.policies")).toEqual([{ name: "a" }]);
  expect((await app.cli("status")).stdout).not.toContain("Problem");

  await app.cli("migrate", { LAPSE_BACKUP_ROLE: "None" });
  await expect(backUp()).rejects.toThrow("permission denied");
  await app.admin("DELETE FROM lapse.bookmarks WHERE name = 'guest'");
  expect(await app.cli("run -f rules --once")).toMatchObject({
    code: 0,
    output: expect.stringContaining("BackupFails"),
  });
  expect((await app.cli("status")).stdout).toContain(`owner, ${app.owner}, fails on Lapse's schemas`);
});

test("no table is named after a day or left unused, and pg-boss's upkeep needs none and makes none", async ({
  onTestFinished,
}) => {
  const app = await shop();
  await app.cli("migrate");
  const tables = async () =>
    (await app.admin("SELECT tablename FROM pg_tables WHERE schemaname = 'lapse_jobs' ORDER BY 1")).map(
      ({ tablename }) => tablename,
    );
  const database = openPostgres({ url: app.url, poolSize: 2 });
  const errors = [];
  const boss = await startJobs(database, (error) => errors.push(error));
  onTestFinished(() => boss.stop({ close: false, graceful: false }).then(database.close));
  await app.admin(
    "CREATE OR REPLACE FUNCTION lapse_jobs.job_now() RETURNS timestamptz LANGUAGE sql RETURN now() + interval '2 days'",
  );
  await boss.supervise();
  expect([errors, await tables()]).toEqual([
    [],
    ["bam", "instance", "job", "job_common", "job_dependency", "queue", "version"],
  ]);
});

test("uninstall refuses under a hold or a minimum, and then leaves the database as it was before Lapse", async () => {
  const app = await shop({ ownRole: true });
  const definition = async () =>
    (await run("pg_dump", ["--schema-only", "--restrict-key=k", asSuperuser(app.url)])).stdout;
  const before = await definition();
  const once = () => app.cli("run -f rules --once", { LAPSE_BACKUP_ROLE: app.owner });
  await once();
  await query(app.url, (await app.cli("protect item")).stdout);
  const { stdout: printed } = await app.cli("uninstall");
  expect(printed).toContain("It removes the triggers of: public.item.");

  const manual = readFileSync(join(ROOT, "docs/install.md"), "utf8");
  const env = { ...process.env, SOURCE: app.url, TARGET: await createDatabase(server.url) };
  await run("bash", ["-ec", /```sh\n(pg_dump[^`]*)```/.exec(manual)[1]], { cwd: app.cwd, env });
  expect(await query(env.TARGET, "SELECT FROM item, pg_trigger")).toEqual([]);

  const minimum = { reason: "The law", minAge: "1y", table: { name: "item", clock: { column: "at" } } };
  for (const [kind, spec] of Object.entries({ LegalHold: HOLD, RetentionMinimum: minimum })) {
    app.save(kind, spec);
    await once();
    expect(await app.cli("uninstall")).toMatchObject({
      code: 1,
      stdout: "",
      output: expect.stringContaining("Release it first"),
    });
    await expect(query(app.lapseUrl, printed)).rejects.toThrow("Release it first");
    app.save(kind, { ...spec, release: { reason: "Over" } });
  }
  await once();
  await query(app.url, "CREATE VIEW rules AS SELECT name FROM lapse.policies");
  expect((await app.cli("uninstall")).output).toContain("public.rules");
  await query(app.url, "DROP VIEW rules");
  await query(app.lapseUrl, (await app.cli("uninstall")).stdout);
  expect(await definition()).toBe(before);
});
