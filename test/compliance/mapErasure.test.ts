import { afterAll, expect, test } from "vitest";
import { OLD } from "../sources/table/tables.ts";
import { eventually } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";
import { startWebhookReceiver } from "../support/webhookReceiver.ts";
import { ANNA, BO, by, MAP, mapWith, OWNED, openShop } from "./shop.ts";

const files = await startWebhookReceiver();
afterAll(() => files.stop());
const lapse = lapseForFile({ settings: { purgeTargets: { files: { webhook: files.settings } } } });
const CLEARED = { erase: { clear: { name: null, email: { expression: "'erased-' || id" } } } };

test.concurrent("a customer who is named by address goes from every table, and employee 1 stays", async () => {
  const shop = await openShop(lapse);
  await shop.map(MAP);
  await shop.erase([{ Email: "Anna@Example.com" }]);
  expect(await shop.erasure("Complete")).toMatchObject({ erased: 8 });
  expect([await shop.having(1), await shop.having(2), await shop.ids("employee")]).toEqual([[], OWNED, [1]]);
  expect(Object.keys((await shop.certificate()).of).sort()).toEqual([...OWNED, "employee"].sort());

  await shop.sql("INSERT INTO remark VALUES (3, 1)");
  expect(await shop.certificate()).toMatchObject({ state: "complete", of: { remark: { erased: 1, later: 1 } } });
  await shop.sql("INSERT INTO newsletter VALUES (1, $1)", [ANNA]);
  expect(await shop.certificate()).toMatchObject({ state: "reappeared" });
  await shop.cli("erasure", "reapply", "dsr");
  await eventually(async () => (await shop.certificate()).state === "complete");
  expect([await shop.ids("newsletter"), await shop.ids("remark")]).toEqual([[2], [2]]);
});

test.concurrent("a subject that is nobody is NoMatch, and one that may be several people waits", async () => {
  const shop = await openShop(lapse, `INSERT INTO customer VALUES (3, '${BO}')`);
  await shop.map(MAP);
  await shop.erase([{ customer: 99 }]);
  await shop.erasure("NoMatch");
  expect(await shop.certificate()).toMatchObject({ state: "noMatch" });
  const waits = async (name: string, subject: unknown, reason = "AwaitingApproval") =>
    (await shop.erase([subject], { name, reason })).message;
  expect(await waits("address", { email: BO })).toContain("2 people");
  expect(await waits("number", 1)).toMatch(/2 people, in \w+.customer and \w+.employee/);
  expect(await waits("one-number", 2)).toContain("name the kind");
  expect(await waits("sharer", { customer: 3 })).toContain("has the same email");
  expect(await waits("typo", { custmer: 1 }, "UnknownPeople")).toContain("customer, email, employee");
  await shop.erase([{ employee: 1 }], { name: "eve" });
  await shop.erasure("Complete", "eve");
  expect((await shop.certificate("eve")).of.employee).toMatchObject({
    spared: 1,
    keep: expect.stringContaining("personnel"),
  });
  expect([await shop.having(1), await shop.having(2)]).toEqual([OWNED, OWNED]);
});

test.concurrent.each([
  ["deleted", {}],
  [
    "cleared",
    { "~.customer": CLEARED, "~.address": by({ referencedBy: "~.customer.address_id" }, { clear: { street: "" } }) },
  ],
])("an address that two customers share is counted, and goes once both are %s", async (_how, tables) => {
  const shop = await openShop(lapse, "UPDATE customer SET address_id = 1");
  await shop.map(mapWith(tables));
  await shop.erase([{ customer: 1 }]);
  await shop.erasure("Complete");
  expect((await shop.certificate()).of.address).toMatchObject({ erased: 0, shared: 1 });
  expect(await shop.ids("address WHERE street <> ''")).toEqual([1, 2]);
  await shop.erase([{ customer: 2 }], { name: "bo" });
  await shop.erasure("Complete", "bo");
  expect(await shop.ids("address WHERE street <> ''")).toEqual([2]);
});

