import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { runService } from "../../cli/run/service.ts";
import { Instance } from "../../operator/folder/instance.ts";
import { memoryStore } from "../../operator/folder/keyValueStores.ts";
import { LocalCluster } from "../../operator/folder/localCluster.ts";
import { ManifestFolder } from "../../operator/folder/manifestFolder.ts";
import type { Lapse } from "../support/lapse.ts";
import { asSuperuser, connect } from "../support/postgres.ts";
import { eventually, freePort } from "../support/processes.ts";
import {
  expectStopUntilMended,
  type Governor,
  KEEPING,
  type Namespace,
  newNamespace,
  SECRET_NAME,
  STORE_FAULTS,
  startTwoStores,
} from "./placing.ts";

// `lapse run` as a service, while each step of placing a hold or a minimum fails.
let lapse: Lapse;
let leader: Awaited<ReturnType<typeof serve>>;
let witness: Namespace;
let backups: string;
const stops: (() => Promise<unknown>)[] = [];

async function serve(name: string, cluster: LocalCluster) {
  const folder = join(lapse.folder, name);
  mkdirSync(folder);
  const [port, stopping] = [await freePort(), new AbortController()];
  const instance = new Instance(lapse.engine, new ManifestFolder(folder, "default"), cluster);
  const running = Promise.all([
    instance.run(stopping.signal),
    runService(lapse.engine, instance, port, stopping.signal),
  ]);
  const stop = () => {
    stopping.abort();
    return running;
  };
  stops.push(stop);
  const fileOf = (namespace: string, name: string) => join(folder, `${namespace}.${name}.json`);
  const governor: Governor = {
    async apply(kind, namespace, name, spec) {
      const manifest = { apiVersion: "lapse.dev/v1", kind, metadata: { namespace, name }, spec };
      writeFileSync(fileOf(namespace, name), JSON.stringify(manifest));
    },
    conditions: async (kind, namespace, name) => (await cluster.get(kind, namespace, name))?.status?.conditions,
  };
  const readiness = async () => {
    const answer = await fetch(`http://127.0.0.1:${port}/readyz`);
    return `${answer.status} ${await answer.text()}`;
  };
  const untilReadiness = (pattern: string) =>
    eventually(async () => expect(await readiness()).toMatch(new RegExp(pattern)) ?? true, 60_000, 100);
  return { ...governor, folder, fileOf, readiness, untilReadiness, stop };
}

/** Puts a folder where a rule's backup belongs, and returns a function that takes it away. */
function breakBackup({ namespace }: Namespace, kind = "LegalHold") {
  const path = join(backups, encodeURIComponent(`${namespace}/${kind === "LegalHold" ? SECRET_NAME : "minimum:tax"}`));
  rmSync(path, { force: true });
  mkdirSync(path, { recursive: true });
  return () => rmSync(path, { recursive: true });
}

// The cases mostly wait.
vi.setConfig({ maxConcurrency: 20 });

beforeAll(async () => {
  lapse = await startTwoStores();
  backups = join(lapse.folder, (await lapse.sql("SELECT id FROM lapse.identity"))[0].id, "holds");
  leader = await serve("leader", lapse.cluster);
  await leader.untilReadiness("^200");
  witness = await newNamespace(lapse, leader);
});
afterAll(async () => {
  await Promise.all(stops.map((stop) => stop()));
  await lapse?.stop();
});

