import { expect, test } from "vitest";
import { lapseQueues, startApplication } from "../../support/application.ts";
import { connect } from "../../support/postgres.ts";
import { eventually } from "../../support/processes.ts";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { tableTenant } from "./tables.ts";

const lapse = lapseForFile();

async function tenantWithPartitions(count: number) {
  const parts = Array.from(
    { length: count },
    (_, n) => `CREATE TABLE y${n} PARTITION OF item FOR VALUES FROM ('${2000 + n}-01-01') TO ('${2001 + n}-01-01');`,
  );
  const tenant = await tableTenant(
    lapse,
    `CREATE TABLE item (id int, at timestamptz, note text) PARTITION BY RANGE (at); ${parts.join("")}
     CREATE TABLE present PARTITION OF item FOR VALUES FROM ('2020-01-01') TO (MAXVALUE);
     INSERT INTO item SELECT n, make_date(2000 + n % ${count}, 6, 1) FROM generate_series(1, 100) n; INSERT INTO item VALUES (0, now())`,
  );
  const partitions = async () => (await tenant.sql("SELECT FROM pg_partition_tree('item') WHERE isleaf")).length;
  return { ...tenant, partitions };
}

test("beside a reader that stays open, Lapse queues for no lock: the rows go one by one, and the partitions later", async ({
  onTestFinished,
}) => {
  const tenant = await tenantWithPartitions(14);
  const reader = await connect(tenant.url);
  onTestFinished(() => reader.end());
  await reader.query("BEGIN; LOCK TABLE item IN ACCESS SHARE MODE");
  const application = await startApplication(tenant.url, (n) => `INSERT INTO item VALUES (${-n}, now())`);
  await tenant.expire({ dropPartitions: true });
  let queued = false;
  await eventually(async () => {
    queued ||= await lapseQueues(tenant.url, tenant.namespace);
    return queued || (await tenant.ids("item WHERE id > 0")).length === 0;
  });
  expect([queued, await tenant.partitions()]).toEqual([false, 15]);

  await reader.query("COMMIT");
  await eventually(async () => (await tenant.partitions()) === 1);
  const { errors, writes } = await application.stop();
  expect([errors, (await tenant.ids()).length]).toEqual([[], writes + 1]);
});

test("an update that meets a partition's drop goes on, and Lapse gives way", async ({ onTestFinished }) => {
  const tenant = await tenantWithPartitions(1);
  const application = await connect(tenant.url);
  await application.query("SET lock_timeout = '20s'");
  const { database } = lapse.engine.stores.get("default");
  const { transaction } = database;
  onTestFinished(() => Object.assign(database, { transaction }) && application.end());
  let updating: Promise<unknown>;
  const isWaiting = async () =>
    (await tenant.sql("SELECT FROM pg_locks WHERE NOT granted AND pid = $1", [application.processID])).length > 0;
  // The update begins once the partition is locked against it, and looks for a deadlock just after the drop has begun.
  const meeting = (tx) => ({
    async query(text: string, values) {
      if (!updating && text.includes(`DROP TABLE ${tenant.namespace}`)) {
        updating = application.query("UPDATE item SET note = 'changed' WHERE id = 0").then(() => "done", String);
        await eventually(isWaiting);
        await tx.query("SELECT pg_sleep(0.7)");
      }
      return tx.query(text, values);
    },
  });
  database.transaction = (work, limits) => transaction((tx) => work(meeting(tx)), limits);
  await tenant.expire({ dropPartitions: true });
  expect(await eventually(() => updating)).toBe("done");
  await tenant.expectLeft([0]);
  await eventually(async () => (await tenant.partitions()) === 1);
});
