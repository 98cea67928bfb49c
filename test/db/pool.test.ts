import { setTimeout as sleep } from "node:timers/promises";
import { expect, inject, test } from "vitest";
import { PATIENT_LIMITS } from "../../engine/db/database.ts";
import { openPool } from "../../engine/db/pool.ts";
import { openPostgres } from "../../engine/db/postgres.sql.ts";
import { isHung } from "../../engine/runtime/outage.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import { afterTest } from "../support/afterTest.ts";
import { eventually } from "../support/processes.ts";
import { startSilentProxy } from "../support/silentProxy.ts";

async function behindProxy() {
  const url = new URL(inject("postgresUrl"));
  const proxy = await startSilentProxy(Number(url.port));
  afterTest(proxy.stop);
  url.port = String(proxy.port);
  return { proxy, settings: settingsSchema.parse({ stores: { default: { url: url.href } } }).stores.default };
}

test.concurrent("an idle connection that has gone silent is closed with its pool", async () => {
  const { proxy, settings } = await behindProxy();
  const pool = openPool(settings, {});
  const client = await pool.connect();
  client.release();
  proxy.silence();
  await pool.end();
  await eventually(() => expect(client.connection.stream.destroyed).toBe(true) ?? true, 10_000);
});

test.concurrent("a transaction on a connection that has gone silent is known to be hung, and the next has a new one", async () => {
  const { proxy, settings } = await behindProxy();
  const database = openPostgres(settings);
  afterTest(database.close);
  const silenced = database.transaction(
    async (tx) => {
      await tx.query("SELECT");
      proxy.silence();
      return tx.query("SELECT");
    },
    { statement: 100, lock: 100 },
  );
  expect(await silenced.catch(isHung)).toBe(true);
  expect(await database.query("SELECT 1 AS one")).toEqual([{ one: 1 }]);
});

// Each statement may take five minutes, which is longer than a test may.
test.concurrent("a full pool of lost connections is given up once the server answers, long before their statements' limit", async () => {
  const { proxy, settings } = await behindProxy();
  const database = openPostgres({ ...settings, poolSize: 2 });
  afterTest(database.close);
  const [bothOpen, cutOff] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  let open = 0;
  const lose = (statement: string) =>
    database.transaction(async (tx) => {
      await tx.query("SELECT");
      const answer = tx.query(statement);
      if (++open === 2) bothOpen.resolve();
      await Promise.all([answer, cutOff.promise]);
      return tx.query("SELECT");
    }, PATIENT_LIMITS);
  const lost = [lose("SELECT pg_sleep(1)"), lose("SELECT")].map((work) => work.catch(isHung));
  await bothOpen.promise;
  proxy.cutOff();
  cutOff.resolve();
  // The first look at the server meets the outage too.
  await eventually(() => proxy.openSockets() > 4, 20_000);
  proxy.mend();
  expect(await Promise.all(lost)).toEqual([true, true]);
  expect(await database.query("SELECT 1 AS one")).toEqual([{ one: 1 }]);
});

test.concurrent("a slow statement, a wait for a lock and a pause between statements are not taken for lost connections", async () => {
  const { settings } = await behindProxy();
  const database = openPostgres(settings);
  afterTest(database.close);
  const locked = Promise.withResolvers<void>();
  const holder = database.transaction(async (tx) => {
    await tx.query("SELECT pg_advisory_xact_lock(7)");
    locked.resolve();
    await sleep(6000);
    return tx.query("SELECT 1 AS one");
  });
  await locked.promise;
  const waiter = database.transaction((tx) => tx.query("SELECT 1 AS one FROM pg_advisory_xact_lock(7)"), {
    statement: 60_000,
    lock: 60_000,
  });
  const slow = database.query("SELECT 1 AS one FROM pg_sleep(6)");
  expect((await Promise.all([holder, waiter, slow])).flat()).toEqual([{ one: 1 }, { one: 1 }, { one: 1 }]);
});
