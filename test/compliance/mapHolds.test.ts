import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { OLD } from "../sources/table/tables.ts";
import { lapseForTest } from "../support/lapse.ts";
import { eventually } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";
import { ANNA, BO, by, MAP, mapWith, OWNED, openShop } from "./shop.ts";

const lapse = lapseForFile();
const AGED = ["remark", "newsletter", "event"];
const ANNAS = OWNED.map((table) => `${table} 1`);
const makeOld = AGED.map((table) => `UPDATE ${table} SET at = ${OLD}`).join("; ");

test.concurrent("a hold by address keeps every row under policies with no subjects, whatever the address becomes", async () => {
  const shop = await openShop(lapse);
  await shop.map(MAP);
  for (const table of AGED) await shop.age(table);
  await shop.hold([{ email: ANNA }, { customer: 77 }]);
  await shop.sql(
    "UPDATE customer SET email = id || '@new.example'; INSERT INTO newsletter VALUES (3, '1@new.example')",
  );
  await eventually(() =>
    lapse.count(`lapse.holds WHERE namespace = '${shop.namespace}' AND scope::text LIKE '%1@new%'`).then(Boolean),
  );
  await shop.sql(makeOld);
  for (const table of AGED) await shop.expectLeft(table === "newsletter" ? [1, 3] : [1], table);
  await shop.expectStatus({ preserved: 9, unmatched: ["people: customer=77"] }, "secret-case", "LegalHold");
  await lapse.condition("LegalHold", "secret-case", "Complete", "Complete", shop.namespace);
  await shop.sql("CREATE TABLE extra (customer_id int)");
  const { rows, lines, manifest } = await shop.exported("hold", "export", "secret-case");
  expect([rows, lines.length]).toEqual([[...ANNAS, "newsletter 3"].sort(), 9]);
  expect(manifest.notCovered).toEqual([{ table: `${shop.namespace}.extra`, why: "has the column customer_id" }]);
  await shop.release();
  for (const table of AGED) await shop.expectLeft([], table);
});

test.concurrent("a hold on employee 1 keeps nothing of customer 1", async () => {
  const shop = await openShop(lapse);
  await shop.map(MAP);
  await shop.hold([{ employee: 1 }]);
  await shop.erase([{ customer: 1 }]);
  await shop.erasure("Complete");
  expect((await shop.exported("hold", "export", "secret-case")).rows).toEqual(["employee 1"]);
});

test.concurrent("under a hold a map can only grow, and deleting it frees nothing", async () => {
  const shop = await openShop(lapse);
  await shop.map(MAP);
  await shop.age("remark");
  await shop.hold([{ customer: 1 }]);
  await shop.map(mapWith({ "~.remark": { personal: false } }), { reason: "HoldReliesOnMap" });
  await shop.map(mapWith({ "~.remark": by({ column: "id", references: "~.line.id" }) }), { reason: "HoldReliesOnMap" });
  await shop.map(mapWith({ "~.track": by({ column: "name", identifier: "email" }) }));
  lapse.cluster.remove("DataMap", shop.namespace, "shop");
  const stored = `lapse.data_maps WHERE namespace = '${shop.namespace}'`;
  await eventually(() => lapse.count(`${stored} AND retired_at IS NOT NULL`).then(Boolean));
  await shop.sql(makeOld);
  await shop.expectLeft([1], "remark");
  expect((await shop.exported("hold", "export", "secret-case")).rows).toEqual(ANNAS);
  await shop.release();
  expect(await lapse.count(stored)).toBe(0);
  await shop.onTime("NoSubjects", "remark");
});

test.concurrent("a hold follows a table that is renamed, and a column that is renamed stops what relies on it", async () => {
  const shop = await openShop(lapse);
  await shop.map(MAP);
  await shop.age("remark");
  await shop.hold([{ customer: 1 }]);
  await shop.sql(`ALTER TABLE invoice RENAME TO bill; ${makeOld}`);
  await shop.expectLeft([1], "remark");
  await shop.sql(`ALTER TABLE line RENAME invoice_id TO bill_id; INSERT INTO remark VALUES (2, 2, ${OLD})`);
  await shop.onTime("HoldReliesOnMap", "remark");
  expect(await shop.ids("remark")).toEqual([1, 2]);
  await shop.map(
    mapWith({ "~.invoice": undefined, "~.bill": MAP.tables["~.invoice"], "~.line": by({ column: "bill_id" }) }),
  );
  await shop.expectLeft([1], "remark");
});

test.concurrent("rules that are applied together bind in the right order: the hold, the map, and then the policy", async () => {
  const shop = await openShop(lapse, makeOld);
  const { namespace } = shop;
  await lapse.hold("secret-case", { subjects: { people: [{ customer: 1 }] } }, { namespace, reason: "UnknownPeople" });
  await shop.map(mapWith({ "~.nowhere": by({ column: "id" }) }), { reason: "NoSuchTable" });
  await shop.expire({ name: "~.newsletter" }, { reason: "MapNotReady" });
  await shop.map(MAP);
  await shop.expectLeft([1], "newsletter");
  await lapse.condition("LegalHold", "secret-case", "Active", "Active", namespace);
});

