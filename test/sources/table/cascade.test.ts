import { expect, test } from "vitest";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { OLD, tableTenant } from "./tables.ts";

const lapse = lapseForFile();
/** Items 1 to `count`, of which those that pass `isOld` are due. */
const items = (count: number, isOld = "n = 1") =>
  `CREATE TABLE item (id int PRIMARY KEY, at timestamptz, owner int);
   INSERT INTO item SELECT n, CASE WHEN ${isOld} THEN ${OLD} ELSE now() END, n FROM generate_series(1, ${count}) n;`;
const revisions = (toItem: string, toPrevious: string) =>
  `CREATE TABLE revision (id int PRIMARY KEY, item_id int REFERENCES item ON DELETE ${toItem}, previous int REFERENCES revision ON DELETE ${toPrevious});
   INSERT INTO revision SELECT id, id, nullif(id - 1, 0) FROM item ORDER BY id;`;
const upTo = (last: number) => Array.from({ length: last }, (_, index) => index + 1);

test.concurrent.each([
  ["CASCADE", "NO ACTION"],
  ["NO ACTION", "RESTRICT"],
  ["NO ACTION", "CASCADE"],
])("one old row takes no revision of a live one (%s, %s), and they go once all are old", async (toItem, toPrevious) => {
  const tenant = await tableTenant(lapse, items(20) + revisions(toItem, toPrevious));
  await tenant.expire({ cascade: ["~.revision"] });
  await tenant.expectStatus({ blockedBy: { "ForeignKey revision_previous_fkey": 1 } });
  expect([await tenant.ids(), await tenant.ids("revision")]).toEqual([upTo(20), upTo(20)]);

  await tenant.sql(`UPDATE item SET at = ${OLD} WHERE id <> 5`);
  await tenant.expectLeft(upTo(5));
  expect(await tenant.ids("revision")).toEqual(upTo(5));
});

test.concurrent("what a plain DELETE takes from live rows goes, beside a key that only Lapse follows", async () => {
  const tenant = await tableTenant(
    lapse,
    `${items(3)} ${revisions("CASCADE", "CASCADE")} CREATE TABLE tag (id int, item_id int REFERENCES item); INSERT INTO tag VALUES (1, 1), (2, 2)`,
  );
  await tenant.expire({ cascade: ["~.revision", "~.tag"] });
  await tenant.expectLeft([2, 3]);
  expect([await tenant.ids("revision"), await tenant.ids("tag")]).toEqual([[], [2]]);
});

test.concurrent("further down too, a row goes only with all that it belongs to", async () => {
  const tenant = await tableTenant(
    lapse,
    `${items(6, "n % 2 = 1")} CREATE TABLE thread (id int PRIMARY KEY, item_id int REFERENCES item); INSERT INTO thread SELECT id, id FROM item;
     CREATE TABLE post (id int PRIMARY KEY, thread_id int REFERENCES thread, quotes int REFERENCES post, cover int);
     CREATE TABLE picture (id int PRIMARY KEY, post_id int REFERENCES post); CREATE TABLE link (id int, a int REFERENCES thread, b int REFERENCES thread);
     INSERT INTO post VALUES (1, 1, NULL), (2, 2, 1), (5, 5, 2), (6, NULL, 5), (7, NULL, 6); INSERT INTO link VALUES (1, 3, 4), (2, 5, 5);
     INSERT INTO picture VALUES (1, 5); UPDATE post SET cover = 1 WHERE id = 5; ALTER TABLE post ADD FOREIGN KEY (cover) REFERENCES picture`,
  );
  const cascade = ["~.thread", "~.post", "~.picture", "~.link"];
  await tenant.expire({ cascade });
  await tenant.expectStatus({ due: 0, blockedBy: { "ForeignKey post_quotes_fkey": 1, "ForeignKey link_a_fkey": 1 } });
  expect(await Array.fromAsync(["item", "post", "picture", "link"], (table) => tenant.ids(table))).toEqual([
    [1, 2, 3, 4, 6],
    [1, 2],
    [],
    [1],
  ]);
});

test.concurrent("a live row of the policy's own table is not taken for pointing at a dependent", async () => {
  const tenant = await tableTenant(
    lapse,
    `${items(4, "n < 3")} CREATE TABLE revision (id int PRIMARY KEY, item_id int REFERENCES item); INSERT INTO revision SELECT id, id FROM item;
     ALTER TABLE item ADD parent int REFERENCES item, ADD based_on int REFERENCES revision;
     UPDATE item SET based_on = 1 WHERE id = 3; UPDATE item SET parent = 2, based_on = 4 WHERE id = 4`,
  );
  await tenant.expire({ cascade: ["~.item", "~.revision"] });
  await tenant.expectStatus({ due: 0, blockedBy: { "ForeignKey item_based_on_fkey": 1 } });
  expect([await tenant.ids(), await tenant.ids("revision")]).toEqual([
    [1, 3],
    [1, 3],
  ]);
});

test.concurrent("along a chain, a hold keeps its own, the guard counts no live row, and undo keeps each row's own", async () => {
  const tenant = await tableTenant(lapse, items(600, "true") + revisions("NO ACTION", "NO ACTION"));
  const table = { cascade: ["~.revision"], subjects: { accounts: ["owner"] }, undoFor: "1h" };
  await tenant.sql(
    "UPDATE item SET at = now() WHERE id > 200; UPDATE revision SET previous = NULL WHERE id IN (101, 201)",
  );
  await tenant.hold([100]);
  expect((await tenant.expire(table, { dryRun: true, reason: "DryRun" })).wouldDestroy).toBe(2 * 200);
  await tenant.expire(table);
  await tenant.expectLeft(upTo(100), "revision WHERE id <= 200");
  await tenant.expire({ ...table, maxAge: "900d" });
  expect((await tenant.cli("restore", "items", "--record", "101")).stdout).toMatch(/1 in \w+.item, 1 in \w+.revision/);
  expect((await tenant.cli("restore", "items")).code).toBe(0);
  expect(await tenant.ids("revision")).toEqual(upTo(600));
});

test.concurrent("a table with two keys to the policy's is named in a warning, and one that is SET NULL takes no row", async () => {
  const posts = (action: string) =>
    `${items(2)} CREATE TABLE post (id int, author int REFERENCES item, editor int REFERENCES item ON DELETE ${action}); INSERT INTO post VALUES (1, 2, 1)`;
  const [either, authored] = [
    await tableTenant(lapse, posts("NO ACTION")),
    await tableTenant(lapse, posts("SET NULL")),
  ];
  const { warnings } = await either.expire({ cascade: ["~.post"] }, { dryRun: true, reason: "DryRun" });
  expect(warnings).toEqual([expect.stringMatching(/post goes with any row .* by author or by editor/)]);
  expect((await authored.expire({ cascade: ["~.post"] })).warnings).toBeUndefined();
  await authored.expectLeft([2]);
  expect(await authored.ids("post")).toEqual([1]);
});
