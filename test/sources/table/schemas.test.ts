import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { APPROVE_ANNOTATION } from "../../../engine/rules/resource.ts";
import { team } from "../../cli/team.ts";
import { NAMESPACE } from "../../support/lapse.ts";
import { eventually } from "../../support/processes.ts";
import { OLD, tableSpec, tablesForTest, UNGUARDED } from "./tables.ts";

const TENANTS = { schemas: { like: "tenant\\_%" }, subjects: { accounts: ["owner"] } };

/** Row 1 is old, row 2 is young, and any more are old. */
const tenant = (
  schema: string,
  rows = 2,
) => `CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.item (id int PRIMARY KEY, at timestamptz, owner text);
  INSERT INTO ${schema}.item SELECT n, CASE n WHEN 2 THEN now() ELSE ${OLD} END, 'user-' || n FROM generate_series(1, ${rows}) n;`;

async function tenantsForTest(schema: string, options = {}) {
  const lapse = await tablesForTest(schema, options);
  const expectIn = (name: string, ids: number[]) =>
    eventually(async () => expect(await lapse.ids(name)).toEqual(ids) ?? true);
  return {
    ...lapse,
    expectIn,
    ready: (reason: string) => lapse.condition("RetentionPolicy", "items", "Ready", reason),
  };
}

test("one policy covers every schema that matches and no other, a hold reaches them all, and status sums them", async () => {
  const lapse =
    await tenantsForTest(`${["tenant_a", '"tenant_B b"', "tenantxc"].map((name) => tenant(name, 3)).join("")}
    CREATE TABLE item AS TABLE tenant_a.item`);
  await lapse.hold("case", { subjects: { accounts: ["user-3"] } });
  await lapse.expire(TENANTS);
  await lapse.expectLeft([2, 3], "tenant_a.item");
  await lapse.expectLeft([2, 3], '"tenant_B b".item');
  expect([await lapse.ids("tenantxc.item"), await lapse.ids("item")]).toEqual([
    [1, 2, 3],
    [1, 2, 3],
  ]);
  await lapse.expectStatus({ schemas: 2, held: 2, due: 0 });
  const { policies } = JSON.parse((await lapse.cli("status", "-o", "json")).stdout);
  expect(policies).toMatchObject([{ name: "items", held: 2, state: "in force" }]);
  const explained = JSON.parse((await lapse.cli("explain", "1", "-n", NAMESPACE, "-o", "json")).stdout);
  expect(explained.map(({ table }) => table).sort()).toEqual(['"tenant_B b".item', "tenant_a.item"]);
  await lapse.release("case");
  await lapse.expectIn("tenant_a.item", [2]);
});

test("a later schema is covered through the guard, and one that waits or does not fit is named and stops no other", async () => {
  const lapse = await tenantsForTest(tenant("tenant_a"));
  const spec = tableSpec(TENANTS, {});
  const { digest } = await lapse.policy("items", spec);
  // An approval of the spec itself lets no later schema by.
  await lapse.policy("items", spec, { annotations: { [APPROVE_ANNOTATION]: digest } });
  await lapse.sql(
    `${tenant("tenant_b")} ${tenant("tenant_large", 500)} ${tenant("tenant_odd")} ALTER TABLE tenant_odd.item RENAME at TO stamp`,
  );
  const waiting = await lapse.ready("AwaitingApproval");
  expect(waiting.message).toMatch(/In schema tenant_large, 499 records.*does not fit schema tenant_odd.*not a column/);
  await lapse.expectLeft([2], "tenant_b.item");
  expect([await lapse.count("tenant_large.item"), await lapse.ids("tenant_odd.item")]).toEqual([500, [1, 2]]);
  await eventually(async () => expect((await lapse.cli("status", "--check")).code).toBe(1) ?? true);

  await lapse.policy("items", spec, { annotations: { [APPROVE_ANNOTATION]: waiting.digest }, reason: "SchemaUnfit" });
  await lapse.expectIn("tenant_large.item", [2]);
  await lapse.sql("DROP SCHEMA tenant_odd, tenant_b CASCADE");
  await lapse.ready("InForce");
  await lapse.expectStatus({ schemas: 2 });
});

test("the guard counts the first version over all its schemas, and a spec that fits none is refused", async () => {
  const lapse = await tenantsForTest(tenant("tenant_a", 80) + tenant("tenant_b", 80));
  await lapse.expire({ ...TENANTS, clock: { column: "made" } }, "NoSuchColumn");
  expect((await lapse.expire({ ...TENANTS, name: "public.item" }, "Invalid")).message).toContain("name alone");
  const status = await lapse.policy("items", tableSpec(TENANTS, {}), { reason: "AwaitingApproval" });
  expect(status).toMatchObject({ wouldDestroy: 158, wouldDestroyByTable: { item: 158 } });
  expect(await lapse.count("tenant_a.item")).toBe(80);
});

