import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { type Installation, SYSTEM, TENANT } from "../support/installation.ts";
import { query } from "../support/postgres.ts";
import { eventually, scratchFolder } from "../support/processes.ts";
import { argoHealth } from "./health.ts";
import { prepare } from "./plane.ts";
import { resource, roleBinding, stepsFor, untilPasses } from "./steps.ts";

// A shop's tables, ruled by an author and by compliance, under an operator that watches only two namespaces.
// One installation, and each test goes on from the last.
let lapse: Installation;
let steps: ReturnType<typeof stepsFor>;
let backup: Buffer;

const SHOP = `CREATE TABLE invoice (id int PRIMARY KEY, customer int, issued_at timestamptz);
  CREATE TABLE login (id int PRIMARY KEY, customer int, seen_at timestamptz);
  CREATE INDEX ON invoice (customer); CREATE INDEX ON login (seen_at);
  INSERT INTO invoice SELECT n * 100 + age, n, now() - age * interval '1 year' FROM generate_series(1, 3) n, unnest('{2,12}'::int[]) age;
  INSERT INTO login SELECT n * 100 + age, n, now() - age * interval '1 day' FROM generate_series(1, 3) n, unnest('{1,30}'::int[]) age`;

const subjects = { accounts: ["customer"] };
const invoices = resource("RetentionPolicy", "invoices", {
  erasure: true,
  table: { name: "public.invoice", subjects },
});
const logins = (maxAge: string, more = {}, name = "public.login") =>
  resource("RetentionPolicy", "logins", {
    table: { name, clock: { column: "seen_at" }, maxAge, subjects, undoFor: "1d" },
    // Helm has set it, so leaving it out would not remove it.
    dryRun: false,
    ...more,
  });
const tax = (more = {}) =>
  resource("RetentionMinimum", "tax", {
    reason: "Tax law",
    minAge: "10y",
    table: { name: "public.invoice", clock: { column: "issued_at" } },
    ...more,
  });
const hold = (more = {}) =>
  resource("LegalHold", "case-1", { reason: "Order 1", subjects: { accounts: [1] }, ...more });
const erasure = (more = {}) =>
  resource("ErasureRequest", "dsr-1", { reference: "DSR-1", subjects: { accounts: [1, 2] }, ...more });
const release = { release: { reason: "Over" } };

const applyAs = (role: string, object: object) =>
  lapse.plane.kubectl(["apply", `--as=${role}`, "-f", "-"], JSON.stringify(object));
const ids = async (table: string) =>
  (await query(lapse.secrets.default, `SELECT id FROM ${table} ORDER BY id`)).map(({ id }) => id);
const untilLeft = (table: string, left: number[]) =>
  untilPasses(async () => expect(await ids(table)).toEqual(left), 60_000);
const untilStatus = (object: string, status: object) =>
  untilPasses(async () => expect((await lapse.read(TENANT, object)).status).toMatchObject(status), 60_000);
const health = async (object: string) => argoHealth(await lapse.read(TENANT, object));

async function tools(...args: string[]) {
  const command = lapse.running("tools")[0].exec(["lapse", ...args]);
  expect(await command.exited, command.output()).toBe(0);
  return command.output();
}

/** Applies these as a chart, and waits for them. Helm does that with kstatus, as Flux does. */
function applyAndWait(seconds: number, ...objects: object[]) {
  const chart = scratchFolder("rules");
  mkdirSync(join(chart, "templates"));
  writeFileSync(join(chart, "Chart.yaml"), "{ apiVersion: v2, name: rules, version: 1.0.0 }");
  objects.forEach((object, n) => void writeFileSync(join(chart, `templates/${n}.yaml`), JSON.stringify(object)));
  const flags = ["--namespace", TENANT, "--wait=watcher", `--timeout=${seconds}s`];
  return lapse.plane.helm(["upgrade", "--install", "rules", chart, ...flags]);
}

beforeAll(async () => {
  lapse = await prepare({ watchNamespaces: [TENANT, "passing"], api: { enabled: false }, tools: { enabled: true } });
  steps = stepsFor(lapse);
  await query(lapse.secrets.default, SHOP);
  for (const name of ["passing", "unwatched"]) await lapse.plane.kubectl(["create", "namespace", name]);
  await lapse.deploy();
  await lapse.apply(roleBinding("policy-author"), roleBinding("compliance"));
}, 240_000);
afterEach(({ task }) => {
  if (task.result.state === "fail") console.error(lapse.runner.logs());
});
afterAll(() => lapse?.stop());

