// What every benchmark runs on: one durable Postgres, with a worker and an API as processes of their own.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { type LapseOptions, startLapse } from "../support/lapse.ts";
import { query, startPostgres } from "../support/postgres.ts";
import { eventually, freePort, ROOT, type Started, start } from "../support/processes.ts";

export const SCALE = Number(process.env.SCALE ?? 1);
export const ROUNDS = Number(process.env.ROUNDS ?? 3);

export const POSTGRES_SETTINGS = { shared_buffers: "1GB", max_wal_size: "4GB" };

export async function startRig(options: LapseOptions = {}, postgresSettings = {}) {
  const postgres = await startPostgres({ durable: true, settings: { ...POSTGRES_SETTINGS, ...postgresSettings } });
  const apiPort = await freePort();
  const lapse = await startLapse({
    serverUrl: postgres.url,
    stores: { default: { maxReplicaLag: undefined } },
    worker: false,
    policies: { default: { messages: { maxAge: "1h" } } },
    ...options,
    settings: { api: { port: apiPort, requestsPerMinute: 1e9 }, ...options.settings },
  });
  // These ask 40 times a second whether the work is done. Under another name, the worker would give way to them.
  const watching = { max: 8, application_name: "lapse" };
  const store = new pg.Pool({ connectionString: lapse.storeUrl(), ...watching });
  const keys = new pg.Pool({ connectionString: lapse.keysUrl, ...watching });
  // The built program, as installed: stripping types at start would add to its memory.
  const children: Started[] = [];
  const run = (role: string) => {
    children.push(start(process.execPath, [join(ROOT, "bin/lapse.js"), role, "--config", lapse.configFile]));
    return children[children.length - 1];
  };
  const worker = run("worker");
  await eventually(() => worker.output().includes("started"));
  const admin = (text: string) => query(postgres.url, text);

  return {
    lapse,
    serverUrl: postgres.url,
    store,
    keys,
    admin,
    async startApi() {
      run("api");
      await eventually(() => fetch(`http://127.0.0.1:${apiPort}/openapi.json`));
      return apiPort;
    },
    /** The installation's settings, for another API. */
    configWithPort(port: number) {
      const settings = JSON.parse(readFileSync(lapse.configFile, "utf8"));
      writeFileSync(`${lapse.configFile}.${port}`, JSON.stringify({ ...settings, api: { ...settings.api, port } }));
      return `${lapse.configFile}.${port}`;
    },
    /** Freezes the worker between statements. It stays warm, and its start-up is in no figure. */
    async freezeWorker() {
      await eventually(async () => {
        worker.child.kill("SIGSTOP");
        await sleep(50);
        if ((await admin("SELECT FROM pg_stat_activity WHERE state LIKE 'idle in%'")).length === 0) return true;
        worker.child.kill("SIGCONT");
        return false;
      });
    },
    thawWorker: () => worker.child.kill("SIGCONT"),
    workerPeakMiB: () => peakMiB(worker),
    walPosition: async () => Number((await admin("SELECT pg_current_wal_insert_lsn() - '0/0' AS bytes"))[0].bytes),
    async stop() {
      await Promise.all(children.map((child) => child.stop()));
      const complaints = worker
        .output()
        .split("\n")
        .filter((line) => /"(warn|error)"/.test(line));
      if (complaints.length > 0) console.error(`The worker logged:\n${complaints.slice(0, 5).join("\n")}`);
      await Promise.all([store.end(), keys.end(), lapse.stop()]);
      await postgres.stop();
    },
  };
}

export type Rig = Awaited<ReturnType<typeof startRig>>;

export async function seconds(work: () => Promise<unknown>) {
  const startedAt = performance.now();
  await work();
  return (performance.now() - startedAt) / 1000;
}

export async function until(done: () => Promise<boolean>, every = 25) {
  const giveUpAt = performance.now() + 300_000 * Math.max(1, SCALE);
  while (!(await done())) {
    if (performance.now() > giveUpAt) throw new Error(`This took too long: ${done}`);
    await sleep(every);
  }
}

export async function rounds<T>(measure: (round: number) => Promise<T>) {
  const results: T[] = [];
  for (let round = 0; round < ROUNDS; round++) results.push(await measure(round));
  return results;
}

export function quantile(values: number[], share: number) {
  if (values.length === 0) throw new Error("Nothing was measured.");
  return values.toSorted((first, second) => first - second)[Math.ceil(share * values.length) - 1];
}

export const median = (values: number[]) => quantile(values, 0.5);

/** Each figure's value in every round, by its key. */
export type Figures = Record<string, number[]>;

export function byKey(results: Record<string, number>[]): Figures {
  return Object.fromEntries(Object.keys(results[0]).map((key) => [key, results.map((result) => result[key])]));
}

export const peakMiB = ({ child }: Started) =>
  Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, "utf8"))?.[1]) / 1024;
