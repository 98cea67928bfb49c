import { randomUUID } from "node:crypto";
import * as fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import type { Sql } from "../../../../engine/db/database.ts";
import { defaultStore } from "../../../../engine/db/installation.ts";
import { reapBatch } from "../../../../engine/expiry/batch.ts";
import { DAY } from "../../../../engine/rules/duration.ts";
import {
  DELETE_BYTES,
  type LoggedDelete,
  packDelete,
  unpackDelete,
} from "../../../../engine/sources/messages/sync/deletes.ts";
import { devicesBehind } from "../../../../engine/sources/messages/sync/devices.ts";
import { bucketOf, inboxOf } from "../../../../engine/sources/messages/sync/inbox.ts";
import { BEFORE_ALL, readLog, SyncEvents, tailLog, trimLog } from "../../../../engine/sources/messages/sync/log.sql.ts";
import {
  FEWEST_TO_SHARE,
  MOST_SHARED_BATCHES,
  writeDeletes,
} from "../../../../engine/sources/messages/sync/sharedRows.sql.ts";
import { LIMITS } from "../../../../engine/sources/wire.ts";
import { type Lapse, lapseForTest, NAMESPACE, startLapse } from "../../../support/lapse.ts";
import { eventually } from "../../../support/processes.ts";
import { follow, idsOf, POLICIES } from "./follower.ts";

const SHARED = "lapse.sync_log WHERE accounts IS NOT NULL";

let lapse: Lapse;
let database: Sql;
beforeAll(async () => {
  lapse = await startLapse({ policies: POLICIES, worker: false });
  database = defaultStore(lapse.engine).database;
});
afterAll(() => lapse.stop());

const people = (count: number) => Array.from({ length: count }, (_, index) => `person-${index}`);
const neighbourOf = (account: string) =>
  people(10_000).findLast((each) => bucketOf(each) === bucketOf(account)) as string;
const times = (count: number, accounts: string[]) => Array.from({ length: count }, () => accounts);

/** Logs a delete for each list of accounts, in a batch that others fill until it is large. Returns the lists' ids. */
async function logLargeBatch(sql: Sql, lists: string[][], namespace = NAMESPACE) {
  const all = [...lists, ...people(FEWEST_TO_SHARE).map((account) => [account])];
  const batch = all.map((accounts) => ({ record: { accounts }, id: randomUUID() as string }));
  await writeDeletes(sql, namespace, batch, ({ id }) => ["delete", id, Date.now(), "expired"]);
  return batch.slice(0, lists.length).map(({ id }) => id);
}

test("buckets and packed deletes stay as stored rows have them", () => {
  expect(["a", "alice", "person-17", "Zoë 🙂"].map(bucketOf)).toEqual([32, 197, 76, 199]);
  const stored = Buffer.from("0123456789ab8cde9f0123456789abcd427a00000000000001", "hex");
  expect(unpackDelete(stored)).toEqual(["delete", "01234567-89ab-8cde-9f01-23456789abcd", 1_786_706_395_136, "viewed"]);
  const reason = fc.constantFrom("expired", "viewed", "deleted", "left");
  fc.assert(
    fc.property(fc.tuple(fc.constant("delete"), fc.uuid(), fc.maxSafeNat(), reason), (event) => {
      const packed = Buffer.alloc(DELETE_BYTES);
      packDelete(event as LoggedDelete, packed);
      expect(unpackDelete(packed)).toEqual(event);
    }),
  );
});

test("every account reads from a large batch what rows of its own would have told it", async () => {
  const odd = ['"{a,b}" \\', "NULL", "a/b", "Zoë 🙂", "é".repeat(LIMITS.idLength)];
  const accounts = [...odd, ...people(600)];
  const account = fc.oneof(fc.constantFrom(...odd), fc.constantFrom(...accounts), fc.constantFrom(...accounts));
  const message = fc.record({
    record: fc.record({ accounts: fc.uniqueArray(account, { minLength: 1, maxLength: 2 }) }),
    event: fc.tuple(fc.constant("delete"), fc.uuid(), fc.nat(), fc.constantFrom("expired", "viewed", "deleted")),
  });
  const batches = fc.array(message, { minLength: FEWEST_TO_SHARE, maxLength: 3 * FEWEST_TO_SHARE, size: "max" });
  const read = (namespace: string) =>
    Promise.all(
      accounts.map(async (each) => {
        const page = await readLog(
          database,
          inboxOf(namespace, each),
          { from: BEFORE_ALL, to: null, afterSeq: 0 },
          500,
        );
        return page.rows.flatMap(({ events }) => events);
      }),
    );
  await fc.assert(
    fc.asyncProperty(batches, async (batch) => {
      const [shared, own] = [randomUUID(), randomUUID()];
      await writeDeletes(database, shared, batch, ({ event }) => event as LoggedDelete);
      const events = new SyncEvents();
      for (const { record, event } of batch) events.add(record.accounts, event as LoggedDelete);
      await events.write(database, own);
      expect(await read(shared)).toEqual(await read(own));
    }),
    { numRuns: 8, endOnFailure: true },
  );
  expect(await lapse.count(SHARED)).toBeGreaterThan(0);
});

