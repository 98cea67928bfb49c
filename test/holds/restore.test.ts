import { expect, onTestFinished, test } from "vitest";
import { openEngine } from "../../cli/installation.ts";
import { untilReady } from "../../cli/local.ts";
import { startOperator } from "../../operator/operator.ts";
import { sweep } from "../../workers/sweep.ts";
import { dump, restore } from "../support/backups.ts";
import { lapseForTest } from "../support/lapse.ts";
import { createDatabase, query, startPostgres } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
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

  const operator = startOperator(engine, lapse.cluster, stopping.signal);
  onTestFinished(async () => {
    stopping.abort();
    await operator.stopped;
    await engine.close();
  });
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
    await eventually(async () => (await lapse.cluster.checkpoints.list()).has("default.paused") === noted);
    await lapse.stopOperator();
    await restore(lapse.storeUrl(), backup);
    await lapse.startOperator();
    return lapse.sweep();
  };
  expect(await restoreAfter("pause", true)).toMatchObject([{ destroyed: 0, halt: "paused" }]);
  expect(await restoreAfter("resume", false)).toMatchObject([{ destroyed: 2 }]);
});
