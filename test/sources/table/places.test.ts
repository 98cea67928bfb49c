// A row's data can be in its table, in an undo copy or in a held copy. Files, erasures and pauses have to allow for each.
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { afterAll, expect, test } from "vitest";
import { wrapKey } from "../../../engine/crypto/keyring.ts";
import { issueCertificate } from "../../../engine/erasures/certificate.ts";
import { reportErasures } from "../../../engine/erasures/report.ts";
import { insertKeys } from "../../../engine/sources/keys/keys.sql.ts";
import { runLapse } from "../../support/commands.ts";
import { connect, query } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { startWebhookReceiver } from "../../support/webhookReceiver.ts";
import { OLD, tableTenant } from "./tables.ts";

const files = await startWebhookReceiver();
afterAll(files.stop);
const lapse = lapseForFile({ settings: { purgeTargets: { files: { webhook: files.settings } } } });
const unreachable = new Set<string>();
files.answer(({ payload }) => (unreachable.has(payload.data.namespace) ? 503 : 204));

const BY_OWNER = { subjects: { accounts: ["owner"] } };
const WITH_FILES = [{ purgeId: "file", ...BY_OWNER }, { purge: ["files"] }] as const;
const ITEMS = "CREATE TABLE item (id int PRIMARY KEY, owner int, at timestamptz DEFAULT now(), file text);";

async function tenantWith(schema: string) {
  const tenant = await tableTenant(lapse, schema);
  const { namespace } = tenant;
  const own = `policy_id IN (SELECT id FROM lapse.policies WHERE namespace = '${namespace}')`;
  const stores = [...lapse.engine.stores.values()];
  const calls = () => files.calls.filter(({ payload }) => payload.data.namespace === namespace);
  const purged = () =>
    calls().flatMap(({ status, payload }) => (status === 204 ? payload.data.items.map(({ id }) => id) : []));
  return {
    ...tenant,
    own,
    calls,
    undoCopies: () => lapse.count(`lapse.undo_copies WHERE ${own}`),
    heldCopies: (where = "true") => lapse.count(`lapse.held_copies WHERE namespace = '${namespace}' AND ${where}`),
    keys: () => query(lapse.keysUrl, "SELECT id FROM lapse_keys.keys WHERE namespace = $1", [namespace]),
    endPeriod: () => lapse.sql(`UPDATE lapse.undo_copies SET needed_until = now(), check_at = now() WHERE ${own}`),
    untilJudged: () =>
      eventually(async () => !(await lapse.count(`lapse.undo_copies WHERE ${own} AND check_at < now()`))),
    /** Completes the erasure, if Lapse finds nothing of it left. */
    report: async () => (await reportErasures(lapse.engine, stores, namespace, ["dsr"], true))[0],
    async expectPurged(ids: string[]) {
      await eventually(
        async () => !(await lapse.count(`lapse.tombstones WHERE ${own}`)) && purged().length >= ids.length,
      );
      expect(purged().sort()).toEqual(ids);
    },
    async protectUnderHold(accounts: unknown[], ...tables: string[]) {
      await tenant.sql((await lapse.cli("protect", ...tables.map((table) => `${namespace}.${table}`))).stdout);
      await tenant.hold(accounts);
      await eventually(async () => (await lapse.count(`lapse.protected_tables WHERE namespace = '${namespace}'`)) > 0);
    },
  };
}

test.concurrent.each([
  ["its own row", "item"],
  ["a dependent", "part"],
])("a file stays while a held copy has it in %s, and goes with that copy", async (_where, table) => {
  const tenant =
    await tenantWith(`${ITEMS} INSERT INTO item VALUES (1, 1, now(), 'shared'), (2, 2, now(), 'shared'), (3, 3, now(), 'own');
    CREATE TABLE part (id int PRIMARY KEY, item_id int REFERENCES item ON DELETE CASCADE, at timestamptz DEFAULT now(), file text);
    INSERT INTO part SELECT id, id, at, file FROM item`);
  const [filed, purge] = WITH_FILES;
  if (table === "item") await tenant.expire({ ...filed, cascade: ["~.part"] }, purge);
  else {
    await tenant.expire({ ...BY_OWNER, cascade: ["~.part"] });
    await tenant.expire({ name: "~.part", purgeId: "file" }, { ...purge, name: "parts" });
  }
  await tenant.protectUnderHold([1], "item");
  await tenant.sql(`DELETE FROM item WHERE id = 1; UPDATE ${table} SET at = ${OLD}`);
  await tenant.expectLeft([], table);
  await tenant.expectPurged(["own"]);
  await tenant.release();
  await tenant.expectPurged(["own", "shared"]);
});