test.concurrent("one run of protect keeps whatever the application deletes, detaches or changes, and status names a new partition", async () => {
  // It waits for several rounds of a loop that goes over every hold, and rests in step with what that takes.
  const lapse = await lapseForTest();
  const shop = await openShop(lapse);
  await shop.map(MAP);
  const printed = (await lapse.cli("protect", "-n", shop.namespace)).stdout;
  await shop.sql(printed);
  await shop.hold([{ email: ANNA }]);
  await lapse.condition("LegalHold", "secret-case", "Protected", "Protected", shop.namespace);
  await shop.sql("CREATE TABLE may PARTITION OF payment FOR VALUES IN (5); INSERT INTO payment VALUES (3, 1, 5)");
  const { message } = await lapse.condition("LegalHold", "secret-case", "Protected", "NoTriggers", shop.namespace);
  expect(message).toContain(`of: ${shop.namespace}.may.`);
  await shop.sql(`UPDATE invoice SET customer_id = NULL; UPDATE customer SET address_id = NULL, email = NULL; TRUNCATE event;
    DELETE FROM payment; DELETE FROM customer; DELETE FROM address; DELETE FROM invoice; DELETE FROM remark; DELETE FROM newsletter`);
  expect((await shop.exported("hold", "export", "secret-case")).rows).toEqual([...ANNAS, "payment 3"].sort());
});

test.concurrent.each([
  ["NoForeignKey", { "~.remark": by({ column: "line" }) }],
  ["NoSuchColumn", { "~.remark": by({ column: "line", references: "~.line.number" }) }],
  ["NoOwner", { "~.remark": by({ column: "line", references: "~.track.id" }) }],
  ["Cycle", { "~.invoice": by({ column: "id", references: "~.remark.id" }) }],
  ["NamedTwice", { "~.july": by({ column: "customer_id", references: "~.customer.id" }) }],
  ["InvalidValue", { "~.customer": { erase: { clear: { address_id: "none" } } } }],
  ["Invalid", { "~.remark": { erase: "delete" } }],
])("a map that does not fit is refused with %s, and names the table", async (reason, tables) => {
  const shop = await openShop(lapse);
  expect((await shop.map(mapWith(tables), { reason })).message).toContain(`${shop.namespace}.`);
});

test("a held person's new address is held from the moment that they have it, before the hold has pinned it", async () => {
  const lapse = await lapseForTest();
  const shop = await openShop(lapse);
  await shop.map(MAP);
  await shop.age("newsletter");
  await shop.sql((await shop.cli("protect")).stdout);
  await shop.hold([{ customer: 1 }]);
  await lapse.condition("LegalHold", "secret-case", "Protected", "Protected", shop.namespace);
  await lapse.stopOperator();
  await shop.sql(`UPDATE customer SET email = 'New@example.com' WHERE id = 1;
    INSERT INTO newsletter VALUES (3, 'new@example.com ', ${OLD}), (4, 'new@example.com', now()), (5, '${BO}', ${OLD});
    DELETE FROM newsletter WHERE id = 4`);
  await lapse.sweep();
  await shop.expectLeft([1, 2, 3], "newsletter");
  const { rows } = await shop.exported("hold", "export", "secret-case");
  expect(rows).toEqual(expect.arrayContaining(["newsletter 3", "newsletter 4"]));

  await lapse.startOperator();
  await shop.release();
  await eventually(async () => (await lapse.count("lapse.protected_tables t WHERE t::text ~* 'example.com'")) === 0);
});

test.concurrent("a mistyped kind of person is mended in place, and the plan of a release counts what an erasure waits for", async () => {
  const shop = await openShop(lapse);
  const { namespace } = shop;
  await shop.map(MAP);
  await shop.sql((await lapse.cli("protect", "-n", namespace)).stdout);
  await lapse.hold("secret-case", { subjects: { people: [{ custmer: 1 }] } }, { namespace, reason: "UnknownPeople" });
  await shop.hold([{ customer: 1 }]);
  await lapse.condition("LegalHold", "secret-case", "Protected", "Protected", namespace);
  await shop.erase([{ email: ANNA }]);
  await shop.erasure("LegalObligation");
  await shop.sql("UPDATE address SET street = 'Moved' WHERE id = 1");
  await shop.map(mapWith({ "~.address": by({ referencedBy: "~.customer.address_id" }, { clear: { street: "" } }) }));
  expect((await shop.certificate()).of.address).toMatchObject({ kept: 2 });

  const spec = { reason: "A test", subjects: { people: [{ customer: 1 }] }, release: { reason: "Over" } };
  const file = join(lapse.folder, `${namespace}.json`);
  const metadata = { name: "secret-case", namespace };
  writeFileSync(file, JSON.stringify({ apiVersion: "lapse.dev/v1", kind: "LegalHold", metadata, spec }));
  expect((await lapse.cli("plan", "-f", file)).stdout).toContain("would be destroyed: 8 at once");
});
