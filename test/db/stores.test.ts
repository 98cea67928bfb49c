import { expect, inject, onTestFinished, test } from "vitest";
import { storeTag } from "../../engine/crypto/messageId.ts";
import { runLapse } from "../support/commands.ts";
import { lapseForTest } from "../support/lapse.ts";
import { createDatabase, query, startPostgres } from "../support/postgres.ts";
import { eventually } from "../support/processes.ts";
import { newTenant } from "../support/tenant.ts";

const IDS = Array.from({ length: 24 }, (_, n) => `c${n}`);
const BRIEF = { ttlSeconds: 1 };
const of = (...accounts: string[]) => ({ subjects: { accounts } });

/** Sends a lasting message in each conversation, and groups the conversations by their store. */
async function spread(t, ids = IDS) {
  const homes = { default: [], second: [] };
  for (const id of ids) {
    await t.conversation(id, ["alice", "bob"]);
    const { messageId } = await t.send({}, "alice", id);
    homes[messageId.endsWith(storeTag("second")) ? "second" : "default"].push(id);
  }
  return homes;
}

test("several migrations at once apply each step once", async () => {
  const url = await createDatabase(inject("postgresUrl"));
  const runs = await Promise.all([1, 2, 3].map(() => runLapse(["migrate", "--database-url", url, "-o", "json"])));
  for (const { code, output } of runs) expect(code, output).toBe(0);
  const applied = runs.flatMap(({ stdout }) => JSON.parse(stdout).flatMap((one) => one.applied));
  const ledger = await query(url, "SELECT name FROM lapse.migrations UNION ALL SELECT name FROM lapse_keys.migrations");
  expect(applied.sort()).toEqual(ledger.map(({ name }) => name).sort());
});

test("conversations spread over stores, a fleet can be tied to one, and one that is down stops no other", async () => {
  const server = await startPostgres();
  onTestFinished(server.stop);
  const lapse = await lapseForTest({
    worker: false,
    stores: { default: {}, second: { url: await createDatabase(server.url) } },
  });
  const t = await newTenant(lapse);
  const homes = await spread(t);
  const [near, far] = [homes.default[0], homes.second[0]];
  expect((await t.call("bob", "GET", "/v1/conversations")).body.conversations).toHaveLength(IDS.length + 1);

  const [waiting] = [await t.send(BRIEF, "alice", near), await t.send(BRIEF, "alice", far)];
  const fleet = lapse.spawn(["worker", "--stores", "second"]);
  await eventually(async () => (await lapse.count("lapse.messages", "second")) === homes.second.length);
  expect(await t.ids()).toContain(waiting.messageId);
  await fleet.stop();

  await t.hold("case", of("carol"));
  await server.halt("crash");
  lapse.startWorker();
  await t.destroyed(waiting);
  await expect(t.send({}, "alice", far)).rejects.toThrow("503");
  expect((await spread(t, ["d", "e", "f", "g", "h", "i"])).second).toEqual([]);
  const widened = await t.hold("case", of("carol", "bob"), { reason: "StoreUnavailable" });
  expect(widened.status).toBe("False");
  await t.kept(await t.send(BRIEF, "alice", near));
  const status = await lapse.cli("status");
  expect(status.code).toBe(1);
  for (const line of [
    /default +ok/,
    /second +down/,
    /default +messages +1 +in force +0 +1 +0 .*maxAge 1 hour/,
    /case +accounts: 2/,
    /Due in the next hour/,
  ])
    expect(status.stdout).toMatch(line);

  await server.boot();
  await t.hold("case", of("carol", "bob"));
  await t.send(BRIEF, "alice", far);
  await eventually(async () => (await lapse.count("lapse.messages WHERE lane = 'held'", "second")) === 1);
});

test("a store added later takes no record before it has the holds, and no conversation moves", async () => {
  const first = await lapseForTest();
  const t = await newTenant(first);
  await spread(t);
  await t.hold("case", of("bob"));
  await Promise.all([first.stopOperator(), first.stopWorker()]);

  const { keyring } = first.engine.settings;
  const lapse = await lapseForTest({
    stores: { default: { url: first.storeUrl() }, second: {} },
    settings: { keys: { url: first.keysUrl }, keyring },
    cluster: first.cluster,
    operator: false,
  });
  const grown = {
    conversation: (id, members) => lapse.conversation(id, members, {}, t.namespace),
    send: (rest, account, id) => lapse.send(account, id, rest, t.namespace),
  };
  const named = (prefix: string) => IDS.map((id) => prefix + id);
  expect((await spread(grown, named("early"))).second).toEqual([]);
  await lapse.startOperator();
  expect((await spread(grown)).second).toEqual([]);
  await grown.send(BRIEF, "alice", (await spread(grown, named("late"))).second[0]);
  await eventually(async () => (await lapse.count("lapse.messages WHERE lane = 'held'", "second")) === 1);
});
