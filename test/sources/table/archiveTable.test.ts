import { afterAll, describe, expect, test } from "vitest";
import { addUpAudit, totalsSince } from "../../../engine/audit/totals.ts";
import { ruleInWords } from "../../../engine/reports/views/ruleInWords.ts";
import { policySpec } from "../../../engine/rules/policy.ts";
import { team } from "../../cli/team.ts";
import { ANNA, by, openShop } from "../../compliance/shop.ts";
import { lapseQueues } from "../../support/application.ts";
import { connect } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { startWebhookReceiver } from "../../support/webhookReceiver.ts";
import { MANY_OTHERS, OLD, statementsIn, tableSpec, tableTenant } from "./tables.ts";

const files = await startWebhookReceiver();
afterAll(() => files.stop());
const lapse = lapseForFile({ settings: { purgeTargets: { files: { webhook: files.settings } } } });

const BY_OWNER = { subjects: { accounts: ["owner"] } };
const ARCHIVED = { ...BY_OWNER, archive: { table: "~.old_item" } };
const WITH_PARTS = {
  ...BY_OWNER,
  cascade: ["~.part", "~.note"],
  archive: { table: "~.old_item", dependents: { "~.part": "~.old_part", "~.note": "~.old_note" } },
};
const ON_ARCHIVE = { name: "~.old_item", subjects: undefined, cascade: ["~.old_part", "~.old_note"] };

/** Items 1 to 3 are old, and 4 is young. Item n is user-n's. */
const ITEMS = `CREATE TABLE item (id int PRIMARY KEY, at timestamptz, owner text); CREATE INDEX ON item (at);
  INSERT INTO item SELECT n, CASE n WHEN 4 THEN now() ELSE ${OLD} END, 'user-' || n FROM generate_series(1, 4) n;
  CREATE TABLE old_item (LIKE item);`;
/** Each item has a part with its id, and each part a note. */
const TREE = `${ITEMS} CREATE TABLE part (id int PRIMARY KEY, item_id int REFERENCES item, at timestamptz); INSERT INTO part SELECT id, id, at FROM item;
  CREATE TABLE note (id int, part_id int REFERENCES part ON DELETE CASCADE, at timestamptz); INSERT INTO note TABLE part;
  CREATE TABLE old_part (LIKE part); CREATE TABLE old_note (LIKE note);`;
const ARCHIVES = ["old_item", "old_part", "old_note"];

const trigger = (when: string, table: string, body: string) =>
  `CREATE FUNCTION on_${table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${body} END $$;
   CREATE TRIGGER own ${when} ON ${table} FOR EACH ROW EXECUTE FUNCTION on_${table}();`;

type Tenant = Awaited<ReturnType<typeof tableTenant>>;

async function expectIn(tenant: Tenant, tables: string[], ids: number[]) {
  for (const table of tables) await tenant.expectLeft(ids, table);
}

async function archivedTree(rest = {}) {
  const tenant = await tableTenant(lapse, TREE);
  await tenant.expire(WITH_PARTS, rest);
  await expectIn(tenant, ARCHIVES, [1, 2, 3]);
  return tenant;
}

const mend = async ({ sql }: Tenant, { message }) => {
  for (const statement of statementsIn(message)) await sql(statement);
};

const entries = (namespace: string) =>
  lapse.sql(
    `SELECT kind, detail->>'target' AS target, sum((detail->>'records')::int)::int AS records FROM lapse.audit
      WHERE namespace = $1 AND receipts IS NOT NULL GROUP BY 1, 2 ORDER BY 1`,
    [namespace],
  );

