import { randomUUID } from "node:crypto";
import * as fc from "fast-check";
import pg from "pg";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { defaultStore } from "../../../../engine/db/installation.ts";
import { DAY } from "../../../../engine/rules/duration.ts";
import { decodeCursor, encodeCursor } from "../../../../engine/sources/messages/sync/cursor.ts";
import { SyncEvents, trimLog } from "../../../../engine/sources/messages/sync/log.sql.ts";
import { LIMITS } from "../../../../engine/sources/wire.ts";
import { type Lapse, lapseForTest, NAMESPACE, startLapse } from "../../../support/lapse.ts";
import { eventually } from "../../../support/processes.ts";
import { follow, idsOf, POLICIES } from "./follower.ts";

let lapse: Lapse;
beforeAll(async () => {
  lapse = await startLapse({ policies: POLICIES });
});
afterAll(() => lapse.stop());

/** A connection on which a test decides when each transaction ends. */
async function writer() {
  const client = new pg.Client(lapse.storeUrl());
  await client.connect();
  onTestFinished(() => client.end());
  const sql = { query: async (text: string, values?: unknown[]) => (await client.query(text, values)).rows };
  return {
    ...sql,
    async add(account: string, count = 1) {
      const ids = Array.from({ length: count }, () => randomUUID() as string);
      const events = new SyncEvents();
      for (const id of ids) events.add([account], ["new", id, null]);
      await events.write(sql, NAMESPACE);
      return ids;
    },
  };
}

test("an event that commits late is not skipped, over HTTP or live", async () => {
  const device = await follow(lapse, "late");
  const live = await device.listen();
  const [slow, quick] = [await writer(), await writer()];
  await slow.query("BEGIN");
  const first = await slow.add("late");
  const second = await quick.add("late");
  expect(idsOf(await device.drain())).toEqual(second);
  await eventually(() => live.events().length === 1);
  await slow.query("COMMIT");
  expect(idsOf(await device.drain())).toEqual(first);
  // Sooner than the heartbeat, which would find it too.
  await eventually(() => live.events().length === 2, 15_000);
  expect(idsOf(live.events())).toEqual([...second, ...first]);
});

test("an unrelated open transaction stalls no sync", async () => {
  await (await writer()).query("BEGIN; SELECT pg_current_xact_id()");
  await lapse.conversation("busy", ["ann", "ben"]);
  const device = await follow(lapse, "ben");
  const live = await device.listen();
  const { messageId } = await lapse.send("ann", "busy", { ttlSeconds: 1 });
  await eventually(() => idsOf(live.events(), "message.delete").includes(messageId));
  expect(await device.drain()).toMatchObject([{ type: "message.new" }, { type: "message.delete", reason: "expired" }]);
  expect(await device.drain()).toEqual([]);
});

test("however writes, commits, rollbacks and pages interleave, each committed event comes exactly once", async () => {
  const writers = [await writer(), await writer(), await writer()];
  const step = fc.record({
    kind: fc.constantFrom("write", "write", "commit", "rollback", "page"),
    who: fc.nat(2),
    count: fc.constantFrom(1, 99, 101, 450, 900),
  });
  await fc.assert(
    fc.asyncProperty(fc.array(step, { minLength: 10, maxLength: 30 }), async (steps) => {
      const account = randomUUID();
      const device = await follow(lapse, account);
      const open: string[][] = [[], [], []];
      const [committed, received]: string[][] = [[], []];
      for (const { kind, who, count } of [...steps, ...writers.map((_, who) => ({ kind: "commit", who, count: 0 }))]) {
        if (kind === "page") {
          const { events } = await device.page();
          expect(events.length).toBeLessThanOrEqual(LIMITS.syncPageSize);
          received.push(...idsOf(events));
        } else if (kind === "write") {
          if (open[who].length === 0) await writers[who].query("BEGIN");
          open[who].push(...(await writers[who].add(account, count)));
        } else {
          await writers[who].query(kind);
          const ended = open[who].splice(0);
          if (kind === "commit") committed.push(...ended);
        }
      }
      expect([...received, ...idsOf(await device.drain())].sort()).toEqual(committed.sort());
    }),
    { numRuns: 25 },
  );
});