test("a schema whose table breaks later is named, and the others go on", async () => {
  const lapse = await tenantsForTest(tenant("tenant_a") + tenant("tenant_b"));
  await lapse.expire(TENANTS);
  await lapse.expectIn("tenant_b.item", [2]);
  await lapse.sql(`ALTER TABLE tenant_a.item RENAME at TO stamp; INSERT INTO tenant_b.item VALUES (9, ${OLD})`);
  expect((await lapse.condition("RetentionPolicy", "items", "OnTime", "NoSuchColumn")).message).toContain(
    "stopped in schema tenant_a",
  );
  await lapse.expectIn("tenant_b.item", [2]);
});

test("a longer age, a suspension and a deletion each reach every schema at once", async () => {
  const lapse = await tenantsForTest(tenant("tenant_a") + tenant("tenant_b"), { worker: false });
  const expectKept = async () => {
    await lapse.sweep();
    expect([await lapse.ids("tenant_a.item"), await lapse.ids("tenant_b.item")]).toEqual([
      [1, 2],
      [1, 2],
    ]);
  };
  await lapse.expire(TENANTS);
  await lapse.expire({ ...TENANTS, maxAge: "200d" });
  await expectKept();
  await lapse.policy("items", tableSpec(TENANTS, { suspend: true }));
  await expectKept();
  await lapse.expire(TENANTS);
  lapse.cluster.remove("RetentionPolicy", NAMESPACE, "items");
  await eventually(async () => (await lapse.count("lapse.policies WHERE retired_at IS NULL")) === 0);
  await expectKept();
  await lapse.expire({ ...TENANTS, schemas: { like: "tenant\\_b" } });
  await lapse.sweep();
  expect([await lapse.ids("tenant_a.item"), await lapse.ids("tenant_b.item")]).toEqual([[1, 2], [2]]);
});

test("a condition, a cascade and children mean the tables of the same schema, and undo puts back each schema's own", async () => {
  const related = (schema: string, pinned: number) => `CREATE TABLE ${schema}.pin AS SELECT ${pinned} AS item_id;
    CREATE TABLE ${schema}.line (id int, item_id int REFERENCES ${schema}.item); INSERT INTO ${schema}.line VALUES (1, 1), (3, 3);
    CREATE TABLE ${schema}.tag AS TABLE ${schema}.line;`;
  const lapse = await tenantsForTest(
    `${tenant("tenant_a", 3)} ${tenant("tenant_b", 3)} ${related("tenant_a", 1)} ${related("tenant_b", 3)} CREATE TABLE item AS TABLE tenant_a.item;
     ALTER TABLE item ADD PRIMARY KEY (id); ${related("public", 2)}`,
    { settings: { keys: { colocate: true } } },
  );
  const condition = "NOT EXISTS (SELECT FROM pin WHERE item_id = item.id)";
  const spec = {
    ...TENANTS,
    condition,
    cascade: ["line"],
    children: [{ table: "tag", on: { item_id: "id" } }],
    undoFor: "1h",
  };
  await lapse.expire(spec);
  await lapse.expectLeft([1], "tenant_a.line");
  await lapse.expectLeft([3], "tenant_b.tag");
  expect([await lapse.ids("public.line"), await lapse.ids("public.tag")]).toEqual([
    [1, 3],
    [1, 3],
  ]);
  await lapse.expire({ ...spec, maxAge: "200d" });
  expect((await lapse.cli("restore", "items")).stdout).toContain("Restored 2 records");
  expect([await lapse.ids("tenant_a.tag"), await lapse.ids("tenant_b.line")]).toEqual([
    [1, 3],
    [1, 3],
  ]);
});

test("a minimum with schemas keeps rows in a schema that appears later, and through a rename", async () => {
  const lapse = await tenantsForTest(tenant("tenant_a") + tenant("tenant_free"));
  const table = { name: "item", schemas: { like: "tenant\\__" }, clock: { column: "at" } };
  await lapse.minimum("tax", { minAge: "200d", table });
  await lapse.expire(TENANTS);
  await lapse.sql(`${tenant("tenant_b")} ALTER SCHEMA tenant_a RENAME TO tenant_renamed`);
  await lapse.expectStatus({ schemas: 3, retained: 2 });
  await lapse.expectLeft([2], "tenant_free.item");
  expect([await lapse.ids("tenant_renamed.item"), await lapse.ids("tenant_b.item")]).toEqual([
    [1, 2],
    [1, 2],
  ]);
});

