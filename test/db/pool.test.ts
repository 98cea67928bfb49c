import { expect, inject, onTestFinished, test } from "vitest";
import { isHung } from "../../engine/db/database.ts";
import { openPool } from "../../engine/db/pool.ts";
import { openPostgres } from "../../engine/db/postgres.sql.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import { eventually } from "../support/processes.ts";
import { startSilentProxy } from "../support/silentProxy.ts";

async function behindProxy() {
  const url = new URL(inject("postgresUrl"));
  const proxy = await startSilentProxy(Number(url.port));
  onTestFinished(proxy.stop);
  url.port = String(proxy.port);
  return { proxy, settings: settingsSchema.parse({ stores: { default: { url: url.href } } }).stores.default };
}

test("an idle connection that has gone silent is closed with its pool", async () => {
  const { proxy, settings } = await behindProxy();
  const pool = openPool(settings, {});
  const client = await pool.connect();
  client.release();
  proxy.silence();
  await pool.end();
  await eventually(() => expect(client.connection.stream.destroyed).toBe(true) ?? true, 10_000);
});

test("a transaction on a connection that has gone silent is known to be hung, and the next has a new one", async () => {
  const { proxy, settings } = await behindProxy();
  const database = openPostgres(settings);
  onTestFinished(database.close);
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
