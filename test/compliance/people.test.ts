// A hold or an erasure is about a person, whose rows are spread over tables and whose identifiers can change.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { OLD, tableTenant } from "../sources/table/tables.ts";
import { eventually } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";

const lapse = lapseForFile();
const [ANNA, BO] = ["anna@example.com", "bo@example.com"];
const SHOP = `CREATE TABLE customer (id int PRIMARY KEY, email text, name text, at timestamptz DEFAULT now());
  INSERT INTO customer VALUES (1, '${ANNA}', 'Anna'), (2, '${BO}', 'Bo');
  CREATE TABLE invoice (id int PRIMARY KEY, customer_id int REFERENCES customer, at timestamptz DEFAULT now());
  INSERT INTO invoice VALUES (1, 1), (2, 2);`;
const LINES = `CREATE TABLE line (id int PRIMARY KEY, invoice_id int REFERENCES invoice, at timestamptz DEFAULT now());
  INSERT INTO line VALUES (1, 1), (2, 2);`;
const NO_AGE = { clock: undefined, maxAge: undefined };
const by = (...accounts: string[]) => ({ subjects: { accounts } });
const INVOICES = { name: "~.invoice", ...by("~.customer.email") };
const TAX = { minAge: "10y", table: { name: "~.invoice", clock: { column: "at" } } };
const RELEASE = { release: { reason: "Repealed" } };

async function shop(schema: string) {
  const tenant = await tableTenant(lapse, schema);
  return {
    ...tenant,
    policy: (name: string, table: object) => tenant.expire(table, { name }),
    optIn: (name: string, table: object) => tenant.expire({ ...NO_AGE, ...table }, { name, erasure: true }),
    certificate: async () => JSON.parse((await tenant.cli("erasure", "certificate", "dsr")).stdout),
    async exported() {
      const out = join(lapse.folder, tenant.namespace);
      await tenant.cli("hold", "export", "secret-case", "--out", out);
      return readFileSync(join(out, "records-0001.jsonl"), "utf8")
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line));
    },
  };
}

test.concurrent("a hold by address keeps a customer's rows after the address has changed, and exports them", async () => {
  const tenant = await shop(SHOP + LINES);
  await tenant.policy("invoices", { ...INVOICES, cascade: ["~.line"] });
  await tenant.policy("customers", { name: "~.customer", clear: { name: null }, ...by("email") });
  await tenant.hold([ANNA]);
  await tenant.sql(`UPDATE customer SET email = id || '@new.example', at = ${OLD}; UPDATE invoice SET at = ${OLD}`);
  await tenant.expectLeft([1], "invoice");
  await tenant.expectLeft([1], "customer WHERE name IS NOT NULL");
  expect((await tenant.exported()).map(({ table, id }) => `${table.split(".")[1]} ${id}`).sort()).toEqual([
    "customer 1",
    "invoice 1",
  ]);
  await tenant.release();
  await tenant.expectLeft([], "invoice");
});

test.concurrent("what the application deletes after such a change is still kept as a held copy", async () => {
  const tenant = await shop(SHOP);
  await tenant.policy("invoices", INVOICES);
  await tenant.sql((await lapse.cli("protect", `${tenant.namespace}.invoice`)).stdout);
  await tenant.hold([ANNA]);
  await eventually(() =>
    lapse.count(`lapse.protected_tables WHERE namespace = '${tenant.namespace}' AND filter LIKE '%"1"%'`).then(Boolean),
  );
  await tenant.sql("UPDATE customer SET email = id || '@new.example'; DELETE FROM invoice");
  const kept = () =>
    lapse.sql("SELECT record, is_kept FROM lapse.held_copies WHERE namespace = $1", [tenant.namespace]);
  await eventually(async () => expect(await kept()).toEqual([{ record: "1", is_kept: true }]) ?? true);
});