test("a hold forbids dropping the subjects of a policy with schemas", async () => {
  const lapse = await tenantsForTest(tenant("tenant_a"));
  await lapse.hold("case", { subjects: { accounts: ["user-1"] } });
  await lapse.expire(TENANTS);
  await lapse.expire({ ...TENANTS, subjects: {} }, "HoldReliesOnColumn");
  await lapse.expectLeft([1, 2], "tenant_a.item");
});

test("the breaker counts all schemas together", async () => {
  const lapse = await tenantsForTest(tenant("tenant_a", 5) + tenant("tenant_b", 5));
  await lapse.policy("items", tableSpec(TENANTS, { guard: { maxPerHour: 6 } }));
  await lapse.condition("RetentionPolicy", "items", "OnTime", "BreakerTripped");
  expect((await lapse.count("tenant_a.item")) + (await lapse.count("tenant_b.item"))).toBe(4);
  await lapse.cli("resume", "--policy", "items");
  await lapse.expectIn("tenant_a.item", [2]);
  await lapse.expectIn("tenant_b.item", [2]);
});

test("an erasure reaches every schema, waits for approval if its account may be several people, and stays open for a schema that is left out", async () => {
  const lapse =
    await tenantsForTest(`${tenant("tenant_a") + tenant("tenant_b") + tenant("tenant_odd")} ALTER TABLE tenant_odd.item RENAME at TO stamp;
    ${["a", "b", "odd"].map((name) => `UPDATE tenant_${name}.item SET owner = 'ann@example.com' WHERE id = 1;`).join("")}`);
  await lapse.policy("items", tableSpec({ ...TENANTS, maxAge: "900d" }, { erasure: true }), { reason: "SchemaUnfit" });
  expect((await lapse.erase("local", ["user-2"], { reason: "AwaitingApproval" })).message).toContain("3 schemas");
  await lapse.erase("ann", ["ann@example.com"]);
  await lapse.expectIn("tenant_a.item", [2]);
  await lapse.expectIn("tenant_b.item", [2]);
  expect((await lapse.condition("ErasureRequest", "ann", "Complete", "Unmapped")).message).toContain("tenant_odd.item");
  await lapse.sql("ALTER TABLE tenant_odd.item RENAME stamp TO at");
  await lapse.condition("ErasureRequest", "ann", "Complete", "Complete");
  expect(await lapse.ids("tenant_odd.item")).toEqual([2]);
});

test("a run from cron covers a schema that has appeared since the last, and fails for one that does not fit", async () => {
  const { sql, host } = await team();
  const { save, once, cli } = host("cron");
  await sql(tenant("tenant_a"));
  save("RetentionPolicy", "items", tableSpec(TENANTS, {}));
  expect((await cli("plan", "-f", "rules")).stdout).toContain("1 in item");
  expect((await once()).stdout).toMatch(/items +Finished +1 /);
  await sql(`${tenant("tenant_b", 4)} CREATE SCHEMA tenant_empty`);
  const { code, stdout } = await once();
  expect([code, stdout]).toEqual([
    1,
    expect.stringMatching(/items +SchemaUnfit +3 .*does not fit schema tenant_empty/s),
  ]);
});

test("a restore puts no tenant's rows in another's schema, and brings back nobody who was erased while the schema was gone", async () => {
  const lapse = await tenantsForTest(tenant("tenant_a", 3) + tenant("tenant_b", 3) + tenant("tenant_c"), {
    settings: { keys: { colocate: true } },
  });
  const spec = tableSpec({ ...TENANTS, undoFor: "1d" }, { erasure: true });
  await lapse.policy("items", spec);
  for (const name of ["a", "b", "c"]) await lapse.expectIn(`tenant_${name}.item`, [2]);
  await lapse.sql("DROP SCHEMA tenant_b CASCADE");
  await lapse.policy("items", { ...spec, table: { ...spec.table, maxAge: "900d" } });
  await lapse.sql(
    "ALTER SCHEMA tenant_a RENAME TO tenant_z; CREATE SCHEMA tenant_a; CREATE TABLE tenant_a.item (LIKE tenant_c.item)",
  );
  await lapse.expectStatus({ schemas: 3 });
  await lapse.erase("dsr", ["user-3"]);
  await lapse.condition("ErasureRequest", "dsr", "Complete", "Complete");
  await lapse.sql("CREATE SCHEMA tenant_b; CREATE TABLE tenant_b.item (LIKE tenant_c.item)");

  const { stdout } = await lapse.cli("restore", "items");
  expect(stdout).toMatch(/1 in tenant_z.item.*tenant_b.item is not the table.*--schema tenant_b/s);
  await lapse.cli("restore", "items", "--schema", "tenant_b");
  const ids = await Array.fromAsync(["a", "b", "c", "z"], (name) => lapse.ids(`tenant_${name}.item`));
  expect(ids).toEqual([[], [1], [1, 2], [1, 2]]);
});