test.concurrent("a file that a new row takes while its target is down is not purged", async () => {
  const tenant = await tenantWith(`${ITEMS} INSERT INTO item VALUES (1, 1, ${OLD}, 'again'), (2, 2, ${OLD}, 'once')`);
  unreachable.add(tenant.namespace);
  await tenant.expire(...WITH_FILES);
  await eventually(() => tenant.calls().length > 0);
  await tenant.sql("INSERT INTO item VALUES (3, 3, now(), 'again')");
  const sent = tenant.calls().length;
  await eventually(() => tenant.calls().length > sent);
  unreachable.delete(tenant.namespace);
  await tenant.expectPurged(["once"]);
});

test.concurrent("a file stays though the undo copy that has it is sealed anew just as its purge asks", async () => {
  const tenant = await tenantWith(`${ITEMS} INSERT INTO item VALUES (1, 1, ${OLD}, 'shared'), (2, 2, now(), 'shared')`);
  await tenant.expire({ ...WITH_FILES[0], undoFor: "1h" }, { ...WITH_FILES[1], erasure: true });
  await tenant.expectLeft([2]);
  const sealer = await connect(lapse.storeUrl());
  await sealer.query(`BEGIN; WITH old AS (DELETE FROM lapse.undo_copies WHERE ${tenant.own} RETURNING *)
    INSERT INTO lapse.undo_copies (id, policy_id, destroyed_at, needed_until, check_at, files, sealed)
    SELECT gen_random_uuid(), policy_id, destroyed_at, needed_until, check_at, files, sealed FROM old`);
  await tenant.erase([2]);
  const blocked = `pg_stat_activity WHERE ${sealer.processID} = ANY(pg_blocking_pids(pid)) AND query LIKE '%SET purges%'`;
  await eventually(() => lapse.count(blocked).then(Boolean)).finally(() =>
    sealer.query("COMMIT").then(() => sealer.end()),
  );
  await tenant.expectPurged([]);
});

test.concurrent("a live row keeps its file when the cleared column that names it is renamed", async () => {
  const tenant = await tenantWith(
    `${ITEMS} INSERT INTO item VALUES (1, 1, ${OLD}, 'shared'), (2, NULL, now(), 'shared'), (3, 3, ${OLD}, 'own')`,
  );
  await tenant.expire({ purgeId: "file", clear: { owner: null, file: null }, undoFor: "1h" }, WITH_FILES[1]);
  await tenant.expectLeft([2], "item WHERE file IS NOT NULL");
  await tenant.sql("ALTER TABLE item RENAME file TO path");
  await tenant.endPeriod();
  await tenant.expectPurged(["own"]);
});

test.concurrent.each([
  ["renamed", "ALTER TABLE item RENAME file TO path; ALTER TABLE item RENAME TO article", ["own"]],
  ["renamed, and another takes its name", `ALTER TABLE item RENAME TO article; ${ITEMS}`, ["own"]],
  ["dropped", "DROP TABLE item", ["own", "shared"]],
])("the purges of an undo copy are sent when its table is %s", async (_what, change, purged) => {
  const tenant = await tenantWith(
    `${ITEMS} INSERT INTO item VALUES (1, 1, ${OLD}, 'own'), (2, 2, ${OLD}, 'shared'), (3, 3, now(), 'shared')`,
  );
  await tenant.expire({ ...WITH_FILES[0], undoFor: "1h" }, WITH_FILES[1]);
  await tenant.expectLeft([3]);
  await tenant.sql(change);
  await tenant.endPeriod();
  await tenant.expectPurged(purged);
});

test.concurrent("undo copies that cannot be judged are blocked by cause, keep an erasure open, and hold up no other", async () => {
  const tenant = await tenantWith(`${ITEMS} INSERT INTO item VALUES (1, 1, ${OLD})`);
  await tenant.expire({ undoFor: "1h", ...BY_OWNER }, { erasure: true });
  await tenant.expectLeft([]);
  const broken =
    await lapse.sql(`INSERT INTO lapse.undo_copies (id, policy_id, destroyed_at, needed_until, check_at, sealed)
    SELECT gen_random_uuid(), policy_id, destroyed_at, now(), 'infinity', sealed FROM lapse.undo_copies, generate_series(1, 10)
     WHERE ${tenant.own} RETURNING id`);
  // Each has a key, which does not open it.
  const [now, about] = [Date.now(), { namespace: tenant.namespace, store: "default/undo" }];
  const keys = broken.map(({ id }) => wrapKey(lapse.engine.keyring(), id, randomBytes(32), now, now));
  await insertKeys(
    lapse.engine.keys,
    keys.map((key) => ({ ...key, ...about, neededUntil: now })),
  );
  await lapse.sql(`UPDATE lapse.undo_copies SET needed_until = now(),
    check_at = CASE check_at WHEN 'infinity' THEN now() - interval '1 hour' ELSE now() END WHERE ${tenant.own}`);
  await eventually(async () => (await tenant.undoCopies()) === 10);
  await tenant.expectStatus({ blockedBy: { UnreadableUndoCopy: 10 } });
  await tenant.erase([1]);
  expect((await tenant.erasure("Blocked")).blockedBy).toEqual({ UnreadableUndoCopy: 10 });
});