test.concurrent("a hold by address keeps the rows that have only the customer's number, from when the policies are in force", async () => {
  const tenant = await shop(`${SHOP} ${LINES}
    CREATE TABLE gift (id int, giver int REFERENCES customer, taker int REFERENCES customer, at timestamptz DEFAULT now());
    INSERT INTO gift VALUES (1, 1, 2), (2, 2, 1), (3, 2, 2)`);
  await tenant.hold([ANNA]);
  await tenant.policy("customers", { name: "~.customer", clear: { name: null }, ...by("email") });
  await tenant.sql("UPDATE customer SET email = id || '@new.example'");
  await tenant.policy("invoices", { name: "~.invoice", cascade: ["~.line"], ...by("customer_id") });
  await tenant.policy("gifts", { name: "~.gift", ...by("giver", "taker") });
  await tenant.sql(`UPDATE invoice SET at = ${OLD}; UPDATE gift SET at = ${OLD}`);
  await tenant.expectLeft([1], "invoice");
  await tenant.expectLeft([1, 2], "gift");
  expect((await tenant.exported()).filter(({ table }) => table.endsWith(".gift"))).toHaveLength(2);
});

test.concurrent("an erasure by address stays open while rows have the customer's number", async () => {
  const tenant = await shop(SHOP);
  await tenant.optIn("customers", { name: "~.customer", clear: { email: null }, ...by("email") });
  await tenant.optIn("invoices", { name: "~.invoice", ...by("customer_id") });
  await tenant.erase([ANNA]);
  expect((await tenant.erasure("Unmapped")).unmapped).toEqual([`${tenant.namespace}.invoice`]);
  await tenant.erase([1], { name: "by-number" });
  await tenant.erasure("Complete");
  expect(await tenant.ids("invoice")).toEqual([2]);
});

test.concurrent("no policy clears the address by which a hold finds invoices", async () => {
  const tenant = await shop(`${SHOP} ALTER TABLE invoice DROP CONSTRAINT invoice_customer_id_fkey;
    ALTER TABLE customer DROP CONSTRAINT customer_pkey, ADD UNIQUE (id); ALTER TABLE invoice ADD FOREIGN KEY (customer_id) REFERENCES customer (id);
    UPDATE customer SET at = ${OLD}`);
  await tenant.policy("invoices", INVOICES);
  await tenant.hold([ANNA]);
  await tenant.policy("customers", { name: "~.customer", clear: { email: null } });
  await tenant.expectLeft([1], "customer WHERE email IS NOT NULL");
});

test.concurrent("a hold keeps text in any letter case, and with its accents spelt either way", async () => {
  const tenant = await shop(`CREATE TABLE item (id int, owner text, at timestamptz DEFAULT ${OLD});
    INSERT INTO item VALUES (1, 'ABC'), (2, 'abc'), (3, 'abd'), (4, 'zoe\u0308')`);
  await tenant.hold(["abc", "zo\u00eb"]);
  await tenant.policy("items", by("owner"));
  await tenant.expectLeft([1, 2, 4]);
});

test.concurrent("a table with no subject is held through its foreign keys, and is in the export", async () => {
  const tenant = await shop(`${SHOP} ${LINES} UPDATE line SET at = ${OLD}`);
  await tenant.policy("customers", { name: "~.customer", ...by("id") });
  await tenant.hold([1]);
  await tenant.policy("lines", { name: "~.line" });
  await tenant.expectLeft([1], "line");
  const [{ dependents }] = await tenant.exported();
  expect(dependents.map(({ table, row }) => `${table.split(".")[1]} ${row.id}`).sort()).toEqual([
    "invoice 1",
    "line 1",
  ]);
  await tenant.release();
  await tenant.expectLeft([], "line");
});

test.concurrent.each([
  ["no subject", {}],
  ["its invoice's account", by("~.invoice.customer_id")],
])("a minimum on invoices keeps their lines, under a policy that has %s", async (_what, subjects) => {
  const tenant = await shop(
    `${SHOP} ${LINES} UPDATE line SET at = ${OLD}; UPDATE invoice SET at = now() - interval '11 years' WHERE id = 2`,
  );
  await tenant.minimum(TAX);
  await tenant.policy("lines", { name: "~.line", ...subjects });
  await tenant.expectLeft([1], "line");
  await tenant.minimum({ ...TAX, ...RELEASE });
  await tenant.expectLeft([], "line");
});

