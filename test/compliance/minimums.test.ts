import { expect, test } from "vitest";
import { OLD, tableTenant } from "../sources/table/tables.ts";
import { eventually } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";
import { newTenant } from "../support/tenant.ts";

const lapse = lapseForFile();
const ITEMS = `CREATE TABLE item (id int PRIMARY KEY, at timestamptz, paid timestamptz, amount int);
  INSERT INTO item VALUES (1, ${OLD}, ${OLD}, 5), (2, ${OLD}, now() - interval '2 years', 5), (3, ${OLD}, NULL, 5), (4, ${OLD}, ${OLD}, -1),
    (5, ${OLD}, ${OLD}, NULL), (6, ${OLD}, ${OLD}, 0);`;
const TAX = { minAge: "1y", table: { name: "~.item", clock: { column: "paid" }, condition: "10 / amount > 0" } };
const RELEASE = { release: { reason: "The law has changed" } };

test.concurrent("a minimum keeps its rows from a policy, and any row that is in doubt, until it is released", async () => {
  const tenant = await tableTenant(lapse, ITEMS);
  await tenant.minimum(TAX);
  expect((await tenant.expire()).warnings[0]).toContain("The minimum tax overrules this policy");
  await tenant.expectLeft([1, 3, 5, 6]);
  await tenant.expectStatus({ retained: 4, due: 0 });
  await tenant.expectStatus({ kept: 4 }, "tax", "RetentionMinimum");
  expect((await tenant.cli("explain", "1")).stdout).toContain("The minimum tax keeps it until 20");
  await tenant.minimum({ ...TAX, ...RELEASE });
  await tenant.expectLeft([]);
});

test.concurrent("a row goes when its minimum age is reached", async () => {
  const tenant = await tableTenant(lapse, `${ITEMS} DELETE FROM item WHERE id > 1; UPDATE item SET at = now()`);
  await tenant.minimum({ minAge: "3s", table: { name: "~.item", clock: { column: "at" } } });
  await tenant.sql(`CREATE TABLE lived (age interval); CREATE FUNCTION noted() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO ~.lived VALUES (clock_timestamp() - OLD.at); RETURN OLD; END $$; CREATE TRIGGER noted BEFORE DELETE ON item FOR EACH ROW EXECUTE FUNCTION noted()`);
  await tenant.expire({ maxAge: "0s" });
  await tenant.expectLeft([]);
  expect(await tenant.sql("SELECT age >= interval '3 seconds' AS kept FROM lived")).toEqual([{ kept: true }]);
});

test.concurrent("a minimum keeps its rows from a cascade, from a key that would change them, and from clearing", async () => {
  const tenant = await tableTenant(
    lapse,
    `${ITEMS} CREATE TABLE invoice (id int, at timestamptz, note text, item_id int REFERENCES item, other_id int REFERENCES item ON DELETE SET NULL);
     INSERT INTO invoice VALUES (1, now(), 'a', 1, 2), (2, now() - interval '2 years', 'b', 3, NULL), (3, now() - interval '2 years', 'c', NULL, NULL)`,
  );
  await tenant.minimum({ minAge: "1y", table: { name: "~.invoice", clock: { column: "at" } } });
  await tenant.expire({ cascade: ["~.invoice"] });
  await tenant.expire({ name: "~.invoice", maxAge: "0s", clear: { note: null } }, { name: "notes" });
  await tenant.expectStatus({ due: 0, blockedBy: { "Minimum tax": 2 } });
  await tenant.expectLeft([3], "invoice WHERE note IS NULL");
  expect([await tenant.ids(), await tenant.ids("invoice WHERE other_id = 2")]).toEqual([[1, 2], [1]]);
});

test.concurrent("a minimum is never shortened or moved, by an edit, a deletion or a rename", async () => {
  const tenant = await tableTenant(lapse, `${ITEMS} CREATE TABLE other (paid timestamptz, amount int)`);
  await tenant.minimum({ ...TAX, table: { ...TAX.table, clock: { column: "typo" } } }, { reason: "NoSuchColumn" });
  await tenant.expire();
  await tenant.onTime("MinimumUnusable");
  expect(await tenant.ids()).toHaveLength(6);
  await tenant.minimum({ ...TAX, minAge: "3y" });
  expect((await tenant.minimum({ ...TAX, minAge: "1d" })).message).toContain("never shortened");
  await tenant.minimum({ ...TAX, table: { ...TAX.table, name: "~.other" } }, { reason: "Moved" });
  lapse.cluster.remove("RetentionMinimum", tenant.namespace, "tax");
  await tenant.sql("ALTER TABLE item RENAME TO renamed");
  await tenant.expire({ name: "~.renamed" });
  await tenant.expectStatus({ retained: 5, due: 0 });
  await tenant.expectLeft([1, 2, 3, 5, 6], "renamed");

  const stranger = await tableTenant(lapse, "SELECT 1");
  await stranger.minimum(
    { ...TAX, table: { ...TAX.table, name: `${tenant.namespace}.renamed` } },
    { reason: "OtherNamespace" },
  );
});

test.concurrent("a message under a minimum is hidden on time, outlives its sender's delete, and goes on release", async () => {
  const tenant = await newTenant(lapse);
  const { namespace } = tenant;
  await lapse.minimum("records", { minAge: "1y", messages: {} }, { namespace });
  const [timed, deleted] = [await tenant.send({ ttlSeconds: 1 }), await tenant.send()];
  await tenant.act("alice", "DELETE", deleted);
  await eventually(
    async () =>
      (await tenant.count("messages", "hidden_at IS NOT NULL AND due_at > now() + interval '360 days'")) === 2,
  );
  expect((await tenant.act("bob", "POST /open", timed)).status).toBe(404);
  await eventually(async () =>
    (await lapse.status("RetentionPolicy", "default", namespace)).warnings?.[0].includes("records"),
  );
  await lapse.minimum("records", { minAge: "1y", messages: {}, ...RELEASE }, { namespace });
  await Promise.all([timed, deleted].map(tenant.destroyed));
});