describe.concurrent("moving", () => {
  test("every value arrives by its column's name, a vetoed window leaves no copy, and receipts say moved", async () => {
    const tenant = await tableTenant(
      lapse,
      `CREATE TABLE item (id int PRIMARY KEY, at timestamptz, owner varchar(20), price numeric(8, 2), data jsonb, twice int GENERATED ALWAYS AS (2 * id) STORED);
       CREATE INDEX ON item (at); INSERT INTO item SELECT n, ${OLD} + n * interval '1.000001 seconds', 'user-' || n % 100, n / 7.0, jsonb_build_object('n', n) FROM generate_series(1, 3000) n;
       CREATE TABLE old_item (archived_at timestamptz NOT NULL DEFAULT now(), twice int, data jsonb, price numeric(12, 2), owner text, at timestamptz, id bigint GENERATED ALWAYS AS IDENTITY);
       CREATE TABLE original AS TABLE item`,
    );
    await tenant.hold(["user-7", ...MANY_OTHERS]);
    await tenant.expire(ARCHIVED);
    await tenant.expectStatus({ due: 0, held: 30 });
    const both = "(TABLE item UNION ALL SELECT id, at, owner, price, data, twice FROM old_item)";
    expect(
      await tenant.sql(`(${both} EXCEPT ALL TABLE original) UNION ALL (TABLE original EXCEPT ALL ${both})`),
    ).toEqual([]);
    expect(await tenant.sql("SELECT DISTINCT owner FROM item")).toEqual([{ owner: "user-7" }]);
    const target = `${tenant.namespace}.old_item`;
    expect(await entries(tenant.namespace)).toEqual([{ kind: "move", target, records: 2970 }]);
    expect(JSON.parse((await tenant.cli("explain", "12", "-o", "json")).stdout)).toMatchObject([
      { state: "live", table: target, note: expect.stringContaining("the archive of") },
      { state: "moved", target, policy: "items" },
    ]);
    const store = lapse.engine.stores.get("default");
    await eventually(async () => {
      await addUpAudit(store);
      const totals = (await totalsSince(store.database, "2999-01-01")).filter(
        (each) => each.namespace === tenant.namespace,
      );
      return expect(totals).toMatchObject([{ records: 0, moved: 2970, timed: 2970 }]) ?? true;
    });
  });

  test("dependents are moved with their row, also those that Postgres or a trigger would have deleted", async () => {
    const tenant = await tableTenant(
      lapse,
      TREE + trigger("BEFORE DELETE", "item", "DELETE FROM ~.part WHERE item_id = OLD.id; RETURN OLD;"),
    );
    await tenant.expire(WITH_PARTS);
    await expectIn(tenant, ["item", "part", "note"], [4]);
    await expectIn(tenant, ARCHIVES, [1, 2, 3]);
  });

  test.for([
    ["skips it", "BEFORE INSERT", "old_note", "IF NEW.id = 2 THEN RETURN NULL; END IF; RETURN NEW;", "NotArchived"],
    [
      "deletes it again",
      "AFTER INSERT",
      "old_item",
      "DELETE FROM ~.old_item WHERE id = 2; RETURN NULL;",
      "NotArchived",
    ],
    [
      "takes a young row",
      "AFTER DELETE",
      "item",
      "DELETE FROM ~.note WHERE id = 4 AND OLD.id = 2; RETURN NULL;",
      "UnseenChange",
    ],
    [
      "takes a young row that no key leads to",
      "AFTER DELETE",
      "item",
      "DELETE FROM ~.item WHERE id = 5 AND OLD.id = 2; RETURN NULL;",
      "NotArchived",
    ],
    [
      "copies it too",
      "AFTER DELETE",
      "part",
      "INSERT INTO ~.old_part SELECT OLD.* WHERE OLD.id = 2; RETURN NULL;",
      "UnseenChange",
    ],
  ])("a row stays whole where a trigger %s", async ([, when, table, body, cause]) => {
    const tenant = await tableTenant(
      lapse,
      `${TREE} INSERT INTO item VALUES (5, now()); ${trigger(when, table, body)}`,
    );
    await tenant.expire(WITH_PARTS);
    await tenant.expectStatus({ due: 0, blockedBy: { [cause]: 1 } });
    await expectIn(tenant, ARCHIVES, [1, 3]);
    expect([await tenant.ids(), await tenant.ids("part"), await tenant.ids("note")]).toEqual([
      [2, 4, 5],
      [2, 4],
      [2, 4],
    ]);
  });

  test.for([
    ["no archive table", "DROP TABLE old_item, old_part", "NoArchiveTable"],
    ["a missing column", "ALTER TABLE old_part DROP at", "ArchiveColumns"],
    [
      "a type that rounds",
      "ALTER TABLE old_item ALTER at TYPE timestamptz(0), ALTER owner TYPE varchar(3)",
      "ArchiveColumns",
    ],
    ["a column that nothing fills", "ALTER TABLE old_item ADD reason text NOT NULL", "ArchiveColumns"],
    ["an unlogged archive", "ALTER TABLE old_note SET UNLOGGED", "ArchiveUnfit"],
    ["a missing grant", "REVOKE INSERT ON old_item, old_note FROM CURRENT_USER", "MissingGrant"],
  ])("%s is refused, with statements that mend it", async ([, change, reason]) => {
    const tenant = await tableTenant(lapse, TREE + change);
    await mend(tenant, await tenant.expire(WITH_PARTS, { reason }));
    expect(await tenant.ids()).toEqual([1, 2, 3, 4]);
    await tenant.expire({ ...WITH_PARTS, maxAge: "91d" });
    await expectIn(tenant, ARCHIVES, [1, 2, 3]);
  });

  test("whatever else would lose a row or a value is refused", async () => {
    const tenant = await tableTenant(lapse, `${TREE} CREATE RULE away AS ON INSERT TO old_note DO INSTEAD NOTHING`);
    const refusal = async (archive: object, reason: string) =>
      (await tenant.expire({ ...WITH_PARTS, archive: { ...WITH_PARTS.archive, ...archive } }, { reason })).message;
    expect(await refusal({}, "ArchiveUnfit")).toContain("A rule rewrites inserts");
    expect(await refusal({ dependents: { "~.part": "~.old_part" } }, "NoArchiveTable")).toContain(
      ".note would be deleted",
    );
    expect(await refusal({ table: "~.item" }, "ArchiveUnfit")).toContain("cannot be an archive");
    expect(await refusal({ table: "~.old_part" }, "ArchiveUnfit")).toContain("an archive of its own");
    await tenant.sql(
      "DROP RULE away ON old_note; ALTER TABLE item ADD scan oid; ALTER TABLE old_item ADD scan oid; UPDATE item SET scan = lo_create(0)",
    );
    expect(await refusal({}, "ArchiveUnfit")).toContain("large objects");
    expect(await tenant.ids()).toEqual([1, 2, 3, 4]);
  });

  test("so are rows whose files another policy removes", async () => {
    const tenant = await tableTenant(lapse, ITEMS);
    await tenant.expire({ purgeId: "owner", maxAge: "900d" }, { name: "files", purge: ["files"] });
    expect((await tenant.expire(ARCHIVED, { reason: "ArchiveUnfit" })).message).toContain("Policy files removes");
  });

  test("the guard counts what a policy would destroy once it no longer archives", async () => {
    const tenant = await tableTenant(lapse, ITEMS);
    await tenant.expire(ARCHIVED, { suspend: true });
    await tenant.expire(BY_OWNER, { guard: { maxRecords: 2 }, suspend: true, reason: "AwaitingApproval" });
    await tenant.expectStatus({ wouldDestroy: 3 });
  });

  test("a column that is added later stops the moves, and no erasure", async () => {
    const tenant = await tableTenant(lapse, ITEMS);
    await tenant.expire(ARCHIVED, { erasure: true });
    await tenant.expectLeft([4]);
    await tenant.sql(
      `ALTER TABLE item ADD extra text; INSERT INTO item VALUES (5, ${OLD}, 'user-5', 'new'), (6, ${OLD}, 'user-1', 'new')`,
    );
    const stopped = await tenant.onTime("ArchiveColumns");
    expect((await lapse.sweep()).flatMap(({ errors }) => errors)).toEqual([]);
    expect(await tenant.ids()).toEqual([4, 5, 6]);
    await tenant.erase(["user-1"]);
    await tenant.erasure("Complete");
    expect([await tenant.ids(), await tenant.ids("old_item")]).toEqual([
      [4, 5],
      [2, 3],
    ]);
    await mend(tenant, stopped);
    await tenant.expectLeft([5], "old_item WHERE extra = 'new'");
  });
});

