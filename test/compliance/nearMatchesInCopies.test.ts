import { rmSync } from "node:fs";
import { afterAll, expect, test } from "vitest";
import { archiveOf } from "../sources/table/archives.ts";
import { OLD, tableTenant } from "../sources/table/tables.ts";
import { eventually, scratchFolder } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";
import { by } from "./shop.ts";

const folder = scratchFolder("near");
afterAll(() => rmSync(folder, { recursive: true }));
const lapse = lapseForFile({ settings: { archiveTargets: { disk: { folder, gatherFor: "0s" } } } });

/** Only rows 1 and 4 are the erased people's. */
const ERASED = ["anna", "jose@example.com"];
const SCHEMA = `CREATE TABLE member (id int PRIMARY KEY, handle text);
  INSERT INTO member VALUES (1, 'anna'), (2, 'Anna'), (3, 'änna'), (4, 'Jose@Example.com'), (5, 'josé@example.com');
  CREATE TABLE item (id int PRIMARY KEY, member_id int REFERENCES member, owner text, at timestamptz);
  INSERT INTO item SELECT id, id, handle, ${OLD} FROM member;`;
const THROUGH_PARENT = { subjects: { accounts: ["~.member.handle"] } };
const BY_OWNER = { subjects: { accounts: ["owner"] } };

/** All five rows are in files, and their parents are gone. With `isDeleted`, so is their policy. */
async function archived(subjects: object, isDeleted: boolean) {
  const tenant = await tableTenant(lapse, SCHEMA);
  const archive = archiveOf(lapse, undefined, tenant);
  await tenant.expire({ ...subjects, archive: { target: "disk", keepFor: "7y" } }, { erasure: true });
  await archive.settled(5);
  await tenant.sql("DELETE FROM member");
  if (isDeleted) lapse.cluster.remove("RetentionPolicy", tenant.namespace, "items");
  const store = lapse.engine.stores.get("default");
  await eventually(async () =>
    (await store.snapshot(tenant.namespace)).rules.policies.values().some(({ deleted }) => deleted === isDeleted),
  );
  return { tenant, archive };
}

test.concurrent("an erasure leaves the undo copies of rows whose parent only nearly matches", async () => {
  const tenant = await tableTenant(lapse, SCHEMA);
  await tenant.expire({ ...THROUGH_PARENT, undoFor: "1h" }, { erasure: true });
  await tenant.expectLeft([]);
  await tenant.erase(ERASED);
  // No policy takes the members themselves.
  await tenant.erasure("Unmapped");
  await tenant.expire({ ...THROUGH_PARENT, undoFor: "1h" }, { erasure: true, suspend: true });
  await tenant.cli("restore", "items");
  expect(await tenant.ids()).toEqual([2, 3, 5]);
});

test.concurrent.each([
  ["whose parent only nearly matches", THROUGH_PARENT, false],
  ["of a deleted policy that only nearly match", BY_OWNER, true],
])("an erasure leaves the archived rows %s, and says so", async (_which, subjects, isDeleted) => {
  const { tenant, archive } = await archived(subjects, isDeleted);
  await tenant.erase(ERASED);
  await archive.settled(3);
  const { nearMatches, notReached } = await tenant.erasure("NearMatches");
  expect([nearMatches, notReached]).toEqual([1, isDeleted ? ["items"] : undefined]);
  expect(await archive.ids()).toEqual([2, 3, 5]);
});

test.concurrent("a request that only nearly matches a deleted policy's archive stays open until those rows are erased", async () => {
  const { tenant, archive } = await archived(BY_OWNER, true);
  await tenant.erase(["ANNA"]);
  expect(await tenant.erasure("NearMatches")).toMatchObject({ erased: 0, nearMatches: 2 });
  const certificate = (await tenant.cli("erasure", "certificate", "dsr")).stdout;
  expect(certificate).toMatch(/"policy": "items",[^\]]*"nearMatches": 2/);
  await tenant.erase(["anna", "Anna"], { name: "as-spelled" });
  await tenant.erasure("NoMatch");
  expect(await archive.receipts()).toEqual({ move: 5, receipt: 2 });
  await archive.settled(3);
  expect(await archive.ids()).toEqual([3, 4, 5]);
});

test.concurrent("a map's erasure leaves the copies of rows below one that it does not take", async () => {
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE member (id int PRIMARY KEY, handle text); INSERT INTO member VALUES (1, 'anna');
     CREATE TABLE post (id int PRIMARY KEY, author text, details jsonb);
     INSERT INTO post VALUES (1, 'anna', '{}'), (2, 'Anna', '{}'), (3, 'cy', '{"quantity": 1}');
     CREATE TABLE item (id int PRIMARY KEY, post_id int REFERENCES post, at timestamptz); INSERT INTO item SELECT id, id, ${OLD} FROM post`,
  );
  const links = [
    { column: "author", identifier: "handle" },
    { column: "details", references: "~.member.id" },
  ];
  await tenant.map({
    people: { member: { table: "~.member", identifiers: { handle: "handle" } } },
    tables: {
      "~.member": { erase: "delete" },
      "~.post": { belongsTo: links, erase: "delete" },
      "~.item": by({ column: "post_id" }),
    },
  });
  await tenant.expire({ subjects: undefined, undoFor: "1h" });
  await tenant.expectLeft([]);
  await tenant.erase([{ member: 1 }]);
  await tenant.erasure("NearMatches");
  await tenant.expire({ subjects: undefined, undoFor: "1h" }, { suspend: true });
  await tenant.cli("restore", "items");
  expect([await tenant.ids("post"), await tenant.ids()]).toEqual([
    [2, 3],
    [2, 3],
  ]);
});

test.concurrent("a hold finds a copy by a name that ends in a capital sigma", async () => {
  const tenant = await tableTenant(
    lapse,
    `${SCHEMA} UPDATE item SET owner = 'ΝΙΚΟΣ' WHERE id < 3; UPDATE item SET owner = 'νικοσ' WHERE id = 2`,
  );
  await tenant.expire({ subjects: { accounts: ["owner"] }, undoFor: "1h" }, { erasure: true });
  await tenant.expectLeft([]);
  await tenant.hold(["ΝΙΚΟΣ"]);
  await tenant.erase(["ΝΙΚΟΣ", "νικοσ"]);
  await tenant.expectStatus({ kept: 2 }, "dsr", "ErasureRequest");
});