test.concurrent("a minimum keeps an invoice with all its parts and its customer, and the certificate says why and until when", async () => {
  const shop = await openShop(lapse);
  const tax = { reason: "Tax law", minAge: "10y", table: { name: "~.invoice", clock: { column: "at" } } };
  await shop.minimum(tax);
  await shop.map(MAP);
  await shop.erase([{ customer: 1 }]);
  await shop.expectStatus({ erased: 3, kept: 5, remaining: 0 }, "dsr", "ErasureRequest");
  expect(await shop.having(1)).toEqual(["address", "customer", "invoice", "line", "remark"]);
  const [{ reason, until }] = (await shop.certificate()).of.invoice.minimums;
  expect([reason, Math.round((Date.parse(until) - Date.now()) / 3.156e10)]).toEqual(["Tax law", 10]);
  const explained = async (table: string, id = "1") =>
    (await shop.cli("explain", id, "--table", `${shop.namespace}.${table}`)).stdout;
  expect(await explained("invoice")).toMatch(/set by an erasure request.* The minimum tax keeps it until 20/);
  for (const table of ["line", "customer"])
    expect(await explained(table)).toMatch(/set by an erasure request.* once no hold or minimum keeps it/);
  expect(await explained("invoice", "2")).toContain("It has no deadline");
  await shop.minimum({ ...tax, release: { reason: "Repealed" } });
  await shop.erasure("Complete");
  expect(await shop.having(1)).toEqual([]);
});

test.concurrent("an invoice that changes hands while a hold keeps it stays, with all below it", async () => {
  const shop = await openShop(lapse);
  await shop.map(MAP);
  await shop.hold([{ customer: 1 }]);
  await shop.erase([{ customer: 1 }]);
  expect(await shop.erasure("LegalObligation")).toMatchObject({ erased: 0 });
  await shop.sql("UPDATE invoice SET customer_id = 2");
  await shop.release();
  await shop.erasure("Complete");
  expect(await shop.having(1)).toEqual(["invoice", "line", "remark"]);
});

test.concurrent("a key that would cascade into rows that are not the person's blocks, and one that sets NULL acts last", async () => {
  const shop = await openShop(
    lapse,
    `CREATE TABLE reply (id int, author int REFERENCES customer ON DELETE SET NULL, editor int REFERENCES customer ON DELETE SET NULL,
       invoice_id int CONSTRAINT about REFERENCES invoice ON DELETE CASCADE); INSERT INTO reply VALUES (1, 1, 2, NULL), (2, 2, 1, 1)`,
  );
  await shop.map(mapWith({ "~.reply": by({ column: "author" }) }));
  await shop.erase([{ customer: 1 }]);
  await shop.expectStatus({ blockedBy: { "ForeignKey about": 1 } }, "dsr", "ErasureRequest");
  await shop.sql("UPDATE reply SET invoice_id = NULL");
  await shop.erasure("Complete");
  expect(await shop.sql("SELECT id, author, editor FROM reply")).toEqual([{ id: 2, author: 2, editor: null }]);
});

test.concurrent.each([
  ["a foreign key", "id int, who int REFERENCES employee", "1, 1", undefined],
  ["a column's name", `id int, "CustomerId" text`, "1, '1'", { column: '"CustomerId"', references: "~.customer.id" }],
  ["its values", "id int, target text", `1, '${ANNA}'`, { column: "target", identifier: "email" }],
])(
  "a table that looks personal by %s keeps the request open until the map has it",
  async (_how, columns, row, link) => {
    const shop = await openShop(lapse, `CREATE TABLE extra (${columns}); INSERT INTO extra VALUES (${row})`);
    await shop.map(MAP);
    await lapse.condition("DataMap", "shop", "Complete", "Unmapped", shop.namespace);
    await shop.erase([{ customer: 1 }]);
    expect((await shop.erasure("Unmapped")).unmapped).toEqual([`${shop.namespace}.extra`]);
    // As after a search of large tables.
    await lapse.sql(`UPDATE lapse.erasure_searches SET next_at = now() + interval '1 hour'
      WHERE erasure_id IN (SELECT id FROM lapse.erasures WHERE namespace = '${shop.namespace}')`);
    await shop.map(mapWith({ "~.extra": link ? by(link) : { personal: false } }));
    await shop.erasure("Complete");
    expect(await shop.ids("extra")).toEqual(link ? [] : [1]);
  },
);

test.concurrent("what a trigger writes during the erasure goes too, though its parent has gone", async () => {
  const shop = await openShop(
    lapse,
    `CREATE TABLE history (id serial, invoice int); INSERT INTO history (invoice) VALUES (2);
     CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO ~.history (invoice) VALUES (OLD.id); RETURN NULL; END $$;
     CREATE TRIGGER note AFTER DELETE ON invoice FOR EACH ROW EXECUTE FUNCTION note()`,
  );
  await shop.map(mapWith({ "~.history": by({ column: "invoice", references: "~.invoice.id" }) }));
  await shop.erase([{ customer: 1 }]);
  expect(await shop.erasure("Complete")).toMatchObject({ erased: 9 });
  expect(await shop.ids("history")).toEqual([1]);
});