test.concurrent("the row that has a kept row's clock outlives an erasure, until the minimum ends", async () => {
  const tenant = await shop(SHOP);
  const clock = { expression: "(SELECT at FROM ~.customer WHERE customer.id = invoice.customer_id)" };
  const minimum = { ...TAX, table: { name: "~.invoice", clock } };
  await tenant.minimum(minimum);
  await tenant.optIn("customers", { name: "~.customer", clear: { at: null, name: null }, ...by("id") });
  await tenant.optIn("invoices", { name: "~.invoice", ...by("customer_id") });
  await tenant.erase([1]);
  expect(await tenant.erasure("LegalObligation")).toMatchObject({ erased: 0, kept: 2 });
  expect(await tenant.ids("customer WHERE at IS NOT NULL")).toEqual([1, 2]);
  await tenant.minimum({ ...minimum, ...RELEASE });
  expect(await tenant.erasure("Complete")).toMatchObject({ erased: 2 });
});

test.concurrent("invoices that are found by a customer's address go when their minimum ends, long after the address was cleared", async () => {
  const tenant = await shop(SHOP);
  await tenant.minimum(TAX);
  await tenant.optIn("customers", { name: "~.customer", clear: { email: "erased" }, ...by("email") });
  await tenant.optIn("invoices", INVOICES);
  await tenant.erase([ANNA]);
  await tenant.expectLeft([1], "customer WHERE email = 'erased'");
  await tenant.minimum({ ...TAX, ...RELEASE });
  await tenant.erasure("Complete");
  expect(await tenant.ids("invoice")).toEqual([2]);
});

test.concurrent("an account that is a customer and an employee waits for approval, and so does an address that two customers share", async () => {
  const tenant = await shop(`${SHOP} CREATE TABLE employee (id int PRIMARY KEY); INSERT INTO employee VALUES (1);
    CREATE TABLE profile (id int PRIMARY KEY REFERENCES customer); INSERT INTO profile VALUES (2); INSERT INTO customer VALUES (3, '${BO}')`);
  await tenant.optIn("customers", { name: "~.customer", clear: { name: null }, ...by("id") });
  await tenant.optIn("employees", { name: "~.employee", ...by("id") });
  await tenant.optIn("profiles", { name: "~.profile", ...by("id") });
  await tenant.optIn("invoices", INVOICES);
  expect((await tenant.erase([1], { reason: "AwaitingApproval" })).message).toMatch(
    /2 people, in \w+.customer and \w+.employee/,
  );
  expect((await tenant.erase([BO], { name: "shared", reason: "AwaitingApproval" })).message).toContain("2 people");
  await tenant.erase([2], { name: "clear" });
  await tenant.expectLeft([], "profile");
  expect([await tenant.ids("employee"), await tenant.ids("invoice")]).toEqual([[1], [1, 2]]);
});

test.concurrent.each([
  ["inside a JSON object", "jsonb", `(1, '{"user": 500, "qty": 8}'), (2, '[8, 9]')`, "8"],
  ["in another letter case", "text", "(1, 'ABC'), (2, 'abc')", "abc"],
])(
  "a row that has the account %s stays, also in its undo copy, and keeps the request open",
  async (_how, type, rows, account) => {
    const tenant =
      await shop(`CREATE TABLE item (id int PRIMARY KEY, owner ${type}, at timestamptz DEFAULT now()); INSERT INTO item VALUES ${rows};
    INSERT INTO item SELECT id + 2, owner, ${OLD} FROM item`);
    await tenant.expire({ undoFor: "1h", ...by("owner") }, { erasure: true });
    await tenant.expectLeft([1, 2]);
    await tenant.erase([account]);
    expect(await tenant.erasure("NearMatches")).toMatchObject({ erased: 1, nearMatches: 1 });
    await tenant.expire({ undoFor: "1h", maxAge: "1y", ...by("owner") }, { erasure: true });
    await tenant.cli("restore", "items");
    expect(await tenant.ids()).toEqual([1, 3]);
    await tenant.sql("DELETE FROM item");
    await tenant.erasure("Complete");
  },
);

test.concurrent("an e-mail address and a UUID are erased in any letter case", async () => {
  const uuid = "0a1b2c3d-0000-4000-8000-00000000abcd";
  const tenant = await shop(
    `CREATE TABLE item (id int PRIMARY KEY, owner text); INSERT INTO item VALUES (1, '${ANNA}'), (2, '${uuid}'), (3, '${BO}')`,
  );
  await tenant.optIn("items", by("owner"));
  await tenant.erase(["Anna@Example.com", uuid.toUpperCase()]);
  await tenant.erasure("Complete");
  expect(await tenant.ids()).toEqual([3]);
});