test.concurrent("a change of rules writes to no copy, no blocked row and no erasure's list, however many there are", async () => {
  const tenant =
    await tenantWith(`${ITEMS} INSERT INTO item VALUES (1, 1, ${OLD}), (2, 1, now()), (3, 1, now()), (4, 4, now());
    CREATE TABLE part (item_id int REFERENCES item, owner int); INSERT INTO part VALUES (4, 1)`);
  await tenant.expire({ undoFor: "1h", cascade: ["~.part"], ...BY_OWNER }, { erasure: true });
  await tenant.expectLeft([2, 3, 4]);
  await tenant.protectUnderHold([1], "item");
  await tenant.sql(`DELETE FROM item WHERE id = 2; UPDATE item SET at = ${OLD} WHERE id = 4`);
  await tenant.erase([1]);
  await eventually(async () => (await tenant.erasure("LegalObligation")).kept === 3);
  await eventually(() => lapse.count(`lapse.blocked_rows WHERE ${tenant.own}`).then(Boolean));

  // A write to any of them would wait for these locks, and the release would never take effect.
  const locker = await connect(lapse.storeUrl());
  await locker.query(`BEGIN; SELECT FROM lapse.held_copies WHERE namespace = '${tenant.namespace}' FOR UPDATE;
    ${["undo_copies", "erasure_rows", "blocked_rows"].map((table) => `SELECT FROM lapse.${table} WHERE ${tenant.own} FOR UPDATE`).join(";")}`);
  await tenant.release().finally(() => locker.end());
  await tenant.expectLeft([]);
  await tenant.erasure("Complete");
  expect(await tenant.heldCopies()).toBe(0);
});

test.concurrent("an emptied undo copy keeps its key during a pause", async () => {
  const tenant = await tenantWith(`${ITEMS} INSERT INTO item VALUES (1, 1, ${OLD})`);
  await tenant.expire({ undoFor: "1h" });
  await tenant.expectLeft([]);
  await tenant.expire({ undoFor: "1h", maxAge: "900d" });
  expect((await tenant.cli("restore", "items")).stdout).toContain("Restored 1 records");
  await tenant.cli("pause");
  await tenant.endPeriod();
  await tenant.untilJudged();
  expect([await tenant.undoCopies(), (await tenant.keys()).length]).toEqual([1, 1]);
  await tenant.cli("resume");
  await eventually(async () => (await tenant.undoCopies()) + (await tenant.keys()).length === 0);
});

const FORUM = `CREATE TABLE member AS SELECT generate_series(1, 3) AS id, now() AS at; ALTER TABLE member ADD PRIMARY KEY (id);
  ${ITEMS} INSERT INTO item VALUES (1, 1, now());
  CREATE TABLE comment (id int PRIMARY KEY, item_id int REFERENCES item, author int REFERENCES member, at timestamptz DEFAULT now(), file text);
  INSERT INTO comment (id, item_id, author, file) VALUES (1, 1, 2, 'of two'), (2, 1, 3, 'of three');
  CREATE TABLE vote (id int PRIMARY KEY, comment_id int REFERENCES comment, answers int REFERENCES vote ON DELETE SET NULL);
  INSERT INTO vote VALUES (1, 1, NULL), (2, 2, 1)`;
const POSTS = { undoFor: "1h", cascade: ["~.comment", "~.vote"], ...BY_OWNER };
const COMMENTS = { name: "~.comment", cascade: ["~.vote"], purgeId: "file" };

/** Member 2's comment is on member 1's post. Only the comments' policy, or only the members', has opted in to erasure. */
async function forum(erases: "comments" | "members") {
  const tenant = await tenantWith(FORUM);
  const subjects = { accounts: [erases === "comments" ? "author" : "id"] };
  const filed = { name: "comments", purge: ["files"] };
  if (erases === "comments") await tenant.expire({ ...COMMENTS, subjects }, { ...filed, erasure: true });
  else {
    await tenant.expire(COMMENTS, filed);
    const members = { name: "~.member", cascade: POSTS.cascade, subjects };
    await tenant.expire(members, { name: "members", erasure: true });
  }
  await tenant.expire(POSTS);
  async function expirePost() {
    await tenant.sql(`UPDATE item SET at = ${OLD}`);
    await tenant.expectLeft([]);
    await tenant.expire({ ...POSTS, maxAge: "900d" });
  }
  return { ...tenant, expirePost };
}

