import { afterAll, beforeAll, expect, test } from "vitest";
import { conversationCipher, newIdentity } from "../../examples/e2ee/conversationCipher.ts";
import { startWorld, type World } from "./world.ts";

let world: World;
beforeAll(async () => {
  world = await startWorld();
});
afterAll(() => world.stop());

const PICTURE = new File(["the picture's own bytes"], "cat.png", { type: "image/png" });

test.each(["default", "view-once"])(
  "media under the %s policy is stored encrypted, and goes with its message",
  async (policy) => {
    const { chat, alice, bob } = await world.pair();
    const { messageId } = await alice.device.send(chat, { files: [PICTURE], policy });
    const [attachment] = (await bob.device.open(messageId))?.content?.attachments ?? [];
    expect(attachment).toMatchObject({ name: "cat.png", type: "image/png" });
    expect(new TextDecoder().decode(await bob.device.attachment(messageId))).toBe(await PICTURE.text());
    const stored = await (await fetch((await bob.device.api.signDownload(attachment.mediaId)).url)).bytes();
    expect([stored.length, Buffer.from(stored).includes("picture")]).toEqual([PICTURE.size + 16, false]);

    if (policy === "default") await alice.device.delete(messageId);
    await world.advance(31_000);
    await world.reap();
    await bob.sync();
    expect(await bob.device.attachment(messageId)).toBeUndefined();
    await expect(bob.device.api.signDownload(attachment.mediaId)).rejects.toMatchObject({ status: 404 });
  },
);

test("with the example cipher the server sees no content, and cannot move a message elsewhere", async () => {
  const { chat, alice, bob } = await world.pair();
  const elsewhere = await world.conversation([alice, bob]);
  const identities = new Map([alice, bob].map(({ account }) => [account, newIdentity()]));
  let published = true;
  const directory = {
    membersOf: async () => [...identities.keys()],
    publicKeyOf: async (account: string) => (published ? identities.get(account)?.publicKey : undefined) as Uint8Array,
  };
  for (const phone of [alice, bob]) {
    const cipher = conversationCipher(phone.account, identities.get(phone.account) as never, directory);
    await phone.restart(phone.store, { cipher });
    await phone.sync();
  }
  const { messageId } = await alice.device.send(chat, { text: "for your eyes", files: [PICTURE] });
  const { ciphertext = "" } = await bob.device.api.message(messageId);
  expect(atob(ciphertext)).not.toMatch(/for your eyes|cat\.png/);

  published = false;
  await bob.sync();
  expect(bob.device.message(messageId)?.unreadable).toBe(true);
  published = true;
  await bob.device.reload(messageId);
  expect([alice.texts(), bob.texts()]).toEqual([["for your eyes"], ["for your eyes"]]);
  expect(new TextDecoder().decode(await bob.device.attachment(messageId))).toBe(await PICTURE.text());

  const moved = await alice.device.api.send({ conversationId: elsewhere, ciphertext });
  const turned = await bob.device.api.send({ conversationId: chat, ciphertext });
  await alice.sync();
  expect([moved, turned].map((sent) => alice.device.message(sent.messageId)?.unreadable)).toEqual([true, true]);
});

test("bodies from other programs never stop a device: bare text is shown, and the rest is marked", async () => {
  const { chat, alice, bob } = await world.pair();
  for (const body of ["plain", "\xff\xfe", '{"lapse":1,"text":{},"attachments":[null,7]}', '{"lapse":1,']) {
    await world.advance(1);
    await alice.device.api.send({ conversationId: chat, ciphertext: btoa(body) });
  }
  await bob.sync();
  expect(bob.device.messages(chat).map(({ content, unreadable }) => content ?? unreadable)).toEqual([
    { text: "plain", attachments: [] },
    true,
    { attachments: [] },
    true,
  ]);
});

test("an id stays text in a path, and one that a URL cannot carry is refused by name", async () => {
  const [alice] = await world.phones(1);
  const ids = ["a/../b?c#d", "100%", "é 😀"];
  for (const id of ids) await world.backend.putConversation(id, { members: [alice.account, "other"] });
  const { conversations } = await alice.device.api.conversations();
  expect(conversations.map(({ conversationId }) => conversationId).sort()).toEqual(ids.sort());
  await expect(alice.device.api.history("..")).rejects.toThrow("cannot stand in a URL");
});

test("a backend registers, opens, reads and cancels expiries", async () => {
  const { backend } = world;
  const request = { policy: "uploads", ttlSeconds: 60, ttlStartsOn: "read" } as const;
  const registered = await backend.putExpiry("file/1", request);
  const opened = await backend.openExpiry("file/1");
  expect(Date.parse(opened.expiresAt) - Date.parse(registered.createdAt)).toBe(60_000);
  expect(await backend.putExpiries([{ id: "file/2", policy: "uploads" }])).toEqual({ registered: 1 });
  expect((await backend.expiry("file/2")).policy).toBe("uploads");
  await backend.cancelExpiry("file/2");
  await expect(backend.expiry("file/2")).rejects.toMatchObject({ name: "LapseError", status: 404 });
});
