import { afterAll, beforeAll, expect, test } from "vitest";
import { DAY, HOUR, MINUTE, SECOND } from "../../engine/rules/duration.ts";
import { eventually } from "../support/processes.ts";
import { startWorld, type World } from "./world.ts";

let world: World;
beforeAll(async () => {
  world = await startWorld();
});
afterAll(() => world.stop());

test("a message reaches every device, is reported delivered, and goes at its deadline to the millisecond", async () => {
  const { chat, alice, bob } = await world.pair();
  const tablet = await world.phone(bob.account);
  const { messageId } = await alice.device.send(chat, { text: "héllo 😀", data: { n: 1 }, ttlSeconds: 60 });
  for (const phone of [bob, tablet, alice]) await phone.sync();
  expect(tablet.device.message(messageId)?.content).toEqual({ text: "héllo 😀", data: { n: 1 }, attachments: [] });
  expect(alice.device.message(messageId)?.views).toMatchObject([{ deliveredAt: expect.any(String), openedAt: null }]);

  await world.advance(bob.device.millisecondsLeft(messageId) - 1);
  expect([alice, bob, tablet].flatMap((phone) => phone.texts())).toHaveLength(3);
  await world.advance(1);
  expect([alice, bob, tablet].flatMap((phone) => phone.texts())).toEqual([]);
  await eventually(async () => (await bob.storedIds()).length === 0);
});

test("a laptop that sleeps past a deadline and wakes offline does not show the message, even for a frame", async () => {
  const { chat, alice, bob } = await world.pair();
  await alice.device.send(chat, { text: "brief", ttlSeconds: 60 });
  await alice.device.send(chat, { text: "lasting" });
  await bob.sync();
  bob.online = false;
  await world.advance(HOUR, [bob]);
  expect(bob.texts()).toEqual(["lasting"]);
});

test("setting the clock back gains nothing, and setting it forward loses nothing", async () => {
  const { chat, alice, bob } = await world.pair();
  await alice.device.send(chat, { text: "brief", ttlSeconds: 60 });
  await alice.device.send(chat, { text: "lasting" });
  await bob.sync();
  bob.skew -= DAY;
  await world.advance(HOUR, [bob]);
  expect(bob.texts()).toEqual([]);
  await bob.sync();
  expect(bob.texts()).toEqual(["lasting"]);
  bob.skew += 365 * DAY;
  await eventually(async () => (await bob.storedIds()).length === 0);
  await bob.sync();
  expect(bob.texts()).toEqual(["lasting"]);
});

test("a message saved after a device learned its deadline is kept, or comes back if the device was away", async () => {
  const { chat, alice, bob } = await world.pair();
  const away = await world.phone(bob.account);
  const { messageId } = await alice.device.send(chat, { text: "keep", ttlSeconds: 60 });
  await away.sync();
  await alice.device.save(messageId);
  await bob.sync();
  await world.advance(2 * MINUTE);
  expect([bob.texts(), away.texts(), bob.device.millisecondsLeft(messageId)]).toEqual([["keep"], [], Infinity]);
  await away.sync();
  expect(away.texts()).toEqual(["keep"]);
  await alice.device.unsave(messageId);
  await bob.sync();
  expect([alice.texts(), bob.texts()]).toEqual([[], []]);
});

test("a reply quotes a five-second message by id, so the quote goes too", async () => {
  const { chat, alice, bob } = await world.pair();
  const quoted = await alice.device.send(chat, { text: "the secret", ttlSeconds: 5 });
  const { messageId } = await bob.device.send(chat, { text: "really?", quote: quoted.messageId });
  await alice.sync();
  const quote = () => alice.device.message(alice.device.message(messageId)?.content?.quote as string);
  expect(quote()?.content?.text).toBe("the secret");
  await world.advance(5 * SECOND);
  expect([quote(), alice.texts()]).toEqual([undefined, ["really?"]]);
  expect(atob((await bob.device.api.message(messageId)).ciphertext as string)).not.toContain("secret");
});

test("when the answer to a view-once open is lost, the retry gets the content and a second device does not", async () => {
  const { chat, alice, bob } = await world.pair();
  const tablet = await world.phone(bob.account);
  const { messageId } = await alice.device.send(chat, { text: "once", policy: "view-once" });
  await bob.sync();
  expect(bob.device.message(messageId)).toMatchObject({ requiresOpen: true, content: undefined });
  bob.loseAnswers("/open", 1);
  expect(await bob.device.open(messageId)).toMatchObject({ once: true, content: { text: "once" } });
  expect(bob.requests.filter((request) => request.endsWith("/open"))).toHaveLength(2);
  await expect(tablet.device.open(messageId)).rejects.toMatchObject({ status: 404 });
  expect(JSON.stringify(await bob.store.load())).not.toContain('"once"');
});