test.concurrent("what a trigger copies to a log during an erasure goes too", async () => {
  const tenant =
    await shop(`${SHOP} DROP TABLE invoice; CREATE TABLE log (id serial PRIMARY KEY, who int, name text); INSERT INTO log (who) VALUES (2);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO ~.log (who, name) VALUES (OLD.id, OLD.name); RETURN NULL; END $$;
    CREATE TRIGGER note AFTER UPDATE ON customer FOR EACH ROW EXECUTE FUNCTION note()`);
  await tenant.optIn("customers", { name: "~.customer", clear: { name: null }, ...by("id") });
  await tenant.optIn("logs", { name: "~.log", ...by("who") });
  await tenant.erase([1]);
  expect(await tenant.erasure("Complete")).toMatchObject({ erased: 2 });
  expect(await tenant.ids("log")).toEqual([1]);
});

test.concurrent("rows in a partition that lacks the foreign key keep the request open, by name", async () => {
  const tenant = await shop(`${SHOP} CREATE TABLE payment (id int, customer_id int) PARTITION BY LIST (id);
    CREATE TABLE june PARTITION OF payment FOR VALUES IN (6); CREATE TABLE july PARTITION OF payment DEFAULT;
    ALTER TABLE june ADD FOREIGN KEY (customer_id) REFERENCES customer; INSERT INTO payment VALUES (6, 1), (7, 1), (8, 2)`);
  await tenant.optIn("customers", { name: "~.customer", cascade: ["~.invoice", "~.payment"], ...by("email") });
  await tenant.erase([ANNA]);
  expect((await tenant.erasure("Unmapped")).unmapped).toEqual([`${tenant.namespace}.payment`]);
  expect(await tenant.certificate()).toMatchObject({ state: "open", unmapped: [{ rows: 1 }] });
  await tenant.sql("DELETE FROM payment WHERE id = 7");
  await tenant.erasure("Complete");
});

test.concurrent("a table with a key to the customer, and no policy, keeps the request open", async () => {
  const tenant = await shop(SHOP);
  await tenant.optIn("customers", { name: "~.customer", clear: { email: null }, ...by("email") });
  await tenant.erase([ANNA]);
  expect((await tenant.erasure("Unmapped")).message).toContain(`${tenant.namespace}.invoice`);
});

test.concurrent("the certificate counts the rows that a condition spares, and those that the list missed", async () => {
  const tenant = await shop(
    "CREATE TABLE item (id int, owner int, is_open boolean); INSERT INTO item VALUES (1, 1, false), (2, 1, true), (3, 1, false)",
  );
  await tenant.optIn("items", { where: [{ column: "is_open", operator: "In", values: [false] }], ...by("owner") });
  await tenant.hold([1]);
  await tenant.erase([1]);
  await tenant.sql("UPDATE item SET id = 4 WHERE id = 3");
  await tenant.release();
  expect(await tenant.erasure("Complete")).toMatchObject({ erased: 1, left: 2 });
  expect(await tenant.certificate()).toMatchObject({ state: "complete", places: [{ erased: 1, spared: 1, later: 1 }] });
  expect(await tenant.ids()).toEqual([2, 4]);
});

test.concurrent("a name that is used again for another person is a problem in status, and gets no certificate", async () => {
  const tenant = await shop(
    "CREATE TABLE item (id int PRIMARY KEY, owner int); INSERT INTO item VALUES (1, 1), (2, 2)",
  );
  await tenant.optIn("items", by("owner"));
  await tenant.erase([1]);
  await tenant.erasure("Complete");
  await tenant.erase([2], { reason: "Changed" });
  expect(await tenant.cli("erasure", "certificate", "dsr")).toMatchObject({ code: 1, stdout: "" });
  await eventually(async () => (await tenant.cli("status")).stdout.includes("has taken effect for other accounts"));
  await tenant.erase([1]);
  expect(await tenant.certificate()).toMatchObject({ state: "complete" });
});
