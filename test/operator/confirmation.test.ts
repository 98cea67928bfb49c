import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { OLD, tableSpec, tablesForTest } from "../sources/table/tables.ts";
import { type Lapse, lapseForTest } from "../support/lapse.ts";
import { eventually } from "../support/processes.ts";
import { newTenant } from "../support/tenant.ts";

const ANN = { subjects: { accounts: ["ann"] } };

/** Has the store lose its confirmation, as a crash does. */
const unconfirm = (lapse: Lapse) => lapse.sql("DELETE FROM lapse.marker");
const stopReasonOf = async (lapse: Lapse, namespace: string) =>
  (await lapse.engine.stores.get("default").snapshot(namespace)).rules.stoppedBy;

test("a confirmed store that is opened to a namespace takes its holds before its policies", async () => {
  const before = await tablesForTest("SELECT 1", { stores: { default: {}, second: { namespaces: [] } } });
  await before.sql(
    `CREATE TABLE item (id int, at timestamptz, owner text); INSERT INTO item VALUES (1, ${OLD}, 'ann'), (2, ${OLD}, 'bo')`,
    [],
    "second",
  );
  await before.hold("case", ANN);
  await before.expire({ store: "second", subjects: { accounts: ["owner"] } }, "NoStore");
  await Promise.all([before.stopOperator(), before.stopWorker()]);

  const { cluster } = before;
  const get = cluster.get.bind(cluster);
  cluster.get = async (kind, ...rest) =>
    kind === "LegalHold" ? sleep(1500).then(() => get(kind, ...rest)) : get(kind, ...rest);
  const stores = { default: { url: before.storeUrl() }, second: { url: before.storeUrl("second") } };
  const after = await tablesForTest("SELECT 1", {
    stores,
    cluster,
    operator: false,
    settings: { keyring: before.engine.settings.keyring },
  });
  await after.startOperator();
  await eventually(async () => (await after.count("item WHERE id = 2", "second")) === 0);
  expect(await after.count("item", "second")).toBe(1);
  expect(await after.count("lapse.policy_versions, lapse.holds WHERE widened_at <= in_force_at", "second")).toBe(1);
});

test("dry runs that never end, and a status that cannot be written, delay nobody's confirmation or status", async () => {
  const lapse = await tablesForTest(`CREATE TABLE item (id int, at timestamptz); INSERT INTO item VALUES (1, ${OLD})`);
  const { database } = lapse.engine.stores.get("default");
  const { transaction } = database;
  const ended = Promise.withResolvers<void>();
  // Of an operator's work on a policy, only counting is this patient.
  database.transaction = async (work, limits) => {
    if (limits?.statement > 60_000 && work.toString().includes("countRows")) await ended.promise;
    return transaction(work, limits);
  };
  try {
    const writeStatus = lapse.cluster.writeStatus.bind(lapse.cluster);
    lapse.cluster.writeStatus = (resource, status) =>
      resource.metadata.namespace === "refused" ? Promise.reject(new Error("Denied")) : writeStatus(resource, status);
    lapse.cluster.apply({
      kind: "RetentionPolicy",
      namespace: "refused",
      name: "a",
      annotations: {},
      written: tableSpec({ name: "none" }),
    });
    for (const name of "abcdef")
      lapse.cluster.apply({
        kind: "RetentionPolicy",
        namespace: "chat",
        name,
        annotations: {},
        written: tableSpec({}, { dryRun: true }),
      });
    await unconfirm(lapse);
    for (const namespace of ["chat", "refused"])
      await eventually(async () => (await stopReasonOf(lapse, namespace)) === null, 15_000);
    await lapse.condition("RetentionPolicy", "f", "Ready", "Counting");
    await lapse.condition("RetentionPolicy", "f", "OnTime", "NotInForce");
  } finally {
    ended.resolve();
  }
  expect((await lapse.condition("RetentionPolicy", "f", "Ready", "DryRun")).wouldDestroy).toBe(1);
});

test("a namespace whose rules cannot be read waits alone, and goes on once they can", async () => {
  const lapse = await lapseForTest();
  const [stuck, other] = [await newTenant(lapse), await newTenant(lapse)];
  const get = lapse.cluster.get.bind(lapse.cluster);
  lapse.cluster.get = (kind, namespace, name) =>
    namespace === stuck.namespace ? Promise.reject(new Error("Refused")) : get(kind, namespace, name);
  await unconfirm(lapse);
  const waiting = await stuck.send({ ttlSeconds: 1 });
  await other.destroyed(await other.send({ ttlSeconds: 1 }));
  await stuck.kept(waiting, "halted");
  await eventually(() =>
    lapse.engine.metrics.readings().some(({ name, value }) => name === "lapse_rules_confirmed" && value === 0),
  );
  lapse.cluster.get = get;
  await stuck.destroyed(waiting);
});

test("a hold that was released long ago is not waited for", async () => {
  const lapse = await lapseForTest();
  const tenant = await newTenant(lapse);
  await tenant.hold("closed", ANN);
  await tenant.release("closed");
  const get = lapse.cluster.get.bind(lapse.cluster);
  lapse.cluster.get = (kind, ...rest) =>
    kind === "LegalHold" ? Promise.reject(new Error("Refused")) : get(kind, ...rest);
  await unconfirm(lapse);
  await eventually(async () => (await stopReasonOf(lapse, tenant.namespace)) === null, 15_000);
});

test("a new leader places a hold that is waiting before it goes over those that are in force", async () => {
  const lapse = await lapseForTest();
  const old = [..."abcdefghijkl"];
  await Promise.all(old.map((name) => lapse.hold(name, ANN)));
  await lapse.stopOperator();
  const written = { reason: "New", ...ANN };
  lapse.cluster.apply({ kind: "LegalHold", namespace: "chat", name: "waiting", annotations: {}, written });
  const read: string[] = [];
  const get = lapse.cluster.get.bind(lapse.cluster);
  lapse.cluster.get = (kind, namespace, name) => {
    read.push(name);
    return get(kind, namespace, name);
  };
  await lapse.startOperator();
  await lapse.condition("LegalHold", "waiting", "Active", "Active");
  await eventually(() => old.every((name) => read.includes(name)));
  expect(read.indexOf("waiting")).toBeLessThan(old.length);
});
