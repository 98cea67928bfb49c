import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { tableTenant } from "../sources/table/tables.ts";
import { runLapse } from "../support/commands.ts";
import { eventually } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";
import { newTenant } from "../support/tenant.ts";
import { startWebhookReceiver } from "../support/webhookReceiver.ts";

const files = await startWebhookReceiver();
afterAll(files.stop);
const lapse = lapseForFile({ settings: { purgeTargets: { files: { webhook: files.settings } } } });
const ALONE = { clock: undefined, maxAge: undefined, subjects: { accounts: ["owner"] } };
const ITEMS =
  "CREATE TABLE item (id int PRIMARY KEY, owner int, open boolean); INSERT INTO item VALUES (1, 1, false), (2, 1, true), (3, 2, false);";

test.concurrent("an erasure clears a customer, keeps what the law keeps, names no hold, and says so on a certificate", async () => {
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE address (id int PRIMARY KEY, street text NOT NULL); INSERT INTO address VALUES (11, 'a'), (12, 'b'), (13, 'c');
     CREATE TABLE customer (id int PRIMARY KEY, name text, address_id int REFERENCES address); INSERT INTO customer VALUES (1, 'a', 11), (2, 'b', 12), (3, 'c', 13);
     CREATE TABLE payment (id int, owner int REFERENCES customer, at timestamptz); INSERT INTO payment VALUES (1, 2, now()), (2, 2, now() - interval '11 years');
     CREATE TABLE item (id int, owner int, at timestamptz)`,
  );
  const opts = (name: string) => ({ name, erasure: true });
  await tenant.minimum({ minAge: "10y", table: { name: "~.payment", clock: { column: "at" } } });
  await tenant.hold([1]);
  await tenant.expire(
    { ...ALONE, name: "~.customer", subjects: { accounts: ["id"] }, clear: { name: null } },
    opts("customers"),
  );
  await tenant.expire(
    { ...ALONE, name: "~.address", subjects: { accounts: ["~.customer.id"] }, clear: { street: "" } },
    opts("addresses"),
  );
  await tenant.expire({ ...ALONE, name: "~.payment" }, opts("payments"));
  await tenant.expire({ subjects: ALONE.subjects });
  const cleared = () =>
    Promise.all(
      ["customer WHERE name IS NULL", "address WHERE street = ''", "payment"].map((from) => tenant.ids(from)),
    );

  expect(await tenant.erase([2], { dryRun: true, reason: "DryRun" })).toMatchObject({ wouldErase: 4 });
  await tenant.erase([2]);
  await tenant.erase([1], { name: "held" });
  expect(await tenant.erasure("LegalObligation")).toMatchObject({
    erased: 3,
    kept: 1,
    remaining: 0,
    notReached: ["items"],
  });
  const held = await tenant.erasure("LegalObligation", "held");
  expect(held).toMatchObject({ erased: 0, kept: 2 });
  expect(await cleared()).toEqual([[2], [12], [1]]);

  const [file, { stdout }] = [
    join(lapse.folder, "certificate.json"),
    await tenant.cli("erasure", "certificate", "dsr"),
  ];
  expect(JSON.stringify(held) + stdout + (await tenant.cli("erasure", "certificate", "held")).stdout).not.toMatch(
    /secret-case|hold|"tax"/,
  );
  writeFileSync(file, `\ufeff${stdout.replaceAll("\n", "\r\n")}`);
  const verified = await runLapse(["erasure", "verify", file]);
  expect(verified.stdout).toMatch(
    /customer: 1 cleared of name by 20.*payment: 1 destroyed by .*; 1 kept under a legal obligation/s,
  );
  writeFileSync(file, stdout.replace('"kept": 1', '"kept": 0'));
  expect(await runLapse(["erasure", "verify", file])).toMatchObject({
    code: 1,
    output: expect.stringContaining("was changed"),
  });

  await tenant.release();
  await tenant.erasure("Complete", "held");
  expect(await cleared()).toEqual([[1, 2], [11, 12], [1]]);
  const stored = await lapse.sql(
    "SELECT accounts, account_hashes FROM lapse.erasures WHERE namespace = $1 AND name = 'held'",
    [tenant.namespace],
  );
  expect(stored).toEqual([{ accounts: null, account_hashes: [expect.stringMatching(/^[0-9a-f]{32}$/)] }]);
});

test.concurrent("tables go in the order that their keys and conditions need, and a row that loses its account still goes", async () => {
  const tenant = await tableTenant(
    lapse,
    `${ITEMS} CREATE TABLE line (id int PRIMARY KEY, owner int, item_id int REFERENCES item); INSERT INTO line VALUES (1, 1, 1), (2, 2, 3);
     CREATE TABLE person (id int PRIMARY KEY); INSERT INTO person VALUES (1), (2);
     CREATE TABLE remark (id int PRIMARY KEY, owner int REFERENCES person ON DELETE SET NULL); INSERT INTO remark VALUES (1, 1), (2, 2), (3, NULL)`,
  );
  const person = { name: "~.person", subjects: { accounts: ["id"] }, setNull: ["~.remark"] };
  await tenant.expire({ ...ALONE, where: [{ column: "open", operator: "In", values: [false] }] }, { erasure: true });
  await tenant.expire({ ...ALONE, ...person }, { name: "people", erasure: true });
  await tenant.expire(
    { ...ALONE, name: "~.remark", condition: "owner IS NULL", clock: { expression: "now()" }, maxAge: "1y" },
    { name: "remarks", erasure: true },
  );
  await tenant.expire({ ...ALONE, name: "~.line" }, { name: "lines", erasure: true });
  await tenant.erase(["01"]);
  expect(await tenant.erasure("Complete")).toMatchObject({ erased: 4 });
  expect(await Promise.all(["item", "line", "person", "remark"].map((table) => tenant.ids(table)))).toEqual([
    [2, 3],
    [2],
    [2],
    [2, 3],
  ]);
});

test.concurrent("an erasure takes nothing that is made later, even when it is applied again", async () => {
  const tenant = await tableTenant(lapse, ITEMS);
  await tenant.hold([1]);
  await tenant.expire(ALONE, { erasure: true });
  await tenant.erase([1]);
  await tenant.erasure("LegalObligation");
  await tenant.sql(
    "INSERT INTO item VALUES (4, 1, false); UPDATE item SET owner = 2 WHERE id = 2; UPDATE item SET open = true",
  );
  await tenant.release();
  await tenant.erasure("Complete");
  lapse.cluster.remove("ErasureRequest", tenant.namespace, "dsr");
  await tenant.erase([1]);
  expect(await tenant.erasure("Complete")).toMatchObject({ erased: 1 });
  await tenant.erase([2], { reason: "Changed" });
  expect(await tenant.ids()).toEqual([2, 3, 4]);
});

test.concurrent("an erasure waits for a policy that opts in, and past its guard for approval; it can be withdrawn", async () => {
  const tenant = await tableTenant(
    lapse,
    `${ITEMS} CREATE TABLE line (item_id int REFERENCES item); INSERT INTO line VALUES (2)`,
  );
  await tenant.erase([1], { reason: "NoPolicy" });
  await tenant.expire(ALONE, { erasure: true, guard: { maxRecords: 1 } });
  const { digest, wouldErase } = await tenant.erase([1], { requestedBy: "compliance", reason: "AwaitingApproval" });
  expect([wouldErase, await tenant.ids()]).toEqual([2, [1, 2, 3]]);
  await tenant.erase([1], { requestedBy: "compliance", annotations: { "lapse.dev/approve": digest } });
  expect(await tenant.erasure("Blocked")).toMatchObject({ blockedBy: { "ForeignKey line_item_id_fkey": 1 } });
  await tenant.erase([1], { withdraw: { reason: "The wrong account" }, reason: "Withdrawn" });
  await tenant.erasure("Withdrawn");
  await tenant.sql("DELETE FROM line");
  await lapse.sweep();
  expect(await tenant.ids()).toEqual([2, 3]);
});

test.concurrent("an erasure takes the messages that the account sent, saved ones too, and its external ids once they are purged", async () => {
  const tenant = await newTenant(lapse, { messages: { maxAge: "1h", saving: true }, erasure: true });
  const { namespace } = tenant;
  await lapse.policy("uploads", { external: { maxAge: "1h" }, purge: ["files"], erasure: true }, { namespace });
  const [saved, received] = [await tenant.send(), await tenant.send({}, "bob")];
  expect((await tenant.act("bob", "PUT /save", saved)).status).toBeLessThan(300);
  for (const account of ["alice", "bob"])
    expect(
      (
        await tenant.call("backend", "PUT", `/v1/expiries/${account}-file`, {
          policy: "uploads",
          subjects: { accounts: [account] },
        })
      ).status,
    ).toBeLessThan(300);
  files.answer(503);
  await lapse.erase("dsr", ["alice"], { namespace });
  expect((await tenant.act("bob", "POST /open", saved)).status).toBe(404);
  const later = await tenant.send();
  await tenant.destroyed(saved);
  await eventually(() => files.calls.length > 0);
  await lapse.condition("ErasureRequest", "dsr", "Complete", "InProgress", namespace);
  files.answer(204);
  expect(await lapse.condition("ErasureRequest", "dsr", "Complete", "Complete", namespace)).toMatchObject({
    erased: 2,
  });
  expect([await tenant.ids(), files.purgedIds()]).toEqual([
    [received.messageId, later.messageId].sort(),
    ["alice-file"],
  ]);
});

test.concurrent("an erasure names a deleted policy under which it leaves rows", async () => {
  const tenant = await tableTenant(lapse, ITEMS);
  await tenant.expire(ALONE, { erasure: true });
  await tenant.hold([1]);
  await tenant.erase([1]);
  await tenant.erasure("LegalObligation");
  lapse.cluster.remove("RetentionPolicy", tenant.namespace, "items");
  expect(await tenant.erasure("Complete")).toMatchObject({ notReached: ["items"] });
  expect(await tenant.ids()).toEqual([1, 2, 3]);
});