test.concurrent("JSON with no path erases nothing, and keeps the request open", async () => {
  const shop = await openShop(lapse);
  await shop.map(mapWith({ "~.event": by({ column: "payload", references: "~.customer.id" }) }));
  await shop.erase([{ customer: 1 }]);
  expect(await shop.erasure("NearMatches")).toMatchObject({ nearMatches: 2 });
  expect(await shop.ids("event")).toEqual([1, 2]);
});

test.concurrent("keys of several columns lead to a person, and are one", async () => {
  const shop = await openShop(
    lapse,
    `CREATE TABLE member (club text, number int, id int, PRIMARY KEY (club, number)); INSERT INTO member VALUES ('a', 1, 1), ('b', 1, 2), ('a', 2, 3);
     CREATE TABLE visit (id int, number int, club text, day text, UNIQUE (id, day), FOREIGN KEY (number, club) REFERENCES member (number, club));
     INSERT INTO visit SELECT id, number, club, 'Mon, 1' FROM member; CREATE TABLE snack (id int, day text, at timestamptz DEFAULT now()); INSERT INTO snack SELECT id, day FROM visit`,
  );
  const tables = {
    "~.member": { erase: "delete" },
    "~.visit": by({ column: ["club", "number"] }),
    "~.snack": by({ column: ["day", "id"], references: ["~.visit.day", "~.visit.id"] }),
  };
  await shop.map({ ...mapWith(tables), people: { ...MAP.people, member: { table: "~.member" } } });
  await shop.erase([{ member: "a, 01" }]);
  await shop.erasure("Complete");
  expect([await shop.ids("member"), await shop.ids("visit"), await shop.ids("snack")]).toEqual([
    [2, 3],
    [2, 3],
    [2, 3],
  ]);
  await shop.hold([{ member: "b,1" }]);
  await shop.sql(`UPDATE snack SET at = ${OLD}`);
  await shop.age("snack");
  await shop.expectLeft([2], "snack");
});

test.concurrent("the person's rows leave the undo copies of policies that have no subjects, also where their parents have expired", async () => {
  const shop = await openShop(lapse);
  await shop.map(MAP);
  const expiring = ["remark", "line", "newsletter"];
  for (const table of expiring) {
    await shop.sql(`UPDATE ${table} SET at = ${OLD}`);
    await shop.age(table, { undoFor: "1h" });
    await shop.expectLeft([], table);
  }
  await shop.erase([{ email: ANNA }]);
  await shop.erasure("Complete");
  for (const table of expiring) {
    await shop.age(table, { undoFor: "1h", maxAge: "1y" });
    await shop.cli("restore", table);
    expect(await shop.ids(table)).toEqual([2]);
  }
});

test.concurrent("with one kind of person, its key is the account that messages have", async () => {
  const shop = await openShop(lapse);
  const { namespace } = shop;
  await shop.map({ ...mapWith({ "~.employee": { personal: false } }), people: { customer: MAP.people.customer } });
  await lapse.policy("default", { messages: { maxAge: "1h" }, erasure: true }, { namespace });
  await lapse.conversation("c", ["1", "2"], {}, namespace);
  for (const sender of ["1", "2"]) await lapse.send(sender, "c", {}, namespace);
  expect(
    (await shop.exported("export", `email=${ANNA}`)).lines.filter(({ source }) => source === "messages"),
  ).toHaveLength(1);
  await shop.erase([{ email: ANNA }]);
  expect(await shop.erasure("Complete")).toMatchObject({ erased: 9 });
  await shop.erase([2], { name: "bo" });
  expect(await shop.erasure("Complete", "bo")).toMatchObject({ erased: 9 });
});

test.concurrent("the file that another policy names has gone by the time that the request is complete", async () => {
  const shop = await openShop(lapse, "ALTER TABLE invoice ADD pdf text; UPDATE invoice SET pdf = id || '.pdf'");
  await shop.map(MAP);
  const table = { name: "~.invoice", subjects: undefined, cascade: ["~.line"], purgeId: "pdf" };
  await shop.expire(table, { purge: ["files"] });
  files.answer(() => (files.calls.length > 1 ? 204 : 503));
  await shop.erase([{ customer: 1 }]);
  await shop.erasure("Complete");
  expect(files.purgedIds()).toEqual(["1.pdf"]);
});
