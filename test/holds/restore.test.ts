import { expect, onTestFinished, test } from "vitest";
import { openEngine } from "../../cli/installation.ts";
import { untilReady } from "../../cli/local.ts";
import { startOperator } from "../../operator/operator.ts";
import { sweep } from "../../workers/sweep.ts";
import { dump, restore } from "../support/backups.ts";
import { lapseForTest } from "../support/lapse.ts";
import { createDatabase, query, startPostgres } from "../support/postgres.ts";
import { eventually, freePort } from "../support/processes.ts";
import { newTenant } from "../support/tenant.ts";

const CASE = { subjects: { accounts: ["bob"] } };

/** Two overdue messages, of which CASE covers the first. */
async function overduePair(lapse) {
  const t = await newTenant(lapse);
  await t.conversation("d", ["alice", "carol"]);
  const [held, free] = [await t.send(), await t.send({}, "alice", "d")];
  for (const sent of [held, free]) await t.backdate(sent, "2 hours");
  return { t, held, free };
}

function operateUntilTestEnds(engine, cluster, stopping: AbortController) {
  const operator = startOperator(engine, cluster, stopping.signal);
  onTestFinished(async () => {
    stopping.abort();
    await operator.stopped;
    await engine.close();
  });
  return operator;
}

test("a store restored from before a hold destroys nothing until it has it again, even with the resource gone", async () => {
  const lapse = await lapseForTest({ worker: false });
  const { t, held, free } = await overduePair(lapse);
  const backup = await dump(lapse.storeUrl());
  await t.hold("case", CASE);
  lapse.cluster.remove("LegalHold", t.namespace, "case");
  await lapse.stopOperator();
  await restore(lapse.storeUrl(), backup);

  expect(await t.count("holds")).toBe(0);
  expect(await lapse.sweep()).toMatchObject([{ destroyed: 0, halt: "unconfirmed", errors: [] }]);
  lapse.startWorker();
  await lapse.startOperator();
  await Promise.all([t.destroyed(free), t.kept(held)]);
});

test("a promoted standby that missed a hold destroys nothing until it has it", async () => {
  const primary = await startPostgres();
  onTestFinished(primary.stop);
  const url = await createDatabase(primary.url);
  const lapse = await lapseForTest({ worker: false, stores: { default: { url } } });
  const { t, held } = await overduePair(lapse);
  const standby = await primary.standby();
  onTestFinished(standby.stop);
  await standby.halt();
  await t.hold("case", CASE);
  await lapse.stopOperator();
  await primary.halt("crash");
  await standby.boot();
  await query(standby.url, "SELECT pg_promote()");

  const { settings, log } = lapse.engine;
  const promoted = url.replace(`:${primary.port}/`, `:${standby.port}/`);
  const engine = await openEngine(
    { ...settings, stores: { default: { ...settings.stores.default, url: promoted } } },
    { log },
  );
  const stopping = new AbortController();
  const sweepAll = () => sweep(engine, [...engine.stores.values()], 60_000, stopping.signal);
  expect(await query(promoted, "SELECT FROM lapse.holds")).toEqual([]);
  expect(await sweepAll()).toMatchObject([{ destroyed: 0, halt: "unconfirmed", errors: [] }]);

  const operator = operateUntilTestEnds(engine, lapse.cluster, stopping);
  await untilReady(operator, stopping.signal);
  expect(await sweepAll()).toMatchObject([{ destroyed: 1 }]);
  expect(await query(promoted, "SELECT id, lane FROM lapse.messages")).toEqual([{ id: held.messageId, lane: "held" }]);
});

test("a pause outlives a restore from before it, and a resume outlives the next restore", async () => {
  const lapse = await lapseForTest({ worker: false });
  await overduePair(lapse);
  const backup = await dump(lapse.storeUrl());
  const restoreAfter = async (command: string, noted: boolean) => {
    await lapse.cli(command);
    const note = async () => (await lapse.cluster.checkpoints.list()).get("default.pauses") ?? "";
    await eventually(async () => (await note()).includes(`"paused":${noted}`));
    await lapse.stopOperator();
    await restore(lapse.storeUrl(), backup);
    await lapse.startOperator();
    return lapse.sweep();
  };
  expect(await restoreAfter("pause", true)).toMatchObject([{ destroyed: 0, halt: "paused" }]);
  expect(await restoreAfter("resume", false)).toMatchObject([{ destroyed: 2 }]);
});

test("a save survives a wrong restore under a pause", async () => {
  const lapse = await lapseForTest({ worker: false });
  const t = await newTenant(lapse, { messages: { maxAge: "1h", afterAllViewed: "1m", saving: true } });
  const sent = await t.send();
  await t.act("bob", "POST /open", sent);
  await lapse.cli("pause");
  await t.act("bob", "PUT /save", sent);
  const right = await dump(lapse.storeUrl());
  await lapse.sql(
    "UPDATE lapse.messages SET saved_by = NULL, all_opened_at = now() - interval '10 minutes', due_at = now()",
  );
  await lapse.sweep();
  expect(await t.count("messages", "lane = 'halted'")).toBe(1);
  await lapse.stopOperator();
  await restore(lapse.storeUrl(), right);
  await lapse.startOperator();
  await lapse.cli("resume");
  expect((await t.act("bob", "GET", sent)).status).toBe(200);
});

test("a mended hold lifts the stop only in a store that has taken it", async () => {
  const lapse = await lapseForTest({ worker: false });
  const { t } = await overduePair(lapse);
  await t.hold("case", { ...CASE, bogus: 1 }, { reason: "Invalid" });
  await lapse.sql("ALTER TABLE lapse.holds ADD CONSTRAINT failing CHECK (false)");
  await t.hold("case", CASE, { reason: "StoreUnavailable" });
  expect(await lapse.sweep()).toMatchObject([{ destroyed: 0 }]);
  await lapse.sql("ALTER TABLE lapse.holds DROP CONSTRAINT failing");
  await t.hold("case", CASE);
  expect(await lapse.sweep()).toMatchObject([{ destroyed: 1 }]);
});

test("a backup of a hold that cannot be read stops its own namespace, and no other", async () => {
  const lapse = await lapseForTest({ worker: false });
  const [{ t }] = [await overduePair(lapse), await overduePair(lapse)];
  await t.hold("case", CASE);
  await lapse.stopOperator();
  await lapse.cluster.ruleBackups.update(`${t.namespace}/case`, () => "{");
  await lapse.startOperator();
  await t.hold("case", CASE, { reason: "Unreadable" });
  expect([await lapse.sweep(), await t.count("messages")]).toMatchObject([[{ destroyed: 2 }], 2]);
  await t.release("case");
  expect(await lapse.sweep()).toMatchObject([{ destroyed: 2 }]);
});

test("a hold is not Active while a store that may have the namespace's records has never answered", async () => {
  const away = { url: `postgres://127.0.0.1:${await freePort()}/away`, namespaces: ["elsewhere"] };
  const lapse = await lapseForTest({ worker: false });
  const t = await newTenant(lapse);
  await lapse.stopOperator();
  const { settings, log } = lapse.engine;
  const stores = { ...settings.stores, away: { ...settings.stores.default, ...away } };
  const engine = await openEngine({ ...settings, stores }, { log });
  operateUntilTestEnds(engine, lapse.cluster, new AbortController());
  expect((await t.hold("case", CASE, { reason: "StoreUnavailable" })).message).toContain("Enforced in 1 of 2 stores");
});