describe.concurrent("reach", () => {
  test("a policy on the archive keeps what holds and minimums keep in the source, after that has lost its policy", async () => {
    const tenant = await archivedTree();
    lapse.cluster.remove("RetentionPolicy", tenant.namespace, "items");
    await tenant.hold(["user-1"]);
    await tenant.minimum({
      minAge: "1y",
      table: { name: "~.item", clock: { column: "at" }, condition: "item.id = 2" },
    });
    await tenant.expire({ name: "~.old_note", subjects: undefined }, { name: "notes" });
    await tenant.expectLeft([1, 2], "old_note");
    await tenant.expire({ ...ON_ARCHIVE, cascade: [] }, { name: "archived", reason: "UnlistedCascade" });
    await tenant.expire(ON_ARCHIVE, { name: "archived" });
    await tenant.expectStatus({ due: 0, held: 1 }, "archived");
    await expectIn(tenant, ARCHIVES, [1, 2]);
    await tenant.release();
    await expectIn(tenant, ARCHIVES, [2]);
  });

  test("an erasure takes archived rows with their dependents, archives none, and outlives the policy", async () => {
    const tenant = await archivedTree({ erasure: true });
    await tenant.erase(["user-1", "user-4"]);
    await tenant.erasure("Complete");
    await expectIn(tenant, ARCHIVES, [2, 3]);
    expect(await tenant.ids()).toEqual([]);

    lapse.cluster.remove("RetentionPolicy", tenant.namespace, "items");
    await tenant.hold(["user-2"]);
    await tenant.erase(["user-2", "user-3"], { name: "later" });
    await tenant.erasure("LegalObligation", "later");
    await expectIn(tenant, ARCHIVES, [2]);
    await tenant.release();
    await tenant.erasure("Complete", "later");
    await expectIn(tenant, ARCHIVES, []);
  });

  test("the guard weighs an erasure in the table and in its archive apart", async () => {
    const many = `INSERT INTO item SELECT n, CASE WHEN n % 2 = 0 THEN now() ELSE ${OLD} END, 'many' FROM generate_series(11, 130) n`;
    const tenant = await tableTenant(lapse, ITEMS + many);
    await tenant.expire(ARCHIVED, { erasure: true });
    await tenant.expectLeft([], "item WHERE id % 2 = 1");
    await tenant.erase(["many"]);
    await tenant.erasure("Complete");
    expect([await tenant.ids(), await tenant.ids("old_item")]).toEqual([[4], [1, 2, 3]]);
  });

  test("a row that is moved while an erasure is open is gone before that is complete", async () => {
    const tenant = await archivedTree({ erasure: true });
    await tenant.hold(["user-1"]);
    await tenant.erase(["user-1", "user-2"]);
    await tenant.erasure("LegalObligation");
    await tenant.sql(`INSERT INTO item VALUES (5, ${OLD}, 'user-2')`);
    await tenant.expectLeft([4]);
    await tenant.release();
    await tenant.erasure("Complete");
    expect(await tenant.ids("old_item")).toEqual([3]);
  });

  test("a row that another policy is to erase is not archived meanwhile, and that policy reaches the archive", async () => {
    const tenant = await archivedTree();
    const erasing = { ...WITH_PARTS, archive: undefined, clock: undefined, maxAge: undefined };
    await tenant.expire(erasing, { name: "erasing", erasure: true, suspend: true });
    await tenant.erase(["user-1", "user-4"]);
    await tenant.sql(`UPDATE item SET at = ${OLD}`);
    await tenant.expectStatus({ blockedBy: { Erasing: 1 } });
    expect(await tenant.ids("old_item WHERE id = 4")).toEqual([]);
    await tenant.expire(erasing, { name: "erasing", erasure: true });
    await tenant.erasure("Complete");
    await expectIn(tenant, ARCHIVES, [2, 3]);
  });

  test("an archive that is renamed is still reached, and one that is dropped holds up no erasure", async () => {
    const tenant = await tableTenant(lapse, ITEMS);
    const derived = () =>
      lapse.sql(
        "SELECT name FROM lapse.policies WHERE namespace = $1 AND name LIKE 'archive:%' AND retired_at IS NULL",
        [tenant.namespace],
      );
    await tenant.expire(ARCHIVED, { erasure: true });
    await tenant.expectLeft([4]);
    await tenant.sql("ALTER TABLE old_item RENAME TO last_year; CREATE TABLE old_item (LIKE item)");
    await eventually(async () => (await derived()).length === 2);
    await tenant.erase(["user-1"]);
    await tenant.erasure("Complete");
    expect(await tenant.ids("last_year")).toEqual([2, 3]);
    await tenant.sql("DROP TABLE last_year");
    await eventually(async () => (await derived()).length === 1);
    await tenant.erase(["user-4"], { name: "later" });
    await tenant.erasure("Complete", "later");
  });

  const INVOICES = `UPDATE invoice SET at = ${OLD}; CREATE TABLE old_invoice (LIKE invoice, PRIMARY KEY (id)); CREATE TABLE old_line (LIKE line);`;
  const MOVING = { cascade: ["~.line"], archive: { table: "~.old_invoice", dependents: { "~.line": "~.old_line" } } };

  test("the map reaches archives that it does not name: exports, holds and erasures", async () => {
    const shop = await openShop(lapse, INVOICES);
    await shop.map({
      people: { customer: { table: "~.customer", identifiers: { email: "email" } } },
      tables: {
        "~.customer": { erase: { clear: { email: null } } },
        "~.invoice": by({ column: "customer_id" }),
        "~.line": by({ column: "invoice_id" }),
        "~.remark": by({ column: "line", references: "~.line.id" }),
        ...Object.fromEntries(
          ["employee", "payment", "newsletter", "event"].map((name) => [`~.${name}`, { personal: false }]),
        ),
      },
    });
    await shop.age("invoice", MOVING);
    await shop.expectLeft([1, 2], "old_line");
    const annas = ["customer 1", "old_invoice 1", "old_line 1", "remark 1"];
    expect((await shop.exported("export", `email=${ANNA}`)).rows).toEqual(annas);
    await shop.hold([{ email: ANNA }]);
    expect((await shop.exported("hold", "export", "secret-case")).rows).toEqual(annas);
    await shop.erase([{ customer: 2 }]);
    await shop.erasure("Complete");
    await expectIn(shop, ["old_invoice", "old_line", "remark"], [1]);
    await shop.age("old_invoice", { cascade: ["~.old_line"] });
    await shop.expectStatus({ held: 1, due: 0 }, "old_invoice");
    await expectIn(shop, ["old_invoice", "old_line"], [1]);
  });

  test("an account in another table is looked up from the archive", async () => {
    const shop = await openShop(lapse, `${INVOICES} DROP TABLE newsletter; ALTER TABLE customer ADD UNIQUE (email)`);
    await shop.expire(
      { name: "~.invoice", subjects: { accounts: ["~.customer.email"] }, ...MOVING },
      { erasure: true },
    );
    await shop.expectLeft([1, 2], "old_line");
    expect((await shop.exported("export", ANNA)).rows).toEqual(["old_invoice 1", "old_line 1"]);
    await shop.erase([ANNA]);
    await expectIn(shop, ["old_invoice", "old_line"], [2]);
  });

  test("rows that an erasure takes as dependents are taken from their archive, or keep the request open", async () => {
    const tenant = await tableTenant(lapse, TREE);
    const items = { subjects: { accounts: ["id"] }, cascade: ["~.part", "~.note"], maxAge: "900d" };
    await tenant.expire(
      { name: "~.part", cascade: ["~.note"], archive: { table: "~.old_part", dependents: { "~.note": "~.old_note" } } },
      { name: "parts" },
    );
    await tenant.expectLeft([1, 2, 3], "old_note");
    await tenant.expire(items, { erasure: true });
    await tenant.erase([1]);
    await tenant.erasure("Complete");
    await expectIn(tenant, ["old_part", "old_note"], [2, 3]);

    await tenant.expire({ ...items, ...BY_OWNER }, { erasure: true });
    await tenant.erase(["user-2"], { name: "by-name" });
    expect((await tenant.erasure("Unmapped", "by-name")).unmapped).toContain(`${tenant.namespace}.old_part`);
  });

  test("with schemas, each has its own archive, and a later one too", async () => {
    const tenant = await tableTenant(lapse, "");
    const schema = (name: string) =>
      `CREATE SCHEMA ${tenant.namespace}_${name}; SET search_path = ${tenant.namespace}_${name}; ${ITEMS}`;
    const archives = ["a", "b"].map((name) => `${tenant.namespace}_${name}.old_item`);
    const table = { ...BY_OWNER, name: "item", schemas: { like: `${tenant.namespace}\\_%` } };
    await tenant.sql(schema("a"));
    await tenant.expire({ ...table, archive: { table: "~.old_item" } }, { reason: "Invalid" });
    await tenant.expire({ ...table, archive: { table: "old_item" } }, { erasure: true });
    await tenant.sql(schema("b"));
    await expectIn(tenant, archives, [1, 2, 3]);
    expect((await tenant.erase(["user-1"], { name: "unclear", reason: "AwaitingApproval" })).message).toContain(
      "2 schemas",
    );
    await tenant.sql(
      `UPDATE ${archives[0]} SET owner = 'a@example.com' WHERE id = 2; UPDATE ${archives[1]} SET owner = 'a@example.com' WHERE id = 2`,
    );
    await tenant.erase(["a@example.com"]);
    await tenant.erasure("Complete");
    await expectIn(tenant, archives, [1, 3]);
  });
});