test("a look outlasts the deletion that it caused, and the purge is acknowledged only after it", async () => {
  const { chat, alice, bob } = await world.pair();
  const { messageId } = await alice.device.send(chat, { text: "once", policy: "view-once" });
  await bob.sync();
  await bob.device.open(messageId);
  await world.reap();
  const before = await bob.acknowledged();
  await bob.sync();
  expect([bob.texts(), await bob.acknowledged()]).toEqual([["once"], before]);
  await world.advance(30 * SECOND);
  expect(bob.texts()).toEqual([]);
  await eventually(async () => (await bob.acknowledged()) !== before);
});

test("in a group, a view-once message cannot be looked at again, and its sender's delete ends a look", async () => {
  const [alice, bob, carol, dave] = await world.phones(4);
  const chat = await world.conversation([alice, bob, carol, dave]);
  const { messageId } = await alice.device.send(chat, { text: "once", policy: "view-once" });
  await bob.device.open(messageId);
  bob.device.dismiss(messageId);
  await expect(bob.device.open(messageId)).rejects.toMatchObject({ status: 410 });
  await carol.device.open(messageId);
  expect([bob.texts(), carol.texts()]).toEqual([[], ["once"]]);
  await alice.device.delete(messageId);
  await world.reap();
  await carol.sync();
  expect([alice.texts(), carol.texts()]).toEqual([[], []]);
});

test("a send whose answer is lost arrives once", async () => {
  const { chat, alice, bob } = await world.pair();
  alice.loseAnswers("/v1/messages", 1);
  await alice.device.send(chat, { text: "hello" });
  await bob.sync();
  expect(bob.texts()).toEqual(["hello"]);
});

test("a replayed sync page, or a message that was on its way, brings back nothing that was deleted", async () => {
  const { chat, alice, bob } = await world.pair();
  const { messageId } = await alice.device.send(chat, { text: "regret" });
  const oldPage = await bob.device.api.sync(bob.deviceId, (await bob.store.load()).progress?.cursor);
  expect(oldPage.events).toMatchObject([{ type: "message.new", messageId }]);
  const [fetched, release] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  bob.meddle = async (path, response) => {
    if (!path.endsWith(messageId)) return response;
    fetched.resolve();
    return release.promise.then(() => response);
  };
  const shown: unknown[] = [];
  bob.device.subscribe(() => shown.push(...bob.texts()));
  const slow = bob.sync();
  await fetched.promise;
  await alice.device.delete(messageId);
  await world.reap();
  const before = await bob.acknowledged();
  const next = bob.sync();
  await eventually(async () => (await bob.acknowledged()) !== before);
  release.resolve();
  await Promise.all([slow, next]);

  await bob.restart();
  bob.meddle = async (path, response) => (path === "/v1/sync" ? Response.json(oldPage) : response);
  await bob.sync();
  expect([shown, bob.texts(), await bob.storedIds()]).toEqual([[], [], []]);
});

test.each([
  ["within the horizon", MINUTE],
  ["past the horizon", 10 * DAY],
])("a backup restored %s shows nothing that has gone since, at any moment", async (_, away) => {
  const { chat, alice, bob } = await world.pair();
  const regret = await alice.device.send(chat, { text: "regret" });
  await alice.device.send(chat, { text: "brief", ttlSeconds: 30 });
  const lasting = await alice.device.send(chat, { text: "lasting" });
  await bob.sync();
  const backup = await bob.backUp();
  await alice.device.delete(regret.messageId);
  await world.reap();
  await world.advance(away);
  await world.reap();

  await bob.restart(backup);
  const shown = new Set(bob.texts());
  expect(shown.size).toBe(0);
  await eventually(async () => (await bob.storedIds()).length === 2);
  bob.device.subscribe(() => {
    for (const text of bob.texts()) shown.add(text);
  });
  bob.requests.length = 0;
  await bob.sync();
  expect([[...shown], await bob.storedIds()]).toEqual([["lasting"], [lasting.messageId]]);
  expect(bob.requests.includes("GET /v1/conversations")).toBe(away > 7 * DAY);
});

test("a store that belongs to another account is emptied, not shown", async () => {
  const { chat, alice } = await world.pair();
  await alice.device.send(chat, { text: "private" });
  await alice.sync();
  const [stranger] = await world.phones(1);
  await stranger.restart(await alice.backUp());
  await stranger.sync();
  expect([stranger.texts(), await stranger.storedIds()]).toEqual([[], []]);
});

test("someone who leaves loses the conversation's messages", async () => {
  const [alice, bob, carol] = await world.phones(3);
  const chat = await world.conversation([alice, bob, carol]);
  await alice.device.send(chat, { text: "hello" });
  await carol.sync();
  expect(carol.texts()).toEqual(["hello"]);
  await world.backend.putConversation(chat, { kind: "group", members: [alice.account, bob.account] });
  await world.reap();
  await eventually(async () => (await carol.sync().then(() => carol.texts())).length === 0);
});
