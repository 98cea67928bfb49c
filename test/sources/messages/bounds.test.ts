import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { reapBatch } from "../../../engine/expiry/batch.ts";
import { insertMessages } from "../../support/bulkMessages.ts";
import { eventually } from "../../support/processes.ts";
import { lapseForFile } from "../../support/sharedLapse.ts";
import { newTenant } from "../../support/tenant.ts";

const lapse = lapseForFile({ worker: false });
const HOUR = 3_600_000;
const bulk = (count: number, age: number) => Array.from({ length: count }, (_, n) => ({ sender: `s${n}`, age }));

test("a page of history ends at a few MiB, and the pages together have every message once", async () => {
  const t = await newTenant(lapse);
  const ciphertext = Buffer.alloc(250 * 1024, 7).toString("base64");
  const sent: string[] = [];
  for (let count = 0; count < 40; count++) sent.unshift((await t.send({ ciphertext })).messageId);
  const pages: string[][] = [];
  for (let cursor = ""; cursor !== null && pages.length < 10; ) {
    const { body } = await t.call(
      "bob",
      "GET",
      `/v1/conversations/c/messages?limit=200${cursor && `&cursor=${cursor}`}`,
    );
    pages.push(body.messages.map(({ messageId }) => messageId));
    cursor = body.nextCursor;
  }
  expect(pages.map((page) => page.length)).toEqual([17, 17, 6]);
  expect(pages.flat()).toEqual(sent);
});

test("a batch of messages ends at 100,000 participants, and the next goes on from there", async () => {
  const t = await newTenant(lapse);
  await insertMessages(lapse, t.namespace, bulk(150, 2 * HOUR), HOUR);
  await lapse.sql(
    "UPDATE lapse.messages SET accounts = ARRAY(SELECT 'm' || generate_series(1, 999)) WHERE namespace = $1",
    [t.namespace],
  );
  const [{ id }] = await lapse.sql("SELECT id FROM lapse.policies WHERE namespace = $1", [t.namespace]);
  const reap = (position?: unknown) =>
    reapBatch(
      lapse.engine,
      lapse.engine.stores.get("default"),
      { source: "messages", place: "messages", policyId: id, namespace: t.namespace, slices: 1 },
      { kind: "due", limit: 4000, position },
    );
  const first = await reap();
  expect(first).toMatchObject({ candidates: 100, next: expect.anything() });
  expect(await reap(first.next)).toMatchObject({ candidates: 50, next: undefined });
});

test("counting what a hold preserves reads only the messages that it may cover, however far apart they are", async () => {
  const t = await newTenant(lapse);
  const ids = await insertMessages(lapse, t.namespace, bulk(45_000, 0), HOUR);
  const { messageId } = await t.send();
  const snapshot = await lapse.engine.stores.get("default").snapshot(t.namespace);
  const read = async (subjects: object) => {
    const scope = { all: false, accounts: [], conversations: [], records: [], from: null, until: null, ...subjects };
    const pages = await Array.fromAsync(
      lapse.engine.sources.messages.places[0].list(lapse.engine, snapshot, scope, false),
    );
    return pages.flatMap(({ records }) => records.map((record) => record.records[0])).sort();
  };
  expect(await read({ accounts: ["s0", "s20000", "s44999", "bob"] })).toEqual(
    [ids[0], ids[20_000], ids[44_999], messageId].sort(),
  );
  expect(await read({ conversations: ["c"], records: [ids[7], "no uuid"] })).toEqual([ids[7], messageId].sort());
  expect(await read({ conversations: ["bulk"] })).toEqual(ids.toSorted());
});

test("leaving a conversation locks its messages in the order that a review does", async () => {
  const t = await newTenant(lapse);
  const [older, newer] = [await t.send(), await t.send()].map(({ messageId }) => messageId).sort();
  const review = new pg.Client(lapse.storeUrl());
  await review.connect();
  onTestFinished(() => review.end());
  await review.query(`BEGIN; SELECT FROM lapse.messages WHERE id = '${older}' FOR UPDATE`);
  const leaving = t.conversation("c", ["alice"]);
  await eventually(
    async () =>
      (await lapse.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")) > 0,
  );
  await review.query(`SELECT FROM lapse.messages WHERE id = '${newer}' FOR UPDATE NOWAIT; COMMIT`);
  expect((await leaving).members).toEqual(["alice"]);
});

test("a conversation refuses a policy that does not exist, and keeps one that has since been deleted", async () => {
  const t = await newTenant(lapse);
  await expect(t.conversation("d", ["alice"], { policies: ["default", "defualt"] })).rejects.toThrow(
    /422.*named defualt/,
  );
  await lapse.policy("brief", { messages: { maxAge: "1m" } }, { namespace: t.namespace });
  await t.conversation("d", ["alice"], { policies: ["brief"] });
  lapse.cluster.remove("RetentionPolicy", t.namespace, "brief");
  await eventually(async () => (await t.count("policies", "retired_at IS NOT NULL")) === 1);
  expect((await t.conversation("d", ["alice", "bob"], { policies: ["brief"] })).members).toHaveLength(2);
});