test("Flux and Argo CD wait for each kind until the operator has seen it, and a dry run lets them by", async () => {
  const rules = [hold(), tax(), invoices, logins("9d", { dryRun: true }), erasure({ dryRun: true })];
  const names = ["hold/case-1", "rmin/tax", "rp/invoices", "rp/logins", "erasure/dsr-1"];
  const gate = Promise.withResolvers();
  const reopen = lapse.runner.proxy.intercept(({ subresource }) => subresource === "status" && gate.promise);
  const refusal = await applyAndWait(2, ...rules).catch(String);
  for (const { kind, metadata } of rules)
    expect(refusal).toMatch(new RegExp(`${kind}.*${metadata.name}|${metadata.name}.*${kind}`));
  for (const name of names) expect((await health(name)).status, name).toBe("Progressing");
  reopen();
  gate.resolve();

  await applyAndWait(60, ...rules);
  expect(await steps.count("SELECT count(*) FROM lapse.holds")).toBe(1);
  for (const name of names) expect((await health(name)).status, name).toBe("Healthy");
  await untilStatus("rp/logins", { wouldDestroy: expect.any(Number) });
  expect([(await ids("login")).length, (await ids("invoice")).length]).toEqual([6, 6]);
  await untilPasses(async () => expect(await tools("status")).toMatch(/logins +DryRun/));
  await steps.untilGauge('lapse_policy_ready(?=.*policy="logins")', 0);
});

test("a spec that is refused fails them, with its cause, until it is mended", async () => {
  const rules = [hold(), tax(), invoices, erasure({ dryRun: true })];
  await expect(applyAndWait(4, ...rules, logins("9d", { dryRun: true }, "public.typo"))).rejects.toThrow("Failed");
  expect(await health("rp/logins")).toEqual({ status: "Degraded", message: expect.stringContaining("typo") });
  await applyAndWait(60, ...rules, logins("9d", { dryRun: true }));
  expect((await health("rp/logins")).status).toBe("Healthy");
});

test("an author's mistake spares the held row, and is undone", async () => {
  await applyAs("policy-author", logins("9d"));
  await untilLeft("login", [101, 130, 201, 301]);
  await untilStatus("rp/logins", { version: 1, held: 1, due: 0 });
  await applyAs("policy-author", logins("90d"));
  expect((await steps.untilTrue("Ready", "rp/logins")).version).toBe(2);
  expect(await tools("restore", "logins", "-n", TENANT, "--since", "1h")).toContain("Restored 2 records");
  expect(await ids("login")).toEqual([101, 130, 201, 230, 301, 330]);
});

test("only compliance can erase, and a new leader does so around the hold and the minimum", async () => {
  backup = execFileSync("pg_dump", [lapse.secrets.default]);
  for (const rule of [erasure(), tax(release)])
    await expect(applyAs("policy-author", rule)).rejects.toThrow("forbidden");
  const first = await lapse.leader();
  await lapse.plane.kubectl(["-n", SYSTEM, "delete", `pod/${first.name}`, "--wait=false"]);
  await applyAs("compliance", erasure({ dryRun: false }));
  await untilLeft("invoice", [102, 112, 202, 302, 312]);
  expect((await lapse.leader()).name).not.toBe(first.name);
  await untilStatus("erasure/dsr-1", { erased: 1, kept: 3, remaining: 0 });
  await untilStatus("rmin/tax", { kept: 3 });
});

test("a store that is restored to before the erasure is erased again, and keeps what it must", async () => {
  await applyAs("policy-author", logins("100d"));
  expect((await steps.untilTrue("Ready", "rp/logins")).version).toBe(3);
  const input = `DROP SCHEMA lapse, lapse_jobs CASCADE; DROP TABLE invoice, login; ${backup}`;
  const restore = ["--single-transaction", "--set=ON_ERROR_STOP=1", "--file=-", lapse.secrets.default];
  // It can lose a deadlock with the processes that are running.
  await eventually(() => execFileSync("psql", restore, { input, stdio: "pipe" }));
  await untilPasses(async () => expect(await steps.count("SELECT count(*) FROM lapse.erasures")).toBe(1), 60_000);
  await untilLeft("invoice", [102, 112, 202, 302, 312]);
  expect(await steps.count("SELECT max(version) AS count FROM lapse.policy_versions")).toBeGreaterThanOrEqual(3);
});

