import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { OLD, tableSpec, tableTenant } from "../sources/table/tables.ts";
import { lapseForFile } from "../support/sharedLapse.ts";

const lapse = lapseForFile();

test.concurrent("the schedule gives the period that applies and why, what an erasure does, and who approved it", async () => {
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE item (id int PRIMARY KEY, owner text, at timestamptz); INSERT INTO item SELECT n, n, ${OLD} FROM generate_series(1, 200) n;
     CREATE TABLE fresh WITH (autovacuum_enabled = off) AS SELECT repeat('x', 1000) FROM generate_series(1, 2000)`,
  );
  const { namespace } = tenant;
  const table = { name: `${namespace}.item`, subjects: { accounts: ["owner"] } };
  await tenant.minimum({
    minAge: "10y",
    legalBasis: "Tax code, section 147",
    table: { name: table.name, clock: { column: "at" } },
  });
  const spec = tableSpec(table, { erasure: true, purpose: "Billing" });
  const { digest } = await lapse.policy("items", spec, { namespace, reason: "AwaitingApproval" });
  const annotations = { "lapse.dev/approve": digest, "lapse.dev/changed-by": "sam", "lapse.dev/approved-by": "kim" };
  const approved = await lapse.policy("items", spec, { namespace, annotations });
  const described = { ...spec, purpose: "=Invoices", owner: "Finance" };
  expect(await lapse.policy("items", described, { namespace, annotations })).toMatchObject({
    digest,
    version: approved.version,
  });

  const rowOf = async () =>
    parse((await lapse.cli("report", "--csv")).stdout, { bom: true, columns: true }).find(
      (row) => row.Namespace === namespace,
    );
  await expect.poll(rowOf, { timeout: 30_000 }).toMatchObject({
    Purpose: "'=Invoices",
    Owner: "Finance",
    "Legal basis": "Tax code, section 147",
    Period: "A row is deleted 10 years after the time in at.",
    Details: expect.stringContaining("The policy says 90 days, but the minimum tax keeps them for 10 years (The law)."),
    "On an erasure request": "Deleted, once no minimum keeps it",
    "Approved by": "kim (as the manifest says, unchecked)",
  });
  const { changes, tablesWithoutPolicy } = JSON.parse((await lapse.cli("report", "-o", "json")).stdout);
  expect(changes.find((each) => each.namespace === namespace)).toMatchObject({
    who: "sam (as the manifest says, unchecked)",
    what: expect.stringContaining("approved by kim"),
  });
  expect(tablesWithoutPolicy[0]).toMatchObject({ table: `${namespace}.fresh`, rows: null });
});

test.concurrent("explain says that a row was cleared, how to find one that went by a cascade, and which tables share an id", async () => {
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE item (id int PRIMARY KEY, at timestamptz); CREATE TABLE part (id int PRIMARY KEY, item int REFERENCES item);
     CREATE TABLE visit (id int PRIMARY KEY, ip text, at timestamptz);
     INSERT INTO item VALUES (2, ${OLD}); INSERT INTO part VALUES (7, 2); INSERT INTO visit VALUES (2, '::1', ${OLD})`,
  );
  await tenant.expire({ cascade: ["~.part"] });
  await tenant.expire({ name: "~.visit", clear: { ip: null } }, { name: "visits" });
  await Promise.all([tenant.expectLeft([]), tenant.expectLeft([], "visit WHERE ip IS NOT NULL")]);
  const explained = async (...args: string[]) => (await tenant.cli("explain", ...args)).stdout;
  expect(await explained("2")).toContain("Pass --table to pick one");
  expect(await explained("2", "--table", "~.VISIT")).toMatch(
    /^The row stays\. It was cleared of ip at [^\n]*\n[^\n]*visits[^\n]*\n$/,
  );
  expect(await explained("7")).toContain(`${tenant.namespace}.part go with a row of ${tenant.namespace}.item`);
});
