import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { type Dice, dice } from "../support/dice.ts";
import type { History } from "./checker/history.ts";
import { ACCOUNTS, apiClient } from "./client.ts";
import { liveExternal, liveRows } from "./datedRecords.ts";
import { liveDevice } from "./devices.ts";
import { compliance } from "./holds.ts";
import { createConversations, liveMessage } from "./messages.ts";
import { NAMESPACE, onPort, type World } from "./world.ts";

/** Begins new lives on all three sources, and new holds, until `finish`. */
export async function startLoad(world: World, history: History, seed: number) {
  const api = await apiClient(world);
  const holds = compliance(world, NAMESPACE, history.holds);
  const application = new pg.Pool({
    connectionString: onPort(world.storeUrl(), world.proxies.store.port),
    connectionTimeoutMillis: 2000,
    query_timeout: 10_000,
  }).on("error", () => undefined);
  const lives: Promise<unknown>[] = [];
  const failures: unknown[] = [];
  const begin = (life: Promise<unknown>) => lives.push(life.catch((error) => failures.push(error)));

  const hold = (accounts: string[], milliseconds: number) => {
    const placed = holds.place(accounts);
    begin(placed.then((active) => sleep(milliseconds, active)).then(holds.release));
    return placed;
  };
  await createConversations(api);
  const snapshot = await holds.place([ACCOUNTS[0]]);
  const streams: [name: string, every: number, live: (dice: Dice) => Promise<unknown>][] = [
    ["messages", 100, (dice) => liveMessage(api, history, dice)],
    ["external", 250, (dice) => liveExternal(api, history, dice)],
    ["rows", 400, (dice) => liveRows(application, history, dice)],
    ["holds", 3500, (dice) => hold([dice.pick(ACCOUNTS), dice.pick(ACCOUNTS)], dice.between(1000, 6000))],
  ];
  const timers = streams.map(([name, every, live]) => {
    let count = 0;
    return setInterval(() => begin(live(dice(seed, `${name} ${count++}`))), every).unref();
  });
  const ending = new AbortController();
  for (const account of ACCOUNTS.slice(0, 4))
    begin(liveDevice(world, history, dice(seed, account), account, ending.signal));
  function abandon() {
    for (const timer of timers) clearInterval(timer);
    ending.abort();
  }

  return {
    application,
    abandon,
    /** Places a hold that ends by itself, and resolves once it is Active. */
    hold,
    /** Lets every life run to its end. One hold stays in force until `releaseLast`. */
    async finish() {
      abandon();
      await Promise.all(lives);
      if (failures.length > 0) throw failures[0];
    },
    releaseLast: () => holds.release(snapshot),
  };
}

export type Load = Awaited<ReturnType<typeof startLoad>>;