test("each release lets the erasure go further, until it is complete and every rule can be deleted", async () => {
  await applyAs("compliance", hold(release));
  await untilLeft("invoice", [102, 202, 302, 312]);
  await applyAs("compliance", tax(release));
  await untilLeft("invoice", [302, 312]);
  expect(await steps.untilTrue("Complete", "erasure/dsr-1")).toMatchObject({ erased: 4, kept: 0, remaining: 0 });
  expect((await steps.untilTrue("Ready", "rmin/tax")).releasedAt).toBeDefined();
  const remove = (role: string, ...names: string[]) =>
    lapse.plane.kubectl(["-n", TENANT, "delete", `--as=${role}`, ...names]);
  await remove("compliance", "hold/case-1", "rmin/tax", "erasure/dsr-1");
  await remove("policy-author", "rp/logins", "rp/invoices");
  expect(await ids("login")).toHaveLength(6);
});

test("an author maps the people, and compliance, who cannot, holds one and erases another by address", async () => {
  await query(
    lapse.secrets.default,
    `CREATE TABLE customer (id int PRIMARY KEY, email text, name text);
     INSERT INTO customer VALUES (3, 'cy@example.com', 'Cy'), (4, 'di@example.com', 'Di'); INSERT INTO invoice VALUES (402, 4)`,
  );
  const belongsTo = [{ column: "customer", references: "public.customer.id" }];
  const map = resource("DataMap", "shop", {
    people: { customer: { table: "public.customer", identifiers: { email: "email" } } },
    tables: {
      "public.customer": { erase: { clear: { name: {}, email: { expression: "'erased-' || id" } } } },
      "public.invoice": { belongsTo, erase: "delete" },
      "public.login": { belongsTo, erase: { keep: "They expire by themselves" } },
    },
  });
  await expect(applyAs("compliance", map)).rejects.toThrow("forbidden");
  await applyAs("policy-author", map);
  await steps.untilTrue("Ready", "dmap/shop");
  expect((await health("dmap/shop")).status).toBe("Healthy");
  const people = [{ email: "CY@example.com" }, { email: "di@example.com" }];
  const held = (more = {}) =>
    resource("LegalHold", "case-2", { reason: "Order 2", subjects: { people: [{ customer: 4 }] }, ...more });
  await applyAs("compliance", held());
  await applyAs("compliance", resource("ErasureRequest", "dsr-2", { reference: "DSR-2", subjects: { people } }));
  await untilStatus("erasure/dsr-2", { erased: 3, kept: 2, remaining: 0 });
  expect(await query(lapse.secrets.default, "SELECT email, name FROM customer ORDER BY id")).toEqual([
    { email: "erased-3", name: null },
    { email: "di@example.com", name: "Di" },
  ]);
  const authors = await query(
    lapse.secrets.default,
    "SELECT DISTINCT authorship->>'by' AS by FROM lapse.policy_versions WHERE authorship IS NOT NULL",
  );
  expect(authors).toContainEqual({ by: expect.stringMatching(/^kubectl.* \(the program that wrote it/) });
  await applyAs("compliance", held(release));
  await untilLeft("invoice", []);
});

test("the operator has had all the rights that it asked for, and has none on rules elsewhere", async () => {
  expect(lapse.runner.proxy.forbidden).toEqual([]);
  await lapse.apply({ ...hold(), metadata: { name: "unseen", namespace: "unwatched" } });
  expect(argoHealth(await lapse.read("unwatched", "hold/unseen")).status).toBe("Progressing");
  const asOperator = ["get", `--as=system:serviceaccount:${SYSTEM}:lapse-operator`];
  for (const kind of ["rp", "hold", "rmin", "erasure", "dmap"])
    await expect(lapse.plane.kubectl([...asOperator, kind, "-n", "unwatched"])).rejects.toThrow("forbidden");
});

test("a watched namespace that is deleted holds up no other", async () => {
  await lapse.plane.kubectl(["delete", "namespace", "passing"]);
  await query(lapse.secrets.default, "DELETE FROM lapse.marker");
  await applyAs("policy-author", logins("9d"));
  await untilLeft("login", [101, 201, 301]);
});
