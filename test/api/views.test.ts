import pg from "pg";
import { describe, expect, test } from "vitest";
import { eventually } from "../support/processes.ts";
import { lapseForFile } from "../support/sharedLapse.ts";
import { newTenant, past } from "../support/tenant.ts";

const lapse = lapseForFile();
const under = (fields: object, members?: string[]) =>
  newTenant(lapse, { messages: { maxAge: "1h", ...fields } }, members);
const VIEW_ONCE = { afterAllViewed: "0s", replays: 0 };
const THREE = ["alice", "bob", "carol"];
const secondsBetween = (from: string, to: string) => (Date.parse(to) - Date.parse(from)) / 1000;

describe.concurrent("views", () => {
  test("a view-once open can be retried by its device within the grace, and by no other", async () => {
    const t = await under({ ...VIEW_ONCE, fetchGrace: "8s" });
    const sent = await t.send();
    expect((await t.act("bob", "GET", sent)).body).not.toHaveProperty("ciphertext");
    expect((await t.call("bob", "GET", "/v1/conversations/c/messages")).body.messages[0]).not.toHaveProperty(
      "ciphertext",
    );
    expect((await t.act("alice", "POST /open", sent)).body.ciphertext).toBe("aGVsbG8=");
    for (const _ of [1, 2]) expect((await t.act("bob", "POST /open", sent, "phone")).body.ciphertext).toBe("aGVsbG8=");
    expect((await t.act("bob", "POST /open", sent, "laptop")).status).toBe(404);
    expect((await t.act("alice", "POST /open", sent, "phone")).status).toBe(404);
    await t.destroyed(sent);
    expect((await t.act("bob", "POST /open", sent, "phone")).status).toBe(404);
  });

  test("devices that open at once get no more than the replays allow", async () => {
    const t = await under({ replays: 1 });
    const sent = await t.send();
    const answers = await Promise.all([1, 2, 3, 4].map((device) => t.act("bob", "POST /open", sent, `d${device}`)));
    expect(answers.map(({ status }) => status).sort()).toEqual([200, 200, 410, 410]);
    expect((await t.act("alice", "GET", sent)).body.views).toMatchObject([{ account: "bob", replays: 1 }]);
  });

  test("the last two recipients opening at one instant set the all-viewed deadline", async () => {
    const t = await under({ afterAllViewed: "10m" }, THREE);
    for (let round = 0; round < 8; round++) {
      const sent = await t.send();
      await Promise.all(["bob", "carol"].map((account) => t.act(account, "POST /open", sent)));
      const { views, expiresAt } = (await t.act("alice", "GET", sent)).body;
      expect(secondsBetween(views.map(({ openedAt }) => openedAt).sort()[1], expiresAt)).toBe(600);
    }
  });

  test("a read timer runs for each recipient from their own open, and delivery starts none", async () => {
    const t = await under({ fetchGrace: "0s", saving: true }, THREE);
    const sent = await t.send({ ttlSeconds: 1, ttlStartsOn: "read" });
    await t.act("carol", "POST /delivered", sent);
    await t.act("carol", "POST /screenshot", sent);
    await past((await t.act("bob", "POST /open", sent)).body.expiresAt);
    expect((await t.act("carol", "GET", sent)).body).toMatchObject({
      expiresAt: sent.expiresAt,
      views: [{ account: "carol", deliveredAt: expect.any(String), screenshotAt: expect.any(String), openedAt: null }],
    });
    expect((await t.act("carol", "PUT /save", sent)).status).toBe(204);
    expect((await t.act("bob", "POST /open", sent)).status).toBe(404);
    await t.act("carol", "DELETE /save", sent);
    await t.act("carol", "POST /open", sent);
    await t.destroyed(sent);
  });

  test("a saved message outlives its deadline until the last save is withdrawn, or its sender deletes it", async () => {
    const t = await under({ saving: true });
    const [unsaved, deleted] = [await t.send(), await t.send()];
    for (const sent of [unsaved, deleted]) {
      for (const account of ["alice", "bob"]) await t.act(account, "PUT /save", sent);
      await t.backdate(sent, "2 hours");
    }
    await t.act("alice", "DELETE /save", unsaved);
    expect((await t.act("alice", "GET", unsaved)).body).toMatchObject({ expiresAt: null, savedBy: ["bob"] });
    await t.act("bob", "DELETE /save", unsaved);
    expect((await t.act("bob", "DELETE", deleted)).status).toBe(403);
    await t.act("alice", "DELETE", deleted);
    for (const sent of [unsaved, deleted]) {
      expect((await t.act("bob", "GET", sent)).status).toBe(404);
      await t.destroyed(sent);
    }
  });

  test("a save that waits on a row lock across the deadline fails", async () => {
    const t = await under({ saving: true });
    const locker = new pg.Client(lapse.storeUrl());
    await locker.connect();
    const sent = await t.send({ ttlSeconds: 2 });
    await locker.query(`BEGIN; SELECT FROM lapse.messages WHERE id = '${sent.messageId}' FOR UPDATE`);
    await past(new Date(Date.parse(sent.expiresAt) - 700).toISOString());
    const saving = t.act("bob", "PUT /save", sent);
    await past(sent.expiresAt);
    await locker.end();
    expect((await saving).status).toBe(404);
    await t.destroyed(sent);
  });

  test("saving and replays are fixed at sending", async () => {
    const t = await under({});
    const sent = await t.send();
    await t.policy({ messages: { maxAge: "1h", saving: true, replays: 0 } });
    expect((await t.act("bob", "PUT /save", sent)).status).toBe(403);
    expect((await t.act("bob", "GET", sent)).body).toMatchObject({ replayLimit: null, ciphertext: "aGVsbG8=" });
  });

  test("each kind of conversation has its age, and a story ignores views", async () => {
    const t = await under({ ...VIEW_ONCE, maxAge: "31d", groupMaxAge: "7d" });
    await t.conversation("group", THREE);
    await t.conversation("story", ["alice", "bob"], { kind: "story" });
    const sent = await Promise.all(["c", "group", "story"].map((id) => t.send({}, "alice", id)));
    expect(sent.map(({ createdAt, expiresAt }) => secondsBetween(createdAt, expiresAt) / 86_400)).toEqual([31, 7, 1]);
    for (const _ of [1, 2]) expect((await t.act("bob", "POST /open", sent[2])).body.expiresAt).toBe(sent[2].expiresAt);
  });

  test("in a group of 1,000, those who leave count as having opened, and the last open ends the message", async () => {
    const members = [...THREE, ...Array.from({ length: 997 }, (_, n) => `m${n}`)];
    const t = await under({ afterAllViewed: "0s", fetchGrace: "0s" }, members);
    const sent = await t.send();
    await t.act("m996", "POST /open", sent);
    await t.conversation("c", THREE);
    await t.act("bob", "POST /open", sent);
    expect((await t.act("alice", "GET", sent)).body.views).toHaveLength(999);
    expect((await t.act("carol", "POST /open", sent)).status).toBe(200);
    await t.destroyed(sent);
  });

  test("a joiner sees nothing older, and a leaver loses messages and saves for good", async () => {
    const t = await under({ saving: true });
    const sent = await t.send();
    await t.act("bob", "PUT /save", sent);
    await t.conversation("c", ["alice", "carol"]);
    expect((await t.act("bob", "GET", sent)).status).toBe(404);
    await t.conversation("c", THREE);
    for (const account of ["bob", "carol"]) {
      expect((await t.act(account, "POST /open", sent)).status).toBe(404);
      expect((await t.call(account, "GET", "/v1/conversations/c/messages")).body.messages).toEqual([]);
    }
    expect((await t.act("alice", "GET", sent)).body).toMatchObject({ savedBy: [], expiresAt: sent.expiresAt });
  });

  test("after expiry, only the sync log has the message's id", async () => {
    const t = await under({ saving: true });
    const body = { conversationId: "c", ciphertext: "aGVsbG8=", mediaIds: [await t.upload("media")] };
    const sent = (await t.call("alice", "POST", "/v1/messages", body, "key")).body;
    for (const action of ["POST /delivered", "POST /open", "PUT /save"]) await t.act("bob", action, sent);
    await t.act("alice", "DELETE", sent);
    await t.destroyed(sent);
    await eventually(async () => {
      const tables = await lapse.sql(
        `SELECT tablename FROM pg_tables WHERE schemaname LIKE 'lapse%'
         AND query_to_xml(format('SELECT t::text FROM %I.%I t', schemaname, tablename), false, false, '')::text LIKE $1`,
        [`%${sent.messageId}%`],
      );
      return expect(tables).toEqual([{ tablename: "sync_log" }]) ?? true;
    });
  });
});