describe.concurrent("a rule that cannot be placed stops its own namespace, until it can", () => {
  test.each(STORE_FAULTS)("a $kind, when the $step fails in store $store", async ({ step, kind, store }) => {
    const own = await newNamespace(lapse, leader, store);
    const mend = await own.breakStore(step);
    await own.keepAnn(kind);
    await own.active(kind, "StoreUnavailable");
    await leader.untilReadiness(`^503 .*${own.namespace}`);
    await expectStopUntilMended(own, witness, kind, mend);
  });

  test.each(KEEPING)("a %s whose backup cannot be written, which binds all the same", async (kind) => {
    const own = await newNamespace(lapse, leader);
    const mend = breakBackup(own, kind);
    await own.keepAnn(kind);
    await own.active(kind, "CopyFailed");
    const table = kind === "LegalHold" ? "holds" : "minimums";
    expect(await own.sql(`SELECT FROM lapse.${table} WHERE namespace = '~'`)).toHaveLength(1);
    await leader.untilReadiness(`^503 .*${own.namespace}`);
    expect(await leader.readiness()).not.toContain(SECRET_NAME);
    if (kind === "LegalHold")
      expect((await lapse.cli("status", "-n", own.namespace)).stdout).toMatch(/items .* unreadableHold/);
    await expectStopUntilMended(own, witness, kind, mend);
  });

  test("a hold whose placing hangs", async () => {
    const own = await newNamespace(lapse, leader);
    const blocker = await connect(asSuperuser(lapse.storeUrl()));
    // It has the hold's name, and does not commit.
    await blocker.query(`BEGIN; SET LOCAL session_replication_role = replica;
      INSERT INTO lapse.holds (namespace, name, uid, scope, reason, widened_at) VALUES ('${own.namespace}', '${SECRET_NAME}', '', '{}', '', now())`);
    await own.keepAnn("LegalHold");
    await own.untilStopped();
    await own.addRows();
    await blocker.end();
    await own.untilLeft(["ann"]);
    expect(await own.sweep()).toEqual(["ann"]);
  });

  test("a hold that is widened", async () => {
    const own = await newNamespace(lapse, leader);
    await own.keepAnn("LegalHold", { subjects: { accounts: ["cy"] } });
    await own.active("LegalHold");
    const mend = await own.breakStore("write");
    await own.keepAnn("LegalHold", { subjects: { accounts: ["cy", "ann"] } });
    await expectStopUntilMended(own, witness, "LegalHold", mend);
  });

  test.each([
    { reason: "NoStore", table: { store: "secnod" } },
    { reason: "NotATable", table: { name: "~.seen" } },
    { reason: "MissingGrant", table: { name: "~.closed" } },
  ])("a minimum that is refused with $reason", async ({ reason, table }) => {
    const own = await newNamespace(lapse, leader);
    await own.sql(`CREATE VIEW ~.seen AS TABLE ~.item;
      CREATE TABLE ~.closed (LIKE ~.item); REVOKE SELECT ON ~.closed FROM CURRENT_USER`);
    const name = table.name?.replace("~", own.namespace) ?? own.table.name;
    await own.keepAnn("RetentionMinimum", { table: { ...own.table, ...table, name } });
    await own.active("RetentionMinimum", reason);
    await expectStopUntilMended(own, witness, "RetentionMinimum", () => own.keepAnn("RetentionMinimum"));
  });

  test("a minimum on a table that does not exist, which stops the table policies", async () => {
    const own = await newNamespace(lapse, leader);
    await own.keepAnn("RetentionMinimum", { table: { ...own.table, name: "itme" } });
    await own.active("RetentionMinimum", "NoSuchTable");
    await leader.untilReadiness(`^503 .*${own.namespace}`);
    await own.addRows();
    expect(await own.sweep()).toEqual(["ann", "bo"]);
    await own.keepAnn("RetentionMinimum");
    await own.untilLeft(["ann"]);
  });

  test("a rule that only an instance which does not lead has, for the leader's worker too", async () => {
    const stores = { keyring: lapse.cluster.keyring, ruleBackups: memoryStore(), checkpoints: memoryStore() };
    const follower = await serve("follower", new LocalCluster(stores, () => undefined));
    const keepsAnn = async (kind) => {
      const apply: Governor["apply"] = (kind, ...rest) =>
        (kind === "RetentionPolicy" ? leader : follower).apply(kind, ...rest);
      const own = await newNamespace(lapse, { ...leader, apply });
      const mend = await own.breakStore("write");
      await own.keepAnn(kind);
      await own.untilStopped();
      await follower.untilReadiness(`^503 .*${own.namespace}`);
      await own.addRows();
      expect(await own.sweep()).toEqual(["ann", "bo"]);
      await mend();
      await own.untilLeft(["ann"]);
    };
    await Promise.all(KEEPING.map(keepsAnn));
    await follower.stop();
  });

  test("but a release whose backup cannot be removed stops nothing, and says what is left to do", async () => {
    const own = await newNamespace(lapse, leader);
    await own.keepAnn("LegalHold");
    await own.active("LegalHold");
    await own.addRows();
    const mend = breakBackup(own);
    await own.keepAnn("LegalHold", { release: { reason: "Closed" } });
    expect((await own.active("LegalHold", "Releasing")).message).toContain("backup");
    await own.untilLeft([]);
    mend();
    await own.active("LegalHold", "Released");
  });
});

