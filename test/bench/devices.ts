// From a message's deadline to the server's record of each device's acknowledgement.
// The API, a worker and Postgres are processes of their own. The devices are the real client, all in this process.
import { cpus, totalmem } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { type Device, LapseApi, openDevice } from "../../client/index.ts";
import { devicesBehind } from "../../engine/sources/messages/sync/devices.ts";
import { NAMESPACE, startLapse } from "../support/lapse.ts";
import { startPostgres } from "../support/postgres.ts";
import { eventually, freePort } from "../support/processes.ts";
import { seedMessages } from "./seed.ts";

const DEVICES = Number(process.env.DEVICES ?? 2000);
const STORM = 50_000;
const TARGET_P99 = 2000;

async function inParallel<T>(count: number, task: (index: number) => Promise<T>): Promise<T[]> {
  const results: T[] = [];
  let next = 0;
  const lane = async () => {
    for (let index = next++; index < count; index = next++) results[index] = await task(index);
  };
  await Promise.all(Array.from({ length: 16 }, lane));
  return results;
}

const postgres = await startPostgres({ durable: true });
const port = await freePort();
const url = `http://127.0.0.1:${port}`;
const policies = { default: { messages: { maxAge: "1h" } } };
const lapse = await startLapse({ serverUrl: postgres.url, worker: false, policies, settings: { api: { port } } });
lapse.spawn(["api"]);
lapse.spawn(["worker"]);
await eventually(() => fetch(`${url}/openapi.json`));

const backend = new LapseApi({ url, token: await lapse.token("backend") });
await inParallel(DEVICES / 2, (pair) =>
  backend.putConversation(`couple-${pair}`, { members: [`owner-${2 * pair}`, `owner-${2 * pair + 1}`] }),
);
const store = new pg.Pool({ connectionString: lapse.storeUrl() });
const keys = new pg.Pool({ connectionString: lapse.keysUrl });
const errors: unknown[] = [];

function connect(from: number, to: number): Promise<Device[]> {
  return inParallel(to - from, async (offset) => {
    const account = `owner-${from + offset}`;
    const token = await lapse.token(account);
    const device = await openDevice({ url, token, account, deviceId: account, onError: (error) => errors.push(error) });
    device.connect();
    await eventually(() => device.connection === "live");
    return device;
  });
}

/** One message for each two devices, with deadlines spread over `seconds`, among `storm` messages of other accounts. */
async function measure(devices: Device[], seconds: number, storm = 0) {
  const pairs = devices.length / 2;
  const first = Date.now() + 3000 + devices.length * 12 + storm / 10;
  if (storm > 0) await seedMessages({ store, keys }, { count: storm, dueAt: first, spread: seconds * 1000 });
  const deadlines = await inParallel(pairs, async (pair) => {
    const ttlSeconds = Math.ceil((first - Date.now()) / 1000) + (pair % seconds);
    return Date.parse(
      (await devices[2 * pair].send(`couple-${pair}`, { text: "x".repeat(200), ttlSeconds })).expiresAt,
    );
  });
  await eventually(() => devices.every((device) => device.messages().length === 1), first - Date.now());
  await sleep(Math.max(...deadlines) + 2 * TARGET_P99 - Date.now());
  await eventually(async () => (await lapse.count("lapse.messages")) === 0);
  await eventually(async () => (await Array.fromAsync(devicesBehind(lapse.engine, NAMESPACE))).length === 0);

  // A device acknowledges only after events, and the delete was its last.
  const rows = await lapse.sql("SELECT id, lapse.ms(acknowledged_at) AS at FROM lapse.devices");
  const delays = rows.map(({ id, at }) => at - deadlines[Math.floor(id.split("-")[1] / 2)]).sort((a, b) => a - b);
  if (delays.length !== devices.length || !(delays[0] > 0)) throw new Error("A device did not acknowledge its purge.");
  const quantile = (share: number) => delays[Math.ceil(share * delays.length) - 1];
  return { devices: devices.length, seconds, storm, p50: quantile(0.5), p99: quantile(0.99), max: quantile(1) };
}

const devices = await connect(0, 20);
const baseline = await measure(devices, 1);
devices.push(...(await connect(20, DEVICES)));
const results = [baseline, await measure(devices, 10), await measure(devices, 1), await measure(devices, 1, STORM)];

console.log(`${cpus().length} cores of ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB. Times in ms.`);
console.table(results.map((row) => ({ ...row, "p99 / baseline": Number((row.p99 / baseline.p99).toFixed(1)) })));
const met = results.every(({ p99 }) => p99 <= TARGET_P99);
console.log(`Target, ${TARGET_P99} ms at p99: ${met ? "met" : "missed"}. Errors on devices: ${errors.length}.`);

await Promise.all(devices.map((device) => device.close()));
await Promise.all([store.end(), keys.end(), lapse.stop()]);
await postgres.stop();