test("shared rows and an account's own come in order, in pages, with nothing of a neighbour's or another namespace's", async () => {
  const device = await follow(lapse, "ben");
  const expected: string[] = [];
  for (const count of [1, 90, 700, 90, 90, 90, 90, 90, 90, 3]) {
    expected.push(...(await logLargeBatch(database, [...times(count, ["ben"]), [neighbourOf("ben")]])).slice(0, -1));
    await logLargeBatch(database, [["ben"]], "other");
    expected.push(randomUUID());
    await new SyncEvents().add(["ben"], ["delete", expected.at(-1), 0, "left"]).write(database, NAMESPACE);
  }
  const first = await device.page();
  expect([first.more, first.events.length <= LIMITS.syncPageSize]).toEqual([true, true]);
  expect(idsOf([...first.events, ...(await device.drain())], "message.delete")).toEqual(expected);
  expect(await Array.fromAsync(devicesBehind(lapse.engine, NAMESPACE, "ben"))).toMatchObject([
    { purges: expected.length },
  ]);
});

test("a large batch that commits late is not skipped, and wakes exactly its accounts", async () => {
  const device = await follow(lapse, "late");
  const live = await device.listen();
  const { ids, position } = await defaultStore(lapse.engine).database.transaction(async (tx) => {
    const ids = await logLargeBatch(tx, [["late"]]);
    await logLargeBatch(database, [["early"]]);
    expect(await device.drain()).toEqual([]);
    return { ids, position: await tailLog(database, undefined) };
  });
  expect(idsOf(await device.drain(), "message.delete")).toEqual(ids);
  // Sooner than the heartbeat, which would find it too.
  await eventually(() => live.events().length === 1, 15_000);
  const woken = ["late", ...people(FEWEST_TO_SHARE)].map((account) => inboxOf(NAMESPACE, account));
  expect((await tailLog(database, position)).inboxes.sort()).toEqual(woken.sort());
});

test("once a namespace has its most shared batches, batches write a row for each account until some are trimmed", async () => {
  const own = await lapseForTest({ policies: POLICIES, worker: false });
  const sql = defaultStore(own.engine).database;
  const device = await follow(own, "ben");
  await own.sql(
    "INSERT INTO lapse.sync_log (inbox, accounts, deletes) SELECT $1, '{}', '' FROM generate_series(2, $2::int)",
    [`/${NAMESPACE}/0`, MOST_SHARED_BATCHES],
  );
  // This batch counts, though its one bucket overflows and it shares nothing.
  const crowded = times(FEWEST_TO_SHARE, ["ann"]).map((accounts) => ({ record: { accounts } }));
  await writeDeletes(sql, NAMESPACE, crowded, () => ["delete", randomUUID(), 0, "expired"]);
  const ids = await logLargeBatch(sql, [["ben"]]);
  expect(await own.count(SHARED)).toBe(MOST_SHARED_BATCHES);
  expect(idsOf(await device.drain(), "message.delete")).toEqual(ids);

  await own.sql("UPDATE lapse.sync_log SET at = at - interval '8 days'");
  await trimLog(sql, 7 * DAY);
  await logLargeBatch(sql, [["ben"]]);
  expect(await own.count(SHARED)).toBe(await own.count("lapse.sync_log"));

  // A trimmed shared row leaves nothing of its accounts, and a device that had not read it must rebuild.
  await own.sql("UPDATE lapse.sync_log SET at = at - interval '8 days'");
  await trimLog(sql, 7 * DAY);
  expect([await own.count("lapse.sync_log"), await device.drain()]).toEqual([0, [{ type: "reset" }]]);
});

test("a storm shares rows, and tells of a held message as of any other", async () => {
  const own = await lapseForTest({ policies: POLICIES, worker: false });
  const pairs = people(20).map((account) => [account, `friend of ${account}`]);
  for (const members of pairs) await own.conversation(members[0], members);
  await own.hold("case", { subjects: { accounts: [pairs[0][0]] } });
  const devices = await Promise.all(pairs.map(([, account]) => follow(own, account)));
  const sent: { messageId: string; expiresAt: string }[][] = [];
  for (const [sender] of pairs)
    sent.push(await Promise.all(times(30, []).map(() => own.send(sender, sender, { ttlSeconds: 1 }))));
  const last = Math.max(...sent.flat().map(({ expiresAt }) => Date.parse(expiresAt)));
  await eventually(() => Date.now() > last);
  const [{ id: policyId }] = await own.sql("SELECT id FROM lapse.policies");
  const work = { source: "messages", place: "messages", namespace: NAMESPACE, policyId, slices: 1 } as const;
  await reapBatch(own.engine, defaultStore(own.engine), work, { kind: "due", limit: 1000, position: undefined });

  expect([await own.count("lapse.messages"), (await own.count(SHARED)) > 0]).toEqual([30, true]);
  for (const [index, device] of devices.entries()) {
    const deletes = sent[index].map(({ messageId }) => ({ type: "message.delete", messageId, reason: "expired" }));
    const events = await device.drain();
    expect([events.length, new Set(events.slice(30))]).toEqual([60, new Set(deletes)]);
  }
});