describe.concurrent("partitions", () => {
  const years = (table: string, prefix: string, ...years: number[]) =>
    years
      .map(
        (year) =>
          `CREATE TABLE ${prefix}${year} PARTITION OF ${table} FOR VALUES FROM ('${year}-01-01') TO ('${year + 1}-01-01');`,
      )
      .join("");
  const PARTITIONED = `CREATE TABLE item (id int, at timestamptz, owner text) PARTITION BY RANGE (at); ${years("item", "y", 2001, 2002, 2003)}
    INSERT INTO item SELECT n, make_date(2000 + n, 6, 1), 'user-' || n FROM generate_series(1, 3) n;
    CREATE TABLE old_item (LIKE item) PARTITION BY RANGE (at);`;
  const homes = async ({ sql }: Tenant, table: string) =>
    (await sql(`SELECT tableoid::regclass::text AS home FROM ${table} ORDER BY id`)).map(({ home }) => home);

  test("one is attached whole, one that overlaps goes row by row, and a held one stays", async () => {
    const tenant = await tableTenant(lapse, PARTITIONED + years("old_item", "a", 2002));
    await tenant.hold(["user-3"]);
    await tenant.expire({ ...ARCHIVED, dropPartitions: true });
    await tenant.expectLeft([3]);
    expect([await homes(tenant, "old_item"), await tenant.ids("y2002")]).toEqual([["y2001", "a2002"], []]);
    expect(await entries(tenant.namespace)).toMatchObject([{ kind: "move", records: 2 }]);
  });

  test("beside a reader Lapse queues for no lock, and no row is lost for want of a partition", async ({
    onTestFinished,
  }) => {
    const tenant = await tableTenant(lapse, PARTITIONED);
    const reader = await connect(tenant.url);
    onTestFinished(() => reader.end());
    await reader.query("BEGIN; LOCK TABLE item IN ACCESS SHARE MODE");
    await tenant.expire({ ...ARCHIVED, dropPartitions: true });
    await tenant.expectStatus({ blockedBy: { NoPartition: 3 } });
    expect(await lapseQueues(tenant.url, tenant.namespace)).toBe(false);
    await reader.query("COMMIT");
    await tenant.expectLeft([]);
    expect(await homes(tenant, "old_item")).toEqual(["y2001", "y2002", "y2003"]);
  });

  test("with a plain archive, the rows are moved and no partition is dropped", async () => {
    const tenant = await tableTenant(lapse, `${PARTITIONED} DROP TABLE old_item; CREATE TABLE old_item (LIKE item)`);
    await tenant.expire({ ...ARCHIVED, dropPartitions: true });
    await tenant.expectLeft([1, 2, 3], "old_item");
    expect(await tenant.sql("SELECT FROM pg_partition_tree('item') WHERE isleaf")).toHaveLength(3);
  });
});

