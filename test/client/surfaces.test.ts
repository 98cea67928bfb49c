import "fake-indexeddb/auto";
import { afterAll, beforeAll, expect, test } from "vitest";
import { indexedDbStore, memoryStore } from "../../client/index.ts";
import { MINUTE } from "../../engine/rules/duration.ts";
import { eventually } from "../support/processes.ts";
import { startWorld, type World } from "./world.ts";

let world: World;
beforeAll(async () => {
  world = await startWorld();
});
afterAll(() => world.stop());

function surfaceWith(...messageIds: string[]) {
  const surface = {
    ids: new Set(messageIds),
    broken: false,
    purge(gone: readonly string[]) {
      if (surface.broken) throw new Error("The index is locked.");
      for (const messageId of gone) surface.ids.delete(messageId);
    },
  };
  return surface;
}

test("a purge is acknowledged only once every surface has done it, even across a restart", async () => {
  const { chat, alice, bob } = await world.pair();
  const { messageId } = await alice.device.send(chat, { text: "regret" });
  const [index, notifications] = [surfaceWith(messageId), surfaceWith(messageId)];
  await bob.restart(bob.store, { surfaces: [index, notifications] });
  await bob.sync();
  const before = await bob.acknowledged();
  index.broken = true;
  await alice.device.delete(messageId);
  await alice.device.send(chat, { text: "later" });
  await world.reap();

  await expect(bob.sync()).rejects.toThrow("The index is locked.");
  expect([bob.texts(), index.ids.size, notifications.ids.size]).toEqual([["later"], 1, 0]);
  expect(await bob.acknowledged()).toBe(before);

  await bob.restart(bob.store, { surfaces: [index, notifications] });
  index.broken = false;
  await bob.sync();
  expect(index.ids.size).toBe(0);
  expect(await bob.acknowledged()).not.toBe(before);
});

test("a deadline that passes offline reaches the surfaces, and one that fails is asked again", async () => {
  const { chat, alice, bob } = await world.pair();
  const { messageId } = await alice.device.send(chat, { text: "brief", ttlSeconds: 30 });
  const index = surfaceWith(messageId);
  await bob.restart(bob.store, { surfaces: [index] });
  await bob.sync();
  bob.online = false;
  index.broken = true;
  await world.advance(MINUTE);
  await eventually(() => bob.errors.length > 0);
  index.broken = false;
  await eventually(() => index.ids.size === 0);
});

test("a surface that outlived the store loses what the device lacks, and keeps what is alive", async () => {
  const { chat, alice, bob } = await world.pair();
  const { messageId } = await alice.device.send(chat, { text: "lasting" });
  const index = surfaceWith(messageId, "deleted-long-ago");
  await bob.restart(memoryStore(), { surfaces: [{ purge: index.purge, list: () => index.ids }] });
  await bob.sync();
  expect([...index.ids]).toEqual([messageId]);
});

test("signing out empties the store and the surfaces, and unregisters the device", async () => {
  const { chat, alice, bob } = await world.pair();
  const { messageId } = await alice.device.send(chat, { text: "lasting" });
  const index = surfaceWith(messageId, "stray");
  await bob.restart(bob.store, { surfaces: [{ purge: index.purge, list: () => index.ids }] });
  await bob.device.signOut();
  expect([index.ids.size, await bob.storedIds()]).toEqual([0, []]);
  await expect(bob.device.api.sync(bob.deviceId)).rejects.toMatchObject({ status: 404 });
});

test("IndexedDB keeps messages for the next run, without their being fetched again, and serves one device", async () => {
  const { chat, alice, bob } = await world.pair();
  await bob.restart(await indexedDbStore("bob"));
  const regret = await alice.device.send(chat, { text: "regret" });
  const lasting = await alice.device.send(chat, { text: "lasting" });
  await bob.sync();
  await bob.sync();
  await expect(indexedDbStore("bob")).rejects.toThrow("open in another tab");
  await bob.device.close();
  await alice.device.delete(regret.messageId);
  await world.reap();

  await bob.restart(await indexedDbStore("bob"));
  bob.requests.length = 0;
  await bob.sync();
  expect([bob.texts(), await bob.storedIds()]).toEqual([["lasting"], [lasting.messageId]]);
  expect(bob.requests.filter((request) => request.includes("/messages"))).toEqual([]);
});
