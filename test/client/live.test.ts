import { afterAll, beforeAll, expect, test } from "vitest";
import { HOUR } from "../../engine/rules/duration.ts";
import { eventually } from "../support/processes.ts";
import { startWorld, type World } from "./world.ts";

let world: World;
beforeAll(async () => {
  world = await startWorld();
});
afterAll(() => world.stop());

async function livePair() {
  const pair = await world.pair();
  await world.advance(1);
  pair.bob.device.connect();
  await eventually(() => pair.bob.device.connection === "live");
  return pair;
}

test("a connected device gets a message and its deletion, and acknowledges over the socket", async () => {
  const { chat, alice, bob } = await livePair();
  const { messageId } = await alice.device.send(chat, { text: "hello" });
  await eventually(() => bob.texts().length === 1);
  bob.online = false;
  await alice.device.delete(messageId);
  await eventually(() => bob.texts().length === 0);
  await eventually(async () => !(await world.owing()).includes(bob.deviceId));
  expect(await world.owing()).toContain(alice.deviceId);
});

test("a device reconnects by itself when its token ends, through failures, and misses nothing", async () => {
  const { chat, alice, bob } = await world.pair();
  let lifetime = 3;
  await bob.restart(bob.store, { token: () => world.tokenFor(bob.account, lifetime) });
  await bob.sync();
  bob.device.connect();
  await eventually(() => bob.device.connection === "live");
  bob.online = false;
  await eventually(() => bob.device.connection === "connecting" && bob.errors.length > 0);
  await alice.device.send(chat, { text: "while away" });
  lifetime = 3600;
  bob.online = true;
  await eventually(() => bob.device.connection === "live" && bob.texts().length === 1);
});

test("a connected device whose clock is set back asks the server at once, and shows its messages again", async () => {
  const { chat, alice, bob } = await livePair();
  await alice.device.send(chat, { text: "hello" });
  await eventually(() => bob.texts().length === 1);
  await world.advance(1);
  bob.skew -= HOUR;
  expect(bob.texts()).toEqual([]);
  await eventually(() => bob.texts().length === 1);
});

test("a device that the server has forgotten registers again", async () => {
  const { chat, alice, bob } = await world.pair();
  await bob.device.api.deleteDevice(bob.deviceId);
  await alice.device.send(chat, { text: "hello" });
  await bob.sync();
  expect(bob.texts()).toEqual(["hello"]);
});

test("a message that cannot be fetched holds up no other, and arrives later", async () => {
  const { chat, alice, bob } = await world.pair();
  const { messageId } = await alice.device.send(chat, { text: "stuck" });
  await alice.device.send(chat, { text: "free" });
  bob.meddle = async (path, response) => (path.endsWith(messageId) ? new Response("", { status: 503 }) : response);
  await expect(bob.sync()).rejects.toMatchObject({ status: 503 });
  expect(bob.texts()).toEqual(["free"]);
  bob.meddle = async (_, response) => response;
  await bob.restart();
  await bob.sync();
  expect(bob.texts()).toEqual(["free", "stuck"]);
});

test("a delete on a later page is applied before anything is shown, and long histories are rebuilt whole", async () => {
  const { chat, alice, bob } = await world.pair();
  const regret = await alice.device.send(chat, { text: "regret" });
  await bob.sync();
  const send = () => alice.device.api.send({ conversationId: chat, ciphertext: btoa("filler"), ttlSeconds: 60 });
  for (let round = 0; round < 51; round++) await Promise.all(Array.from({ length: 10 }, send));
  await alice.device.delete(regret.messageId);
  const fresh = await world.phone(alice.account);
  expect(fresh.texts()).toHaveLength(510);

  await world.advance(60_000);
  await world.reap();
  await bob.restart();
  const shown: string[] = [];
  bob.device.subscribe(() => shown.push(...bob.texts()));
  bob.requests.length = 0;
  await bob.sync();
  expect(bob.requests.filter((request) => request === "GET /v1/sync").length).toBeGreaterThan(2);
  expect([shown, bob.requests.filter((request) => request.includes("/messages"))]).toEqual([[], []]);
});

test("while a store does not answer, a restored device shows only what the server vouches for", async () => {
  const { chat, alice, bob } = await world.pair();
  const { messageId } = await alice.device.send(chat, { text: "in the silent store" });
  await alice.device.send(chat, { text: "elsewhere" });
  await bob.sync();
  await bob.sync();
  await bob.restart();
  bob.meddle = async (path, response) => {
    if (path === "/v1/sync") return Response.json({ ...(await response.json()), partial: true });
    return path.endsWith(messageId) ? new Response("", { status: 503 }) : response;
  };
  await expect(bob.sync()).rejects.toMatchObject({ status: 503 });
  expect(bob.texts()).toEqual(["elsewhere"]);
});