test.concurrent.each(["comments", "members"] as const)(
  "an erasure of %s takes a person's comment out of the undo copy of another's post, which can still be restored",
  async (erases) => {
    const tenant = await forum(erases);
    await tenant.expirePost();
    const [{ id: firstKey }] = await tenant.keys();
    await tenant.erase([2]);
    await tenant.erasure("Complete");
    expect(await tenant.keys()).not.toContainEqual({ id: firstKey });
    await tenant.expectPurged(["of two"]);
    expect(await tenant.cli("restore", "items")).toMatchObject({ code: 0 });
    expect([await tenant.ids(), await tenant.ids("comment")]).toEqual([[1], [2]]);
    expect(await tenant.sql("SELECT id, answers FROM vote")).toEqual([{ id: 2, answers: null }]);
  },
);

test.concurrent("while a hold keeps that post, the erasure stays open, and a restore does not bring the comment back", async () => {
  const tenant = await forum("comments");
  await tenant.expirePost();
  await tenant.hold([1]);
  await tenant.erase([2]);
  await tenant.erasure("LegalObligation");
  expect((await tenant.cli("restore", "items")).stdout).toContain("An erasure request");
  expect(await tenant.ids("comment")).toEqual([]);
  await tenant.release();
  await tenant.erasure("Complete");
});

test.concurrent("a comment that goes into an undo copy while its erasure waits is taken out of that too", async () => {
  const tenant = await forum("comments");
  const comments = { ...COMMENTS, subjects: { accounts: ["author"] } };
  const options = { name: "comments", purge: ["files"], erasure: true };
  await tenant.expire(comments, { ...options, suspend: true });
  await tenant.erase([2]);
  await tenant.expirePost();
  await tenant.expire(comments, options);
  await tenant.erasure("Complete");
  await tenant.cli("restore", "items");
  expect(await tenant.ids("comment")).toEqual([2]);
});

test.concurrent("an erasure stays open while the held copy of another's post has the person's comment", async () => {
  const tenant = await forum("comments");
  await tenant.sql(`ALTER TABLE comment DROP CONSTRAINT comment_item_id_fkey, ADD FOREIGN KEY (item_id) REFERENCES item ON DELETE CASCADE;
    DELETE FROM vote`);
  await tenant.protectUnderHold([1], "item");
  await tenant.sql("DELETE FROM item");
  await tenant.erase([2]);
  expect(await tenant.report()).toMatchObject({ state: "open" });
  await tenant.erasure("LegalObligation");
  await tenant.release();
  await tenant.erasure("Complete");
});

test.concurrent("when the last hold is released during a pause, the erasure is open until the held copies go", async () => {
  const tenant = await tenantWith(`${ITEMS} INSERT INTO item VALUES (1, 1)`);
  await tenant.expire(BY_OWNER, { erasure: true });
  await tenant.protectUnderHold([1], "item");
  await tenant.sql("DELETE FROM item");
  await tenant.erase([1]);
  await tenant.erasure("LegalObligation");
  await tenant.cli("pause");
  await tenant.release();
  expect(await tenant.report()).toMatchObject({ state: "open", places: [{ kept: 0, blockedBy: { Paused: 1 } }] });
  expect(await tenant.heldCopies()).toBe(1);
  await tenant.cli("resume");
  await tenant.erasure("Complete");
  expect(await tenant.heldCopies()).toBe(0);
});

test.concurrent("the certificate says that a pause keeps an erased row, and its undo copy", async () => {
  const tenant = await tenantWith(`${ITEMS} INSERT INTO item VALUES (1, 1, ${OLD}), (2, 1, now())`);
  await tenant.expire({ undoFor: "1h", ...BY_OWNER }, { erasure: true });
  await tenant.expectLeft([2]);
  await tenant.cli("pause");
  await tenant.erase([1]);
  await tenant.untilJudged();
  await eventually(async () => {
    const { places } = await issueCertificate(lapse.engine, "dsr", tenant.namespace);
    return expect(places).toMatchObject([{ kept: 0, remaining: 2, blockedBy: { Paused: 2 } }]) ?? true;
  });
  await tenant.erasure("Paused");
  const file = `${lapse.folder}/${tenant.namespace}.json`;
  writeFileSync(file, (await tenant.cli("erasure", "certificate", "dsr")).stdout);
  const { stdout } = await runLapse(["erasure", "verify", file]);
  expect(stdout).toContain("2 still to go (Paused: 2)");
  expect(stdout).not.toContain("legal obligation");
});
