import { execFileSync } from "node:child_process";
import pg from "pg";
import { expect, inject, onTestFinished, test } from "vitest";
import { createDatabase } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";
import { OLD, tableSpec, tablesForTest } from "./tables.ts";

const ANN = { subjects: { accounts: ["ann"] } };
const BY_OWNER = { subjects: { accounts: ["owner"] } };
const ITEM = `CREATE TABLE item (id int, at timestamptz, owner text); INSERT INTO item VALUES (1, ${OLD}, 'ann'), (2, ${OLD}, 'bo');`;

async function heldItem() {
  const lapse = await tablesForTest(ITEM);
  await lapse.hold("case", ANN);
  await lapse.expire(BY_OWNER);
  await lapse.expectLeft([1]);
  return lapse;
}

test.each([
  ["renamed", "ALTER TABLE item RENAME TO article", "article"],
  ["moved", "CREATE SCHEMA away; ALTER TABLE item SET SCHEMA away", "away.item"],
])(
  "a table that is %s cannot be taken by another namespace, or shed its subject columns",
  async (_what, change, name) => {
    const lapse = await heldItem();
    await lapse.sql(change);
    await lapse.policy("theirs", tableSpec({ name }), { namespace: "other", reason: "OtherNamespace" });
    await lapse.expire({ name }, "HoldReliesOnColumn");
    await lapse.expire({ name, ...BY_OWNER });
    await lapse.expectLeft([1], name);
  },
);

test("a table that is swapped in keeps the policy and its holds, and the one swapped out stays held until the release", async () => {
  const lapse = await heldItem();
  await lapse.sql(`ALTER TABLE item RENAME TO item_old; ${ITEM}`);
  await lapse.expectLeft([1]);
  await lapse.expire({ ...BY_OWNER, maxAge: "91d" });
  const theirs = (reason: string, maxAge: string) =>
    lapse.policy("theirs", tableSpec({ name: "item_old", maxAge }), { namespace: "other", reason });
  await theirs("OtherNamespace", "1d");
  await lapse.policy("old", tableSpec({ name: "item_old", maxAge: "1d" }));
  await lapse.expectLeft([1], "item_old");

  await lapse.stopWorker();
  lapse.cluster.remove("RetentionPolicy", "chat", "old");
  await lapse.release("case");
  await lapse.expire({ ...BY_OWNER, maxAge: "92d" });
  await theirs("InForce", "2d");
});

test("a renamed table is still its namespace's after a restore from a dump, which changes every oid", async () => {
  const first = await heldItem();
  await first.sql("ALTER TABLE item RENAME TO article");
  await first.expire({ ...BY_OWNER, maxAge: "91d" }, "NoSuchTable");
  const url = await createDatabase(inject("postgresUrl"));
  execFileSync("psql", ["--quiet", "--set=ON_ERROR_STOP=1", url], {
    input: execFileSync("pg_dump", ["--no-owner", "--exclude-schema=trap", first.storeUrl()]),
  });
  await first.stopOperator();
  const restored = await tablesForTest("SELECT 1", {
    stores: { default: { url } },
    cluster: first.cluster,
    settings: { keyring: first.engine.settings.keyring },
  });
  await restored.policy("theirs", tableSpec({ name: "article" }), { namespace: "other", reason: "OtherNamespace" });
});

test("a hold that arrives while the guard is counting still keeps the column that it relies on", async () => {
  const lapse = await tablesForTest(`${ITEM} UPDATE item SET at = now() - interval '50 days'`);
  await lapse.expire(BY_OWNER);
  const { database } = lapse.engine.stores.get("default");
  const { transaction } = database;
  const [counting, held] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  database.transaction = (work, limits) =>
    transaction((tx) => {
      const pausing = async (text: string, values?: unknown[]) => {
        if (text.includes('"currentClock"')) await Promise.all([counting.resolve(), held.promise]);
        return tx.query(text, values);
      };
      return work({ query: pausing });
    }, limits);
  const dropping = lapse.expire({ maxAge: "10d" }, "HoldReliesOnColumn");
  await counting.promise;
  await lapse.hold("secret-case", ANN);
  held.resolve();
  expect((await dropping).message).not.toContain("secret-case");
  await lapse.expectLeft([1, 2]);
});

test("a child table that is attached during a batch lends no row's place to another", async () => {
  const lapse = await tablesForTest(
    `${ITEM} UPDATE item SET at = now(); CREATE TABLE extra (LIKE item); INSERT INTO extra VALUES (3, ${OLD})`,
    { worker: false },
  );
  await lapse.expire();
  const application = new pg.Client(lapse.storeUrl());
  await application.connect();
  onTestFinished(() => application.end());
  const { database } = lapse.engine.stores.get("default");
  const { transaction } = database;
  let attached: Promise<unknown>;
  database.transaction = (work, limits) =>
    transaction((tx) => {
      const attaching = async (text: string, values?: unknown[]) => {
        if (text.includes("FOR UPDATE OF t")) attached ??= application.query("ALTER TABLE extra INHERIT item");
        await attached;
        return tx.query(text, values);
      };
      return work({ query: attaching });
    }, limits);
  await eventually(() => lapse.sweep().then(async () => (await lapse.count("extra")) === 0));
  expect(await lapse.ids()).toEqual([1, 2]);
});