test("a restore counts each row that it leaves, also where schemas or batches share an id", async () => {
  const lapse = await tenantsForTest(tenant("tenant_a") + tenant("tenant_b"), {
    settings: { keys: { colocate: true } },
  });
  await lapse.expire({ ...TENANTS, undoFor: "1d" });
  for (const name of ["a", "b"]) await lapse.expectIn(`tenant_${name}.item`, [2]);
  await lapse.sql(`INSERT INTO tenant_a.item VALUES (1, ${OLD})`);
  await lapse.expectIn("tenant_a.item", [2]);
  await lapse.sql("INSERT INTO tenant_a.item VALUES (1, now()); INSERT INTO tenant_b.item VALUES (1, now())");

  const { records, notRestored } = JSON.parse((await lapse.cli("restore", "items", "-o", "json")).stdout);
  expect([records, notRestored.flatMap(({ ids }) => ids)]).toEqual([0, ["1", "1", "1"]]);
  expect(notRestored.reduce((sum, { records }) => sum + records, 0)).toBe(3);
});

test("an erasure of a local account waits for approval while a schema that may have it is left out", async () => {
  const lapse = await tenantsForTest(
    `${tenant("tenant_a") + tenant("tenant_odd")} ALTER TABLE tenant_odd.item RENAME at TO stamp`,
  );
  await lapse.policy("items", tableSpec(TENANTS, { erasure: true }), { reason: "SchemaUnfit" });
  expect((await lapse.erase("local", ["user-2"], { reason: "AwaitingApproval" })).message).toContain("2 schemas");
});

test("plan gives the digest that a run asks for a new schema, and that approves no later table of the same name", async () => {
  const { sql, host } = await team();
  const { save, once, cli, file } = host("cron");
  const plan = async () => JSON.parse((await cli("plan", "-f", "rules", "-o", "json")).stdout)[0];
  await sql(tenant("tenant_a"));
  save("RetentionPolicy", "items", tableSpec(TENANTS, {}));
  await once();
  await sql(tenant("tenant_big", 500));
  const { digest, outcome } = await plan();
  expect([outcome, (await once()).stdout]).toEqual(["awaitingApproval", expect.stringContaining(digest)]);
  writeFileSync(
    file("items"),
    readFileSync(file("items"), "utf8").replace(
      "metadata:",
      `metadata:\n  annotations: { ${APPROVE_ANNOTATION}: ${digest} }`,
    ),
  );
  expect([(await plan()).outcome, (await once()).stdout]).toEqual(["inForce", expect.stringMatching(/Finished +499/)]);
  await sql("DROP SCHEMA tenant_big CASCADE");
  await once();
  await sql(tenant("tenant_big", 900));
  expect((await once()).stdout).toMatch(/AwaitingApproval +0/);
});

test("the guard compares an erasure with the rows of all its schemas", async () => {
  const lapse = await tenantsForTest(
    ["a", "b"]
      .map(
        (name) =>
          `${tenant(`tenant_${name}`, 400)} UPDATE tenant_${name}.item SET owner = 'ann@example.com' WHERE id <= 60;`,
      )
      .join(""),
  );
  await lapse.policy("items", tableSpec({ ...TENANTS, maxAge: "900d" }, { erasure: true }));
  await lapse.erase("ann", ["ann@example.com"]);
  expect(await lapse.condition("ErasureRequest", "ann", "Complete", "Complete")).toMatchObject({ erased: 120 });
});

test("reapplying an erasure takes nothing from a tenant who has since given the account to someone else", async () => {
  const lapse = await tenantsForTest(`${tenant("tenant_a", 3)} ${tenant("tenant_b")}`);
  await lapse.policy("items", tableSpec({ ...TENANTS, maxAge: "900d" }, { erasure: true, guard: UNGUARDED }));
  await lapse.erase("dsr", ["user-3"]);
  await lapse.condition("ErasureRequest", "dsr", "Complete", "Complete");
  for (const schema of ["tenant_a", "tenant_b"])
    await lapse.sql(`INSERT INTO ${schema}.item VALUES (3, ${OLD}, 'user-3')`);
  expect(await lapse.cli("erasure", "reapply", "dsr")).toMatchObject({ code: 0 });
  await lapse.expectIn("tenant_a.item", [1, 2]);
  expect((await lapse.condition("ErasureRequest", "dsr", "Complete", "Unmapped")).message).toContain("tenant_b.item");
  expect(await lapse.ids("tenant_b.item")).toEqual([1, 2, 3]);
});
