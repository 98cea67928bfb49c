import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, inject, onTestFinished, test } from "vitest";
import { migrate } from "../../engine/db/migrate.sql.ts";
import { openPostgres } from "../../engine/db/postgres.sql.ts";
import { settingsSchema } from "../../engine/runtime/settings.ts";
import { connect, createDatabase, query, startPostgres } from "../support/postgres.ts";
import { eventually, ROOT } from "../support/processes.ts";

async function storeOfLastRelease(serverUrl: string) {
  const url = await createDatabase(serverUrl);
  execFileSync("psql", ["--quiet", "--set=ON_ERROR_STOP=1", "--file", join(ROOT, "test/fixtures/0.2/store.sql"), url]);
  const database = openPostgres(settingsSchema.parse({ stores: { default: { url } } }).stores.default);
  onTestFinished(() => database.close());
  return { url, database };
}

test("an upgrade gets its locks while one batch follows another", async () => {
  const { url, database } = await storeOfLastRelease(inject("postgresUrl"));
  const clients = await Promise.all([1, 2, 3, 4].map(() => connect(url)));
  const batches = clients.map(async (client, index) => {
    for (let count = 0; count < 1000; count++)
      await client.query(`SELECT lapse.enter('default', false); SELECT pg_sleep(${0.05 + index / 50})`);
  });
  const ends = Promise.allSettled(batches);
  onTestFinished(async () => void (await Promise.all(clients.map((client) => client.end()))));

  expect(await migrate(database, "store")).toContain("014_places");
  // None was chosen to end a deadlock. Each stopped because the old way in is gone.
  expect((await ends).map(({ reason }) => reason.message)).toEqual(
    Array(4).fill(expect.stringMatching(/does not exist/)),
  );
});

test("an upgrade gets its locks while autovacuum is at work on a table", async () => {
  const server = await startPostgres({ settings: { autovacuum_naptime: "1" } });
  onTestFinished(server.stop);
  const { url, database } = await storeOfLastRelease(server.url);
  // As slow as the vacuum of a large table.
  await query(
    url,
    `ALTER TABLE lapse.sync_log SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
     INSERT INTO lapse.sync_log (inbox, events) SELECT n, repeat('x', 1000) FROM generate_series(1, 20000) n`,
  );
  const vacuums = "SELECT FROM pg_stat_activity WHERE query LIKE 'autovacuum: VACUUM%lapse.sync_log'";
  await eventually(async () => (await query(server.url, vacuums))[0]);

  expect(await migrate(database, "store")).toContain("019_shared_sync_rows");
});
