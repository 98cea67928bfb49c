import { expect, inject, onTestFinished, test } from "vitest";
import { openPool } from "../../engine/db/pool.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import { eventually } from "../support/processes.ts";
import { startSilentProxy } from "../support/silentProxy.ts";

test("an idle connection that has gone silent is closed with its pool", async () => {
  const url = new URL(inject("postgresUrl"));
  const proxy = await startSilentProxy(Number(url.port));
  onTestFinished(proxy.stop);
  url.port = String(proxy.port);
  const pool = openPool(settingsSchema.parse({ stores: { default: { url: url.href } } }).stores.default, {});
  const client = await pool.connect();
  client.release();
  proxy.silence();
  await pool.end();
  await eventually(() => expect(client.connection.stream.destroyed).toBe(true) ?? true, 10_000);
});
