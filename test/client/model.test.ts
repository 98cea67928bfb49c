import { expect, onTestFinished, test } from "vitest";
import { type LocalStore, memoryStore } from "../../client/index.ts";
import { DAY, HOUR, MINUTE, SECOND } from "../../engine/rules/duration.ts";
import { dice } from "../support/dice.ts";
import { type Expected, hiddenFrom } from "./expected.ts";
import type { Phone } from "./phone.ts";
import { startWorld } from "./world.ts";

const STEPS = Number(process.env.MODEL_STEPS ?? 350);

// Not fast-check: each step depends on the state, and a run is too slow to shrink. The trace names the step.
test("through sends, opens, saves, deletes, holds, weeks away and skewed clocks, devices show just what is alive", async () => {
  const { pick } = dice(Number(process.env.SEED ?? 1), "devices");
  const world = await startWorld();
  onTestFinished(() => world.stop());
  const people = await world.phones(3);
  const phones = [...people, await world.phone(people[0].account), await world.phone(people[1].account)];
  const chats = await Promise.all(
    [people.slice(0, 2), people].map(async (members) => ({
      id: await world.conversation(members),
      accounts: members.map(({ account }) => account),
    })),
  );
  const messages = new Map<string, Expected>();
  /** Each message's deadline as of each phone's last sync. Offline, a phone can know no better. */
  const learned = new Map(phones.map((phone) => [phone, new Map<string, number>()]));
  const backups = new Map<Phone, LocalStore>();
  const holds: string[] = [];
  const trace: string[] = [];
  const done = new Set<string>();
  const aliveFor = ({ account }: Phone) => [...messages.values()].filter((m) => world.now() < hiddenFrom(m, account));

  async function sync(phone: Phone) {
    await world.reap();
    phone.online = true;
    await phone.sync();
    for (const message of messages.values()) learned.get(phone)?.set(message.id, hiddenFrom(message, phone.account));
    const alive = aliveFor(phone)
      .map(({ id }) => id)
      .sort();
    expect(
      phone.device
        .messages()
        .map(({ messageId }) => messageId)
        .sort(),
      trace.slice(-15).join("\n"),
    ).toEqual(alive);
    expect(await phone.storedIds()).toEqual(alive);
    for (const { messageId, content, requiresOpen } of phone.device.messages()) {
      if (!requiresOpen) expect(content?.text).toBe(messages.get(messageId)?.text);
    }
  }

  /** An action on one message that is alive for the phone, if there is one that suits. */
  const onMessage =
    (suits: (message: Expected, account: string) => boolean, act: (phone: Phone, message: Expected) => Promise<void>) =>
    async (phone: Phone) => {
      await sync(phone);
      const message = pick(aliveFor(phone).filter((candidate) => suits(candidate, phone.account)));
      if (!message) return false;
      await act(phone, message);
      await sync(phone);
    };

  const actions: Record<string, (phone: Phone) => Promise<unknown>> = {
    sync,
    async send(phone) {
      await sync(phone);
      const chat = pick(chats.filter(({ accounts }) => accounts.includes(phone.account)));
      const kind = pick(["plain", "plain", "send", "send", "read", "once"] as const);
      const ttlSeconds = pick([5, 90, 3600, 6 * 86_400]);
      const text = `message ${messages.size}`;
      const timer = kind === "send" || kind === "read" ? { ttlSeconds, ttlStartsOn: kind } : {};
      const sent = await phone.device.send(chat.id, {
        text,
        ...timer,
        policy: kind === "once" ? "view-once" : "default",
      });
      const [id, sender, sentAt, ttl] = [sent.messageId, phone.account, world.now(), ttlSeconds * SECOND];
      const recipients = chat.accounts.filter((account) => account !== sender);
      messages.set(id, { id, text, kind, ttl, sender, recipients, sentAt, openedAt: new Map(), savedBy: new Set() });
      await sync(phone);
    },
    open: onMessage(
      ({ kind, recipients, openedAt }, account) =>
        recipients.includes(account) && !(kind === "once" && openedAt.has(account)),
      async ({ device, account }, { id, text, openedAt }) => {
        expect((await device.open(id))?.content?.text).toBe(text);
        device.dismiss(id);
        if (!openedAt.has(account)) openedAt.set(account, world.now());
      },
    ),
    save: onMessage(
      ({ kind }) => kind === "plain" || kind === "send",
      ({ device, account }, { id, savedBy }) => device.save(id).then(() => void savedBy.add(account)),
    ),
    unsave: onMessage(
      ({ savedBy }, account) => savedBy.has(account),
      ({ device, account }, { id, savedBy }) => device.unsave(id).then(() => void savedBy.delete(account)),
    ),
    delete: onMessage(
      ({ sender }, account) => sender === account,
      ({ device }, message) => device.delete(message.id).then(() => void Object.assign(message, { deleted: true })),
    ),
    hold: async ({ account }) => holds.push(await world.hold(account)),
    release: async () => holds.length > 0 && world.release(holds.shift() as string),
    wait: () => world.advance(pick([SECOND, 4 * SECOND, MINUTE, HOUR])),
    sleep: (phone) => world.advance(pick([10 * SECOND, 2 * HOUR, DAY]), [phone]),
    weeks: (phone) => world.advance(pick([9, 20]) * DAY, [phone]),
    disconnect: async (phone) => Object.assign(phone, { online: false }),
    setClock: async (phone) =>
      Object.assign(phone, { skew: phone.skew + pick([-1, 1]) * pick([MINUTE, DAY, 400 * DAY]) }),
    backUp: async (phone) => backups.set(phone, await phone.backUp()),
    async restore(phone) {
      await phone.restart(backups.get(phone) ?? memoryStore());
      backups.delete(phone);
    },
    restart: (phone) => phone.restart(),
  };
  const weighted = [
    ...Object.keys(actions),
    ..."send send send send send open open open sync sync wait wait".split(" "),
  ];

  for (let step = 0; step < STEPS; step++) {
    const [name, phone] = [pick(weighted), pick(phones)];
    trace.push(`step ${step}: ${name} on phone ${phones.indexOf(phone)}`);
    if ((await actions[name](phone)) !== false) done.add(name);
    for (const each of phones) {
      for (const { messageId } of each.device.messages()) {
        expect(learned.get(each)?.get(messageId), trace.slice(-15).join("\n")).toBeGreaterThan(world.now());
      }
    }
  }
  for (const phone of phones) await sync(phone);
  expect([...done].sort()).toEqual(Object.keys(actions).sort());
}, 600_000);