test("a hold with no backup outlives its file and a restore, and is backed up once it can be", async () => {
  const own = await newNamespace(lapse, leader);
  const mend = breakBackup(own);
  await own.keepAnn("LegalHold");
  await own.active("LegalHold", "CopyFailed");
  rmSync(leader.fileOf(own.namespace, SECRET_NAME));
  await eventually(async () => !(await lapse.cluster.get("LegalHold", own.namespace, SECRET_NAME)));
  // As a restore from before the hold leaves the store.
  await own.sql(`DELETE FROM lapse.marker; UPDATE lapse.namespaces SET unreadable_holds = '{}' WHERE name = '~';
    DELETE FROM lapse.hold_history USING lapse.holds h WHERE h.id = hold_id AND namespace = '~';
    DELETE FROM lapse.holds WHERE namespace = '~'`);
  await own.addRows();
  mend();
  await own.untilLeft(["ann"]);
  expect((await lapse.cluster.ruleBackups.list()).get(`${own.namespace}/${SECRET_NAME}`)).toContain("ann");
});

test("a folder that cannot be listed or read stops its instance, which has the folder's holds before it goes on", async () => {
  const own = await newNamespace(lapse, leader);
  const dangling = join(leader.folder, "dangling.yaml");
  symlinkSync("nowhere", dangling);
  await leader.untilReadiness("^503 .*cannot be read");
  rmSync(dangling);
  await leader.untilReadiness("^200");

  renameSync(leader.folder, `${leader.folder}.away`);
  await leader.untilReadiness("^503 .*cannot be read");
  await own.addRows();
  renameSync(`${leader.folder}.away`, leader.folder);
  await own.keepAnn("LegalHold");
  await own.untilLeft(["ann"]);
});

test("a batch that has begun when the folder becomes unreadable destroys nothing", async () => {
  const own = await newNamespace(lapse, leader);
  const { places } = lapse.engine.sources.table;
  const { lockCandidates } = places[0];
  const [dangling, ended] = [join(leader.folder, "dangling.yaml"), Promise.withResolvers()];
  const spy = vi.spyOn(places[0], "lockCandidates").mockImplementation(async (batch, scan) => {
    const found = await lockCandidates(batch, scan);
    if (batch.policy.namespace !== own.namespace || found.records.length === 0) return found;
    spy.mockRestore();
    symlinkSync("nowhere", dangling);
    await leader.untilReadiness("^503 .*cannot be read").finally(() => ended.resolve(true));
    return found;
  });
  await own.addRows();
  await ended.promise;
  // This waits for the batch's locks.
  expect(await own.sql("SELECT FROM ~.item FOR UPDATE")).toHaveLength(2);
  rmSync(dangling);
  await own.untilLeft([]);
});

test("with all mended the service is ready, and has logged no hold's name", async () => {
  await leader.untilReadiness("^200");
  expect(lapse.logs.join()).not.toContain(SECRET_NAME);
});
