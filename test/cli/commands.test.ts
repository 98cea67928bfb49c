import { spawnSync } from "node:child_process";
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, test } from "vitest";
import { OLD, tablesForTest } from "../sources/table/tables.ts";
import { runLapse } from "../support/commands.ts";
import { documentedManifests } from "../support/documentedManifests.ts";
import { lapseForTest } from "../support/lapse.ts";
import { createDatabase, query } from "../support/postgres.ts";
import { eventually, freePort, ROOT } from "../support/processes.ts";
import { newTenant } from "../support/tenant.ts";

async function mapOnItsOwn(spec: object) {
  const lapse = await lapseForTest({ worker: false });
  await lapse.sql(`CREATE TABLE customer (id int PRIMARY KEY, name text, email text); CREATE TABLE employee (id int PRIMARY KEY, email text);
    CREATE TABLE invoice (id int PRIMARY KEY, customer_id int REFERENCES customer); CREATE TABLE invoice_line (invoice_id int REFERENCES invoice);
    CREATE TABLE newsletter (address text); CREATE TABLE product ()`);
  await lapse.map(spec);
}

test("every resource in the manual and the examples is taken by a running installation", async () => {
  const webhook = { url: "http://127.0.0.1:9/", secret: "never called, and long enough" };
  const purgeTargets = Object.fromEntries(["posts-db", "search", "cache", "cdn"].map((name) => [name, { webhook }]));
  const lapse = await lapseForTest({ worker: false, settings: { purgeTargets } });
  await lapse.policy("erasable", { messages: { maxAge: "1d" }, erasure: true });
  await lapse.sql(`CREATE TABLE invoice (invoice_id int PRIMARY KEY, customer_id int, issued_at timestamptz, status text);
    CREATE TABLE invoice_line (invoice_id int REFERENCES invoice)`);
  const manifests = documentedManifests().map(({ document }) => document.toJS());
  expect(new Set(manifests.map(({ kind }) => kind)).size).toBe(5);
  for (const [index, { kind, spec }] of manifests.entries()) {
    if (kind === "LegalHold") await lapse.hold(`hold-${index}`, spec);
    else if (kind === "RetentionMinimum") await lapse.minimum(`minimum-${index}`, spec);
    else if (kind === "DataMap") await mapOnItsOwn(spec);
    else if (kind === "ErasureRequest") await lapse.erase(`erasure-${index}`, [], spec);
    else await lapse.policy(`policy-${index}`, spec, { reason: spec.dryRun ? "DryRun" : "InForce" });
  }
});

test("status says who paused and why, and fails without the keyring, whose path no caller learns", async () => {
  const lapse = await lapseForTest({ worker: false });
  const t = await newTenant(lapse);
  const sent = await t.send();
  await lapse.cli("pause", "--by", "on call", "--reason", "a restore");
  expect(await lapse.cli("status")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/default +\* +\S+Z +on call +a restore/),
  });
  await lapse.stopOperator();
  const { file } = lapse.engine.settings.keyring;
  renameSync(file, `${file}.away`);
  expect(await lapse.cli("status")).toMatchObject({ code: 1, stdout: expect.stringContaining("no keyring") });
  const { body } = await eventually(() => t.act("bob", "GET", sent).then((answer) => answer.status === 503 && answer));
  expect(body.detail).not.toContain(file);
});

test("a token from lapse token is accepted, with a backend's scope only if asked", async () => {
  const lapse = await lapseForTest({ worker: false });
  const { namespace } = await newTenant(lapse);
  const statusWith = async (...flags: string[]) => {
    const authorization = `Bearer ${(await lapse.cli("token", "ann", "-n", namespace, ...flags)).stdout.trim()}`;
    const body = JSON.stringify({ members: ["ann", "bo"] });
    return (await fetch(`${lapse.url}/v1/conversations/d`, { method: "PUT", headers: { authorization }, body })).status;
  };
  expect([await statusWith(), await statusWith("--service")]).toEqual([403, 200]);
});

test("a hold's gaps show before and after it is placed", async () => {
  const lapse = await tablesForTest(
    `CREATE TABLE item (id int PRIMARY KEY, at timestamptz, owner int); INSERT INTO item VALUES (1, ${OLD}, 7)`,
    { worker: false },
  );
  await lapse.expire({ subjects: { accounts: ["owner"] } });
  const spec = { reason: "A test", subjects: { accounts: [7, "customer-8"], conversations: ["c-17"] } };
  const manifest = {
    apiVersion: "lapse.dev/v1",
    kind: "LegalHold",
    metadata: { name: "case", namespace: "chat" },
    spec,
  };
  writeFileSync(join(lapse.folder, "hold.json"), JSON.stringify(manifest));
  expect((await lapse.cli("plan", "-f", "hold.json")).stdout).toMatch(
    /nothing so far: accounts: customer-8, conversations: c-17\.\n.*items \(conversations\)/,
  );
  await lapse.hold("case", spec);
  expect((await lapse.condition("LegalHold", "case", "Complete", "Complete")).message).toContain(
    "items (conversations)",
  );
  expect((await lapse.hold("case", spec, { namespace: "chta" })).message).toContain("chta has no policy");
  expect((await lapse.cli("explain", "1")).stdout).toContain("had already passed when that version came into force");
});

test("explain says that a message whose key is gone cannot be read", async () => {
  const lapse = await lapseForTest({ worker: false });
  const { messageId } = await (await newTenant(lapse)).send();
  await query(lapse.keysUrl, "DELETE FROM lapse_keys.keys");
  expect((await lapse.cli("explain", messageId)).stdout).toContain("Its key is gone");
});

test("a role that may not create Lapse's schema is told the statement to ask for", async () => {
  const url = new URL(await createDatabase(inject("postgresUrl")));
  await query(inject("postgresUrl"), "CREATE ROLE schemaless LOGIN");
  url.username = "schemaless";
  expect(await runLapse(["migrate", "--database-url", url.href], { env: { LAPSE_BACKUP_ROLE: "none" } })).toMatchObject(
    {
      code: 1,
      output: expect.stringContaining("CREATE SCHEMA IF NOT EXISTS lapse AUTHORIZATION schemaless;"),
    },
  );
});

test("a refused connection names its store", async () => {
  const { code, output } = await runLapse([
    "explain",
    "1",
    "--database-url",
    `postgres://lapse@127.0.0.1:${await freePort()}/x`,
  ]);
  expect([code, output]).toEqual([1, expect.stringMatching(/store default.*ECONNREFUSED/)]);
});

test("the version loads no command, and a command loads no other's libraries", async () => {
  const hook = `import { registerHooks } from "node:module";
    registerHooks({ load: (url, context, next) => (console.error(url), next(url, context)) })`;
  const env = { ...process.env, NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(hook)}` };
  const [version, validate] = await Promise.all([
    runLapse(["--version"], { env }),
    runLapse(["validate", "examples"], { env, cwd: ROOT }),
  ]);
  expect(version.output).toContain("program.ts");
  expect(version.output).not.toMatch(/commands\/|engine\//);
  expect(validate.output).toContain("commands/validate.ts");
  expect(validate.output).not.toMatch(/node_modules\/(pg-boss|fastify)\//);
});

test("a worker that starts itself again hands on its environment, which Node 22 does not do unasked", () => {
  const hook = "process.execve = (_file, _args, env) => process.exit(env?.LAPSE_CONFIG === 'kept' ? 0 : 1)";
  const env = { LAPSE_CONFIG: "kept", NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(hook)}` };
  expect(spawnSync(process.execPath, [join(ROOT, "bin/lapse.js"), "worker"], { env }).status).toBe(0);
});
