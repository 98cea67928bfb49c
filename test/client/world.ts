import { SignJWT } from "jose";
import { LapseApi } from "../../client/index.ts";
import { defaultStore } from "../../engine/db/installation.ts";
import { Reaper } from "../../engine/expiry/reaper.ts";
import { MINUTE } from "../../engine/rules/duration.ts";
import { devicesBehind } from "../../engine/sources/messages/sync/devices.ts";
import { trimLog } from "../../engine/sources/messages/sync/log.sql.ts";
import { NAMESPACE, SECRET, startLapse } from "../support/lapse.ts";
import { eventually } from "../support/processes.ts";
import { startWebhookReceiver } from "../support/webhookReceiver.ts";
import { Phone } from "./phone.ts";

const POLICIES = {
  default: { messages: { maxAge: "31d", saving: true } },
  "view-once": { messages: { maxAge: "31d", afterAllViewed: "0s", replays: 0 } },
  uploads: { external: { maxAge: "31d" }, purge: ["files"] },
  // Makes the operator mint keys for all the days that a test can skip to.
  unused: { messages: { maxAge: "2y" } },
};

export type World = Awaited<ReturnType<typeof startWorld>>;

/** The real API on Postgres, with a database clock that moves only when a test says so, and reaping on demand. */
export async function startWorld() {
  const files = await startWebhookReceiver();
  const settings = { purgeTargets: { files: { webhook: files.settings } } };
  const lapse = await startLapse({ policies: POLICIES, settings, worker: false });
  const { engine, url } = lapse;
  await lapse.stopOperator();
  await lapse.startOperator();
  await eventually(() => Object.keys(engine.keyring().epochs).length > 700, 90_000);
  const store = defaultStore(engine);
  const sql = (text: string, values?: unknown[]) => store.database.query<Record<string, never>>(text, values);
  const reaper = new Reaper(engine, store);
  const phones: Phone[] = [];
  let names = 0;
  let now = Date.now();
  engine.clock = () => now;
  await lapse.sql(`
    CREATE TABLE lapse.test_clock AS SELECT ${now}::float8 AS now;
    CREATE OR REPLACE FUNCTION lapse.clock() RETURNS float8 LANGUAGE sql VOLATILE RETURN (SELECT now FROM lapse.test_clock)`);

  const world = {
    url,
    sql,
    now: () => now,
    backend: new LapseApi({ url, token: await lapse.token("backend") }),
    tokenFor: (sub: string, seconds = 3600) =>
      new SignJWT({ sub, ns: NAMESPACE })
        .setProtectedHeader({ alg: "HS256" })
        .setExpirationTime(`${seconds}s`)
        .sign(Buffer.from(SECRET)),

    /** The monotonic clocks of the `sleepers` stand still meanwhile. */
    async advance(milliseconds: number, sleepers: Phone[] = []) {
      now += milliseconds;
      for (const phone of sleepers) phone.slept += milliseconds;
      await sql("UPDATE lapse.test_clock SET now = greatest(now, $1)", [now]);
      if (milliseconds < MINUTE) return;
      // The log's age goes by Postgres's own clock.
      await sql("UPDATE lapse.sync_log SET at = at - make_interval(secs => $1)", [milliseconds / 1000]);
    },

    /** Does what a worker would have done by now. */
    async reap() {
      const due = await sql(
        `SELECT DISTINCT policy_id AS id FROM lapse.messages WHERE lane = 'scheduled' AND due_at <= lapse.at(lapse.clock())`,
      );
      const reviews = (await reaper.detect()).filter(({ scan }) => scan !== "due");
      const work = due.map(({ id }) => ({
        source: "messages",
        place: "messages",
        namespace: NAMESPACE,
        policyId: id,
        scan: "due" as const,
        slices: 1,
      }));
      for (const job of [...reviews, ...work]) await reaper.run({ ...job, budget: Infinity });
      await store.database.transaction((tx) => trimLog(tx, engine.settings.syncHorizon));
    },

    /** A device that has synced once. */
    async phone(account = `person-${++names}`) {
      const phone = new Phone(world, account);
      phones.push(phone);
      await phone.restart();
      await phone.sync();
      return phone;
    },

    async phones(count: number) {
      const made: Phone[] = [];
      while (made.length < count) made.push(await world.phone());
      return made;
    },

    async conversation(members: Phone[]) {
      const request = { members: members.map(({ account }) => account), policies: ["default", "view-once"] };
      return (await world.backend.putConversation(`chat-${++names}`, request)).conversationId;
    },

    async pair() {
      const [alice, bob] = await world.phones(2);
      return { alice, bob, chat: await world.conversation([alice, bob]) };
    },

    async hold(account: string) {
      const name = `hold-${++names}`;
      await lapse.hold(name, { subjects: { accounts: [account] } });
      return name;
    },
    release: (name: string) => lapse.release(name),

    /** The devices that have not acknowledged a delete. */
    owing: () => Array.fromAsync(devicesBehind(engine, NAMESPACE), ({ deviceId }) => deviceId),

    async stop() {
      await Promise.all(phones.map((phone) => phone.close()));
      await Promise.all([lapse.stop(), files.stop()]);
    },
  };
  return world;
}