test("the rule in words says where a row goes", () => {
  const summary = (archive: object) => ruleInWords(lapse.engine, policySpec.parse(tableSpec({ archive }))).summary;
  expect(summary({ table: "old_item" })).toBe(
    "A row is moved to the archive table `old_item` 90 days after the time in `at`.",
  );
  expect(summary({ target: "cold", keepFor: "30d" })).toBe(
    "A row is moved to the archive target `cold` 90 days after the time in `at`, and destroyed there after 30 days.",
  );
});

test("suggest prints a policy with its archive, and statements after which a run archives and says so", async () => {
  const { sql, addOld, owners, host } = await team();
  const { cli, save, once } = host("one");
  await addOld("anna", "bo");
  await sql("CREATE TABLE tag (event_id int REFERENCES event ON DELETE CASCADE); INSERT INTO tag VALUES (1)");
  const [{ manifest, statements }] = JSON.parse((await cli("suggest", "--archive", "Cold", "-o", "json")).stdout);
  for (const statement of statements) await sql(statement);
  save("RetentionPolicy", "events", { table: { ...manifest.spec.table, maxAge: "30d" } });
  expect((await once()).stdout).toMatch(/DESTROYED +ARCHIVED +DEPENDENTS.*\n.*Finished +0 +2 +1 /);
  expect([
    await owners(),
    await sql("SELECT owner FROM cold.event_archive JOIN cold.tag_archive ON event_id = id"),
  ]).toEqual([[], [{ owner: "anna" }]]);
  expect((await cli("explain", "2")).stdout).toContain("Moved to the archive cold.event_archive at");
  expect((await cli("suggest", "--archive", "cold")).stdout).not.toContain("archive_archive");
});

test("a first run with a map and a policy does not call the policy's archive unmapped", async () => {
  const { sql, host } = await team();
  const { save, once } = host("one");
  await sql(`CREATE TABLE member (name text PRIMARY KEY); ALTER TABLE event ADD FOREIGN KEY (owner) REFERENCES member;
    CREATE TABLE old_event (LIKE event)`);
  save("DataMap", "shop", {
    people: { member: { table: "public.member" } },
    tables: { "public.member": { erase: "delete" }, "public.event": by({ column: "owner" }) },
  });
  save("RetentionPolicy", "events", {
    table: { name: "event", clock: { column: "at" }, maxAge: "30d", archive: { table: "old_event" } },
  });
  const { code, stdout } = await once();
  expect([code, stdout]).toEqual([0, expect.not.stringContaining("Unmapped")]);
});