test("many devices that ask and acknowledge at once each get their own events, and keep their own place", async () => {
  const accounts = Array.from({ length: 60 }, (_, index) => `crowd "{${index}}", \\`);
  const devices = await Promise.all(accounts.map((account) => follow(lapse, account)));
  const source = await writer();
  const told: string[][] = [];
  for (const account of accounts) told.push(await source.add(account));
  expect((await Promise.all(devices.map((device) => device.drain()))).map((events) => idsOf(events))).toEqual(told);
  for (const [index, device] of devices.entries()) {
    await source.add(accounts[index]);
    await device.drain();
  }
  const stray = ({ api, cursor }: (typeof devices)[0]) => api.acknowledge("phone", `\0${cursor}`);
  await Promise.all(devices.flatMap((device) => [device.acknowledge(), stray(device)]));
  const rows = await lapse.sql("SELECT inbox, acknowledged_cursor FROM lapse.devices");
  const places = new Map(rows.map((row) => [row.inbox, row.acknowledged_cursor]));
  expect(accounts.map((account) => places.get(`${NAMESPACE}/${account}`))).toEqual(devices.map(({ cursor }) => cursor));
});

test("a damaged cursor is refused or answered, and never fails the server", async () => {
  const { api, cursor = "" } = await follow(lapse, "careless");
  const place = decodeCursor(cursor).get("default");
  const xid = fc.oneof(fc.nat(3000), fc.constantFrom(2 ** 32, 2 ** 32 + 1, 10 ** 17));
  const snapshot = fc
    .tuple(xid, xid, fc.array(xid, { maxLength: 2 }))
    .map(([min, max, open]) => `${min}:${max}:${open}`);
  const fields = fc.record({ from: snapshot, to: fc.option(snapshot), afterSeq: fc.maxSafeNat() });
  const damaged = fc.oneof(
    fc.string(),
    fc.nat(cursor.length).map((length) => cursor.slice(0, length)),
    fields.map((changed) => encodeCursor(new Map([["default", { ...place, ...changed } as never]]))),
  );
  await fc.assert(
    fc.asyncProperty(damaged, async (text) => {
      await api.sync("phone", text).catch((error) => expect([400, 422]).toContain(error.status));
    }),
    { numRuns: 300 },
  );
});

test("a device past the horizon, or from before a restore, is told to reset once and then goes on", async () => {
  const own = await lapseForTest({ policies: POLICIES, worker: false });
  await own.conversation("c", ["ann", "ben"]);
  const [away, present] = [await follow(own, "ben", "away"), await follow(own, "ben", "present")];
  await own.send("ann", "c");
  // Transactions of other tests on this server can keep a cursor from moving past the event.
  const [{ xid }] = await own.sql("SELECT max(xid) AS xid FROM lapse.sync_log");
  await eventually(async () => {
    await present.drain();
    return Number.parseInt(decodeCursor(present.cursor).get("default")?.from ?? "", 10) > xid;
  }, 80_000);
  await own.sql("UPDATE lapse.sync_log SET at = at - interval '8 days'");
  await trimLog(defaultStore(own.engine).database, 7 * DAY);
  expect([await away.drain(), await present.drain()]).toEqual([[{ type: "reset" }], []]);
  const { messageId } = await own.send("ann", "c");
  expect(idsOf(await away.drain())).toEqual([messageId]);

  // Loading a dump writes this row anew.
  await own.sql("WITH old AS (DELETE FROM lapse.identity RETURNING *) INSERT INTO lapse.identity SELECT * FROM old");
  expect([await away.drain(), await away.drain()]).toEqual([[{ type: "reset" }], []]);
});
